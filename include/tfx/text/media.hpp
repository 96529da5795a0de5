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
  /// There are at least `count` rows of the model's width.
  std::shared_ptr<const std::vector<float>> rows;
  /// If it is above 0, the rows are a grid of this width, which a `MultiAxisRope` places by lines and columns.
  size_t columns = 0;

  /// The position after its last row.
  size_t end() const { return position + count; }

  /// Returns the same rows, `distance` positions later.
  Inset moved_by(size_t distance) const { return {position + distance, count, rows, columns}; }

  /// Equal rows need not be the same ones.
  bool operator==(const Inset& other) const;
};

/// An image or a sound as a model reads it: a stretch of a prompt. An `Encoder` makes it, for one model.
struct Media {
  std::vector<Token> tokens;
  std::vector<Inset> insets;  ///< in order

  /// Appends rows of `width` values. The tokens at their positions are `sentinel`, which only samplers see.
  void add_rows(std::vector<float> rows, size_t width, Token sentinel);

  /// Keeps the first `size` tokens, and the rows that stand for them.
  void cut(size_t size);

  bool operator==(const Media&) const = default;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/media-inl.hpp"
#endif
