#pragma once

// Python's values, as far as a sandboxed template can tell.

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tfx/text/jinja/work_budget.hpp"

namespace tfx::detail::jinja {

/// A template comes with a downloaded model, so all that it can consume is bounded. Whatever may work for longer than
/// its result is large takes a `WorkBudget`.
inline constexpr size_t max_depth = 128;                               // of syntax, of macro calls, and of values
inline constexpr size_t max_size = size_t{1} << 26;                    // bytes in one value or in the output
inline constexpr size_t max_source = size_t{1} << 20, max_name = 256;  // bytes

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(ErrorCode::bad_template, message, std::forward<Args>(args)...);
}

inline void check_size(size_t bytes) {
  if (bytes > max_size) fail("a value or the output is larger than {} bytes", max_size);
}

class Value;
struct Node;
using List = std::vector<Value>;
using Pairs = std::vector<std::pair<Value, Value>>;

/// The value of a name that has none.
struct Undefined {
  std::string_view name;  ///< for messages
};

struct Null {};

/// The one mutable value. The interpreter owns its fields, so cycles through them leak nothing.
struct Namespace {
  Pairs* fields;
};

/// A macro, or without one the built-in function of this name.
struct Function {
  std::string_view name;
  const Node* macro = nullptr;
};

/// A value in a template. It is immutable, and cheap to copy.
class Value {
 public:
  Value() = default;
  // Out of line, because the interpreter makes and drops values everywhere, and each use would inline a whole variant.
  [[gnu::noinline]] Value(const Value&) = default;
  [[gnu::noinline]] Value(Value&&) = default;
  [[gnu::noinline]] Value& operator=(const Value&) = default;
  [[gnu::noinline]] Value& operator=(Value&&) = default;
  [[gnu::noinline]] ~Value() = default;

  template <class T>
    requires std::same_as<T, Undefined> || std::same_as<T, Null> || std::same_as<T, bool> || std::same_as<T, int64_t> ||
             std::same_as<T, double> || std::same_as<T, Namespace> || std::same_as<T, Function>
  Value(T plain) : data_(plain) {}
  Value(size_t count) : data_(static_cast<int64_t>(count)) {}
  [[gnu::noinline]] Value(std::string_view text) : Value(std::string(text)) {}
  [[gnu::noinline]] Value(std::string text)
      : bytes_(text.size()), data_(std::make_shared<const std::string>(std::move(text))) {
    check_size(bytes_);
  }

  Value(List items, bool tuple = false) : tuple_(tuple) {
    for (const Value& item : items) hold(item);
    data_ = std::make_shared<const List>(std::move(items));
  }

  Value(Pairs pairs) {
    for (const auto& [key, value] : pairs) {
      hold(key);
      hold(value);
    }
    data_ = std::make_shared<const Pairs>(std::move(pairs));
  }

  /// Returns null unless the value is a `T`.
  template <class T>
  const T* as() const {
    if constexpr (std::same_as<T, std::string> || std::same_as<T, List> || std::same_as<T, Pairs>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared != nullptr ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }

  bool is_tuple() const { return tuple_; }
  bool is_integral() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integral() || is<double>(); }
  bool is_absent() const { return is<Undefined>() || is<Null>(); }
  /// Returns the work that printing or comparing the whole value takes.
  size_t bytes() const { return bytes_; }

  std::string_view type() const {
    constexpr std::array names{"undefined", "none",   "a boolean", "an integer",  "a float",
                               "a string",  "a list", "a mapping", "a namespace", "a function"};
    return names.at(data_.index());
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    if (const auto* missing = as<Undefined>(); missing != nullptr && !missing->name.empty()) {
      fail("'{}' is undefined", missing->name);
    }
    fail("{} is needed, but the value is {}", wanted, type());
  }

  int64_t integer() const {
    if (!is_integral()) refuse("an integer");
    return is<bool>() ? int64_t{std::get<bool>(data_)} : std::get<int64_t>(data_);
  }

  double number() const {
    if (!is_number()) refuse("a number");
    return is<double>() ? std::get<double>(data_) : static_cast<double>(integer());
  }

  const std::string& text() const {
    const auto* text = as<std::string>();
    if (text == nullptr) refuse("a string");
    return *text;
  }

  bool truth() const {
    if (is_number()) return number() != 0;
    return is<std::string>() || is<List>() || is<Pairs>() ? bytes_ > 0 : !is_absent();
  }

