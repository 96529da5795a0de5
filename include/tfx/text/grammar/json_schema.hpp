#pragma once

// Turns a JSON Schema into rules. All that they match is valid, but not all that is valid is matched: members come in
// the order of `properties`, and blanks and digits are limited, so that a model cannot run on without end.

#include "tfx/text/grammar/gbnf.hpp"
#include "tfx/text/grammar/json_rules.hpp"
#include "tfx/text/grammar/number_range.hpp"
#include "tfx/text/grammar/regex.hpp"
#include "tfx/text/grammar/schema_node.hpp"

namespace tfx::detail::grammar {

/// A compiler from a JSON Schema to `Rules`.
class JsonSchema {
 public:
  explicit JsonSchema(Rules& rules) : rules_(&rules), json_(rules, json_gbnf) {}

  /// `default_type` stands in for a `type` that the schema does not state.
  Symbol compile(std::string_view text, std::string_view default_type = {}) {
    document_ = jinja::parse_json(text);
    references_.clear();
    SchemaNode root = read(document_);
    if (!default_type.empty() && root.find("type") == nullptr) {
      root = root.joined(read(jinja::Pairs{{std::string("type"), default_type}}), "type", work_);
    }
    return rule(root, 0);
  }

 private:
  using Value = jinja::Value;
  using List = jinja::List;

  /// This limits the characters or items beyond the least that a value must have.
  static constexpr size_t most_counted = 16384;

  SchemaNode read(const Value& schema) {
    check_base(schema);
    return {schema, work_};
  }

  /// An inner `$id` changes what the references below it mean.
  void check_base(const Value& schema) {
    const Value* id = jinja::member_of(schema, "$id");
    if (id == nullptr || !id->is<std::string>() || id->text().starts_with('#')) return;
    if (schema.as<jinja::Pairs>() == document_.as<jinja::Pairs>()) return;
    work_.spend(schema.bytes());
    if (find_text(jinja::json_text(schema), R"("$ref": ")") != std::string::npos) {
      throw Error(ErrorCode::unsupported, "the keyword '$ref' is not supported below an inner '$id'");
    }
  }

  Symbol rule(const Value& schema, size_t depth) { return rule(read(schema), depth); }

  Symbol rule(const SchemaNode& node, size_t depth) {
    if (depth > max_nesting) throw Error(ErrorCode::unsupported, "schemas nest more than {} deep", max_nesting);
    work_.spend(node.bytes());  // A reference beside other keywords is read again at each use.
    if (node.empty()) return json_.rule("value");
    if (const auto* pointer = node.get<std::string>("$ref", "a string")) {
      const SchemaNode rest = node.without("$ref");
      return rest.empty() ? reference(*pointer, depth)
                          : rule(rest.joined(read(resolve(*pointer)), "$ref", work_), depth + 1);
    }
    if (const auto* parts = node.get<List>("allOf", "a list")) {
      SchemaNode all = node.without("allOf");
      for (const Value& part : *parts) all = all.joined(read(part), "allOf", work_);
      return rule(all, depth + 1);
    }
    std::vector<Sequence> options;
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
      const auto* branches = node.get<List>(keyword, "a list");
      if (branches == nullptr) continue;
      if (keyword == "oneOf") require_exclusive(*branches);
      for (const Value& branch : *branches) {
        options.push_back({rule(node.without(keyword).joined(read(branch), keyword, work_), depth + 1)});
      }
      return rules_->define(rules_->declare(), std::move(options));
    }
    const std::set<std::string> types = types_of(node);
    if (const std::optional<List> values = node.values(work_)) return listed(node, *values, types);
    for (const std::string& type : types) {
      if (type != "integer" || !types.contains("number")) options.push_back({typed(node, type, depth + 1)});
    }
    return rules_->choice(std::move(options));
  }

