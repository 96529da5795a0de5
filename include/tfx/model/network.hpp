#pragma once

// A loaded model, with its types erased at the level of a layer.

#include <memory>

#include "tfx/core/control.hpp"
#include "tfx/policy/step.hpp"

namespace tfx::detail {

/// One sequence's state in one layer.
struct LayerState : NonCopyable {
  virtual std::unique_ptr<LayerState> clone() const = 0;
};

struct Layer : NonCopyable {
  virtual std::string composition() const = 0;
  virtual std::unique_ptr<LayerState> make_state() const = 0;
  virtual size_t state_bytes(size_t tokens) const = 0;
  virtual bool can_rewind() const = 0;
  virtual bool rewind(LayerState& state, size_t position) const = 0;
  virtual bool can_archive() const = 0;
  virtual void archive(LayerState& state, Archive& archive) const = 0;
  virtual void forward(Step& step, Rows x, std::span<LayerState* const> states) const = 0;
};

struct Entrance : NonCopyable {
  virtual std::string composition() const = 0;
  virtual void embed(Step& step, std::span<const Token> tokens, Rows out) const = 0;
  virtual void place(Step& step, Rows x) const = 0;
};

struct Exit : NonCopyable {
  virtual std::string composition() const = 0;
  virtual void normalize(Step& step, Rows x) const = 0;
  /// From rows that have not been normalised.
  virtual void logits(Step& step, Rows x, Rows out) const = 0;
};

/// A rank of a pipeline has a run of the layers, and an end of the model only if that run reaches it.
struct Network {
  size_t width = 0, vocabulary = 0;
  std::unique_ptr<const Entrance> entrance;
  std::vector<std::unique_ptr<const Layer>> layers;
  std::unique_ptr<const Exit> exit;

  size_t state_bytes(size_t tokens) const {
    size_t bytes = 0;
    for (const auto& layer : layers) bytes += layer->state_bytes(tokens);
    return bytes;
  }

  /// The one layer loop. Runs layers [first, end) on the stream `x` and returns the rows that were asked for.
  /// `states` is [layer - first][segment].
  Rows run_layers(StepFrame& frame, Rows x, size_t first, size_t end, std::span<LayerState* const> states,
                  const std::stop_token& stop) const {
    Step step(frame);
    const size_t sequences = frame.segments.size();
    for (size_t layer = first; layer < end; ++layer) {
      const Arena::Mark before = frame.scratch->mark();
      frame.layer = layer;
      frame.may_narrow = layer + 1 == end && frame.observer == nullptr;  // An observer gets every row.
      if (frame.placed != nullptr) frame.placed->begin_layer(layer);
      layers[layer]->forward(step, x, states.subspan((layer - first) * sequences, sequences));
      step.observe("hidden", x);
      if (frame.placed != nullptr) frame.placed->end_layer();
      throw_if_stopped(stop);
      if (layer + 1 < end) frame.scratch->release(before);  // The last layer's holds the narrowed segments.
    }
    frame.layer.reset();
    frame.may_narrow |= frame.observer != nullptr;
    step.narrow(x);
    return x.slice(0, std::accumulate(frame.outputs.begin(), frame.outputs.end(), size_t{0}));
  }
};

}  // namespace tfx::detail
