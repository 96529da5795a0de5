#pragma once

#include "tfx/text/calls/patterns.hpp"
#include "tfx/text/grammar/json_schema.hpp"
#include "tfx/text/message.hpp"

namespace tfx::detail::grammar {

/// The rules for calls in one notation.
class CallGrammar {
 public:
  CallGrammar(Rules& rules, const CallNotation& notation) : rules_(&rules), notation_(&notation), parts_(rules, gbnf) {}

  Symbol blanks() const { return parts_.rule("blanks"); }

  /// Matches a group of one call of the tool. With `leniently`, its schema holds only as far as it can be enforced.
  Symbol whole(const Tool& tool, bool leniently) {
    const auto make = [&](std::string_view schema, WorkBudget& work) {
      return rules_->attempt([&] {
        const Symbol given = arguments(schema, work, leniently);
        return rules_->sequence({spell(notation_->open, tool, given), spell(notation_->call, tool, given),
                                 spell(notation_->close, tool, given)});
      });
    };
    try {
      return naming(subject(tool), [&] { return make(tool.parameters, work_); });
    } catch (const Error& error) {
      if (!leniently || error.code() == ErrorCode::out_of_memory) throw;
      WorkBudget fresh(ErrorCode::unsupported, "it");
      return make("{}", fresh);
    }
  }

  /// Matches what follows the head of a call of the tool, as far as it takes to make the call certain, and then
  /// anything.
  Symbol after_head(const Tool& tool) {
    const Parts call = notation_->call;
    const Symbol given = arguments(tool.parameters, work_, false);
    Sequence all;
    size_t index = std::min(index_of(call, CallField::arguments), index_of(call, CallField::parameters));
    if (index == call.size()) {
      const Sequence member{parts_.rule("key"), given};
      all = {may_be_empty_ ? rules_->optional(member) : rules_->sequence(member), parts_.rule("brace")};
      index = index_of(call, CallField::object) + 1;
    }
    all.push_back(spell(call.subspan(index), tool, given, /*as_read=*/true));
    std::vector<Sequence> endings{{spell(notation_->close, tool, given, /*as_read=*/true)}};
    if (!notation_->separator.empty()) {
      const bool is_blank = first_word(notation_->separator[0].texts[0]).empty();
      const Symbol start = call[0].field == CallField::none ? spell(call.first(1), tool, given) : parts_.rule("letter");
      endings.push_back({spell(notation_->separator, tool, given), is_blank ? start : rules_->literal("")});
    }
    all.insert(all.end(), {blanks(), rules_->choice(std::move(endings)), parts_.rule("anything")});
    return rules_->sequence(std::move(all));
  }

 private:
  static constexpr std::string_view gbnf = R"gbnf(
    blanks   ::= " "? ("\n"{1,2} " "{0,16})?
    key      ::= "," blanks ("\"arguments\"" | "\"parameters\"") ":" " "?
    brace    ::= ("," blanks "\"id\":" " "? "\"" [a-zA-Z0-9_-]{0,64} "\"")? blanks "}"
    id       ::= [a-zA-Z0-9]{1,24}
    letter   ::= [a-zA-Z_{]
    anything ::= .*
  )gbnf";

  static std::string subject(const Tool& tool) { return fmt::format("the parameters of the tool '{}'", tool.name); }

  /// Matches the field that holds a call's arguments.
  Symbol arguments(std::string_view schema, WorkBudget& work, bool leniently) {
    SchemaReader reader(schema, work);
    const bool by_name = has_field(notation_->call, CallField::parameters);
    JsonSchema json(
        *rules_, reader,
        {notation_->quote, by_name || !notation_->quote.empty(), has_field(notation_->parameter, CallField::value)},
        leniently);
    if (!by_name) {
      may_be_empty_ = !leniently && SchemaValidator(reader).fits(Pairs{}, reader.root());
      return json.values({reader.root()}, object_type);
    }
    const auto member = [&](Symbol name, const List& schemas) { return parameter(json, name, schemas); };
    return json.members({member, spell(notation_->parameter_separator, {}, {})});
  }

