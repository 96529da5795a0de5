#pragma once

#include <cstring>
#include <span>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// A 64-bit checksum that finds accidental damage, but is not cryptographic. Each step is one to one, so a change
/// within any one word always shows.
/// Session files store its results: it can never change.
class Checksum {
 public:
  void add(uint64_t word) { state_ = std::rotl((state_ ^ word) * 0x9e3779b97f4a7c15, 29); }

  /// Adds the bytes as little-endian words, of which the last is filled with zeros.
  void add(std::span<const std::byte> bytes) {
    for (; bytes.size() >= sizeof(uint64_t); bytes = bytes.subspan(sizeof(uint64_t)))
      add_word(bytes.first<sizeof(uint64_t)>());
    if (!bytes.empty()) add_word(bytes);
  }

  /// Adds the text's length, and then its bytes.
  void add(std::string_view text) {
    add(text.size());
    add(std::as_bytes(std::span(text)));
  }

  uint64_t value() const { return state_; }

 private:
  void add_word(auto bytes) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), bytes.size());
    add(word);
  }

  uint64_t state_ = 1;
};

}  // namespace tfx::detail
