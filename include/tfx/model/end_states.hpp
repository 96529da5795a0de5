#pragma once

// A sequence has one state for each layer. An entrance with a state keeps it in the first layer's, and an exit in the
// last layer's, so that they are rewound, forked and saved with those layers.

#include "tfx/model/network.hpp"

namespace tfx::detail {

/// A layer that also keeps the state of one end of the model.
class LayerWithEnd final : public Layer {
 public:
  LayerWithEnd(std::unique_ptr<const Layer> layer, const StateKeeper& end) : layer_(std::move(layer)), end_(&end) {}

  std::string composition() const override { return layer_->composition(); }
  bool has_state() const override { return true; }
  std::unique_ptr<LayerState> make_state() const override {
    return std::make_unique<Both>(layer_->make_state(), end_->make_state(), *end_);
  }
  size_t state_bytes(size_t tokens) const override { return layer_->state_bytes(tokens) + end_->state_bytes(tokens); }

  bool can_rewind() const override { return layer_->can_rewind() && end_->can_rewind(); }
  bool rewind(LayerState& state, size_t position) const override {
    return can_rewind() && layer_->rewind(state, position) && end_->rewind(state, position);
  }

  bool can_roll_back() const override { return layer_->can_roll_back() && end_->can_roll_back(); }
  bool roll_back(LayerState& state, size_t position) const override {
    return layer_->roll_back(state, position) && end_->roll_back(state, position);
  }

  bool can_archive() const override { return layer_->can_archive() && end_->can_archive(); }
  void archive(LayerState& state, Archive& archive) const override {
    layer_->archive(state, archive);
    end_->archive(state, archive);
  }

  bool keeps_nothing() const override { return layer_->keeps_nothing(); }
  void forward(Step& step, Rows x, LayerStates states) const override { layer_->forward(step, x, states); }

 private:
  class Both final : public LayerState {
   public:
    Both(std::unique_ptr<LayerState> of_layer, std::unique_ptr<LayerState> of_end, const StateKeeper& end)
        : of_layer_(std::move(of_layer)), of_end_(std::move(of_end)), end_(&end) {}

    std::unique_ptr<LayerState> clone() const override {
      return std::make_unique<Both>(of_layer_->clone(), of_end_->clone(), *end_);
    }
    void* find(const void* type) override { return of_layer_->find(type); }
    LayerState& part_of(const StateKeeper& keeper) override {
      return &keeper == end_ ? *of_end_ : of_layer_->part_of(keeper);
    }

   private:
    std::unique_ptr<LayerState> of_layer_, of_end_;
    const StateKeeper* end_;
  };

  std::unique_ptr<const Layer> layer_;
  const StateKeeper* end_;
};

inline void keep_end_states(Network& network) {
  const auto attach = [](std::unique_ptr<const Layer>& layer, const StateKeeper* end) {
    if (end != nullptr && end->has_state()) layer = std::make_unique<LayerWithEnd>(std::move(layer), *end);
  };
  attach(network.layers.front(), network.entrance.get());
  attach(network.layers.back(), network.exit.get());
}

}  // namespace tfx::detail
