#pragma once

// A loaded model, with its types erased at the level of a layer.

#include <memory>

#include "tfx/policy/step.hpp"

namespace tfx {
class ReplyParser;
struct ReplyContext;
struct ReplyFormat;
}  // namespace tfx

namespace tfx::detail {

struct StateKeeper;

/// One sequence's state in one layer.
struct LayerState : NonCopyable {
  virtual std::unique_ptr<LayerState> clone() const = 0;
  /// The first mixer's state whose type has this `type_tag`, or null.
  virtual void* find(const void* type) = 0;
  /// The part that `keeper` made. The first and the last layer's states may also hold those of the model's ends.
  virtual LayerState& part_of(const StateKeeper& /*keeper*/) { return *this; }
};

/// A piece of a network that may keep a state for each sequence.
struct StateKeeper : NonCopyable {
  virtual std::string composition() const = 0;
  virtual bool has_state() const = 0;
  virtual std::unique_ptr<LayerState> make_state() const = 0;
  virtual size_t state_bytes(size_t tokens) const = 0;
  virtual bool can_rewind() const = 0;
  virtual bool rewind(LayerState& state, size_t position) const = 0;
  virtual bool can_roll_back() const = 0;
  /// Takes back guesses, once the step's `Journal` has done its part.
  virtual bool roll_back(LayerState& state, size_t position) const = 0;
  virtual bool can_archive() const = 0;
  virtual void archive(LayerState& state, Archive& archive) const = 0;
};

/// One state for each of a step's segments.
using LayerStates = std::span<LayerState* const>;

struct Layer : StateKeeper {
  /// Whether it keeps nothing of a row, so that it can be skipped for the rows that nobody wants.
  virtual bool keeps_nothing() const = 0;
  virtual void forward(Step& step, Rows x, LayerStates states) const = 0;
};

/// All that comes before the first layer, whose states it is given.
struct Entrance : StateKeeper {
  size_t vocabulary = 0;  ///< 0 if it takes no tokens
  size_t features = 0;    ///< the width of the rows that it takes, or 0

  virtual size_t rows_for(size_t feature_rows) const = 0;
  /// These two embed one sequence's part of a step.
  virtual void embed(Step& step, std::span<const Token> tokens, Rows out) const = 0;
  virtual void embed(Step& step, Rows input, Rows out, LayerState& state) const = 0;
  /// Applies the input position and the prologue to the whole step.
  virtual void prepare(Step& step, Rows x, LayerStates states) const = 0;
};

/// All that comes after the last layer, whose states it is given. Each call starts from that layer's output.
struct Exit : StateKeeper {
  size_t outputs = 0;  ///< the width of the head's results; 0 if there is no head
  bool pools = false;  ///< whether the head makes fewer results than there are rows
  bool needs_all_rows = false;
  bool has_epilogue = false;

  virtual void normalize(Step& step, Rows x) const = 0;
  virtual Rows logits(Step& step, Rows x, LayerStates states) const = 0;
};

/// A model's layers and its two ends. A rank of a pipeline has a run of the layers, and an end only if that run
/// reaches it.
struct Network {
  size_t width = 0;
  size_t first_layer = 0;  ///< the index of `layers[0]` in the whole model
  Declarations declared;
  std::unique_ptr<const Entrance> entrance;
  std::vector<std::unique_ptr<const Layer>> layers;
  std::unique_ptr<const Exit> exit;
  /// These are null unless the family has the option `Replies`, which sets one of them.
  std::shared_ptr<const ReplyFormat> reply_format;
  std::unique_ptr<ReplyParser> (*make_reply_parser)(const ReplyContext&) = nullptr;

  size_t state_bytes(size_t tokens) const {
    size_t bytes = 0;
    for (const auto& layer : layers) bytes += layer->state_bytes(tokens);
    return bytes;
  }

  /// The one layer loop. Runs layers [first, end) on the stream `x` and returns the rows that were asked for.
  /// `states` is [layer - first][segment]. `before_layer` is shown each layer's input.
  Rows run_layers(StepFrame& frame, Rows x, size_t first, size_t end, LayerStates states,
                  FunctionRef<void(size_t layer, Rows x)> before_layer) const {
    Step step(frame);
    const size_t sequences = frame.segments.size();
    const size_t wanted = std::accumulate(frame.outputs.begin(), frame.outputs.end(), size_t{0});
    // Unwanted rows are dropped in the last layer that keeps anything of them, unless an observer is to see them all.
    size_t narrowing = end - 1;
    while (narrowing > first && frame.observer == nullptr && layers[narrowing]->keeps_nothing()) --narrowing;
    for (size_t layer = first; layer < end; ++layer) {
      const Arena::Mark before = frame.scratch->mark();
      frame.layer = layer;
      frame.may_narrow = layer == narrowing && frame.observer == nullptr;
      if (frame.placed != nullptr) frame.placed->begin_layer(layer);
      before_layer(layer, x);
      if (x.count > 0) layers[layer]->forward(step, x, states.subspan((layer - first) * sequences, sequences));
      step.observe("hidden", x);
      if (frame.placed != nullptr) frame.placed->end_layer();
      step.throw_if_stopped();
      if (layer == narrowing) {  // The narrowed segments lie in this layer's scratch memory, so that stays.
        frame.may_narrow |= frame.observer != nullptr;
        x = step.narrow(x).slice(0, wanted);
      } else {
        frame.scratch->release(before);
      }
    }
    frame.layer.reset();
    return x;
  }
};

}  // namespace tfx::detail
