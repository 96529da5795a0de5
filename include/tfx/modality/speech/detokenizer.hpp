#pragma once

// LFM2.5-Audio's decoder of frames: a small LFM2 that writes spectra, and an inverse short-time Fourier transform.

#include "tfx/family/lfm2.hpp"
#include "tfx/modality/common/fourier.hpp"
#include "tfx/modality/common/import.hpp"
#include "tfx/modality/speech/code_table.hpp"

namespace tfx::detail {

/// The sum of windowed waves that start `hop` samples apart, divided by the sum of the squared windows.
class OverlapAdd {
 public:
  static constexpr size_t window = 1280, hop = 320;

  OverlapAdd() {
    for (size_t i = 0; i < window; ++i) squared_window_[i] = static_cast<float>(hann(i, window) * hann(i, window));
  }

  /// Appends the samples that these waves complete.
  void add(Rows waves, std::vector<float>& samples) {
    for (size_t row = 0; row < waves.count; ++row, ++added_) {
      for (size_t i = 0; i < window; ++i) sums_[i] += waves[row][i], weights_[i] += squared_window_[i];
      emit(hop, samples);
    }
  }

  /// Appends the samples that were waiting for further waves.
  void finish(std::vector<float>& samples) {
    if (added_ > 0) emit(trimmed, samples);
  }

 private:
  static constexpr size_t trimmed = (window - hop) / 2;  // This many samples go from each end of the sound.

  /// Moves on by `count` samples.
  void emit(size_t count, std::vector<float>& samples) {
    for (size_t i = trimmed - std::min(trimmed, added_ * hop); i < count; ++i)
      samples.push_back(sums_[i] / weights_[i]);
    for (auto* line : {&sums_, &weights_}) std::ranges::fill(std::ranges::rotate(*line, line->begin() + count), 0.0F);
  }

  size_t added_ = 0;
  std::array<float, window> squared_window_{};
  std::array<float, window> sums_{}, weights_{};  // They start at the next wave's first sample.
};

/// The detokenizer's embedding: the mean of a frame's codes, once for each of its waves.
class RepeatedFrames {
 public:
  explicit RepeatedFrames(const Loader& loader) : table_(loader, "emb.emb", loader.width()) {}

  static size_t features() { return AudioFrame::codebooks; }
  static size_t rows_for(size_t frames) { return frames * rows_per_frame; }

  void forward(Step& step, Rows frames, Rows out) const {
    const Rows sums = table_.sums(step, frames);
    for (size_t i = 0; i < rows_per_frame; ++i) {
      const Rows repeats{out[i].data(), frames.count, out.width, rows_per_frame * out.stride};
      step.ops().copy(sums, repeats, 1.0F / AudioFrame::codebooks);
    }
  }

 private:
  static constexpr size_t rows_per_frame = AudioFrame::samples / OverlapAdd::hop;

  CodeTable table_;
};

/// A kernel that turns rows of log-magnitudes and then phases into real and then imaginary parts.
struct ToCartesian {
  Rows spectra;

  void operands(Operands& operands) { operands.update(spectra); }

  void run(Cpu& cpu) const {
    const size_t bins = spectra.width / 2;
    cpu.for_rows(spectra.count, spectra.width, [&](size_t row, Scratch& /*scratch*/) {
      const std::span<float> spectrum = spectra[row];
      for (size_t bin = 0; bin < bins; ++bin) {
        const float magnitude = std::exp(spectrum[bin]), phase = spectrum[bins + bin];
        spectrum[bin] = magnitude * std::cos(phase);
        spectrum[bins + bin] = magnitude * std::sin(phase);
      }
    });
  }
};

/// The detokenizer's head: each row's spectrum, and the windowed wave that has it.
class WaveHead {
 public:
  explicit WaveHead(const Loader& loader)
      : spectrum_(loader.linear("dense_2", loader.width(), 2 * bins)),
        inverse_{loader.matrix({inverse_basis().named("istft.weight")})} {}

  static size_t outputs() { return window; }

  void forward(Step& step, Input in, Output out) const {
    const Rows spectra = step.scratch(in.rows.count, 2 * bins);
    step.ops().project(in, spectrum_, spectra);
    step.ops().run(ToCartesian{spectra});
    step.ops().project(spectra, inverse_, out);
  }

 private:
  static constexpr size_t window = OverlapAdd::window, bins = window / 2 + 1;

  /// For each sample, the weights of the real parts and then of the imaginary ones.
  static Tensor inverse_basis() {
    const auto roots = unit_roots(window);
    std::vector<float> basis(window * 2 * bins);
    for (size_t i = 0; i < window; ++i) {
      const double weight = hann(i, window);
      for (size_t bin = 0; bin < bins; ++bin) {
        const bool has_mirror_image = bin != 0 && bin + 1 != bins;
        const double share = weight * (has_mirror_image ? 2 : 1) / window;
        const auto [cosine, sine] = roots[bin * i % window];
        basis[i * 2 * bins + bin] = static_cast<float>(share * cosine);
        basis[i * 2 * bins + bins + bin] = static_cast<float>(-share * sine);
      }
    }
    return Tensor::from(basis, {2 * bins, window});
  }

  Linear spectrum_, inverse_;
};

using Detokenizer = Family<"lfm2", Lfm2Block, Embed<RepeatedFrames>, Head<WaveHead>, FinalNorm<"token_embd_norm">,
                           Ignore<"feed_forward_length">>;

/// Imports the folder `audio_detokenizer`.
inline Checkpoint import_detokenizer_folder(Checkpoint checkpoint) {
  checkpoint.metadata.set("general.architecture", "lfm2");
  checkpoint.rename({{"lfm.*", "model.*"}, {"lin", "dense_2"}});
  hf::ignore(checkpoint, {"tie_word_embeddings", "layer_types"});  // It has no head, and one window for all layers.
  Lfm2Mapping::import(checkpoint);
  hf::set(checkpoint, "attention.sliding_window", hf::size(checkpoint, "sliding_window", 30));
  for (const char* unused : {"token_embd", "istft.window"}) checkpoint.erase(unused);
  return checkpoint;
}

/// Imports `tokenizer-*.gguf`, whose code table is in `vocoder-*.gguf`.
inline Checkpoint import_detokenizer_gguf(Checkpoint checkpoint, const Checkpoint& vocoder) {
  checkpoint.tensors["emb.emb.weight"] = find_tensor(vocoder, "emb.emb.weight");
  for (const char* unused : {"token_embd", "istft.window"}) checkpoint.erase(unused);
  return checkpoint;
}

}  // namespace tfx::detail
