#pragma once

#include "tfx/text/media.hpp"

namespace tfx::detail {

/// What a sequence was fed at its first positions, so that they can be computed again. Embeddings are kept as insets.
struct InputLog : Media {
  /// Whether the log holds all that was fed. It does not keep features, coordinates or named inputs.
  bool is_complete() const { return first_omission_ == SIZE_MAX; }

  /// Records whether the step at `position` has inputs that the log does not keep. It replaces all later steps.
  void note_omission(size_t position, bool omitted) {
    if (position <= first_omission_) first_omission_ = omitted ? position : SIZE_MAX;
  }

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

 private:
  size_t first_omission_ = SIZE_MAX;
};

}  // namespace tfx::detail
