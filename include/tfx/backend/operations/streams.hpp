#pragma once

// The operations of hyper-connections. A row of `streams` holds several residual streams side by side, and each row has
// its own weights for mixing them.

#include "tfx/backend/checks.hpp"
#include "tfx/backend/kernel.hpp"

namespace tfx::op {

/// Turns logits into the weights of a manifold-constrained hyper-connection, in place. For n streams a row has three
/// parts, or only the first. Each logit is first multiplied by its part's scale, and gets its bias.
/// - n weights for reading: sigmoid + epsilon.
/// - n weights for writing: 2 * sigmoid.
/// - A matrix [from][to] for mixing, which Sinkhorn's iteration makes doubly stochastic.
struct ConstrainStreamWeights {
  size_t streams = 0, iterations = 0;
  float epsilon = 0;
  Vector scales, bias;
  Rows x;

  void operands(Operands& operands) {
    operands.update(x);
    operands.read(scales, bias);
  }
  void check() const {
    const bool fits =
        scales.size() == 1 ? x.width == streams : scales.size() == 3 && x.width == (2 + streams) * streams;
    detail::require(streams > 0 && fits && bias.size() == x.width, "ConstrainStreamWeights",
                    "the scales or the bias do not fit the streams");
  }
  void run(Cpu& cpu) const;
};

/// out = the sum over i of weights[i] * streams[i]
struct ReadStreams {
  Rows streams, weights, out;

  void operands(Operands& operands) {
    operands.read(streams, weights);
    operands.overwrite(out);
  }
  void check() const {
    detail::require_shape("ReadStreams", weights, out.count, weights.width);
    detail::require_shape("ReadStreams", streams, out.count, weights.width * out.width);
  }
  void run(Cpu& cpu) const;
};

/// streams[j] = weights[j] * in + the sum over i of mixing[i][j] * streams[i]. Without `mixing`, each stream is kept.
struct WriteStreams {
  Rows streams, weights, mixing, in;

  void operands(Operands& operands) {
    operands.update(streams);
    operands.read(weights, mixing, in);
  }
  void check() const {
    detail::require_shape("WriteStreams", weights, in.count, weights.width);
    detail::require_shape("WriteStreams", streams, in.count, weights.width * in.width);
    if (mixing.width > 0) detail::require_shape("WriteStreams", mixing, in.count, weights.width * weights.width);
  }
  void run(Cpu& cpu) const;
};

}  // namespace tfx::op

#ifndef TFX_COMPILED
#include "tfx/backend/cpu/streams-inl.hpp"
#endif
