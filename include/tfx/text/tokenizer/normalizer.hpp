#pragma once

// What a tokenizer does to text before it cuts it. The steps have the names and the effects of Hugging Face's.

#include <functional>

#include "tfx/core/pattern.hpp"
#include "tfx/io/token_list.hpp"
#include "tfx/text/tokenizer/character_map.hpp"

namespace tfx::detail {

/// Returns what `map(code, out)` appends for each character.
template <class Map>
std::string map_characters(std::string_view text, const Map& map) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    map(next.code, out);
    text.remove_prefix(next.length);
  }
  return out;
}

/// Drops control characters, and makes all whitespace a space.
inline void clean_character(char32_t code, std::string& out) {
  if (code == '\t' || code == '\n' || code == '\r') return out.push_back(' ');
  const utf8proc_category_t category = category_of(code);
  const bool is_control =
      category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO;
  if (!is_control && code != 0xFFFD) append_utf8(out, is_white_space(code) ? ' ' : code);
}

/// Makes each Chinese character a word.
inline void isolate_ideograph(char32_t code, std::string& out) {
  // These are the ranges of Hugging Face's code, in which extension E starts 256 places late.
  constexpr std::array<std::pair<char32_t, char32_t>, 7> ranges{{{0x3400, 0x4DBF},
                                                                 {0x4E00, 0x9FFF},
                                                                 {0xF900, 0xFAFF},
                                                                 {0x20000, 0x2A6DF},
                                                                 {0x2A700, 0x2B81F},
                                                                 {0x2B920, 0x2CEAF},
                                                                 {0x2F800, 0x2FA1F}}};
  const auto holds = [&](const auto& range) { return code >= range.first && code <= range.second; };
  const bool isolated = code >= ranges[0].first && std::ranges::any_of(ranges, holds);
  if (isolated) out += ' ';
  append_utf8(out, code);
  if (isolated) out += ' ';
}

inline void lower_character(char32_t code, std::string& out) {
  append_utf8(out, static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))));
  if (code == U'İ') append_utf8(out, 0x307);  // It alone becomes two characters.
}

/// A chain of steps, each from text to text.
class Normalizer {
 public:
  Normalizer(const NormalizerSteps& listed, const Metadata& metadata) : names_(listed.names) {
    constexpr size_t most_steps = 32;
    if (names_.size() > most_steps) throw Error(ErrorCode::bad_model, "the normalizer has over {} steps", most_steps);
    std::span<const std::string> arguments = listed.arguments;
    for (const std::string& name : names_) steps_.push_back(make_step(name, arguments, metadata));
  }

  /// Whether it does more than compose text.
  bool rewrites() const {
    return std::ranges::any_of(names_, [](const std::string& name) { return name != "NFC"; });
  }

  std::string operator()(std::string_view text) const {
    constexpr size_t most_growth = 64;
    std::string result;
    rewrites() ? void(append_repaired(result, text)) : void(result = text);
    for (const Rewrite& step : steps_) {
      result = step(result);
      if (result.size() > most_growth * text.size()) {
        throw Error(ErrorCode::bad_model, "the normalizer makes a text over {} times as long", most_growth);
      }
    }
    return result;
  }

 private:
  using Rewrite = std::function<std::string(std::string_view)>;

  template <class Map>
  static Rewrite for_characters(Map map) {
    return [map](std::string_view text) { return map_characters(text, map); };
  }

  static Rewrite drop_marks_up_to(utf8proc_category_t last) {
    return for_characters([last](char32_t code, std::string& out) {
      if (category_of(code) < UTF8PROC_CATEGORY_MN || category_of(code) > last) append_utf8(out, code);
    });
  }

  /// Takes a pattern and its replacement from the front of `arguments`.
  static Rewrite replace(bool is_regex, std::span<const std::string>& arguments) {
    constexpr size_t longest = 64;
    if (arguments.size() < 2 || arguments[0].empty() || arguments[1].size() > longest) {
      throw Error(ErrorCode::bad_model, "the normalizer's Replace needs a pattern, and up to {} bytes for it", longest);
    }
    const auto pattern = std::make_shared<const Pattern>(
        arguments[0], PCRE2_UTF | (is_regex ? PCRE2_UCP : PCRE2_LITERAL), ErrorCode::bad_model, "the normalizer");
    Rewrite step = [pattern, to = arguments[1]](std::string_view text) { return pattern->replace_all(text, to); };
    arguments = arguments.subspan(2);
    return step;
  }

  static Rewrite load_character_map(const Metadata& metadata) {
    std::string bytes;  // Files store them with or without a sign.
    for (const int64_t byte : metadata.get<std::vector<int64_t>>(character_map_key)) bytes += static_cast<char>(byte);
    return CharacterMap(bytes);
  }

  static Rewrite make_step(std::string_view name, std::span<const std::string>& arguments, const Metadata& metadata) {
    if (name == "NFC" || name == "NFD" || name == "NFKC" || name == "NFKD") {
      return [form = UnicodeForm{name.ends_with('C'), name[2] == 'K'}](std::string_view text) {
        return in_form(text, form);
      };
    }
    if (name == "CleanText") return for_characters(clean_character);
    if (name == "IsolateIdeographs") return for_characters(isolate_ideograph);
    if (name == "Lowercase") return for_characters(lower_character);
    if (name == "StripNonspacingMarks") return drop_marks_up_to(UTF8PROC_CATEGORY_MN);
    if (name == "StripAccents") return drop_marks_up_to(UTF8PROC_CATEGORY_ME);
    if (name == "StripLeft")
      return [](std::string_view text) { return std::string(strip_left(text, &is_white_space)); };
    if (name == "StripRight")
      return [](std::string_view text) { return std::string(strip_right(text, &is_white_space)); };
    if (name == "ReplaceString" || name == "ReplaceRegex") return replace(name == "ReplaceRegex", arguments);
    if (name == "Precompiled") return load_character_map(metadata);
    throw Error(ErrorCode::unsupported, "the tokenizer's normalizer '{}' is not supported", name);
  }

  std::vector<std::string> names_;
  std::vector<Rewrite> steps_;
};

}  // namespace tfx::detail