  Symbol listed(const SchemaNode& node, List values, const std::set<std::string>& types) {
    const std::string_view keyword = node.find("const") != nullptr ? "const" : "enum";
    if (values.empty()) return rules_->declare();
    node.refuse_all_beside(keyword, {"type", "enum", "format"});
    std::erase_if(values, [&](const Value& value) { return !types.contains(type_of(value)); });
    if (const auto* format = node.get<std::string>("format", "a string")) prefer_format(values, *format, work_);
    std::vector<Sequence> options;
    for (const Value& value : values) {
      if (!is_exact(value))
        throw Error(ErrorCode::unsupported, "the keyword '{}' has a number beyond 64 bits", keyword);
      options.push_back({rules_->literal(jinja::json_text(value))});
    }
    return rules_->choice(std::move(options));
  }

  /// A longer integer was rounded when it was read.
  static bool is_exact(const Value& value) {
    if (const auto* items = value.as<List>()) return std::ranges::all_of(*items, is_exact);
    if (const auto* members = value.as<jinja::Pairs>()) {
      return std::ranges::all_of(*members, is_exact, &jinja::Pairs::value_type::second);
    }
    return !value.is<double>() || std::abs(value.number()) < 0x1p63;
  }

  static std::string type_of(const Value& value) {
    if (value.is<bool>()) return "boolean";
    if (value.is_number()) return value.number() == std::floor(value.number()) ? "integer" : "number";
    return value.is<std::string>()    ? "string"
           : value.is<List>()         ? "array"
           : value.is<jinja::Pairs>() ? "object"
                                      : "null";
  }

  /// Without `type`, the types are those that the other keywords are evidently about.
  static std::set<std::string> types_of(const SchemaNode& node) {
    std::set<std::string> types = node.strings("type");
    SchemaNode::require(!types.empty() || node.find("type") == nullptr, "type", "at least one type");
    if (types.empty() && node.find("properties") != nullptr) types = {"object"};
    if (types.empty() && node.find("items") != nullptr) types = {"array"};
    if (types.empty()) types = {"array", "boolean", "null", "number", "object", "string"};
    if (types.contains("number")) types.insert("integer");
    return types;
  }

  Symbol typed(const SchemaNode& node, std::string_view type, size_t depth) {
    if (type == "object") return object(node, depth);
    if (type == "array") return array(node, depth);
    if (type == "string") return rules_->sequence({rules_->literal("\""), characters(node), rules_->literal("\"")});
    if (type == "integer" || type == "number") return number(node, type);
    SchemaNode::require(type == "boolean" || type == "null", "type", fmt::format("a JSON type, not '{}'", type));
    return json_.rule(type);
  }

  /// A reference is a URI, so it may hold escapes such as %20.
  static std::string percent_decoded(std::string_view text) {
    std::string plain;
    for (size_t i = 0; i < text.size(); ++i) {
      uint8_t byte = 0;
      const char* digits = text.data() + i + 1;
      const bool escape =
          text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
      plain += escape ? static_cast<char>(byte) : text[i];
      if (escape) i += 2;
    }
    return plain;
  }

  const Value& resolve(std::string_view uri) {
    const std::string pointer = percent_decoded(uri);
    if (pointer != "#" && !pointer.starts_with("#/")) {
      throw Error(ErrorCode::unsupported, "the keyword '$ref' is supported within the schema only, not as '{}'",
                  pointer);
    }
    const Value* target = &document_;
    for (size_t slash = 1; slash < pointer.size();) {
      const size_t next = std::min(pointer.size(), pointer.find('/', slash + 1));
      const std::string name =
          replace_all(replace_all(pointer.substr(slash + 1, next - slash - 1), "~1", "/"), "~0", "~");
      const List* items = target->as<List>();
      if (const auto* members = target->as<jinja::Pairs>()) work_.spend(members->size() * (8 + name.size() / 8));
      size_t index = SIZE_MAX;
      std::from_chars(name.data(), name.data() + name.size(), index);
      target = items != nullptr && index < items->size() ? &(*items)[index] : jinja::member_of(*target, name);
      if (target == nullptr) throw Error(ErrorCode::invalid_argument, "the '$ref' to '{}' leads nowhere", pointer);
      check_base(*target);
      slash = next;
    }
    return *target;
  }

