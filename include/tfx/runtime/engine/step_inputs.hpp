#pragma once

#include "tfx/runtime/engine/work_checks.hpp"

namespace tfx::detail {

/// The passage of a checked batch into a step's scratch memory, and of the rows out of a step that stops short.
class StepInputs {
 public:
  /// Fills the frame's tokens, named inputs and shared values.
  StepInputs(const Network& network, StepFrame& frame, std::span<const Work> batch)
      : network_(&network), frame_(&frame), batch_(batch) {
    const Declarations& declared = network.declared;
    frame.tokens = zero_ids();
    frame.shared_values = frame.scratch->take<Rows>(declared.shared_values.size());
    for (size_t i = 0; i < frame.shared_values.size(); ++i) {
      const Rows value = frame.shared_values[i] = Step(frame).scratch(rows(), declared.shared_values[i].size);
      std::fill_n(value.data, value.count * value.width, 0.0F);
    }
    take_ids();
    take_rows();
  }

  /// The first layer's input. `states` are that layer's.
  Rows enter(LayerStates states) const {
    Step step(*frame_);
    const Rows x = step.scratch(rows(), network_->width);
    for (size_t s = 0; s < batch_.size(); ++s) {
      const Work& work = batch_[s];
      const Segment& segment = frame_->segments[s];
      std::ranges::copy(work.tokens, &frame_->tokens[segment.first_row]);
      if (!work.tokens.empty()) {
        network_->entrance->embed(step, work.tokens, x.slice(segment));
        put_insets(work.insets, segment.position, x.slice(segment));
      } else if (!work.features.empty()) {
        network_->entrance->embed(step, copy_of(work.features, network_->entrance->features), x.slice(segment),
                                  *states[s]);
      } else {
        std::ranges::copy(work.embeddings, x.slice(segment).data);
      }
    }
    network_->entrance->prepare(step, x, states);
    step.observe("embedding", x);
    return x;
  }

  /// A later layer's input, from the rows that `suspend` made.
  Rows resume() const {
    const Rows x = Step(*frame_).scratch(rows(), network_->width);
    for (size_t s = 0; s < batch_.size(); ++s) {
      const float* next = batch_[s].embeddings.data();
      const Segment& segment = frame_->segments[s];
      for (size_t row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
        for_carried(x, [&](Rows part) {
          std::copy_n(next, part.width, part[row].data());
          next += part.width;
        });
        if (network_->declared.reads_tokens) frame_->tokens[row] = static_cast<Token>(*next++);
      }
    }
    if (!network_->declared.reads_tokens) frame_->tokens = {};
    return x;
  }

  /// The rows of `x`, each followed by all else that the later layers need of it.
  Rows suspend(Rows x) const {
    const size_t carried = network_->declared.carried_width();
    if (carried == 0) return x;
    Step step(*frame_);
    const Rows joined = step.scratch(x.count, x.width + carried);
    step.run(/*portable=*/false, [&] {
      float* next = joined.data;
      for (size_t row = 0; row < x.count; ++row) {
        for_carried(x, [&](Rows part) { next = std::ranges::copy(part[row], next).out; });
        if (network_->declared.reads_tokens) *next++ = static_cast<float>(frame_->tokens[row]);  // exact up to 2^24
      }
    });
    return joined;
  }

 private:
  size_t rows() const { return frame_->segments.back().first_row + frame_->segments.back().rows; }

  template <class Visit>
  void for_carried(Rows x, const Visit& visit) const {
    visit(x);
    for (const Rows value : frame_->shared_values) visit(value);
  }

  std::span<Token> zero_ids() const {
    const std::span<Token> ids = frame_->scratch->take<Token>(rows());
    std::ranges::fill(ids, 0);
    return ids;
  }

  Rows copy_of(std::span<const float> values, size_t width) const {
    const Rows copy = Step(*frame_).scratch(values.size() / width, width);
    std::ranges::copy(values, copy.data);
    return copy;
  }

  void take_ids() const {
    const auto& declared = network_->declared.id_inputs;
    frame_->id_inputs = frame_->scratch->take<std::span<Token>>(declared.size());
    for (size_t i = 0; i < declared.size(); ++i) {
      const std::span<Token> ids = frame_->id_inputs[i] = zero_ids();
      for (size_t s = 0; s < batch_.size(); ++s) {
        const NamedInput* given = find_input(batch_[s], declared[i].name);
        if (given != nullptr) std::ranges::copy(given->ids, &ids[frame_->segments[s].first_row]);
      }
    }
  }

  void take_rows() const {
    const auto& declared = network_->declared.rows_inputs;
    const std::span<Rows> inputs = frame_->scratch->take<Rows>(declared.size() * batch_.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Declarations::Named& input = declared[i / batch_.size()];
      const NamedInput* given = find_input(batch_[i % batch_.size()], input.name);
      inputs[i] = copy_of(given != nullptr ? given->rows : std::span<const float>{}, input.size);
    }
    frame_->rows_inputs = inputs;
  }

  /// `x` holds the positions from `first` on.
  static void put_insets(std::span<const Inset> insets, size_t first, Rows x) {
    for (const Inset& inset : insets) {
      for (size_t at = std::max(first, inset.position); at < std::min(first + x.count, inset.end()); ++at) {
        std::copy_n(&(*inset.rows)[(at - inset.position) * x.width], x.width, x[at - first].data());
      }
    }
  }

  const Network* network_;
  StepFrame* frame_;
  std::span<const Work> batch_;
};

}  // namespace tfx::detail
