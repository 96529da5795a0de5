#pragma once

#include "tfx/text/grammar/schema_case.hpp"

namespace tfx::detail::grammar {

/// The ways in which the values of a case, which are of one type, can fail another schema. `oneOf`, `not` and `if` need
/// them. Each way fails it for certain, but together they may not cover all that does.
class SchemaFailures {
 public:
  /// What must hold beside the case.
  struct Way {
    Value schema = true;
    Language language = Language::anything;
    Types types = all_types;

    bool is_free() const {
      return schema.is<bool>() && schema.truth() && language == Language::anything && types == all_types;
    }
  };

  SchemaFailures(SchemaReader& reader, const SchemaCase& given, const Value& schema)
      : reader_(&reader), given_(&given) {
    other_.add(reader, schema);
    const Types shared = given.types & other_.types;
    if (shared == 0) {
      ways = {{}};
      return;
    }
    if (shared != given.types) ways.push_back({.types = given.types & ~shared});
    if (other_.listed && add_unlisted(*other_.listed)) return;
    if (shared == object_type && add_members()) return;
    for (const Value& part : other_.parts) {
      if (shared == string_type) add_string(part);
      if (shared == array_type) add_array(part);
      if (shared == object_type) add_object(part);
      if ((shared & number_type) != 0) add_number(part);
      is_partial |= reader.unknown_assertion(part, shared).has_value();
    }
    for (const SchemaCase::Choice& choice : other_.choices) {
      List none;
      for (const Value& option : choice.options) none.push_back(opposite(option));
      ways.push_back({schema_of({{"allOf", none}})});
    }
    for (const SchemaCase::Exclusion& exclusion : other_.excluded) ways.push_back({exclusion.schema});
  }

  std::vector<Way> ways;
  bool is_partial = false;  ///< Some keyword can fail in a way that is not among them.

 private:
  static Value opposite(const Value& schema) { return schema_of({{"not", schema}}); }

  void add(std::string_view keyword, Value value) { ways.push_back({schema_of({{keyword, std::move(value)}})}); }

  /// Replaces all ways with one that costs little, and returns true.
  bool settle(Way way) {
    ways = {std::move(way)};
    return true;
  }

  void add_lengths(const Value& part, const std::string& noun) {
    const Lengths ours = lengths_of(*reader_, *given_, noun), theirs = reader_->lengths(part, noun);
    if (theirs.least > ours.least) add("max" + noun, theirs.least - 1);
    if (theirs.most < ours.most) add("min" + noun, theirs.most + 1);
  }

  /// Returns true if nothing more needs to be added.
  bool add_unlisted(std::span<const Value> values) {
    std::set<std::string> texts;
    std::set<double> numbers;
    bool has_any = false;
    for (const Value& value : values) {
      if ((type_of(value) & given_->types) == 0) continue;
      has_any = true;
      if (value.is<std::string>()) texts.insert(value.text());
      if (value.is_number()) numbers.insert(value.number());
    }
    if (!has_any) return settle({});
    if (!texts.empty()) ways.push_back({.language = reader_->languages.other_than(texts)});
    Pairs above;
    for (const double number : numbers) {
      above.emplace_back(std::string("exclusiveMaximum"), number);
      ways.push_back({std::exchange(above, {{std::string("exclusiveMinimum"), number}})});
    }
    if (!above.empty()) ways.push_back({above});
    is_partial |= texts.empty() && numbers.empty();
    return false;
  }

  void add_number(const Value& part) {
    const auto [low, high] = reader_->interval(part);
    if (low > -HUGE_VAL) add("exclusiveMaximum", low);
    if (high < HUGE_VAL) add("exclusiveMinimum", high);
    is_partial |= reader_->divisor(part).has_value();
  }

  void add_string(const Value& part) {
    add_lengths(part, "Length");
    const Language matched = reader_->pattern(part, /*widely=*/true);
    if (matched != Language::anything) ways.push_back({.language = reader_->languages.complement(matched)});
  }