  Symbol reference(const std::string& pointer, size_t depth) {
    if (const auto known = references_.find(pointer); known != references_.end()) return known->second;
    const Symbol symbol = rules_->declare(pointer);
    references_.emplace(pointer, symbol);
    return rules_->define(symbol, {{rule(resolve(pointer), depth + 1)}});
  }

  SchemaNode followed(const Value& schema) {
    const SchemaNode node = read(schema);
    const auto* pointer = node.get<std::string>("$ref", "a string");
    return pointer != nullptr ? read(resolve(*pointer)) : node;
  }

  /// Whether types, listed values or a required member show that no value fits both.
  bool exclusive(const SchemaNode& a, const SchemaNode& b, bool look_inside) {
    work_.spend(a.bytes() + b.bytes());
    if (const auto ours = a.values(work_), theirs = b.values(work_); ours && theirs) {
      const auto equal = [&](const Value& x, const Value& y) { return same_json(x, y, work_); };
      return std::ranges::find_first_of(*ours, *theirs, equal) == ours->end();
    }
    if (a.find("type") == nullptr || b.find("type") == nullptr) return false;
    const std::set<std::string> ours = types_of(a), theirs = types_of(b);
    if (std::ranges::none_of(ours, [&](const std::string& type) { return theirs.contains(type); })) return true;
    if (!look_inside || ours != std::set<std::string>{"object"}) return false;
    const std::set<std::string> required = a.strings("required");
    return std::ranges::any_of(required, [&](const std::string& name) {
      const auto property = [&](const SchemaNode& node) {
        const auto* properties = node.get<jinja::Pairs>("properties", "an object");
        return properties != nullptr ? jinja::find(*properties, name, work_) : nullptr;
      };
      return property(a) != nullptr && property(b) != nullptr &&
             exclusive(followed(*property(a)), followed(*property(b)), false);
    });
  }

  void require_exclusive(const List& branches) {
    constexpr size_t most_branches = 256;
    std::vector<SchemaNode> nodes;
    for (const Value& branch : branches) {
      const SchemaNode node = followed(branch);
      if (nodes.size() == most_branches ||
          !std::ranges::all_of(nodes, [&](const SchemaNode& other) { return exclusive(node, other, true); })) {
        throw Error(ErrorCode::unsupported,
                    "the keyword 'oneOf' is supported only for up to {} schemas that differ in type, or in a required "
                    "constant; use 'anyOf'",
                    most_branches);
      }
      nodes.push_back(node);
    }
  }

  Symbol counted(Symbol item, size_t least, size_t most) {
    if (least > most) return rules_->declare();
    return rules_->repeat(item, least, most == unbounded ? most : std::min(most, least + most_counted));
  }

  /// `inside` is not empty.
  Symbol enclosed(std::string_view brackets, Symbol inside, bool may_be_empty) {
    const Symbol gap = json_.rule("gap"), filled = rules_->sequence({gap, inside, gap});
    return rules_->sequence({rules_->literal(brackets.substr(0, 1)), may_be_empty ? rules_->optional({filled}) : filled,
                             rules_->literal(brackets.substr(1))});
  }

  Symbol rule_of(const SchemaNode& node, std::string_view keyword, size_t depth) {
    return rule(node.find(keyword) != nullptr ? *node.find(keyword) : Value(true), depth);
  }

