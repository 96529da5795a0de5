#pragma once

#include "tfx/io/parsing/byte_reader.hpp"
#include "tfx/io/parsing/json_tree.hpp"
#include "tfx/io/parsing/wrong_files.hpp"
#include "tfx/io/text_file.hpp"

namespace tfx::detail {

/// Parses `text` and calls `use` on the result. Bad syntax, and values of the wrong type in `use`, throw `bad_file`.
template <class Use>
void with_json(std::string_view text, const Use& use) {
  try {
    JsonTree tree;
    nlohmann::json::sax_parse(text, &tree);
    use(tree.root());
  } catch (const nlohmann::json::exception& error) {
    refuse_json(ErrorCode::bad_file, error);
  }
}

inline bool file_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// Python writes numbers that are not finite as bare words, which JSON lacks. As strings, they matter only to a model
/// that reads them.
inline std::string with_python_words_quoted(std::string_view json) {
  std::string quoted;
  size_t copied = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') in_string = !in_string;
    if (json[i] == '\\') ++i;
    if (in_string || i >= json.size()) continue;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (json[i] != word[0] || !json.substr(i).starts_with(word)) continue;
      quoted.append(json.substr(copied, i - copied)).append(1, '"').append(word).append(1, '"');
      copied = i + word.size();
      i = copied - 1;
    }
  }
  return quoted.append(json.substr(copied));
}

template <class Use>
void with_json_file(const std::filesystem::path& path, const Use& use) {
  naming(path.native(), [&] {
    const Pages file = Pages::map_file(path);
    if (!as_text(file).starts_with('{')) reject_non_models(as_text(file));
    const std::string text = checked_text(as_text(file), path.native());
    path.native().ends_with("config.json") ? with_json(with_python_words_quoted(text), use) : with_json(text, use);
  });
}

/// Returns `object[key]`, or null if there is none.
inline const nlohmann::json& member(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

/// Returns the value's text, which is empty unless it is a string.
inline std::string_view text_of(const nlohmann::json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

/// nlohmann's own `get` would cast any number. `what` names the value in the message.
template <std::integral T>
T integer_of(const nlohmann::json& value, std::string_view what) {
  const double number = value.is_number() ? value.get<double>() : 0.5;
  if (std::abs(number) < 0x1p53 && std::floor(number) == number && std::in_range<T>(static_cast<int64_t>(number))) {
    return static_cast<T>(number);
  }
  throw Error(ErrorCode::bad_file, "{} cannot be {}", what,
              value.is_number() ? fmt::format("{}", number) : fmt::format("of the type {}", value.type_name()));
}

}  // namespace tfx::detail
