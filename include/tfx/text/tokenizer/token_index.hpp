#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"
#include "tfx/text/utf8.hpp"

namespace tfx::detail {

inline bool allows(std::span<const uint64_t> mask, Token token) {
  const auto bit = static_cast<size_t>(token);
  return bit / 64 < mask.size() && (mask[bit / 64] >> bit % 64 & 1) != 0;
}

inline void allow(std::span<uint64_t> mask, Token token) {
  mask[static_cast<size_t>(token) / 64] |= uint64_t{1} << token % 64;
}

/// The bytes of some tokens as one tree, so that a prefix which cannot come next rules out all its tokens.
struct PieceTrie {
  static constexpr size_t max_depth = 1024;  ///< Longer tokens are left out.

  struct Node {
    uint32_t after;  ///< the first node that is not below this one
    Token token;     ///< that ends here, or -1
    uint16_t depth;  ///< the bytes before this one
    uint8_t byte;
  };

  using Pieces = std::vector<std::pair<std::string_view, Token>>;

  PieceTrie() = default;
  /// The pieces are sorted, and have from 1 to `max_depth` bytes.
  explicit PieceTrie(const Pieces& pieces) {
    std::vector<size_t> path;
    const auto climb_to = [&](size_t depth) {
      for (; path.size() > depth; path.pop_back()) nodes[path.back()].after = static_cast<uint32_t>(nodes.size());
    };
    std::string_view previous;
    for (const auto& [piece, token] : pieces) {
      // A token with the bytes of another becomes its sibling.
      const auto shared = static_cast<size_t>(std::ranges::mismatch(piece, previous).in1 - piece.begin());
      climb_to(std::min(shared, piece.size() - 1));
      while (path.size() < piece.size()) {
        nodes.push_back({0, -1, static_cast<uint16_t>(path.size()), static_cast<uint8_t>(piece[path.size()])});
        path.push_back(nodes.size() - 1);
      }
      nodes.back().token = token;
      previous = piece;
    }
    climb_to(0);
  }

  std::vector<Node> nodes;  ///< each before its children
};

/// A vocabulary, arranged to find the tokens that a grammar allows.
///
/// Most tokens are plain: a few whole characters that mean nothing special inside a string. Where a grammar takes any
/// such character, their length alone decides, and only the few others have to be tried.
struct TokenIndex {
  static constexpr size_t longest_plain = 32;  ///< in characters

  static constexpr bool is_plain(char32_t code) {
    return code >= ' ' && code != '"' && code != '\'' && code != '\\' && code != '<';
  }

  TokenIndex(PieceTrie::Pieces ordinary, size_t vocabulary)
      : plain(longest_plain + 1, std::vector<uint64_t>(ceil_div(vocabulary, 64))) {
    std::erase_if(ordinary,
                  [](const auto& piece) { return piece.first.empty() || piece.first.size() > PieceTrie::max_depth; });
    std::ranges::sort(ordinary);
    all = PieceTrie(ordinary);
    std::erase_if(ordinary, [&](const auto& piece) {
      const size_t length = plain_length(piece.first);
      if (length <= longest_plain) allow(plain[length], piece.second);
      return length <= longest_plain;
    });
    others = PieceTrie(ordinary);
    for (size_t length = 1; length <= longest_plain; ++length) {
      std::ranges::transform(plain[length], plain[length - 1], plain[length].begin(), std::bit_or());
    }
  }

  PieceTrie all, others;                     ///< of the ordinary tokens, and of those that are not plain
  std::vector<std::vector<uint64_t>> plain;  ///< by length: a mask of the plain tokens of up to that many characters
  std::vector<Token> ends, controls;         ///< The control tokens leave out those that end a text.

 private:
  static size_t plain_length(std::string_view piece) {
    size_t length = 0;
    for (; !piece.empty(); ++length) {
      const Utf8Char next = first_char(piece);
      if (next.state != Utf8Char::whole || !is_plain(next.code)) return SIZE_MAX;
      piece.remove_prefix(next.length);
    }
    return length;
  }
};

}  // namespace tfx::detail
