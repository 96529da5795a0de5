#pragma once

#include "tfx/io/metadata.hpp"

namespace tfx {

TFX_INLINE Metadata::Value::Value(const Value& other)
    : Variant(std::visit([](const auto& held) { return Variant(held); }, other)) {}
TFX_INLINE Metadata::Value::Value(Value&& other) noexcept = default;
TFX_INLINE Metadata::Value& Metadata::Value::operator=(const Value& other) { return *this = Value(other); }
TFX_INLINE Metadata::Value& Metadata::Value::operator=(Value&& other) noexcept = default;
TFX_INLINE Metadata::Value::~Value() = default;

TFX_INLINE bool Metadata::contains(std::string_view key) const { return entries_.contains(key); }

TFX_INLINE bool Metadata::contains_prefix(std::string_view prefix) const {
  const auto first = entries_.lower_bound(prefix);
  return first != entries_.end() && first->first.starts_with(prefix);
}

TFX_INLINE void Metadata::assign(std::string key, Value value) {
  entries_.insert_or_assign(std::move(key), std::move(value));
}

TFX_INLINE void Metadata::update(const Metadata& other) {
  for (const auto& [key, value] : other.entries_) assign(key, value);
}

TFX_INLINE void Metadata::erase(const std::string& key) { entries_.erase(key); }

#ifdef TFX_COMPILED
TFX_USUAL_KEY_TYPES(template);
#endif

}  // namespace tfx
