#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <array>
#include <memory>

#include "tfx/core/error.hpp"

namespace tfx::detail {

template <class T>
using PcreOwned = std::unique_ptr<T, void (*)(T*)>;

inline const unsigned char* pcre_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

inline std::string pcre_message(int status) {
  std::array<unsigned char, 256> message{};
  pcre2_get_error_message_8(status, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// A compiled regular expression. `owner` starts the messages of its errors, which have the code `code`.
class Pattern {
 public:
  Pattern(std::string_view source, uint32_t options, ErrorCode code, std::string_view owner)
      : code_(nullptr, pcre2_code_free_8), error_(code, "{}'s pattern '{}'", owner, source) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile_8(pcre_bytes(source), source.size(), options, &status, &offset, nullptr));
    if (status == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
    if (!code_) throw Error(code, "{} is invalid: {}", error_.what(), pcre_message(status));
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // Where it fails, the interpreter runs.
  }

  const pcre2_code_8* get() const { return code_.get(); }

  bool occurs_in(std::string_view text) const {
    const PcreOwned<pcre2_match_data_8> match(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    if (!match) throw std::bad_alloc();
    const int status = pcre2_match_8(get(), pcre_bytes(text), text.size(), 0, 0, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
    if (status >= 0 || status == PCRE2_ERROR_NOMATCH) return status >= 0;
    throw Error(error_.code(), "{} fails on '{}': {}", error_.what(), text, pcre_message(status));
  }

  /// Returns `text` with `replacement`, as it is spelt, in place of each match.
  std::string replace_all(std::string_view text, std::string_view replacement) const {
    constexpr uint32_t options = PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_LITERAL | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH;
    std::string result;
    int status = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE size = text.size() + 1;
    // If the result is longer than the text, the first attempt tells its size.
    for (int attempt = 0; attempt < 2 && status == PCRE2_ERROR_NOMEMORY; ++attempt) {
      result.resize(std::max(size, text.size() + 1));
      size = result.size();
      status = pcre2_substitute_8(get(), pcre_bytes(text), text.size(), 0, options, nullptr, nullptr,
                                  pcre_bytes(replacement), replacement.size(),
                                  reinterpret_cast<unsigned char*>(result.data()), &size);
    }
    if (status == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
    if (status < 0) throw Error(error_.code(), "{} fails on this text: {}", error_.what(), pcre_message(status));
    result.resize(size);
    return result;
  }

 private:
  PcreOwned<pcre2_code_8> code_;
  Error error_;
};

}  // namespace tfx::detail
