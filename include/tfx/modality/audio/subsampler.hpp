#pragma once

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/modality/audio/mel.hpp"

namespace tfx {
namespace detail {

/// A kernel: a 3 x 3 convolution of stride 2 over time and frequency, with each channel on its own. A row holds the
/// channels of one band at one time. An input of one channel feeds them all, and is followed by ReLU.
struct HalvingConvolution {
  static constexpr size_t side = 3;

  Vector taps;  ///< [time][band][channel]
  Vector bias;
  Rows in, out;
  size_t in_bands, in_first_time, first_time;
  bool spreads;  ///< whether the input has one channel

  void operands(Operands& operands) {
    operands.read(taps, bias, in);
    operands.overwrite(out);
  }

  void run(Cpu& cpu) const {
    const Kernels& kernels = cpu.kernels();
    const size_t bands = ceil_div(in_bands, 2), in_end_time = in_first_time + in.count / in_bands;
    cpu.for_rows(out.count, out.width, [&](size_t point, Scratch& /*scratch*/) {
      std::ranges::copy(bias, out[point].begin());
      for (size_t tap = 0; tap < side * side; ++tap) {
        const size_t time = 2 * (first_time + point / bands) + tap / side - 1,
                     band = 2 * (point % bands) + tap % side - 1;
        if (time >= in_end_time || band >= in_bands) continue;  // This is the padding, where -1 has wrapped.
        const float *values = in[(time - in_first_time) * in_bands + band].data(), *weights = &taps[tap * out.width];
        spreads ? kernels.add_scaled(weights, *values, out[point]) : kernels.add_product(weights, values, out[point]);
      }
      if (spreads) kernels.activate(Relu::fused, out[point]);
    });
  }
};

}  // namespace detail

/// FastConformer's embedding of a mono waveform at 16 kHz. Three convolutions halve its mel spectrogram in time and in
/// frequency, and a linear layer makes one row of what is left of each 80 ms.
class MelSubsampler {
 public:
  static constexpr size_t sample_rate = detail::MelSpectrogram::sample_rate;

  explicit MelSubsampler(const Loader& loader)
      : mel_(loader, loader.size("num_mel_bins")),
        channels_(loader.size("subsampling_channels", loader.extent("conv1d.0", 3))),
        stages_{load_stage(loader, 0), load_stage(loader, 2), load_stage(loader, 5)},
        out_(loader.linear("pre_encode.out", channels_ * halved(loader.size("num_mel_bins"), depth), loader.width())) {}

  static size_t features() { return 1; }
  static size_t rows_for(size_t samples) { return halved(detail::MelSpectrogram::rows_for(samples), depth); }

  void forward(Step& step, Rows samples, Rows out) const {
    observe_whole(step, "waveform", {samples.data, 1, samples.count, samples.count});
    const Rows mel = mel_.forward(step, {samples.data, samples.count});
    observe_whole(step, "mel", mel);

    Rooms rooms;
    for (size_t stage = depth, times = chunk; stage > 0; --stage, times = 2 * times + 1) {
      rooms[stage - 1] = step.scratch(times * halved(mel.width, stage), channels_);
    }
    const Rows flat = step.scratch(out.count, out_.weight.columns);
    const size_t bands = halved(mel.width, depth);
    for (size_t first = 0; first < flat.count; first += chunk) {
      step.throw_if_stopped();
      const Rows points = after(depth, step, mel, first, std::min(first + chunk, flat.count), rooms);
      for (size_t point = 0; point < points.count; ++point) {
        float* target = &flat[first + point / bands][point % bands];
        for (size_t channel = 0; channel < channels_; ++channel) target[channel * bands] = points[point][channel];
      }
    }
    step.ops().project(flat, out_, out);
  }

 private:
  static constexpr size_t depth = 3;
  static constexpr size_t chunk = 8;  // The first stage of this many rows takes 2 MB, and stays in cache.

  /// A convolution of each channel on its own and then, in all stages but the first, of all channels together.
  struct Stage {
    Vector taps, bias;
    Linear pointwise;
  };

  /// The memory for each stage's results of one chunk.
  using Rooms = std::array<Rows, depth>;

  static size_t halved(size_t size, size_t times) { return detail::ceil_div(size, size_t{1} << times); }

  static void observe_whole(Step& step, std::string_view name, Rows values) {
    const Segment whole{0, values.count};
    step.observe(name, values, {&whole, 1});
  }

  Stage load_stage(const Loader& loader, size_t index) const {
    constexpr size_t side = detail::HalvingConvolution::side;
    const std::string name = fmt::format("conv1d.{}", index);
    const Tensor kernel = Tensor::from(loader.tensor(name, {side, side, channels_}).values(), {side * side, channels_});
    return {loader.keep(kernel.transposed().values()), loader.vector(name + ".bias", {channels_}),
            index == 0 ? Linear{} : loader.linear(fmt::format("conv1d.{}", index + 1), channels_, channels_)};
  }

  /// Times [first, end) after this many stages, with a row of channels for each band of each.
  Rows after(size_t stages, Step& step, Rows mel, size_t first, size_t end, const Rooms& rooms) const {
    if (stages == 0) return mel.slice(first, end - first).split(1);
    const size_t in_first = std::max<size_t>(2 * first, 1) - 1,
                 in_end = std::min(2 * end, halved(mel.count, stages - 1));
    const Rows in = after(stages - 1, step, mel, in_first, in_end, rooms);
    const Rows out = rooms[stages - 1].slice(0, (end - first) * halved(mel.width, stages));

    const Stage& stage = stages_[stages - 1];
    step.ops().run(detail::HalvingConvolution{stage.taps, stage.bias, in, out, halved(mel.width, stages - 1), in_first,
                                              first, stages == 1});
    if (stages > 1) step.ops().project(out, {{&stage.pointwise, out, Relu::fused}});
    return out;
  }

  detail::MelSpectrogram mel_;
  size_t channels_;
  std::array<Stage, depth> stages_;
  Linear out_;
};

}  // namespace tfx
