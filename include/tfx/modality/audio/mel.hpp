#pragma once

#include "tfx/modality/audio/mel_bands.hpp"

namespace tfx::detail {

/// NeMo's log-mel spectrogram, with each band normalised over the clip.
class MelSpectrogram {
 public:
  static constexpr size_t sample_rate = MelBands::sample_rate;

  MelSpectrogram(const Loader& loader, size_t bands) : powers_(loader, bands, /*transform=*/512, window - 1) {}

  /// There is a row for each 10 ms, and then one of zeros. Under 20 ms there is none, as no deviation can be taken.
  static size_t rows_for(size_t samples) { return samples < 2 * hop ? 0 : samples / hop + 1; }

  Rows forward(Step& step, std::span<const float> samples) const {
    constexpr float pre_emphasis = 0.97F;
    std::vector<float> padded(samples.size() + window);
    for (size_t i = 0; i < samples.size(); ++i) {
      padded[window / 2 + i] = samples[i] - (i > 0 ? pre_emphasis * samples[i - 1] : 0);
    }
    const size_t frames = samples.size() / hop;
    const Rows mel = step.scratch(frames + 1, powers_.bands());
    powers_.forward(step, padded, elementwise<Log>(), mel.slice(0, frames));
    normalize_bands(mel.slice(0, frames));
    std::ranges::fill(mel[frames], 0.0F);
    return mel;
  }

 private:
  static constexpr size_t window = MelBands::window, hop = MelBands::hop;

  struct Log {
    static float apply(float power) { return std::log(power + 0x1p-24F); }
  };

  static void normalize_bands(Rows mel) {
    const auto count = static_cast<double>(mel.count);
    std::vector<double> means(mel.width), scales(mel.width);
    const auto for_values = [&](const auto& visit) {
      for (size_t frame = 0; frame < mel.count; ++frame) {
        for (size_t band = 0; band < mel.width; ++band) visit(mel[frame][band], means[band], scales[band]);
      }
    };
    for_values([&](float value, double& mean, double /*scale*/) { mean += value / count; });
    for_values([&](float value, double mean, double& squares) { squares += (value - mean) * (value - mean); });
    for (double& scale : scales) scale = 1 / (std::sqrt(scale / (count - 1)) + 1e-5);
    for_values([&](float& value, double mean, double scale) { value = static_cast<float>((value - mean) * scale); });
  }

  MelBands powers_;
};

}  // namespace tfx::detail
