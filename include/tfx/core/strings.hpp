#pragma once

#include <cstring>
#include <string>
#include <string_view>

namespace tfx::detail {

constexpr std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

/// Does what `text.find(part)` does, but in linear time. That takes the product of the lengths when both repeat
/// themselves.
inline size_t find_text(std::string_view text, std::string_view part) {
  if (part.size() <= 8 || part.size() > text.size()) return text.find(part);
  const void* found = ::memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<size_t>(static_cast<const char*>(found) - text.data());
}

inline std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace tfx::detail
