#pragma once

#include "tfx/modality/common/fourier.hpp"
#include "tfx/policy/activation.hpp"
#include "tfx/policy/branch.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx::detail {

/// NeMo's log-mel spectrogram, with each band normalised over the clip. The Fourier transform is a matrix product: at
/// this size that costs a hundredth of the encoder, and needs no kernel of its own.
class MelSpectrogram {
 public:
  static constexpr size_t sample_rate = 16'000;

  MelSpectrogram(const Loader& loader, size_t bands)
      : fourier_{loader.matrix({fourier_basis().named("mel.fourier.weight")}, Loader::Precision::stored)},
        filters_{loader.matrix({slaney_filters(bands).named("mel.filters.weight")}, Loader::Precision::stored)} {}

  /// There is a row for each 10 ms, and then one of zeros. Under 20 ms there is none, as no deviation can be taken.
  static size_t rows_for(size_t samples) { return samples < 2 * hop ? 0 : samples / hop + 1; }

  Rows forward(Step& step, std::span<const float> samples) const {
    constexpr float pre_emphasis = 0.97F;
    constexpr size_t chunk = 512;  // frames whose spectra stay in cache
    std::vector<float> padded(samples.size() + window);
    for (size_t i = 0; i < samples.size(); ++i) {
      padded[window / 2 + i] = samples[i] - (i > 0 ? pre_emphasis * samples[i - 1] : 0);
    }
    const Rows frames{padded.data(), samples.size() / hop, window, hop};
    const Rows mel = step.scratch(frames.count + 1, filters_.weight.rows), room = step.scratch(chunk, 2 * bins);
    for (size_t first = 0; first < frames.count; first += chunk) {
      const Rows spectra = room.slice(0, std::min(chunk, frames.count - first));
      step.ops().project(frames.slice(first, spectra.count), fourier_, spectra);
      step.ops().multiply(spectra, spectra);
      step.ops().copy(spectra.columns(bins, bins), onto(spectra.columns(0, bins)));
      step.ops().project(spectra.columns(0, bins), {{&filters_, mel.slice(first, spectra.count), elementwise<Log>()}});
    }
    normalize_bands(mel.slice(0, frames.count));
    std::ranges::fill(mel[frames.count], 0.0F);
    return mel;
  }

 private:
  static constexpr size_t window = 400, hop = 160, transform = 512, bins = transform / 2 + 1;

  struct Log {
    static float apply(float power) { return std::log(power + 0x1p-24F); }
  };

  /// The windowed cosines, then the sines. Where the window lies in the transform changes no power.
  static Tensor fourier_basis() {
    const auto roots = unit_roots(transform);
    std::vector<float> basis(2 * bins * window);
    for (size_t i = 0; i < window; ++i) {
      const double weight = hann(i, window - 1);
      for (size_t row = 0; row < 2 * bins; ++row) {
        basis[row * window + i] = static_cast<float>(weight * roots[row % bins * i % transform][row / bins]);
      }
    }
    return Tensor::from(basis, {window, 2 * bins});
  }

  /// Triangles of equal area, evenly spaced on a scale that is linear up to 1 kHz and logarithmic above.
  static Tensor slaney_filters(size_t bands) {
    constexpr double knee_hertz = 1000, knee_mels = 15;
    const double log_step = std::log(6.4) / 27,
                 top_mels = knee_mels + std::log(sample_rate / 2.0 / knee_hertz) / log_step;
    const auto corner = [&](size_t i) {
      const double mels = top_mels * static_cast<double>(i) / static_cast<double>(bands + 1);
      return knee_hertz * (mels < knee_mels ? mels / knee_mels : std::exp(log_step * (mels - knee_mels)));
    };
    std::vector<float> filters(bands * bins);
    for (size_t band = 0; band < bands; ++band) {
      const double low = corner(band), peak = corner(band + 1), high = corner(band + 2);
      for (size_t bin = 0; bin < bins; ++bin) {
        const double hertz = static_cast<double>(bin * sample_rate) / transform;
        const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
        filters[band * bins + bin] = static_cast<float>(std::max(height, 0.0) * 2 / (high - low));
      }
    }
    return Tensor::from(filters, {bins, bands});
  }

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

  Linear fourier_, filters_;
};

}  // namespace tfx::detail
