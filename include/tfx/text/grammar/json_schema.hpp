#pragma once

// Turns a JSON Schema into rules. All that they match is valid, but not all that is valid is matched: members come in
// the order of `properties`, and blanks and digits are limited, so that a model cannot run on without end.

#include "tfx/text/grammar/lists.hpp"
#include "tfx/text/grammar/number_range.hpp"
#include "tfx/text/grammar/object_shape.hpp"
#include "tfx/text/grammar/value_syntax.hpp"

namespace tfx::detail::grammar {

/// A compiler from a JSON Schema to `Rules`.
class JsonSchema {
 public:
  /// How the members of an object are written, where that is not as in JSON. Their names have no quotes.
  struct MemberSyntax {
    FunctionRef<Symbol(Symbol name, const List& schemas)> member;
    Symbol separator;
  };

  /// With `leniently`, what cannot be enforced is left out, and not refused.
  JsonSchema(Rules& rules, SchemaReader& reader, const Dialect& dialect = {}, bool leniently = false)
      : rules_(&rules), reader_(&reader), syntax_(rules, reader, dialect), leniently_(leniently) {}

  /// Matches the values of these types that fit all the schemas.
  Symbol values(const List& schemas, Types types = all_types) {
    const Symbol symbol = later(schemas, types);
    define_all();
    return symbol;
  }

  /// Matches the members, without any brackets, of the objects that fit the whole schema.
  Symbol members(const MemberSyntax& own) {
    const SchemaSplitter all(*reader_, {reader_->root()}, object_type, leniently_);
    std::vector<Sequence> options;
    for (const Value& value : all.values) {
      Sequence& parts = options.emplace_back();
      for (const auto& [name, member] : *value.as<Pairs>()) {
        if (!parts.empty()) parts.push_back(own.separator);
        parts.push_back(own.member(rules_->literal(name.text()), {schema_of({{"const", member}})}));
      }
    }
    for (const SchemaCase& object : all.cases) {
      check(object);
      const auto [some, may_be_empty] = member_list(object, &own);
      options.push_back({may_be_empty ? rules_->optional({some}) : some});
    }
    define_all();
    return rules_->choice(std::move(options));
  }

  /// Matches the strings that fit all the schemas, without quotes. `spell` gets each rule, and whether it is for any
  /// text that lacks the marker `end`.
  Symbol raw_texts(const List& schemas, std::string_view end, FunctionRef<Sequence(Symbol, bool)> spell) {
    std::vector<Sequence> options;
    const auto add = [&](const List& given) {
      options.clear();
      const SchemaSplitter all(*reader_, given, string_type, leniently_);
      for (const Value& value : all.values) options.push_back(spell(rules_->literal(value.text()), false));
      for (const SchemaCase& texts : all.cases) {
        const auto [language, lengths] = string_shape(texts);
        const bool is_any = language == Language::anything && lengths.least == 0 && lengths.most == unbounded;
        options.push_back(spell(syntax_.raw_text(language, lengths, end), is_any));
      }
    };
    if (!attempt([&] { add(schemas); })) add(only_types(schemas));
    return rules_->choice(std::move(options));
  }

 private:
  /// A value's schemas, each by its address and by whether it is to fail, and its types.
  using Key = std::pair<std::set<std::pair<const Pairs*, bool>>, Types>;

  struct Undefined {
    Symbol symbol;
    List schemas;
    Types types;
  };

  /// Returns whether the work has succeeded. Only a lenient compiler survives a failure.
  bool attempt(FunctionRef<void()> work) const {
    try {
      work();
      return true;
    } catch (const Error& error) {
      if (!leniently_ || error.code() == ErrorCode::out_of_memory) throw;
      return false;
    }
  }

  /// Returns schemas that say no more than the `type` of these does.
  List only_types(const List& schemas) const {
    List kept;
    for (const Value& schema : schemas) {
      attempt([&] {
        if (reader_->types(schema) != all_types) kept.push_back(schema_of({{"type", *reader_->find(schema, "type")}}));
      });
    }
    return kept;
  }

  /// Returns the rule for a value, which is defined later. So schemas may refer to each other in any way.
  Symbol later(const List& schemas, Types types = all_types) {
    Key key{{}, types};
    for (const Value& given : schemas) {
      const Value* schema = &given;
      const auto is_only = [&](std::string_view keyword) {
        return schema->is<Pairs>() && schema->as<Pairs>()->size() == 1 && reader_->find(*schema, keyword) != nullptr;
      };
      const bool fails = is_only("not");
      if (fails) schema = reader_->subschema(*schema, "not");
      if (is_only("$ref")) attempt([&] { schema = reader_->target(*schema); });
      if (!schema->is<bool>()) key.first.emplace(schema->as<Pairs>(), fails);
      if (schema->is<bool>() && schema->truth() == fails) return rules_->declare();
    }
    const auto [known, fresh] = symbols_.try_emplace(std::move(key));
    if (fresh) undefined_.push_back({known->second = rules_->declare(), schemas, types});
    return known->second;
  }