  void add_array(const Value& part) {
    add_lengths(part, "Items");
    List leading;
    for (size_t index = 0; index <= reader_->leading_items(part).size(); ++index) {
      if (const Value* item = reader_->item(part, index);
          item != nullptr && can_fail(*item, item_schemas(*reader_, *given_, index))) {
        reader_->work.spend(index * WorkBudget::step);
        leading.resize(index, true);
        leading.push_back(opposite(*item));
        ways.push_back({schema_of({{"minItems", index + 1}, {"prefixItems", leading}})});
        leading.pop_back();
      }
    }
    if (const Value* wanted = reader_->subschema(part, "contains");
        wanted != nullptr && reader_->count(part, "minContains") != 0U) {
      add("items", opposite(*wanted));
    }
    is_partial |= reader_->wants_unique_items(part);
  }

  void add_object(const Value& part) {
    add_lengths(part, "Properties");
    if (given_->lists_members && !given_->invites_members) return;
    for (const std::string_view keyword : {"additionalProperties", "patternProperties", "propertyNames"}) {
      is_partial |= reader_->find(part, keyword) != nullptr;
    }
  }

  static Value without_member(const std::string& name) { return schema_of({{"properties", Pairs{{name, false}}}}); }
  static Value with_member(const std::string& name, const Value& schema) {
    return schema_of({{"required", List{name}}, {"properties", Pairs{{name, schema}}}});
  }

  /// Adds the ways that are about one named member. Returns true if nothing more needs to be added.
  bool add_members() {
    const NamedMembers ours(*reader_, *given_), theirs(*reader_, other_);
    const std::set<std::string> known(ours.names.begin(), ours.names.end());
    for (const std::string& name : theirs.required) {
      if (known.contains(name) && are_disjoint(name)) return settle({});
    }
    for (const std::string& name : ours.required) {
      if (are_disjoint(name)) return settle({});
    }
    for (const std::string& name : theirs.required) {
      if (!known.contains(name)) return settle({without_member(name)});
      if (!ours.required.contains(name)) ways.push_back({without_member(name)});
    }
    // To look inside members multiplies the cases, so it is kept for when their presence does not tell.
    const size_t before = ways.size();
    for (const std::string& name : ours.names) {
      if (!is_empty(member_schemas(*reader_, *given_, name)) && are_disjoint(name))
        ways.push_back({with_member(name, true)});
    }
    if (ways.size() > before) return false;
    for (const std::string& name : given_->lists_members ? ours.names : theirs.names) {
      const List own = member_schemas(*reader_, *given_, name);
      for (const Value& applied : member_schemas(*reader_, other_, name, /*strictly=*/false)) {
        if (can_fail(applied, own)) ways.push_back({with_member(name, opposite(applied))});
      }
    }
    // A member that only the other schema knows would have to be made up.
    is_partial |= std::ranges::any_of(theirs.names, [&](const std::string& name) { return !known.contains(name); });
    return false;
  }

  /// Returns false if it is plain that what fits `ours` also fits the schema.
  bool can_fail(const Value& schema, const List& ours) const {
    const auto is_same = [&](const Value& own) { return same_json(own, schema, reader_->work); };
    return !(schema.is<bool>() && schema.truth()) && !is_empty(ours) && std::ranges::none_of(ours, is_same);
  }

  bool are_disjoint(const std::string& name) const {
    List all = member_schemas(*reader_, other_, name, /*strictly=*/false);
    if (all.empty()) return is_empty(member_schemas(*reader_, *given_, name));
    std::ranges::move(member_schemas(*reader_, *given_, name), std::back_inserter(all));
    return is_empty(all);
  }

  /// Whether types or listed values show that nothing fits all the schemas.
  bool is_empty(const List& schemas) const {
    SchemaCase all;
    for (const Value& schema : schemas) all.add(*reader_, schema);
    if (!all.listed || all.types == 0) return all.types == 0;
    SchemaValidator validator(*reader_, all.listed->data());
    return std::ranges::none_of(*all.listed, [&](const Value& value) {
      return std::ranges::all_of(schemas, [&](const Value& schema) { return validator.fits(value, schema, false); });
    });
  }

  SchemaReader* reader_;
  const SchemaCase* given_;
  SchemaCase other_;
};

}  // namespace tfx::detail::grammar
