#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tfx/core/error.hpp"

namespace tfx::detail {

/// The length of the longest ending of `text` that more text could complete to `marker`.
inline size_t unfinished(std::string_view text, std::string_view marker) {
  size_t length = std::min(text.size(), marker.size() - 1);
  while (length > 0 && !text.ends_with(marker.substr(0, length))) --length;
  return length;
}

/// A filter that passes text on up to the first stop string, and holds back what may turn out to begin one.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {
    if (std::ranges::any_of(strings_, &std::string::empty)) {
      throw Error(ErrorCode::invalid_argument, "a stop string is empty");
    }
  }

  bool found() const { return found_ != nullptr; }
  /// The string that was found, or else an empty one.
  std::string_view match() const { return found() ? *found_ : std::string_view(); }

  /// Returns what can be shown now, which is valid until the next call.
  std::string_view push(std::string_view text) {
    if (strings_.empty()) return text;
    held_.erase(0, shown_).append(text);
    size_t first = std::string::npos, doubtful = 0;
    for (const std::string& stop : strings_) {
      if (const size_t at = held_.find(stop); at < first) first = at, found_ = &stop;
      doubtful = std::max(doubtful, unfinished(held_, stop));
    }
    shown_ = found() ? first : held_.size() - doubtful;
    return std::string_view(held_).substr(0, shown_);
  }

  /// Returns all that was held back and `text`, in which no stop string counts.
  std::string_view pass(std::string_view text) {
    if (strings_.empty()) return text;
    shown_ = held_.erase(0, shown_).append(text).size();
    return held_;
  }

  /// Returns what is left when the text ends.
  std::string_view rest() const { return found() ? std::string_view() : std::string_view(held_).substr(shown_); }

 private:
  std::vector<std::string> strings_;
  std::string held_;
  size_t shown_ = 0;
  const std::string* found_ = nullptr;
};

}  // namespace tfx::detail
