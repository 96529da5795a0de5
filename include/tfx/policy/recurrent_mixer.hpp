#pragma once

#include "tfx/policy/convolution.hpp"

namespace tfx {

/// A base for mixers that pass their projections through a short convolution with a SiLU, and then through a recurrence
/// whose state has a fixed size. It has all the members of a mixer but `forward`.
class RecurrentMixer {
 public:
  struct State {
    Buffer history;  ///< the convolution's last inputs
    Buffer memory;   ///< the recurrence's matrices
  };

  State make_state() const { return {{history_bytes_, device_}, {memory_bytes_, device_}}; }
  void archive(State& state, Archive& archive) const { archive(state.history, state.memory); }
  size_t state_bytes(size_t /*tokens*/) const { return history_bytes_ + memory_bytes_; }

 protected:
  /// The convolution has `channels` channels, and `bias` may be empty. The recurrence keeps `cells` floats on `device`.
  RecurrentMixer(size_t channels, Vector taps, Vector bias, size_t cells, Device device)
      : taps_(taps),
        bias_(bias),
        history_bytes_((taps.size() - channels) * sizeof(float)),
        memory_bytes_(cells * sizeof(float)),
        device_(std::move(device)) {}

  /// Returns silu(convolution(in)), in scratch memory.
  Rows convolve(Step& step, Rows in, States<State> states) const {
    const Rows out = step.scratch(in.count, in.width);
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& own = step.segments()[s];
      step.recur(s, op::Convolve{
                        taps_, states[s]->history.floats(), in.slice(own), out.slice(own), bias_, {Elementwise::silu}});
    }
    return out;
  }

 private:
  Vector taps_, bias_;
  size_t history_bytes_, memory_bytes_;
  Device device_;
};

}  // namespace tfx