  Symbol parameter(JsonSchema& json, Symbol name, const List& schemas) {
    const Parts pattern = notation_->parameter;
    if (has_field(pattern, CallField::value)) return spell_parameter(name, json.values(schemas), false);
    // A string that has any rule gets exactly the usual blanks around it, or else they could count as its own.
    const TextBounds bounds(*notation_);
    const Symbol before = rules_->literal(bounds.before), after = rules_->literal(bounds.after);
    const Symbol text = json.raw_texts(schemas, bounds.end, [&](Symbol raw, bool is_any) {
      return is_any ? Sequence{raw} : Sequence{before, raw, after};
    });
    const Symbol other = rules_->sequence(
        {rules_->optional({before}), json.values(schemas, all_types & ~string_type), rules_->optional({after})});
    if (!has_field(pattern, CallField::is_string))
      return spell_parameter(name, rules_->choice({{text}, {other}}), false);
    return rules_->choice({{spell_parameter(name, text, true)}, {spell_parameter(name, other, false)}});
  }

  Symbol spell_parameter(Symbol name, Symbol value, bool is_string) {
    const Parts pattern = notation_->parameter;
    const size_t text = index_of(pattern, CallField::text);
    Sequence all;
    for (size_t i = 0; i < pattern.size(); ++i) {
      const CallField field = pattern[i].field;
      all.push_back(field == CallField::key         ? name
                    : field == CallField::is_string ? rules_->literal(is_string ? "true" : "false")
                    : field != CallField::none      ? value
                    : i + 1 == text                 ? fixed(strip_right(pattern[i].texts[0]))
                    : i == text + 1                 ? fixed(strip_left(pattern[i].texts[0]))
                                                    : any_of(pattern[i], false));
    }
    return rules_->sequence(std::move(all));
  }

  /// With `as_read`, what a reader does without may be missing.
  Symbol spell(Parts parts, const Tool& tool, Symbol arguments, bool as_read = false) {
    Sequence all;
    for (const CallNotation::Part& part : parts) {
      switch (part.field) {
        case CallField::none: all.push_back(any_of(part, as_read)); break;
        case CallField::name: all.push_back(rules_->literal(tool.name)); break;
        case CallField::id: all.push_back(parts_.rule("id")); break;
        case CallField::object:
          all.insert(all.end(), {rules_->literal(fmt::format(R"({{"name": {}, "{}": )", jinja::json_text(tool.name),
                                                             notation_->arguments_key)),
                                 arguments, parts_.rule("brace")});
          break;
        default: all.insert(all.end(), {as_read ? blanks() : rules_->literal(""), arguments});
      }
    }
    return rules_->sequence(std::move(all));
  }

  Symbol any_of(const CallNotation::Part& part, bool as_read) {
    std::vector<Sequence> options;
    for (const std::string& text : part.texts) {
      if (as_read || options.empty() || !text.empty()) options.push_back({fixed(text)});
    }
    return rules_->choice(std::move(options));
  }

  /// A space between two words stands for itself. Any other run of blanks stands for a few of them, or for none.
  Symbol fixed(std::string_view text) {
    Sequence all;
    for (std::string_view rest = text; !rest.empty();) {
      const size_t gap = rest.size() - strip_left(rest).size();
      const bool is_layout = gap > 0 && (all.empty() || gap == rest.size() || rest.substr(0, gap) != " ");
      const size_t size = gap > 0 ? gap : first_word(rest).size();
      all.push_back(is_layout ? blanks() : rules_->literal(rest.substr(0, size)));
      rest.remove_prefix(size);
    }
    return rules_->sequence(std::move(all));
  }

  Rules* rules_;
  const CallNotation* notation_;
  Gbnf parts_;
  WorkBudget work_{ErrorCode::unsupported, "it"};  // All tools share it.
  bool may_be_empty_ = false;                      // The last tool may be called without arguments.
};

}  // namespace tfx::detail::grammar
