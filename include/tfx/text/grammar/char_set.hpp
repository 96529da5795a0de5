#pragma once

#include <map>

namespace tfx::detail::grammar {

/// A set of code points, as sorted and separate ranges.
class CharSet {
 public:
  static constexpr char32_t last_code = 0x10FFFF;
  using Range = std::pair<char32_t, char32_t>;

  CharSet(std::initializer_list<Range> ranges = {}) {
    for (const auto& [first, last] : ranges) add(first, last);
  }

  const std::map<char32_t, char32_t>& ranges() const { return ranges_; }

  bool contains(char32_t code) const {
    const auto after = ranges_.upper_bound(code);
    return after != ranges_.begin() && std::prev(after)->second >= code;
  }

  void add(char32_t first, char32_t last) {
    for (auto after = ranges_.upper_bound(last + 1);
         after != ranges_.begin() && std::prev(after)->second + 1 >= first;) {
      const auto touching = ranges_.extract(std::prev(after));
      first = std::min(first, touching.key());
      last = std::max(last, touching.mapped());
    }
    ranges_[first] = last;
  }
  void add(const CharSet& more) {
    for (const auto& [first, last] : more.ranges_) add(first, last);
  }

  CharSet inverse() const {
    CharSet others;
    char32_t next = 0;
    for (const auto& [first, last] : ranges_) {
      if (first > next) others.add(next, first - 1);
      next = last + 1;
    }
    if (next <= last_code) others.add(next, last_code);
    return others;
  }

  CharSet without(CharSet unwanted) const {
    unwanted.add(inverse());
    return unwanted.inverse();
  }

  auto operator<=>(const CharSet&) const = default;

 private:
  std::map<char32_t, char32_t> ranges_;
};

}  // namespace tfx::detail::grammar
