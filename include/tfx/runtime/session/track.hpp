#pragma once

#include "tfx/runtime/engine/engine.hpp"

namespace tfx::detail {

/// Tokens, and a model's state for a prefix of them.
struct Track : Media {
  explicit Track(const Model& model) : sequence(model) {
    constexpr size_t reserved_tokens = size_t{1} << 20;  // Untouched, they are not resident.
    tokens.reserve(std::min(model.info().context, reserved_tokens));
  }

  size_t shared_with(std::span<const Token> other, std::span<const Inset> other_insets) const {
    const auto [ours, theirs] = std::ranges::mismatch(insets, other_insets);
    return std::min({static_cast<size_t>(std::ranges::mismatch(tokens, other).in1 - tokens.begin()),
                     ours != insets.end() ? ours->position : SIZE_MAX,
                     theirs != other_insets.end() ? theirs->position : SIZE_MAX});
  }

  void rewind(size_t size) {
    cut(size);
    valid = std::min(valid, size);
  }

  /// Takes the state back far enough that the last `outputs` tokens will be computed. Returns how many tokens a layer's
  /// way of rewinding, or the model's dependence on the length, has added to that.
  size_t resume(size_t outputs) {
    const size_t wanted = std::min(valid, tokens.size() - outputs);
    valid = sequence.rewind(sequence.suits(tokens.size()) ? wanted : 0);
    return wanted - valid;
  }

  size_t pending() const { return tokens.size() - valid; }

  /// The next step's part. The last `outputs` tokens stay together. Add its size to `valid` once it has run.
  Work next(size_t batch, size_t outputs) {
    const bool last = pending() <= std::max(batch, outputs);
    const size_t rows = last ? pending() : std::min(batch, pending() - outputs);
    return {&sequence, std::span(tokens).subspan(valid, rows), {}, last ? outputs : 0, insets, tokens.size()};
  }

  Sequence sequence;
  size_t valid = 0;  ///< how much of the sequence's state belongs to `tokens`
};

}  // namespace tfx::detail
