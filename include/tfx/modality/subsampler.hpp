#pragma once

#include "tfx/modality/module.hpp"

namespace tfx::detail {

/// FastConformer's entrance. Three 3 x 3 convolutions of stride 2 shrink a spectrogram in time and in frequency, and a
/// linear layer makes one row of what is left of each 8 frames.
class Subsampler {
 public:
  Subsampler(const Loader& loader, size_t bands)
      : channels_(loader.size("subsampling_channels", loader.extent("conv1d.0", 3))),
        stages_{stage(loader, 0), stage(loader, 2), stage(loader, 5)},
        out_(loader.linear("pre_encode.out", channels_ * shrunk(bands), loader.width())) {}

  static size_t shrunk(size_t size, size_t stages = 3) { return ceil_div(size, size_t{1} << stages); }

  Rows forward(Runner& runner, Rows mel, const std::stop_token& stop) const {
    constexpr size_t chunk = 8;  // rows whose first stage, 2 MB, stays in cache
    Step step(runner.frame());
    const Rows flat = step.scratch(shrunk(mel.count), out_.weight.columns),
               x = step.scratch(flat.count, out_.weight.rows);
    const size_t bands = shrunk(mel.width);
    for (size_t first = 0; first < flat.count; first += chunk) {
      throw_if_stopped(stop);
      const Arena::Scope scope(runner.workspace().scratch());
      const Rows points = after(stages_.size(), runner, mel, first, std::min(first + chunk, flat.count));
      for (size_t point = 0; point < points.count; ++point) {
        float* target = &flat[first + point / bands][point % bands];
        for (size_t channel = 0; channel < channels_; ++channel) target[channel * bands] = points[point][channel];
      }
    }
    step.ops().project(flat, out_, x);
    return x;
  }

 private:
  static constexpr size_t side = 3;

  /// Each channel on its own and then, after the first stage, all together.
  struct Stage {
    Vector taps;  ///< [time][band][channel]
    Vector bias;
    Linear pointwise;
  };

  Stage stage(const Loader& loader, size_t index) const {
    const std::string name = fmt::format("conv1d.{}", index);
    const Tensor kernel = Tensor::from(loader.tensor(name, {side, side, channels_}).values(), {side * side, channels_});
    return {loader.keep(kernel.transposed().values()), loader.vector(name + ".bias", {channels_}),
            index == 0 ? Linear{} : loader.linear(fmt::format("conv1d.{}", index + 1), channels_, channels_)};
  }

  /// Times [first, end) after this many stages, with a row of channels for each band of each.
  Rows after(size_t stages, Runner& runner, Rows mel, size_t first, size_t end) const {
    if (stages == 0) return mel.slice(first, end - first).split(1);
    const size_t in_first = std::max<size_t>(2 * first, 1) - 1,
                 in_end = std::min(2 * end, shrunk(mel.count, stages - 1));
    const size_t in_bands = shrunk(mel.width, stages - 1), bands = shrunk(mel.width, stages);
    const Rows in = after(stages - 1, runner, mel, in_first, in_end);

    Step step(runner.frame());
    const Stage& stage = stages_[stages - 1];
    const Kernels& kernels = runner.workspace().kernels();
    const Rows out = step.scratch((end - first) * bands, channels_);
    runner.workspace().for_rows(out.count, channels_, [&](size_t point, Arena& /*scratch*/) {
      std::ranges::copy(stage.bias, out[point].begin());
      for (size_t tap = 0; tap < side * side; ++tap) {
        const size_t time = 2 * (first + point / bands) + tap / side - 1, band = 2 * (point % bands) + tap % side - 1;
        if (time >= in_end || band >= in_bands) continue;  // The padding; -1 has wrapped.
        const float *values = in[(time - in_first) * in_bands + band].data(), *weights = &stage.taps[tap * channels_];
        stages == 1 ? kernels.add_scaled(weights, *values, out[point])
                    : kernels.add_product(weights, values, out[point]);
      }
      if (stages == 1) kernels.activate(Relu::fused, out[point]);
    });
    if (stages > 1) step.ops().project(out, {{&stage.pointwise, out, Relu::fused}});
    return out;
  }

  size_t channels_;
  std::array<Stage, 3> stages_;
  Linear out_;
};

}  // namespace tfx::detail
