#pragma once

#include "tfx/text/grammar/schema_reader.hpp"

namespace tfx::detail::grammar {

/// A checker of whole values against a JSON Schema. Formats are annotations to it.
class SchemaValidator {
 public:
  /// `known` are listed values that the value is taken from, so they need not be searched.
  explicit SchemaValidator(SchemaReader& reader, const Value* known = nullptr) : reader_(&reader), known_(known) {}

  /// Where engines disagree on a pattern, `strictly` asks whether the value fits in all, and otherwise whether in any.
  bool fits(const Value& value, const Value& schema, bool strictly = true) {
    if (!schema.is<Pairs>()) return !schema.is<bool>() || schema.truth();
    SchemaValidator inner = *this;
    inner.strictly_ = strictly;
    if (++inner.depth_ > 4 * max_nesting) reader_->refuse(schema, "$ref", "nests too deep");
    const Types type = type_of(value);
    if ((reader_->types(schema) & type) == 0 || !inner.is_listed(value, schema)) return false;
    if (const auto keyword = reader_->unknown_assertion(schema, type))
      reader_->refuse(schema, *keyword, "is not supported");
    return (type == string_type         ? inner.fits_string(value.text(), schema)
            : type == array_type        ? inner.fits_array(*value.as<List>(), schema)
            : type == object_type       ? inner.fits_object(value, schema)
            : (type & number_type) != 0 ? inner.fits_number(value, schema)
                                        : true) &&
           inner.fits_combinations(value, schema);
  }

 private:
  /// An absent schema allows all.
  bool holds(const Value& value, const Value* schema) { return schema == nullptr || fits(value, *schema, strictly_); }
  bool fails(const Value& value, const Value& schema) { return !fits(value, schema, !strictly_); }

  bool is_listed(const Value& value, const Value& schema) const {
    const auto is_it = [&](const Value& other) { return same_json(value, other, reader_->work); };
    if (const Value* only = reader_->find(schema, "const"); only != nullptr && !is_it(*only)) return false;
    const auto* all = reader_->get<List>(schema, "enum");
    const bool is_known = all != nullptr && known_ != nullptr && all->data() == known_ &&
                          !std::less()(&value, known_) && std::less()(&value, known_ + all->size());
    return all == nullptr || is_known || std::ranges::any_of(*all, is_it);
  }

  bool fits_combinations(const Value& value, const Value& schema) {
    const auto holds_here = [&](const Value& part) { return holds(value, &part); };
    const auto fails_here = [&](const Value& part) { return fails(value, part); };
    if (!holds(value, reader_->target(schema)) || !std::ranges::all_of(reader_->each(schema, "allOf"), holds_here))
      return false;
    if (const auto* any = reader_->get<List>(schema, "anyOf"); any != nullptr && std::ranges::none_of(*any, holds_here))
      return false;
    if (const auto* one = reader_->get<List>(schema, "oneOf")) {
      if (std::ranges::none_of(*one, holds_here) || std::ranges::count_if(*one, fails_here) + 1 < std::ssize(*one))
        return false;
    }
    if (const Value* opposite = reader_->subschema(schema, "not"); opposite != nullptr && !fails_here(*opposite))
      return false;
    const Value* condition = reader_->subschema(schema, "if");
    return condition == nullptr || (holds_here(*condition) && holds(value, reader_->subschema(schema, "then"))) ||
           (fails_here(*condition) && holds(value, reader_->subschema(schema, "else")));
  }

  bool fits_number(const Value& value, const Value& schema) const {
    const auto [low, high] = reader_->interval(schema);
    const std::optional<Decimal> divisor = reader_->divisor(schema);
    const Decimal given(value);
    return value.number() >= low && value.number() <= high &&
           (!divisor || given.units % divisor->modulus(given.exponent) == 0);
  }

  bool fits_string(std::string_view text, const Value& schema) const {
    reader_->work.spend(text.size());
    const auto length = static_cast<size_t>(std::ranges::count(text, false, is_continuation));
    return reader_->lengths(schema, "Length").contains(length) &&
           reader_->languages.contains(reader_->pattern(schema, !strictly_), text);
  }

  bool fits_array(const List& items, const Value& schema) {
    if (!reader_->lengths(schema, "Items").contains(items.size())) return false;
    const bool unique = reader_->wants_unique_items(schema);
    for (size_t i = 0; i < items.size(); ++i) {
      const auto is_same = [&](const Value& other) { return same_json(items[i], other, reader_->work); };
      if (!holds(items[i], reader_->item(schema, i))) return false;
      if (unique && std::ranges::any_of(std::span(items).first(i), is_same)) return false;
    }
    const Value* wanted = reader_->subschema(schema, "contains");
    if (wanted == nullptr) return true;
    const Lengths times{reader_->count(schema, "minContains").value_or(1), reader_->lengths(schema, "Contains").most};
    return times.contains(
        static_cast<size_t>(std::ranges::count_if(items, [&](const Value& item) { return holds(item, wanted); })));
  }

  bool fits_object(const Value& object, const Value& schema) {
    const Pairs& members = *object.as<Pairs>();
    const auto has = [&](const std::string& name) {
      return reader_->work.spend(members.size()), jinja::find_name(members, name) != nullptr;
    };
    const auto is_met = [&](const auto& needs) { return !has(needs.first.text()) || holds(object, &needs.second); };
    const auto is_good = [&](const auto& member) {
      return holds(member.first, reader_->subschema(schema, "propertyNames")) &&
             std::ranges::all_of(reader_->member(schema, member.first.text(), strictly_),
                                 [&](const Value& applied) { return holds(member.second, &applied); });
    };
    return reader_->lengths(schema, "Properties").contains(members.size()) &&
           std::ranges::all_of(reader_->required(schema), has) && std::ranges::all_of(members, is_good) &&
           std::ranges::all_of(reader_->dependencies(schema), is_met);
  }

  SchemaReader* reader_;
  const Value* known_;
  bool strictly_ = true;
  size_t depth_ = 0;
};

}  // namespace tfx::detail::grammar
