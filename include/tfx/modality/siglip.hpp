#pragma once

#include "tfx/modality/image.hpp"
#include "tfx/modality/module.hpp"

namespace tfx::detail {

/// SigLIP2 NaFlex: a vision transformer for grids of any shape.
class Siglip {
 public:
  using Layer = Block<LayerNorm, Attention<NoPosition, Bidirectional>, Mlp<GeluTanh>, Sequential>;

  explicit Siglip(LoadContext& context) : Siglip(Loader(context)) { layers_ = Stack::uniform<Layer>(context); }

  size_t patch_side() const { return patch_side_; }

  /// `patches` has a row of pixels for each point of `grid`, and the result a row of the model's width.
  Rows forward(Runner& runner, Rows patches, Extent grid, const std::stop_token& stop) const {
    Step step(runner.frame());
    const Rows x = step.scratch(patches.count, embed_.weight.rows);
    std::ranges::copy(resized(positions_, x.width, {table_side_, table_side_}, grid, false), x.data);
    step.ops().project(patches, embed_, onto(x));
    step.observe("embedding", x);
    layers_.forward_whole(runner, x, stop);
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
        norm_(loader, NormSite{"output_norm", loader.width()}) {}

  size_t patch_side_, table_side_;
  Linear embed_;
  Vector positions_;
  LayerNorm norm_;
  Stack layers_;
};

}  // namespace tfx::detail
