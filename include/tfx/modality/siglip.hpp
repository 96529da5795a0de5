#pragma once

#include "tfx/modality/image.hpp"
#include "tfx/model/stages.hpp"
#include "tfx/policy/policies.hpp"

namespace tfx::detail {

/// SigLIP2 NaFlex: a vision transformer for grids of any shape.
class Siglip {
 public:
  using Layer = Block<LayerNorm, Attention<NoPosition, Bidirectional>, Mlp<GeluTanh>, Sequential>;

  explicit Siglip(LoadContext& context) : Siglip(Loader(context)) {
    for (size_t i = 0, count = Loader(context).layer_count(); i < count; ++i) {
      network_.layers.push_back(std::make_unique<BlockLayer<Layer>>(Loader(context, i)));
    }
  }

  size_t patch_side() const { return patch_side_; }

  /// `patches` has a row of pixels for each point of `grid`, and the result a row of the model's width.
  Rows forward(StepFrame& frame, Rows patches, Extent grid, const std::stop_token& stop) const {
    Step step(frame);
    const Rows x = step.scratch(patches.count, network_.width);
    std::ranges::copy(resized(positions_, x.width, {table_side_, table_side_}, grid, false), x.data);
    step.ops().project(patches, embed_, onto(x));
    step.observe("embedding", x);

    // No layer sees another's keys, and all have one shape, so they take turns with one cache.
    const std::unique_ptr<LayerState> cache = network_.layers[0]->make_state();
    const std::vector<LayerState*> states(network_.layers.size(), cache.get());
    network_.run_layers(frame, x, 0, states.size(), states, stop);
    norm_.forward(step, x, x);
    return x;
  }

 private:
  explicit Siglip(const Loader& loader)
      : patch_side_(loader.size("patch_size")),
        table_side_(static_cast<size_t>(std::sqrt(static_cast<double>(loader.extent("position_embd", 1).value_or(1))))),
        embed_(loader.linear("patch_embd", patch_side_ * patch_side_ * Image::channels, loader.width(),
                             Loader::Precision::stored)),
        positions_(loader.vector("position_embd", {loader.width(), table_side_ * table_side_})),
        norm_(loader, NormSite{"output_norm", loader.width()}) {
    network_.width = loader.width();
  }

  size_t patch_side_, table_side_;
  Linear embed_;
  Vector positions_;
  LayerNorm norm_;
  Network network_;
};

}  // namespace tfx::detail
