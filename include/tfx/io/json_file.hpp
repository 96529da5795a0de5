#pragma once

#include <nlohmann/json.hpp>

#include "tfx/io/byte_reader.hpp"

namespace tfx::detail {

/// Copying or printing a JSON value recurses, so its depth has to be bounded.
inline constexpr size_t max_json_depth = 128;

inline void check_json_depth(std::string_view text, ErrorCode code) {
  size_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++i;
    if (quoted) continue;
    if ((c == ']' || c == '}') && depth > 0) --depth;
    if ((c == '[' || c == '{') && ++depth > max_json_depth) {
      throw Error(code, "JSON nests more than {} deep", max_json_depth);
    }
  }
}

[[noreturn]] inline void refuse_json(ErrorCode code, const nlohmann::json::exception& error) {
  const std::string_view message = error.what();  // "[json.exception.kind.id] text"
  throw Error(code, "invalid JSON: {}", message.substr(message.find(' ') + 1));
}

/// Parses `text` and calls `use` on the result. Bad syntax, and values of the wrong type in `use`, throw `code`.
template <class Use>
auto with_json(std::string_view text, ErrorCode code, const Use& use) {
  check_json_depth(text, code);
  try {
    return use(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    refuse_json(code, error);
  }
}

inline bool file_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

template <class Use>
void with_json_file(const std::filesystem::path& path, const Use& use) {
  naming(path.string(), [&] {
    const Pages file = Pages::map_file(path);
    if (!as_text(file).starts_with('{')) reject_impostors(as_text(file));
    with_json(as_text(file), ErrorCode::bad_file, use);
  });
}

/// `object[key]`, or null if there is none.
inline const nlohmann::json& member(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

}  // namespace tfx::detail
