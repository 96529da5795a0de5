#pragma once

#include "tfx/family/lfm2.hpp"
#include "tfx/modality/code_table.hpp"
#include "tfx/modality/import.hpp"
#include "tfx/modality/mel.hpp"

namespace tfx::detail {

/// LFM2.5-Audio's decoder of frames: a small LFM2 that writes spectra, and an inverse short-time Fourier transform.
class Detokenizer {
  static constexpr size_t window = 1280, hop = 320, bins = window / 2 + 1;
  static constexpr size_t rows_per_frame = AudioFrame::samples / hop;
  static constexpr size_t trimmed = (window - hop) / 2;  // samples, from each end of the sound

 public:
  struct State {
    size_t position = 0;
    Stack::State layers;
    /// From the next row's first sample on: the sums of the windowed waves, and of the squared windows.
    std::array<float, window> sums{}, weights{};
  };

  explicit Detokenizer(LoadContext& context) : Detokenizer(Loader(context)) { layers_ = Stack::of<Lfm2Block>(context); }

  /// From the folder `audio_detokenizer`.
  static Checkpoint import_folder(Checkpoint checkpoint) {
    checkpoint.metadata.set("general.architecture", "lfm2");
    checkpoint.rename({{"lfm.*", "model.*"}, {"lin", "dense_2"}});
    hf::ignore(checkpoint, {"tie_word_embeddings", "layer_types"});  // It has no head, and one window for all layers.
    Lfm2Mapping::import(checkpoint);
    hf::set(checkpoint, "attention.sliding_window", hf::size(checkpoint, "sliding_window", 30));
    return without_text(std::move(checkpoint));
  }

  /// From `tokenizer-*.gguf`, whose code table is in `vocoder-*.gguf`.
  static Checkpoint import_gguf(Checkpoint checkpoint, const Checkpoint& vocoder) {
    checkpoint.tensors["emb.emb.weight"] = find_tensor(vocoder, "emb.emb.weight");
    checkpoint.rename({{"token_embd_norm", "output_norm"}});
    return without_text(std::move(checkpoint));
  }

  State make_state() const { return {.layers = layers_.make_state()}; }

  void decode(Runner& runner, State& state, std::span<const AudioFrame> frames, std::vector<float>& samples) const {
    const size_t count = frames.size() * rows_per_frame, width = table_.width();
    Step step = runner.begin(count, state.position);
    const Rows sums = table_.sums(step, frames), repeated = step.scratch(frames.size(), rows_per_frame * width);
    for (size_t i = 0; i < rows_per_frame; ++i) {
      step.ops().copy(sums, repeated.columns(i * width, width), 1.0F / AudioFrame::codebooks);
    }
    const Rows x = repeated.split(width), spectra = step.scratch(count, 2 * bins), waves = step.scratch(count, window);
    step.observe("embedding", x);
    layers_.forward(runner, x, state.layers);
    step.ops().project(normed(step, norm_, x), head_, spectra);
    runner.workspace().for_rows(count, spectra.width,
                                [&](size_t row, Arena& /*scratch*/) { to_cartesian(spectra[row]); });
    step.ops().project(spectra, inverse_, waves);

    for (size_t row = 0; row < count; ++row, ++state.position) {
      for (size_t i = 0; i < window; ++i) state.sums[i] += waves[row][i], state.weights[i] += squared_window_[i];
      emit(state, hop, samples);
    }
  }

  /// The samples that were waiting for a next frame's windows.
  static void finish(State& state, std::vector<float>& samples) {
    if (state.position > 0) emit(state, trimmed, samples);
  }

 private:
  explicit Detokenizer(const Loader& loader)
      : table_(loader, "emb.emb", loader.width()),
        norm_(loader, NormSite{"output_norm", loader.width()}),
        head_(loader.linear("dense_2", loader.width(), 2 * bins)) {
    const auto roots = unit_roots(window);
    std::vector<float> basis(window * 2 * bins);  // of the real parts, then of the imaginary ones
    for (size_t i = 0; i < window; ++i) {
      const double weight = hann(i, window);
      squared_window_[i] = static_cast<float>(weight * weight);
      for (size_t bin = 0; bin < bins; ++bin) {
        const double share =
            weight * (bin == 0 || bin + 1 == bins ? 1 : 2) / window;  // The others have a mirror image.
        const auto [cosine, sine] = roots[bin * i % window];
        basis[i * 2 * bins + bin] = static_cast<float>(share * cosine);
        basis[i * 2 * bins + bins + bin] = static_cast<float>(-share * sine);
      }
    }
    inverse_ = {loader.matrix({Tensor::from(basis, {2 * bins, window})})};
  }

  static Checkpoint without_text(Checkpoint checkpoint) {
    for (const char* unused : {"token_embd", "istft.window"}) checkpoint.erase(unused);
    checkpoint.metadata.erase(checkpoint.key("feed_forward_length"));
    return checkpoint;
  }

  /// From log-magnitudes and then phases.
  static void to_cartesian(std::span<float> spectrum) {
    for (size_t bin = 0; bin < bins; ++bin) {
      const float magnitude = std::exp(spectrum[bin]), phase = spectrum[bins + bin];
      spectrum[bin] = magnitude * std::cos(phase);
      spectrum[bins + bin] = magnitude * std::sin(phase);
    }
  }

  /// Moves on by `count` samples.
  static void emit(State& state, size_t count, std::vector<float>& samples) {
    for (size_t i = trimmed - std::min(trimmed, state.position * hop); i < count; ++i) {
      samples.push_back(state.sums[i] / state.weights[i]);
    }
    for (auto* line : {&state.sums, &state.weights}) {
      std::ranges::fill(std::ranges::rotate(*line, line->begin() + count), 0.0F);
    }
  }

  CodeTable table_;
  Stack layers_;
  RmsNorm norm_;
  Linear head_, inverse_;
  std::array<float, window> squared_window_{};
};

}  // namespace tfx::detail
