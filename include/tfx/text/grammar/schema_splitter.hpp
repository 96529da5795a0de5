#pragma once

#include "tfx/text/grammar/schema_failures.hpp"

namespace tfx::detail::grammar {

/// The values that fit all of some schemas: those that are listed, and cases of one type without any choice left.
class SchemaSplitter {
 public:
  /// With `leniently`, a schema that cannot be excluded is not.
  SchemaSplitter(SchemaReader& reader, const List& schemas, Types types, bool leniently)
      : reader_(&reader), schemas_(&schemas), types_(types), leniently_(leniently) {
    SchemaCase whole;
    whole.types = types;
    for (const Value& schema : schemas) whole.add(reader, schema);
    split(std::move(whole), 0);
  }

  List values;
  std::vector<SchemaCase> cases;

 private:
  void split(SchemaCase given, size_t depth) {
    if (given.types == 0) return;
    if (given.listed) return add_values(*given.listed, given);
    if (!given.choices.empty()) return split_choice(std::move(given), depth);
    if (!given.states_type && (given.types & given.evident_types) != 0) given.types &= given.evident_types;
    given.states_type = true;
    for (const Types type : {null_type, boolean_type, number_type, string_type, array_type, object_type}) {
      if ((given.types & type) == 0) continue;
      SchemaCase typed = copy(given);
      typed.types &= type;
      if (type == null_type || type == boolean_type) {
        add_values(type == null_type ? List{jinja::Null{}} : List{true, false}, typed);
      } else if (typed.excluded.empty()) {
        cases.push_back(std::move(typed));
      } else {
        split_exclusion(std::move(typed), depth);
      }
    }
  }

  SchemaCase copy(const SchemaCase& given) const {
    size_t size = 16 + given.parts.size() + 2 * given.excluded.size();
    for (const SchemaCase::Choice& choice : given.choices) size += 2 + choice.options.size();
    reader_->work.spend(4 * size * WorkBudget::step);
    return given;
  }

  void check_limits(const SchemaCase::Keyword& origin, size_t depth) const {
    constexpr size_t most_cases = 4096;
    if (depth > 4 * max_nesting) reader_->refuse(origin.schema, origin.name, "nests too deep");
    if (cases.size() > most_cases) {
      reader_->refuse(origin.schema, origin.name, fmt::format("makes more than {} cases", most_cases));
    }
  }

  void split_choice(SchemaCase given, size_t depth) {
    const SchemaCase::Choice choice = std::move(given.choices.back());
    given.choices.pop_back();
    for (const Value& option : choice.options) {
      check_limits(choice.origin, depth);
      reader_->blaming(choice.origin.schema, choice.origin.name, [&] {
        SchemaCase chosen = copy(given);
        chosen.add(*reader_, option);
        if (choice.is_exclusive && !chosen.listed) {
          for (const Value& other : choice.options) {
            if (&other != &option) chosen.excluded.push_back({choice.origin, other});
          }
        }
        split(std::move(chosen), depth + 1);
      });
    }
  }

  void split_exclusion(SchemaCase given, size_t depth) {
    std::vector<SchemaFailures::Way> ways(1);
    // Most often, the case fails the schema as it is.
    while (!given.excluded.empty() && ways.size() == 1 && ways[0].is_free()) {
      const auto [origin, schema] = std::move(given.excluded.back());
      given.excluded.pop_back();
      check_limits(origin, depth);
      SchemaFailures failures(*reader_, given, schema);
      if (!failures.ways.empty() || !failures.is_partial) {
        ways = std::move(failures.ways);
      } else if (!leniently_) {
        reader_->refuse(origin.schema, origin.name, "cannot be enforced: nothing rules the other schema out");
      }
    }
    for (const SchemaFailures::Way& way : ways) {
      SchemaCase failing = copy(given);
      failing.add(*reader_, way.schema, /*derived=*/true);
      failing.language = reader_->languages.both(failing.language, way.language);
      failing.types &= way.types;
      split(std::move(failing), depth + 1);
    }
  }

  /// Adds the values that are valid. A format only annotates them, so it drops those that miss it unless all do.
  void add_values(std::span<const Value> candidates, const SchemaCase& given) {
    Language format = Language::anything;
    for (const Value& part : given.parts) format = reader_->languages.both(format, reader_->format(part));
    SchemaValidator validator(*reader_, candidates.data());
    List good, misfits;
    for (const Value& value : candidates) {
      const auto holds = [&](const Value& schema) { return validator.fits(value, schema); };
      if ((type_of(value) & types_) == 0 || !std::ranges::all_of(*schemas_, holds)) continue;
      if (!is_exact(value)) reader_->refuse(given.parts.back(), "const", "or 'enum' has a number beyond 64 bits");
      (!value.is<std::string>() || reader_->languages.contains(format, value.text()) ? good : misfits).push_back(value);
    }
    for (const Value& value : good.empty() ? misfits : good) {
      if (spellings_.insert(jinja::json_text(value)).second) values.push_back(value);
    }
  }

  /// A longer integer was rounded when it was read.
  static bool is_exact(const Value& value) {
    if (const auto* items = value.as<List>()) return std::ranges::all_of(*items, is_exact);
    if (const auto* members = value.as<Pairs>())
      return std::ranges::all_of(*members, is_exact, &Pairs::value_type::second);
    return !value.is<double>() || std::abs(value.number()) < 0x1p63;
  }

  SchemaReader* reader_;
  const List* schemas_;
  Types types_;
  bool leniently_;
  std::set<std::string> spellings_;
};

}  // namespace tfx::detail::grammar
