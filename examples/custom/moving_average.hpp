#pragma once

// A mixer with state of its own: each channel is a learned moving average of its past.

#include <tfx/tfx.hpp>

class MovingAverage {
 public:
  using State = std::vector<float>;  // the averages so far

  explicit MovingAverage(const tfx::Loader& loader)
      : memory_(loader.vector("average_memory", {loader.width()})),
        output_(loader.linear("average_output", loader.width(), loader.width())) {}

  State make_state() const { return State(memory_.size()); }
  void archive(State& averages, tfx::Archive& archive) const { archive(averages); }
  size_t state_bytes(size_t /*tokens*/) const { return memory_.size_bytes(); }

  void forward(tfx::Step& step, tfx::Rows in, tfx::Rows out, tfx::States<State> states) const {
    const tfx::Rows averaged = step.scratch(in.count, in.width);
    for (size_t s = 0; s < states.size(); ++s) {
      const tfx::Segment& segment = step.segments()[s];
      State& average = *states[s];
      for (size_t row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
        step.save_state(s, row, std::span(average));
        for (size_t i = 0; i < in.width; ++i) average[i] += (in[row][i] - average[i]) / (1 + std::abs(memory_[i]));
        std::ranges::copy(average, averaged[row].begin());
      }
    }
    step.declare_work({.bytes = (1 + states.size()) * memory_.size_bytes(), .products = in.count * in.width});
    step.ops().project(averaged, output_, out);
  }

 private:
  tfx::Vector memory_;
  tfx::Linear output_;
};

template <>
inline constexpr bool tfx::rolls_back<MovingAverage> = true;

/// Layers that have the mixer's tensors use it, and the others attend.
using Averaging =
    tfx::Family<"averaging", tfx::Block<tfx::RmsNorm,
                                        tfx::OneOf<tfx::When<tfx::HasTensor<"average_memory">, MovingAverage>,
                                                   tfx::Attention<tfx::Rope<tfx::Halves>>>,
                                        tfx::GatedFfn<tfx::Silu>, tfx::Sequential>>;