  void define_all() {
    // The schemas are kept, so that their addresses stay theirs.
    for (; defined_ < undefined_.size(); ++defined_) {
      const auto [symbol, schemas, types] = undefined_[defined_];
      const auto define = [&, symbol = symbol, types = types](const List& given) {
        rules_->define(symbol, options(given, types));
      };
      if (!attempt([&, &schemas = schemas] { define(schemas); })) define(only_types(schemas));
    }
  }

  std::vector<Sequence> options(const List& schemas, Types types) {
    const SchemaSplitter all(*reader_, schemas, types, leniently_);
    std::vector<Sequence> found;
    for (const Value& value : all.values) found.push_back({syntax_.constant(value)});
    for (const SchemaCase& one : all.cases) {
      check(one);
      found.push_back({one.types == object_type   ? object(one)
                       : one.types == array_type  ? array(one)
                       : one.types == string_type ? string(one)
                                                  : number(one)});
    }
    return found;
  }

  void refuse(const Value& schema, std::string_view keyword, std::string_view reason) const {
    if (!leniently_) reader_->refuse(schema, keyword, reason);
  }

  void check(const SchemaCase& given) const {
    for (const Value& part : given.parts) {
      if (const auto keyword = reader_->unknown_assertion(part, given.types))
        refuse(part, *keyword, "is not supported");
    }
  }

  /// Returns the last part that has the keyword, or null.
  const Value* part_with(const SchemaCase& given, std::string_view keyword) const {
    const auto has_it = [&](const Value& part) { return reader_->find(part, keyword) != nullptr; };
    const auto found = std::ranges::find_if(given.parts.rbegin(), given.parts.rend(), has_it);
    return found != given.parts.rend() ? &*found : nullptr;
  }

  /// Calls `work`, and blames a failure on the first of the keywords that the case has.
  template <class Work>
  auto blaming(const SchemaCase& given, std::initializer_list<std::string_view> keywords, const Work& work) {
    for (const std::string_view keyword : keywords) {
      if (const Value* part = part_with(given, keyword)) return reader_->blaming(*part, keyword, work);
    }
    return work();
  }

  // Scalars

  Symbol number(const SchemaCase& given) {
    Interval interval;
    std::vector<Decimal> divisors;
    for (const Value& part : given.parts) {
      const auto [low, high] = reader_->interval(part);
      interval = {std::max(interval.low, low), std::min(interval.high, high)};
      if (const std::optional<Decimal> divisor = reader_->divisor(part)) divisors.push_back(*divisor);
    }
    if (interval.low == -HUGE_VAL && interval.high == HUGE_VAL && divisors.empty() && given.types != fraction_type) {
      return syntax_.part(given.types == integer_type ? "integer" : "number");
    }
    std::vector<std::pair<uint64_t, int>> steps;
    steps.reserve(divisors.size());
    for (const Decimal& divisor : divisors) steps.emplace_back(divisor.units, divisor.exponent);
    const std::tuple key(interval.low, interval.high, given.types, steps);
    if (const auto known = numbers_.find(key); known != numbers_.end()) return known->second;
    const auto make = [&] { return NumberRange(*rules_, interval, divisors).of_types(given.types); };
    return numbers_[key] = blaming(given, {"multipleOf"}, [&] { return rules_->attempt(make); });
  }

  /// A format only annotates, so it gives way where it would leave no string.
  StringShape string_shape(const SchemaCase& given) {
    Languages& languages = reader_->languages;
    StringShape shape{given.language, lengths_of(*reader_, given, "Length")};
    for (const Value& part : given.parts)
      attempt([&] { shape.language = languages.both(shape.language, reader_->pattern(part)); });
    blaming(given, {"pattern", "minLength"}, [&] {
      for (const Value& part : given.parts) {
        const Language formatted = languages.both(shape.language, reader_->format(part));
        if (syntax_.has_texts(formatted, shape.lengths)) shape.language = formatted;
      }
    });
    return shape;
  }

  Symbol string(const SchemaCase& given) {
    const auto [language, lengths] = string_shape(given);
    return syntax_.string(language, lengths);
  }

  // Arrays

