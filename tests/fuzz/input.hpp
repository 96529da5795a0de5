#pragma once

// A fuzzer's input is one string. Targets that need several files or texts find them in it as parts.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace test::fuzz {

inline constexpr std::string_view separator = "\n~~~~\n";

inline std::string joined(std::initializer_list<std::string_view> parts) {
  std::string input;
  for (const std::string_view& part : parts) input.append(&part == parts.begin() ? "" : separator).append(part);
  return input;
}

class Parts {
 public:
  explicit Parts(std::string_view input) {
    for (size_t begin = 0, end = 0; begin <= input.size(); begin = end + separator.size()) {
      end = std::min(input.find(separator, begin), input.size());
      parts_.emplace_back(input.begin() + begin, input.begin() + end);
    }
  }

  size_t size() const { return parts_.size(); }
  /// Empty past the last.
  std::string_view operator[](size_t i) const {
    return i < size() ? std::string_view(parts_[i].data(), parts_[i].size()) : std::string_view();
  }

 private:
  std::vector<std::vector<char>> parts_;  // each in an allocation of its own size, so that reading past one shows
};

}  // namespace test::fuzz
