#pragma once

// Loads and runs a network that is no language model, on the language models' weight store, operations and layer loop.

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/backend/cpu/turn_table.hpp"
#include "tfx/backend/weight_store.hpp"
#include "tfx/modality/options.hpp"
#include "tfx/model/stages.hpp"
#include "tfx/policy/policies.hpp"

namespace tfx::detail {

/// One thread's means to run a module, on one sequence.
class Runner : NonCopyable {
 public:
  Runner(const Kernels& kernels, const ModalityOptions& options)
      : ops_(make_cpu_ops(kernels, options.pool)),
        workspace_(kernels, kernels.target_number, turns_, options.pool),
        observer_(options.observer) {}

  /// Gives back all scratch memory, and starts a step.
  Step begin(size_t rows, size_t position = 0) {
    workspace_.scratch().clear();
    return advance(rows, position);
  }

  /// Starts a step that keeps the last one's scratch memory.
  Step advance(size_t rows, size_t position) {
    segment_ = {0, rows, position};
    frame_ = {ops_.get(), &workspace_.scratch(), {&segment_, 1}, {&segment_.rows, 1}, observer_};
    return Step(frame_);
  }

  StepFrame& frame() { return frame_; }
  /// For loops that no operation covers.
  Cpu& workspace() { return workspace_; }

 private:
  std::unique_ptr<Ops> ops_;
  TurnTable turns_;
  Cpu workspace_;
  const Observer* observer_;
  Segment segment_;
  StepFrame frame_{};
};

/// `block_count` layers.
class Stack {
 public:
  struct State {
    std::vector<std::unique_ptr<LayerState>> owned;
    std::vector<LayerState*> by_layer;
  };

  template <class Composition>
  static Stack of(LoadContext& context) {
    Stack stack;
    for (size_t i = 0, count = Loader(context).layer_count(); i < count; ++i) {
      const Loader loader(context, i);
      stack.network_.layers.push_back(
          settle<Composition>(loader, {}, [&]<class T>(std::type_identity<T>) -> std::unique_ptr<const Layer> {
            return std::make_unique<BlockLayer<T>>(loader);
          }));
    }
    return stack;
  }

  /// For `forward_whole`: the keys may not give each layer's attention a shape of its own.
  template <class Composition>
  static Stack uniform(LoadContext& context) {
    const auto sizes = [&](size_t layer) {
      const AttentionShape shape = load_attention_shape(Loader(context, layer));
      return std::array{shape.heads, shape.kv_heads, shape.key_size, shape.value_size};
    };
    for (size_t i = 1, count = Loader(context).layer_count(); i < count; ++i) {
      if (sizes(i) == sizes(0)) continue;
      throw Error(ErrorCode::bad_model, "layers 0 and {} differ in the number or size of their attention heads", i);
    }
    return of<Composition>(context);
  }

  State make_state() const {
    State state;
    for (const auto& layer : network_.layers)
      state.by_layer.push_back(state.owned.emplace_back(layer->make_state()).get());
    return state;
  }

  void forward(Runner& runner, Rows x, const State& state) const {
    network_.run_layers(runner.frame(), x, 0, network_.layers.size(), state.by_layer);
  }

  /// A whole sequence in one step. The stack must be `uniform`, as its layers take turns with one cache.
  void forward_whole(Runner& runner, Rows x, const std::stop_token& stop) const {
    const std::unique_ptr<LayerState> cache = network_.layers[0]->make_state();
    const std::vector<LayerState*> states(network_.layers.size(), cache.get());
    runner.frame().stop = stop;
    network_.run_layers(runner.frame(), x, 0, states.size(), states);
  }

 private:
  Network network_;
};

/// A `Net` with its weights. The net is built from a `LoadContext` and `arguments`, and must take every tensor.
template <class Net>
class Module : NonCopyable {
 public:
  /// `simd`: as in `LoadOptions`.
  Module(const Checkpoint& file, ModalityOptions options, std::string_view simd, const auto&... arguments)
      : options_(std::move(options)), weights_(find_kernels(simd), true), net_(build(file, arguments...)) {
    if (!options_.pool) options_.pool = std::make_shared<ThreadPool>();
    weights_.pack(*options_.pool, file);
  }

  const Net& net() const { return net_; }
  Runner runner() const { return {weights_.kernels(), options_}; }

 private:
  Net build(const Checkpoint& file, const auto&... arguments) {
    LoadContext context{.checkpoint = &file, .quantize = options_.quantize, .context = UINT32_MAX, .store = &weights_};
    Net net(context, arguments...);
    for (const auto& [name, tensor] : file.tensors) {
      if (!context.claimed.contains(name))
        throw Error(ErrorCode::bad_model, "there is no use for the tensor '{}'", name);
    }
    return net;
  }

  ModalityOptions options_;
  WeightStore weights_;
  Net net_;
};

inline Rows rows_of(std::span<float> values, size_t width) {
  return {values.data(), values.size() / width, width, width};
}

/// Adds `bias` to every row.
inline void add_to_rows(Step& step, Vector bias, Rows x) {
  const std::span<float> row = step.scratch<float>(bias.size());
  std::ranges::copy(bias, row.begin());
  step.ops().copy({row.data(), x.count, row.size(), 0}, onto(x));
}

}  // namespace tfx::detail