  Symbol array(const SchemaCase& given) {
    auto [least, most] = lengths_of(*reader_, given, "Items");
    size_t distinct = 0;  // This many first items have schemas of their own.
    List contained;
    for (const Value& part : given.parts) {
      distinct = std::max(distinct, reader_->leading_items(part).size());
      const Value* wanted = reader_->subschema(part, "contains");
      if (wanted == nullptr) continue;
      if (reader_->find(part, "maxContains") != nullptr) refuse(part, "maxContains", "is not supported");
      const size_t times = reader_->count(part, "minContains").value_or(1);
      reader_->blaming(part, "minContains", [&] { reader_->work.spend(std::min(times, WorkBudget::total) * 1024); });
      contained.resize(contained.size() + times, *wanted);
    }
    // The items that must be there come first, as far as the array may be long.
    if (contained.size() > most)
      refuse(*part_with(given, "contains"), "contains", "is not supported in so short an array");
    least = std::max(least, std::min(contained.size(), most));
    distinct = std::max(distinct, contained.size());
    if (most == 0) return least == 0 ? rules_->literal("[]") : rules_->declare();

    const auto unique =
        std::ranges::find_if(given.parts, [&](const Value& part) { return reader_->wants_unique_items(part); });
    if (unique != given.parts.end() && most > 1) {
      const SchemaSplitter all(*reader_, item_schemas(*reader_, given, 0), all_types, leniently_);
      if (distinct == 0 && all.cases.empty()) return unique_items(all.values, {least, most});
      refuse(*unique, "uniqueItems", "is supported only for items that an 'enum' lists");
    }

    Sequence leading;
    for (size_t index = 0; index < std::clamp<size_t>(distinct, 1, most); ++index) {
      List schemas = item_schemas(*reader_, given, index);
      if (index < contained.size()) schemas.push_back(contained[index]);
      leading.push_back(later(schemas));
    }
    const Symbol comma = syntax_.part("comma"),
                 item = later(item_schemas(*reader_, given, std::max(distinct, leading.size())));
    Symbol rest = blaming(given, {"minItems"}, [&, least = least, most = most] {
      return repeated(*rules_, rules_->sequence({comma, item}), least - std::min(least, leading.size()),
                      most == unbounded ? most : most - leading.size());
    });
    for (size_t i = leading.size(); i-- > 1;) {
      rest = i < least ? rules_->sequence({comma, leading[i], rest}) : rules_->optional({comma, leading[i], rest});
    }
    return syntax_.enclosed("[]", rules_->sequence({leading[0], rest}), least == 0);
  }

  /// A few values may come in any order. More keep the order of their list.
  Symbol unique_items(const List& values, Lengths size) {
    constexpr size_t most_unordered = 8;
    std::vector<ListItem> items;
    for (size_t i = 0; i < values.size(); ++i) {
      const auto is_same = [&](const Value& other) { return same_json(values[i], other, reader_->work); };
      if (std::ranges::none_of(std::span(values).first(i), is_same))
        items.push_back({syntax_.constant(values[i]), false});
    }
    const Symbol comma = syntax_.part("comma");
    const Symbol some = items.size() > most_unordered ? in_order(*rules_, items, {}, comma, size)
                                                      : in_any_order(*rules_, items, comma, size);
    return syntax_.enclosed("[]", some, size.least == 0);
  }

  // Objects

  Symbol object(const SchemaCase& given) {
    const auto [some, may_be_empty] = member_list(given, nullptr);
    return syntax_.enclosed("{}", some, may_be_empty);
  }

  /// Returns the rule for one member or more, and whether there may also be none.
  std::pair<Symbol, bool> member_list(const SchemaCase& given, const MemberSyntax* own) {
    ObjectShape shape(*reader_, given, leniently_);
    if (syntax_.has_bare_keys()) {
      std::ranges::stable_sort(shape.named, [](const auto& a, const auto& b) {
        const auto lower = [](unsigned char c) { return std::tolower(c); };
        return std::ranges::lexicographical_compare(a.name, b.name, {}, lower, lower);
      });
    }
    const auto member = [&](Symbol name, const List& schemas) {
      return own != nullptr ? own->member(name, schemas)
                            : rules_->sequence({name, syntax_.part("colon"), later(schemas)});
    };
    std::vector<ListItem> named;
    named.reserve(shape.named.size());
    for (const auto& [name, schemas, is_required] : shape.named) {
      named.push_back({member(own != nullptr ? rules_->literal(name) : syntax_.key(name), schemas), is_required});
    }
    std::vector<Sequence> others;
    for (const auto& [names, schemas] : shape.others) {
      const bool is_bare = own != nullptr || syntax_.has_bare_keys();
      others.push_back({member(
          is_bare ? syntax_.bare_name(names.language, names.lengths) : syntax_.string(names.language, names.lengths),
          schemas)});
    }
    // Nothing keeps a name from coming twice, so only one member that is not named counts towards the least.
    if (!others.empty() && shape.size.least > named.size() + 1) {
      refuse(*part_with(given, "minProperties"), "minProperties",
             "is supported only up to one more than the named members");
      shape.size.least = 0;
    }
    const std::optional<Symbol> other =
        others.empty() ? std::nullopt : std::optional(rules_->choice(std::move(others)));
    const bool may_be_empty = shape.size.least == 0 && std::ranges::count(named, true, &ListItem::is_required) == 0;
    return {in_order(*rules_, named, other, own != nullptr ? own->separator : syntax_.part("comma"), shape.size),
            may_be_empty};
  }

  Rules* rules_;
  SchemaReader* reader_;
  ValueSyntax syntax_;
  bool leniently_;
  std::map<Key, Symbol> symbols_;
  std::vector<Undefined> undefined_;
  size_t defined_ = 0;
  std::map<std::tuple<double, double, Types, std::vector<std::pair<uint64_t, int>>>, Symbol> numbers_;
};

/// Matches the JSON that fits a schema.
inline Symbol compile_schema(Rules& rules, std::string_view schema) {
  WorkBudget work(ErrorCode::unsupported, "it");
  SchemaReader reader(schema, work);
  return JsonSchema(rules, reader).values({reader.root()});
}

}  // namespace tfx::detail::grammar
