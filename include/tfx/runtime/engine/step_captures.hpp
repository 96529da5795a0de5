#pragma once

#include "tfx/model/network.hpp"
#include "tfx/runtime/engine/work.hpp"

namespace tfx::detail {

/// The passage of hidden states out of a step, into the `Capture`s of a checked batch.
class StepCaptures {
 public:
  /// The last layers drop the rows that nobody wants, so this adds the captured ones to the frame's outputs.
  StepCaptures(const Network& network, StepFrame& frame, std::span<const Work> batch)
      : network_(&network), frame_(&frame), batch_(batch), outputs_(frame.outputs) {
    if (!wants_any()) return;
    const std::span<size_t> kept = frame.scratch->take<size_t>(batch.size());
    for (size_t i = 0; i < kept.size(); ++i) kept[i] = std::max(outputs_[i], batch[i].capture.rows.count);
    frame.outputs = kept;
  }

  /// Copies from `x`, which has the frame's segments, to those that capture `layer`.
  void take(size_t layer, Rows x) const {
    if (!wants(layer)) return;
    Step(*frame_).run(/*portable=*/false, [&] {
      for (size_t s = 0; s < batch_.size(); ++s) {
        const auto& [layers, out] = batch_[s].capture;
        const size_t first = frame_->segments[s].first_row + frame_->segments[s].rows - out.count;
        for (size_t i = 0; i < layers.size(); ++i) {
          if (layers[i] != layer) continue;
          for (size_t row = 0; row < out.count; ++row) std::ranges::copy(x[first + row], &out[row][i * x.width]);
        }
      }
    });
  }

  /// Takes what is captured of the last layer's output `x`, and returns those of its rows that are the step's outputs.
  Rows finish(Rows x) const {
    if (!wants_any()) return x;
    Step step(*frame_);
    take(network_->layers.size(), x);
    if (wants(Capture::final_norm)) {
      const Rows normalized = step.scratch(x.count, x.width);
      step.ops().copy(x, normalized);
      network_->exit->normalize(step, normalized);
      take(Capture::final_norm, normalized);
    }
    frame_->outputs = outputs_;
    frame_->may_narrow = true;
    return step.narrow(x);
  }

 private:
  bool wants(size_t layer) const {
    return std::ranges::any_of(batch_, [&](const Work& work) {
      return work.capture.rows.count > 0 && std::ranges::count(work.capture.layers, layer) > 0;
    });
  }
  bool wants_any() const {
    return std::ranges::any_of(batch_, [](const Work& work) { return work.capture.rows.count > 0; });
  }

  const Network* network_;
  StepFrame* frame_;
  std::span<const Work> batch_;
  std::span<const size_t> outputs_;
};

}  // namespace tfx::detail
