#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tfx/core/error.hpp"

namespace tfx {

/// An encoder's rows, which take the place of some tokens' embeddings. Copies share the rows.
struct Inset {
  size_t position = 0, count = 0;
  /// At least `count` rows of the model's width.
  std::shared_ptr<const std::vector<float>> rows;

  size_t end() const { return position + count; }

  /// Equal rows need not be the same ones.
  bool operator==(const Inset& other) const {
    return position == other.position && count == other.count &&
           (rows == other.rows || (rows && other.rows && *rows == *other.rows));
  }
};

/// An image or a sound as a model reads it: a stretch of a prompt. An `Encoder` makes it, for one model.
struct Media {
  std::vector<Token> tokens;
  std::vector<Inset> insets;  ///< in order

  /// Appends rows of `width` values. The tokens at their positions are `sentinel`, which only samplers see.
  void add_rows(std::vector<float> rows, size_t width, Token sentinel) {
    if (rows.empty() || width == 0 || rows.size() % width != 0) {
      throw Error(ErrorCode::invalid_argument, "{} values are not whole rows of {}", rows.size(), width);
    }
    const size_t count = rows.size() / width;
    insets.push_back({tokens.size(), count, std::make_shared<const std::vector<float>>(std::move(rows))});
    tokens.insert(tokens.end(), count, sentinel);
  }

  /// Keeps the first `size` tokens, and the rows that stand for them.
  void cut(size_t size) {
    tokens.resize(std::min(size, tokens.size()));
    while (!insets.empty() && insets.back().position >= size) insets.pop_back();
    if (!insets.empty()) insets.back().count = std::min(insets.back().count, size - insets.back().position);
  }

  bool operator==(const Media&) const = default;
};

}  // namespace tfx