  Symbol object(const SchemaNode& node, size_t depth) {
    const Symbol comma = json_.rule("comma"), others = rule_of(node, "additionalProperties", depth);
    const Symbol colon = rules_->sequence({rules_->literal(":"), rules_->optional({rules_->literal(" ")})});
    const auto* properties = node.get<jinja::Pairs>("properties", "an object");
    std::set<std::string> required = node.strings("required");
    const bool may_be_empty = required.empty();
    if (properties == nullptr && may_be_empty) {
      const Symbol member = rules_->sequence({json_.rule("string"), colon, others});
      return enclosed("{}", rules_->sequence({member, counted(rules_->sequence({comma, member}), 0, unbounded)}), true);
    }

    std::vector<std::pair<Symbol, bool>> members;  // and whether each is required
    const auto add = [&](const Value& name, Symbol value, bool needed) {
      members.emplace_back(rules_->sequence({rules_->literal(jinja::json_text(name)), colon, value}), needed);
    };
    for (const auto& [name, schema] : properties != nullptr ? *properties : jinja::Pairs{}) {
      add(name, rule(schema, depth), required.erase(name.text()) > 0);
    }
    for (const std::string& name : required) add(name, others, true);

    // From the last member back: the rest when it comes first, and when it follows another.
    Symbol first = rules_->declare(), later = rules_->literal("");
    for (size_t i = members.size(); i-- > 0;) {
      const auto [member, needed] = members[i];
      first = needed ? rules_->sequence({member, later}) : rules_->choice({{member, later}, {first}});
      later = needed ? rules_->sequence({comma, member, later}) : rules_->choice({{comma, member, later}, {later}});
    }
    return enclosed("{}", first, may_be_empty);
  }

  Symbol array(const SchemaNode& node, size_t depth) {
    const Symbol comma = json_.rule("comma"), item = rule_of(node, "items", depth);
    const size_t least = node.count("minItems", 0), most = node.count("maxItems", unbounded);
    if (most == 0) return least == 0 ? rules_->literal("[]") : rules_->declare();
    Sequence leading;
    if (const auto* prefix = node.get<List>("prefixItems", "a list")) {
      for (const Value& schema : *prefix) leading.push_back(rule(schema, depth));
    }
    leading.resize(std::clamp<size_t>(leading.size(), 1, most), item);
    Symbol rest = counted(rules_->sequence({comma, item}), least - std::min(least, leading.size()),
                          most == unbounded ? most : most - leading.size());
    for (size_t i = leading.size(); i-- > 1;) {
      rest = i < least ? rules_->sequence({comma, leading[i], rest}) : rules_->optional({comma, leading[i], rest});
    }
    return enclosed("[]", rules_->sequence({leading[0], rest}), least == 0);
  }

  Symbol characters(const SchemaNode& node) {
    if (const auto* pattern = node.get<std::string>("pattern", "a string")) {
      node.refuse_beside("pattern", {"format", "minLength", "maxLength"});
      return naming(fmt::format("the 'pattern' {}", *pattern), [&] { return Regex(*rules_, *pattern).read(); });
    }
    if (const auto* format = node.get<std::string>("format", "a string")) {
      node.refuse_beside("format", {"minLength", "maxLength"});
      return json_.rule("format-" + *format);
    }
    return counted(json_.rule("letter"), node.count("minLength", 0), node.count("maxLength", unbounded));
  }

  Symbol number(const SchemaNode& node, std::string_view type) {
    constexpr size_t decimals = 8;
    const auto bound = [&](std::string_view keyword, double none) {
      return node.find(keyword) != nullptr ? std::nextafter(node.number(keyword, 0), -none) : none;
    };
    const double low = std::max(node.number("minimum", -HUGE_VAL), bound("exclusiveMinimum", -HUGE_VAL));
    const double high = std::min(node.number("maximum", HUGE_VAL), bound("exclusiveMaximum", HUGE_VAL));
    if (low == -HUGE_VAL && high == HUGE_VAL) return json_.rule(type);
    return NumberRange(*rules_, low, high).with_decimals_up_to(type == "number" ? decimals : 0);
  }

  Rules* rules_;
  Gbnf json_;
  Value document_;
  WorkBudget work_{ErrorCode::unsupported, "it"};
  std::map<std::string, Symbol> references_;
};

}  // namespace tfx::detail::grammar
