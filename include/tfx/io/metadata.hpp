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

  /// It copies by alternative, because libstdc++ 12's copy of such a variant crashes if an allocation fails.
  struct Value : Variant {
    using Variant::Variant;
    Value() = default;
    Value(const Value& other) : Variant(std::visit([](const auto& held) { return Variant(held); }, other)) {}
    Value(Value&&) = default;
    Value& operator=(const Value& other) { return *this = Value(other); }
    Value& operator=(Value&&) = default;
    ~Value() = default;
  };
  using Entries = std::map<std::string, Value, std::less<>>;

  const Entries& entries() const { return entries_; }
  bool contains(std::string_view key) const { return entries_.contains(key); }

  bool contains_prefix(std::string_view prefix) const {
    const auto first = entries_.lower_bound(prefix);
    return first != entries_.end() && first->first.starts_with(prefix);
  }

  template <class T>
  void set(std::string key, T value) {
    if constexpr (std::integral<T>) {
      entries_.insert_or_assign(std::move(key), static_cast<int64_t>(value));
    } else {
      entries_.insert_or_assign(std::move(key), Value(std::move(value)));
    }
  }

  /// Takes all of `other`'s keys, in place of any of the same names.
  void update(const Metadata& other) {
    for (const auto& [key, value] : other.entries_) entries_.insert_or_assign(key, value);
  }

  void erase(const std::string& key) { entries_.erase(key); }

  /// `T` is a number, `bool`, `std::string` or a vector of those. With `index`, an array gives that element and a
  /// scalar gives itself. Throws if the value does not fit `T`.
  template <class T>
  std::optional<T> find(std::string_view key, std::optional<size_t> index = {}) const {
    const auto entry = entries_.find(key);
    if (entry == entries_.end()) return std::nullopt;
    const size_t element = index.value_or(no_index);
    return std::visit([&](const auto& stored) { return read<T>(key, stored, element); }, entry->second);
  }

  template <class T>
  T get(std::string_view key, std::optional<size_t> index = {}) const {
    if (auto value = find<T>(key, index)) return *std::move(value);
    throw Error(ErrorCode::bad_model, "the key '{}' is missing", key);
  }

 private:
  static constexpr size_t no_index = SIZE_MAX;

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

}  // namespace tfx
