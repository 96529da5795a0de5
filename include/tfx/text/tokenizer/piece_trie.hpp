#pragma once

#include <algorithm>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// The bytes of all ordinary tokens as one tree, so that a prefix which cannot come next rules out all its tokens.
struct PieceTrie {
  static constexpr size_t max_depth = 1024;  ///< Longer tokens are left out.

  struct Node {
    uint32_t after;  ///< the first node that is not below this one
    Token token;     ///< that ends here, or -1
    uint16_t depth;  ///< the bytes before this one
    uint8_t byte;
  };

  using Pieces = std::vector<std::pair<std::string_view, Token>>;

  PieceTrie(Pieces pieces, std::vector<Token> end_tokens) : ends(std::move(end_tokens)) {
    std::erase_if(pieces, [](const auto& piece) { return piece.first.empty() || piece.first.size() > max_depth; });
    std::ranges::sort(pieces);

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
  std::vector<Token> ends;
};

}  // namespace tfx::detail
