#pragma once

#include "tfx/text/grammar/schema_validator.hpp"

namespace tfx::detail::grammar {

/// Builds a small schema.
inline Value schema_of(std::initializer_list<std::pair<std::string_view, Value>> keywords) {
  return Pairs(keywords.begin(), keywords.end());
}

/// One way for a value to fit several schemas at once. Once it has no `choices` and no `excluded` left, the keywords of
/// its `parts` that are about its one type say all.
struct SchemaCase {
  /// A keyword of a schema.
  struct Keyword {
    Value schema;
    std::string_view name;
  };

  /// The value must fit at least one of the options.
  struct Choice {
    Keyword origin;
    List options;
    bool is_exclusive = false;  ///< It must fit no other.
  };

  /// The value must not fit the schema.
  struct Exclusion {
    Keyword origin;
    Value schema;
  };

  /// Adds a schema, and all that it refers to or is composed of. One that is `derived` has been made up on the way, and
  /// tells nothing of what the author expects.
  void add(SchemaReader& reader, const Value& schema, bool derived = false, size_t depth = 0) {
    if (!SchemaReader::is_schema(schema)) {
      throw Error(ErrorCode::invalid_argument, "a schema must be an object, not {}", schema.type());
    }
    if (schema.is<bool>() && !schema.truth()) types = 0;
    reader.work.spend(parts.size());
    const auto is_it = [&](const Value& part) { return part.as<Pairs>() == schema.as<Pairs>(); };
    if (schema.is<bool>() || std::ranges::any_of(parts, is_it)) return;
    if (depth > max_nesting) reader.refuse(schema, "$ref", fmt::format("nests more than {} deep", max_nesting));

    if (const Value* target = reader.target(schema)) add(reader, *target, false, depth + 1);
    for (const Value& part : reader.each(schema, "allOf")) add(reader, part, false, depth + 1);
    parts.push_back(schema);
    types &= reader.types(schema);
    if (const auto values = reader.listed(schema); values && (!listed || values->size() < listed->size()))
      listed = values;
    if (!derived) note_intent(reader, schema);
    add_choices(reader, schema);
  }

  Types types = all_types;
  List parts;
  std::optional<std::span<const Value>> listed;  ///< The value is one of these.
  std::vector<Choice> choices;
  std::vector<Exclusion> excluded;
  Language language = Language::anything;  ///< A string must also be in this.

  bool states_type = false;
  Types evident_types = 0;                              ///< The keywords are about these.
  bool lists_members = false, invites_members = false;  ///< The second is for those that are not listed.

 private:
  void note_intent(SchemaReader& reader, const Value& schema) {
    const auto has = [&](std::string_view keyword) { return reader.find(schema, keyword) != nullptr; };
    const Value* others = reader.find(schema, "additionalProperties");
    states_type |= has("type");
    lists_members |= has("properties");
    invites_members |= has("patternProperties") || (others != nullptr && (others->is<Pairs>() || others->truth()));
    evident_types |= (has("properties") ? object_type : 0) | (has("items") ? array_type : 0);
  }

  void add_choices(SchemaReader& reader, const Value& schema) {
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
      if (const auto* options = reader.get<List>(schema, keyword)) {
        reader.work.spend(options->size() * WorkBudget::step);
        choices.push_back({{schema, keyword}, *options, keyword == "oneOf"});
      }
    }
    if (const Value* opposite = reader.subschema(schema, "not")) excluded.push_back({{schema, "not"}, *opposite});
    if (const Value* condition = reader.subschema(schema, "if")) {
      const auto branch = [&](const Value& premise, std::string_view keyword) {
        const Value* consequence = reader.subschema(schema, keyword);
        return schema_of({{"allOf", List{premise, consequence != nullptr ? *consequence : Value(true)}}});
      };
      choices.push_back(
          {{schema, "if"}, {branch(*condition, "then"), branch(schema_of({{"not", *condition}}), "else")}});
    }
    for (const auto& [name, needs] : reader.dependencies(schema)) {
      const Value present = schema_of({{"required", List{name}}});
      const Value without =
          schema_of({{"not", schema_of({{"type", std::string("object")}, {"required", List{name}}})}});
      choices.push_back({{schema, "dependencies"}, {without, schema_of({{"allOf", List{present, needs}}})}});
    }
  }
};

/// The members that the parts of a case name, in the order of their first mention.
struct NamedMembers {
  NamedMembers(SchemaReader& reader, const SchemaCase& object) {
    std::set<std::string> seen;
    const auto mention = [&](const std::string& name) {
      reader.work.spend(4 * WorkBudget::step + name.size());
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const Value& part : object.parts) {
      for (const auto& [name, schema] : reader.each<Pairs>(part, "properties")) mention(name.text());
    }
    for (const Value& part : object.parts) {
      for (const std::string& name : reader.required(part)) mention(*required.insert(name).first);
    }
  }

  std::vector<std::string> names;
  std::set<std::string> required;
};

inline List member_schemas(SchemaReader& reader, const SchemaCase& object, std::string_view name,
                           bool strictly = true) {
  List all;
  for (const Value& part : object.parts)
    std::ranges::move(reader.member(part, name, strictly), std::back_inserter(all));
  return all;
}

inline List item_schemas(SchemaReader& reader, const SchemaCase& array, size_t index) {
  List all;
  for (const Value& part : array.parts) {
    if (const Value* item = reader.item(part, index)) all.push_back(*item);
  }
  return all;
}

inline Lengths lengths_of(SchemaReader& reader, const SchemaCase& given, const std::string& noun) {
  Lengths lengths;
  for (const Value& part : given.parts) lengths.narrow(reader.lengths(part, noun));
  return lengths;
}

}  // namespace tfx::detail::grammar
