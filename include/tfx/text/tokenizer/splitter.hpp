#pragma once

#include <span>
#include <vector>

#include "tfx/core/function_ref.hpp"
#include "tfx/core/pattern.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail {

/// A chain of patterns that cuts text into words. Safe to use from several threads.
class Splitter {
 public:
  using Visit = FunctionRef<void(std::string_view)>;

  explicit Splitter(std::span<const std::string> patterns) {
    constexpr size_t max_patterns = 32;
    if (patterns.size() > max_patterns) {
      throw Error(ErrorCode::bad_model, "the tokenizer has over {} patterns", max_patterns);
    }
    constexpr uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    for (const std::string& pattern : patterns)
      codes_.emplace_back(with_plain_scripts(pattern), options, ErrorCode::bad_model, "the tokenizer");
  }

  /// The words, joined, are `text` again. Bytes that are not UTF-8 are words of their own.
  void split(std::string_view text, Visit visit) const {
    const PcreOwned<pcre2_match_data_8> match(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    const PcreOwned<pcre2_match_context_8> limits(pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8);
    if (!match || !limits) throw std::bad_alloc();
    // Enough to back out of one run as long as the text; a pattern that needs more is exponential.
    pcre2_set_match_limit_8(limits.get(),
                            static_cast<uint32_t>(std::min<size_t>(UINT32_MAX, 1'000'000 + 16 * text.size())));
    while (!text.empty()) {
      const size_t valid = valid_prefix(text);
      if (valid == 0) visit(text.substr(0, 1));
      cut(text.substr(0, valid), 0, match.get(), limits.get(), visit);
      text.remove_prefix(std::max<size_t>(valid, 1));
    }
  }

 private:
  /// Since 10.40, PCRE2 counts shared signs such as 。 as part of a script. The models' own engines do not.
  static std::string with_plain_scripts(std::string pattern) {
    if constexpr (PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40) {
      for (const char* script : {"Han", "Hiragana", "Katakana", "Hangul", "Bopomofo", "Latin", "Greek", "Cyrillic",
                                 "Arabic", "Hebrew", "Devanagari", "Bengali", "Tamil", "Thai", "Myanmar"}) {
        pattern = replace_all(pattern, fmt::format("{{{}}}", script), fmt::format("{{sc:{}}}", script));
      }
    }
    return pattern;
  }

  void cut(std::string_view text, size_t level, pcre2_match_data_8* match, pcre2_match_context_8* limits,
           const Visit& visit) const {
    if (text.empty()) return;
    if (level == codes_.size()) return visit(text);
    size_t done = 0;
    while (done < text.size()) {
      const int status = pcre2_match_8(codes_[level].get(), pcre_bytes(text), text.size(), done,
                                       PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match, limits);
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
      if (status < 0) {
        throw Error(ErrorCode::bad_model, "the tokenizer's pattern fails on this text: {}", pcre_message(status));
      }
      const size_t begin = pcre2_get_ovector_pointer_8(match)[0], end = pcre2_get_ovector_pointer_8(match)[1];
      if (begin < done || end <= begin) break;
      cut(text.substr(done, begin - done), level + 1, match, limits, visit);
      cut(text.substr(begin, end - begin), level + 1, match, limits, visit);
      done = end;
    }
    cut(text.substr(done), level + 1, match, limits, visit);
  }

  std::vector<Pattern> codes_;
};

}  // namespace tfx::detail
