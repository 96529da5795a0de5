#pragma once

#include "tfx/text/grammar/schema_splitter.hpp"

namespace tfx::detail::grammar {

/// The strings that a case allows.
struct StringShape {
  Language language = Language::anything;
  Lengths lengths{};
};

/// The members that a case of objects allows: the named ones in order, and then any number of others. Others are left
/// out if the schema lists members and does not speak of more.
class ObjectShape {
 public:
  struct Named {
    std::string name;
    List schemas;
    bool is_required;
  };

  /// Members that are not named, and whose values have the same schemas.
  struct Others {
    StringShape names;
    List schemas;
  };

  ObjectShape(SchemaReader& reader, const SchemaCase& object, bool leniently)
      : size(lengths_of(reader, object, "Properties")), reader_(&reader), object_(&object) {
    NamedMembers members(reader, object);
    List name_schemas;
    for (const Value& part : object.parts) {
      if (const Value* schema = reader.subschema(part, "propertyNames")) name_schemas.push_back(*schema);
    }
    const SchemaSplitter names(reader, name_schemas, string_type, leniently);
    std::set<std::string> taken(members.names.begin(), members.names.end());
    const bool is_open = !object.lists_members || object.invites_members || size.least > members.names.size();
    for (const Value& name : is_open ? names.values : List{}) {
      if (taken.insert(name.text()).second) members.names.push_back(name.text());
    }
    for (const std::string& name : members.names) {
      const auto allows_it = [&](const Value& schema) { return SchemaValidator(reader).fits(name, schema); };
      named.push_back(
          {name, std::ranges::all_of(name_schemas, allows_it) ? member_schemas(reader, object, name) : List{false},
           members.required.contains(name)});
    }
    if (!is_open) return;
    for (const SchemaCase& texts : names.cases) {
      StringShape shape{reader.languages.both(texts.language, reader.languages.other_than(taken)),
                        lengths_of(reader, texts, "Length")};
      for (const Value& part : texts.parts) {
        shape.language =
            reader.languages.both(shape.language, reader.languages.both(reader.pattern(part), reader.format(part)));
      }
      add_others({shape, {}}, 0, 0, false);
    }
  }

  Lengths size;
  std::vector<Named> named;
  std::vector<Others> others;

 private:
  /// Parts the names by each pattern in turn, from this one of this part on. `is_matched` tells of its earlier ones.
  void add_others(Others region, size_t part, size_t index, bool is_matched) {
    reader_->work.spend((region.schemas.size() + 16) * WorkBudget::step);
    for (; part < object_->parts.size(); ++part, index = 0, is_matched = false) {
      const Value& schema = object_->parts[part];
      const auto patterns = reader_->each<Pairs>(schema, "patternProperties");
      if (index < patterns.size()) return part_by_pattern(region, part, index, is_matched);
      const Value* additional = is_matched ? nullptr : reader_->subschema(schema, "additionalProperties");
      if (additional == nullptr) continue;
      if (additional->is<bool>() && !additional->truth()) return;
      region.schemas.push_back(*additional);
    }
    others.push_back(std::move(region));
  }

  void part_by_pattern(const Others& region, size_t part, size_t index, bool is_matched) {
    const Value& schema = object_->parts[part];
    if (++depth_ > max_nesting) reader_->refuse(schema, "patternProperties", "has too many patterns");
    const auto& [pattern, applied] = reader_->each<Pairs>(schema, "patternProperties")[index];
    Languages& languages = reader_->languages;
    for (const bool matches : {true, false}) {
      Others side = region;
      const Language matched = reader_->name_pattern(schema, pattern, /*widely=*/!matches);
      side.names.language = languages.both(side.names.language, matches ? matched : languages.complement(matched));
      if (matches) side.schemas.push_back(applied);
      if (reader_->blaming(schema, "patternProperties", [&] { return languages.is_empty(side.names.language); }))
        continue;
      add_others(std::move(side), part, index + 1, is_matched || matches);
    }
    --depth_;
  }

  SchemaReader* reader_;
  const SchemaCase* object_;
  size_t depth_ = 0;
};

}  // namespace tfx::detail::grammar
