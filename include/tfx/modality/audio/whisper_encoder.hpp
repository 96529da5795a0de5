#pragma once

// Whisper's encoder. A sequence is one window of mono samples at 16 kHz, which are its features.

#include "tfx/modality/audio/mel_bands.hpp"
#include "tfx/model/family.hpp"
#include "tfx/policy/input_tables.hpp"
#include "tfx/policy/policies.hpp"

namespace tfx {

/// An embedding of a waveform: its log-mel spectrogram, and two convolutions over time, of which the second halves the
/// rate. It makes a row of each 20 ms.
class WhisperStem {
 public:
  static constexpr size_t sample_rate = detail::MelBands::sample_rate, samples_per_row = 2 * detail::MelBands::hop;

  explicit WhisperStem(const Loader& loader)
      : powers_(loader, loader.size("mel_bins"), /*transform=*/window, /*period=*/window),
        first_(load_convolution(loader, "conv1", powers_.bands())),
        second_(load_convolution(loader, "conv2", loader.width())) {}

  static size_t features() { return 1; }
  static size_t rows_for(size_t samples) { return samples / samples_per_row; }

  void forward(Step& step, Rows samples, Rows out) const {
    const size_t frames = 2 * out.count;
    const Rows mel = padded_rows(step, frames, powers_.bands()), hidden = padded_rows(step, frames, out.width);
    log_mel(step, {samples.data, samples.count}, mel.slice(1, frames));
    // Three neighbouring rows lie side by side in memory, so a convolution is a product with rows that overlap.
    step.ops().project(Rows{mel.data, frames, taps * mel.width, mel.width},
                       {{&first_, hidden.slice(1, frames), Gelu::fused}});
    step.ops().project(Rows{hidden.data, out.count, taps * out.width, 2 * out.width}, {{&second_, out, Gelu::fused}});
  }

 private:
  static constexpr size_t window = detail::MelBands::window, taps = 3;

  struct Log10 {
    static float apply(float power) { return std::log(std::max(power, 1e-10F)) * std::numbers::log10e_v<float>; }
  };

  /// The file has [output][input][tap], and the product needs [output][tap][input].
  static Linear load_convolution(const Loader& loader, const std::string& name, size_t inputs) {
    const std::vector<float> stored = loader.tensor(name, {taps, inputs, loader.width()}).values();
    std::vector<float> weights(stored.size());
    for (size_t i = 0; i < stored.size(); ++i)
      weights[i - i % (taps * inputs) + i % taps * inputs + i / taps % inputs] = stored[i];
    return {loader.matrix({Tensor::from(weights, {taps * inputs, loader.width()}).named(name + ".weight")},
                          Loader::Precision::high),
            loader.vector(name + ".bias", {loader.width()})};
  }

  /// Returns `count` rows between two rows of zeros.
  static Rows padded_rows(Step& step, size_t count, size_t width) {
    const Rows rows = step.scratch(count + 2, width);
    for (const size_t edge : {size_t{0}, count + 1}) std::ranges::fill(rows[edge], 0.0F);
    return rows;
  }

  /// The samples are mirrored at both ends. The result spans 80 dB, from its loudest value down.
  void log_mel(Step& step, std::span<const float> samples, Rows mel) const {
    const std::span<float> padded = step.scratch<float>(samples.size() + window);
    std::ranges::copy(samples, &padded[window / 2]);
    for (size_t i = 1; i <= window / 2; ++i) {
      padded[window / 2 - i] = samples[i];
      padded[window / 2 + samples.size() - 1 + i] = samples[samples.size() - 1 - i];
    }
    powers_.forward(step, padded, elementwise<Log10>(), mel);
    const std::span<float> values(mel.data, mel.count * mel.width);
    const float floor = std::ranges::max(values) - 8;
    for (float& value : values) value = (std::max(value, floor) + 4) / 4;
    const Segment whole{0, mel.count};
    step.observe("mel", mel, {&whole, 1});
  }

  detail::MelBands powers_;
  Linear first_, second_;
};

/// The network that turns a window of sound into the rows that the decoder attends to.
using WhisperEncoder =
    Family<"whisper-encoder", Block<LayerNorm, Attention<NoPosition, Bidirectional>, Mlp<Gelu>, Sequential>,
           Embed<WhisperStem>, InputPosition<AbsolutePosition>, Head<None>>;

}  // namespace tfx
