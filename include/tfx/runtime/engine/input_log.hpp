#pragma once

#include "tfx/text/media.hpp"

namespace tfx::detail {

/// What a sequence was fed at its first positions, so that they can be computed again. Embeddings are kept as insets.
struct InputLog : Media {
  /// Replaces all from `position` on, up to a size of `limit`. `fed_insets` are placed as in `Work`.
  void write(size_t position, std::span<const Token> fed, std::span<const Inset> fed_insets, size_t width,
             size_t limit) {
    if (position >= limit) return;
    const size_t end = std::min(limit, position + fed.size());
    cut(position);
    tokens.reserve(limit);  // Decoding must not allocate.
    tokens.insert(tokens.end(), fed.begin(), fed.begin() + static_cast<ptrdiff_t>(end - position));
    for (const Inset& inset : fed_insets) {
      const size_t first = std::max(position, inset.position), last = std::min(end, inset.end());
      if (first >= last) continue;
      const auto rows = std::span(*inset.rows).subspan((first - inset.position) * width, (last - first) * width);
      insets.push_back({first, last - first, std::make_shared<std::vector<float>>(rows.begin(), rows.end())});
    }
  }

  void write(size_t position, std::span<const float> embeddings, size_t width, size_t limit) {
    if (position >= limit) return;
    cut(position);
    const auto rows = embeddings.first(std::min(embeddings.size(), (limit - position) * width));
    add_rows({rows.begin(), rows.end()}, width, /*sentinel=*/0);
  }
};

}  // namespace tfx::detail
