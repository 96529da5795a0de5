#pragma once

#include <cmath>
#include <concepts>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tfx/core/error.hpp"

namespace tfx {

/// A model's keys. Values are read as whatever type they fit, however the file stored them.
class Metadata {
 public:
  /// Booleans are the integers 0 and 1.
  using Variant =
      std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>, std::vector<std::string>>;

  /// The value of one key. It copies by alternative, because libstdc++ 12's copy of such a variant crashes if an
  /// allocation fails.
  struct Value : Variant {
    using Variant::Variant;
    Value() = default;
    Value(const Value& other);
    Value(Value&& other) noexcept;
    Value& operator=(const Value& other);
    Value& operator=(Value&& other) noexcept;
    ~Value();
  };
  /// Values by their keys.
  using Entries = std::map<std::string, Value, std::less<>>;

  /// All the keys, with their values.
  const Entries& entries() const { return entries_; }
  /// Whether there is such a key.
  bool contains(std::string_view key) const;
  /// Whether any key starts like this.
  bool contains_prefix(std::string_view prefix) const;

  /// Adds the key, or replaces its value.
  template <class T>
  void set(std::string key, T value) {
    if constexpr (std::integral<T>) {
      assign(std::move(key), static_cast<int64_t>(value));
    } else {
      assign(std::move(key), Value(std::move(value)));
    }
  }

  /// Takes all of `other`'s keys, in place of any of the same names.
  void update(const Metadata& other);
  /// Drops the key, if it is there.
  void erase(const std::string& key);

  /// `T` is a number, `bool`, `std::string` or a vector of those. With `index`, an array gives that element and a
  /// scalar gives itself. Throws if the value does not fit `T`.
  template <class T>
  std::optional<T> find(std::string_view key, std::optional<size_t> index = {}) const;

  /// As `find`, but throws if the key is missing.
  template <class T>
  T get(std::string_view key, std::optional<size_t> index = {}) const {
    if (auto value = find<T>(key, index)) return *std::move(value);
    throw Error(ErrorCode::bad_model, "the key '{}' is missing", key);
  }

 private:
  static constexpr size_t no_index = SIZE_MAX;

  void assign(std::string key, Value value);

  template <class T>
  static constexpr bool is_array = requires(T array) { array.emplace_back(); };

  template <class T, class Stored>
  static T read(std::string_view key, const Stored& stored, size_t index = no_index) {
    if constexpr (std::same_as<T, Stored>) {
      return stored;
    } else if constexpr (is_array<T>) {
      T result;
      if constexpr (is_array<Stored>) {
        result.reserve(stored.size());
        for (const auto& element : stored) result.push_back(read<typename T::value_type>(key, element));
      } else {
        result.push_back(read<typename T::value_type>(key, stored));
      }
      return result;
    } else if constexpr (is_array<Stored>) {
      if (index == no_index) {
        throw Error(ErrorCode::bad_model, "the key '{}' is an array, where one value is needed", key);
      }
      if (index < stored.size()) return read<T>(key, stored[index]);
      throw Error(ErrorCode::bad_model, "the key '{}' has {} entries, and none for index {}", key, stored.size(),
                  index);
    } else {
      if constexpr (std::is_arithmetic_v<T> && std::is_arithmetic_v<Stored>) {
        if (fits<T>(stored)) return static_cast<T>(stored);
      }
      constexpr std::string_view wanted = std::same_as<T, bool>       ? "true or false"
                                          : std::unsigned_integral<T> ? "a count in range"
                                          : std::integral<T>          ? "an integer in range"
                                          : std::floating_point<T>    ? "a number"
                                                                      : "text";
      throw Error(ErrorCode::bad_model, "the key '{}' is '{}', where {} is needed", key, stored, wanted);
    }
  }

  template <class T, class Stored>
  static bool fits(Stored stored) {
    if constexpr (std::floating_point<T>) {
      return !std::isnan(static_cast<double>(stored));
    } else if constexpr (std::floating_point<Stored>) {
      return std::abs(stored) < 0x1p53 && std::floor(stored) == stored && fits<T>(static_cast<int64_t>(stored));
    } else if constexpr (std::same_as<T, bool>) {
      return stored == 0 || stored == 1;
    } else {
      return std::in_range<T>(stored);
    }
  }

  Entries entries_;
};

template <class T>
std::optional<T> Metadata::find(std::string_view key, std::optional<size_t> index) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return std::nullopt;
  const size_t element = index.value_or(no_index);
  return std::visit([&](const auto& stored) { return read<T>(key, stored, element); }, entry->second);
}

/// Each type of key costs a visit of six alternatives, so `tfx::compiled` holds those that policies usually read.
#define TFX_METADATA_FIND(T) std::optional<T> Metadata::find<T>(std::string_view, std::optional<size_t>) const
/// Lists those types, each behind `instantiate`.
#define TFX_USUAL_KEY_TYPES(instantiate)               \
  instantiate TFX_METADATA_FIND(bool);                 \
  instantiate TFX_METADATA_FIND(int64_t);              \
  instantiate TFX_METADATA_FIND(size_t);               \
  instantiate TFX_METADATA_FIND(float);                \
  instantiate TFX_METADATA_FIND(double);               \
  instantiate TFX_METADATA_FIND(std::string);          \
  instantiate TFX_METADATA_FIND(std::vector<int64_t>); \
  instantiate TFX_METADATA_FIND(std::vector<float>);   \
  instantiate TFX_METADATA_FIND(std::vector<std::string>)

#ifdef TFX_COMPILED
TFX_USUAL_KEY_TYPES(extern template);
#endif

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/io/metadata-inl.hpp"
#endif