 private:
  void hold(const Value& item) {
    constexpr size_t slot_bytes = 48;
    bytes_ += slot_bytes + item.bytes_;
    depth_ = std::max(depth_, item.depth_ + 1);
    check_size(bytes_);
    if (depth_ > max_depth) fail("values nest more than {} deep", max_depth);
  }

  size_t bytes_ = 0;
  uint32_t depth_ = 0;
  bool tuple_ = false;
  std::variant<Undefined, Null, bool, int64_t, double, std::shared_ptr<const std::string>, std::shared_ptr<const List>,
               std::shared_ptr<const Pairs>, Namespace, Function>
      data_;
};

inline bool equal(const Value& a, const Value& b, WorkBudget& work);

inline const Value* find(const Pairs& pairs, const Value& key, WorkBudget& work) {
  const auto found = std::ranges::find_if(pairs, [&](const auto& pair) { return equal(pair.first, key, work); });
  return found == pairs.end() ? nullptr : &found->second;
}

inline const Value* find_name(const Pairs& pairs, std::string_view name) {
  for (const auto& [key, value] : pairs) {
    if (const auto* text = key.as<std::string>(); text != nullptr && *text == name) return &value;
  }
  return nullptr;
}

inline void assign(Pairs& pairs, const Value& key, Value value, WorkBudget& work) {
  for (auto& pair : pairs) {
    if (!equal(pair.first, key, work)) continue;
    pair.second = std::move(value);
    return;
  }
  pairs.emplace_back(key, std::move(value));
}

inline bool equal_pairs(const Pairs& ours, const Pairs& theirs, WorkBudget& work) {
  if (ours.size() != theirs.size()) return false;
  for (size_t i = 0; i < ours.size(); ++i) {
    const auto& [key, value] = ours[i];
    const Value* other = equal(key, theirs[i].first, work) ? &theirs[i].second : find(theirs, key, work);
    if (other == nullptr || !equal(value, *other, work)) return false;
  }
  return true;
}

inline bool equal(const Value& a, const Value& b, WorkBudget& work) {
  work.spend(WorkBudget::step / 2);
  if (a.bytes() != b.bytes()) return false;
  if (a.is_integral() && b.is_integral()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.type() != b.type() || a.is_tuple() != b.is_tuple()) return false;
  if (a.is<std::string>()) {
    work.spend(a.bytes());
    return a.text() == b.text();
  }
  if (const auto* items = a.as<List>()) {
    return std::ranges::equal(*items, *b.as<List>(), [&](const Value& x, const Value& y) { return equal(x, y, work); });
  }
  if (const auto* pairs = a.as<Pairs>()) return pairs == b.as<Pairs>() || equal_pairs(*pairs, *b.as<Pairs>(), work);
  return a.is_absent();
}

inline bool less(const Value& a, const Value& b, WorkBudget& work) {
  work.spend(WorkBudget::step);
  if (a.is<std::string>()) {
    work.spend(std::min(a.bytes(), b.bytes()));
    return a.text() < b.text();
  }
  if (const auto *ours = a.as<List>(), *theirs = b.as<List>(); ours != nullptr && theirs != nullptr) {
    const auto [x, y] =
        std::ranges::mismatch(*ours, *theirs, [&](const Value& x, const Value& y) { return equal(x, y, work); });
    return y != theirs->end() && (x == ours->end() || less(*x, *y, work));
  }
  return a.is_integral() && b.is_integral() ? a.integer() < b.integer() : a.number() < b.number();
}

/// The arguments of a call, and the budget that it works on.
struct Arguments {
  WorkBudget& work;
  List positional{};
  Pairs named{};

  bool has(size_t index, std::string_view name) const {
    return index < positional.size() || find_name(named, name) != nullptr;
  }

  Value get(size_t index, std::string_view name, const Value& fallback = {}) const {
    if (index >= positional.size()) work.spend(WorkBudget::step * named.size());
    const Value* given = index < positional.size() ? &positional[index] : find_name(named, name);
    if (given != nullptr && given->is<std::string>()) work.spend(given->bytes());
    return given != nullptr ? *given : fallback;
  }

  /// The positional arguments from `first` on, and all the named ones.
  Arguments from(size_t first) const {
    const auto skipped = static_cast<ptrdiff_t>(std::min(first, positional.size()));
    return {work, {positional.begin() + skipped, positional.end()}, named};
  }
};

}  // namespace tfx::detail::jinja
