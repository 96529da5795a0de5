#pragma once

#include "tfx/modality/common/fourier.hpp"
#include "tfx/policy/activation.hpp"
#include "tfx/policy/branch.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx::detail {

/// The power of speech in each mel band, for frames of 25 ms that are 10 ms apart. The Fourier transform is a matrix
/// product: at this size that costs little beside an encoder, and needs no kernel of its own.
class MelBands {
 public:
  static constexpr size_t sample_rate = 16'000, window = 400, hop = 160;

  /// A frame is padded to `transform` samples. Its Hann window is 0 at 0 and at `period`.
  MelBands(const Loader& loader, size_t bands, size_t transform, size_t period)
      : fourier_{
            loader.matrix({fourier_basis(transform, period).named("mel.fourier.weight")}, Loader::Precision::stored)},
        filters_{
            loader.matrix({slaney_filters(bands, transform).named("mel.filters.weight")}, Loader::Precision::stored)} {}

  size_t bands() const { return filters_.weight.rows; }

  /// Row i of `out` gets `finish` of the powers of the frame that starts at sample i * `hop`.
  void forward(Step& step, std::span<float> samples, const Elementwise& finish, Rows out) const {
    constexpr size_t chunk = 512;  // frames whose spectra stay in cache
    const size_t bins = filters_.weight.columns;
    const Rows frames{samples.data(), out.count, window, hop}, room = step.scratch(chunk, 2 * bins);
    for (size_t first = 0; first < frames.count; first += chunk) {
      const Rows spectra = room.slice(0, std::min(chunk, frames.count - first));
      step.ops().project(frames.slice(first, spectra.count), fourier_, spectra);
      step.ops().multiply(spectra, spectra);
      step.ops().copy(spectra.columns(bins, bins), onto(spectra.columns(0, bins)));
      step.ops().project(spectra.columns(0, bins), {{&filters_, out.slice(first, spectra.count), finish}});
    }
  }

 private:
  /// The windowed cosines, then the sines. Where the window lies in the transform changes no power.
  static Tensor fourier_basis(size_t transform, size_t period) {
    const size_t bins = transform / 2 + 1;
    const auto roots = unit_roots(transform);
    std::vector<float> basis(2 * bins * window);
    for (size_t i = 0; i < window; ++i) {
      const double weight = hann(i, period);
      for (size_t row = 0; row < 2 * bins; ++row) {
        basis[row * window + i] = static_cast<float>(weight * roots[row % bins * i % transform][row / bins]);
      }
    }
    return Tensor::from(basis, {window, 2 * bins});
  }

  /// Triangles of equal area, evenly spaced on a scale that is linear up to 1 kHz and logarithmic above.
  static Tensor slaney_filters(size_t bands, size_t transform) {
    const size_t bins = transform / 2 + 1;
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
        const double hertz = static_cast<double>(bin * sample_rate) / static_cast<double>(transform);
        const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
        filters[band * bins + bin] = static_cast<float>(std::max(height, 0.0) * 2 / (high - low));
      }
    }
    return Tensor::from(filters, {bins, bands});
  }

  Linear fourier_, filters_;
};

}  // namespace tfx::detail
