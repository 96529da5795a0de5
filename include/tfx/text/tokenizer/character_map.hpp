#pragma once

#include <cstring>

#include "tfx/core/error.hpp"
#include "tfx/text/tokenizer/unicode_forms.hpp"

namespace tfx::detail {

/// SentencePiece's compiled table of replacements. It is the size of a double-array trie in bytes, that trie, and then
/// the replacements, each of which ends in a zero byte.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view bytes) {
    uint32_t trie_bytes = 0;
    if (bytes.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
    if (trie_bytes < sizeof(uint32_t) || trie_bytes > bytes.size() - sizeof trie_bytes) {
      throw Error(ErrorCode::bad_model, "the tokenizer's precompiled character map is cut or damaged");
    }
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), &bytes[sizeof trie_bytes], units_.size() * sizeof(uint32_t));
    replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
  }

  /// As in Hugging Face's tokenizers, a short grapheme is replaced as a whole if any beginning of it is in the table,
  /// and all else goes character by character.
  std::string operator()(std::string_view text) const {
    constexpr size_t longest_whole = 5;  // bytes
    std::string out;
    for (utf8proc_int32_t state = 0; !text.empty();) {
      std::string_view grapheme = text.substr(0, grapheme_length(text, state));
      text.remove_prefix(grapheme.size());
      if (grapheme.size() <= longest_whole && append_replacement(grapheme, out)) continue;
      for (size_t length = 0; !grapheme.empty(); grapheme.remove_prefix(length)) {
        length = first_char(grapheme).length;
        if (!append_replacement(grapheme.substr(0, length), out)) out += grapheme.substr(0, length);
      }
    }
    return out;
  }

 private:
  static size_t grapheme_length(std::string_view text, utf8proc_int32_t& state) {
    Utf8Char last = first_char(text);
    size_t length = last.length;
    while (length < text.size()) {
      const Utf8Char next = first_char(text.substr(length));
      if (utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(last.code),
                                           static_cast<utf8proc_int32_t>(next.code), &state)) {
        break;
      }
      length += next.length;
      last = next;
    }
    return length;
  }

  /// Appends the replacement of the shortest beginning of `text` that has one, and returns whether any has.
  bool append_replacement(std::string_view text, std::string& out) const {
    constexpr uint32_t is_value = 1U << 31, has_value = 1U << 8, is_far = 1U << 9;
    const auto children = [](uint32_t unit) { return unit >> 10 << ((unit & is_far) != 0 ? 8 : 0); };
    size_t node = children(units_[0]);
    for (const char letter : text) {
      const auto byte = static_cast<uint8_t>(letter);
      node ^= byte;
      if (byte == 0 || node >= units_.size() || (units_[node] & (is_value | 0xFFU)) != byte) return false;
      const uint32_t unit = units_[node];
      node ^= children(unit);
      if ((unit & has_value) == 0 || node >= units_.size()) continue;
      constexpr size_t longest = 256;  // Real replacements have up to 33 bytes.
      const size_t start = std::min<size_t>(units_[node] & ~is_value, replacements_.size());
      const std::string_view rest = std::string_view(replacements_).substr(start, longest);
      out += rest.substr(0, rest.find('\0'));
      return true;
    }
    return false;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace tfx::detail
