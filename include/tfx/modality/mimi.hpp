#pragma once

#include "tfx/modality/causal_convolution.hpp"
#include "tfx/modality/code_table.hpp"

namespace tfx::detail {

/// The decoder of Kyutai's Mimi codec: codes to rows, twice as many rows, a causal transformer, and SEANet's
/// convolutions up to the sample rate.
class Mimi {
 public:
  struct State {
    size_t position = 0;
    std::array<std::vector<float>, 2> last_rows;  ///< for each of `doubling_`
    Stack::State layers;
    std::vector<CausalConvolution::History> histories;
  };

  explicit Mimi(LoadContext& context) : Mimi(Loader(context)) { layers_ = Stack::of<Layer>(context); }

  State make_state() const {
    const std::vector<float> zeros(semantic_.weight.rows);
    State state{0, {zeros, zeros}, layers_.make_state(), {}};
    for (const CausalConvolution& convolution : convolutions_) state.histories.push_back(convolution.make_history());
    return state;
  }

  void decode(Runner& runner, State& state, std::span<const AudioFrame> frames, std::vector<float>& samples) const {
    Step step = runner.begin(2 * frames.size(), state.position);
    state.position += 2 * frames.size();
    const size_t width = semantic_.weight.rows;
    const Rows codes = step.scratch(frames.size(), width), pairs = step.scratch(frames.size(), 2 * width);
    step.ops().project(table_.sums(step, frames, 0, 1), semantic_, codes);
    step.ops().project(table_.sums(step, frames, 1), acoustic_, onto(codes));
    for (size_t i = 0; i < 2; ++i) {
      step.ops().run(op::Convolve{doubling_[i], state.last_rows[i], codes, pairs.columns(i * width, width)});
    }
    Rows x = pairs.split(width);
    step.observe("embedding", x);
    layers_.forward(runner, x, state.layers);

    size_t next = 0;
    const auto convolve = [&](Rows in, const Elementwise& before = elementwise<Elu>()) {
      const size_t i = next++;
      return convolutions_[i].forward(step, before, in, state.histories[i]);
    };
    for (x = convolve(x, {}); next + 1 < convolutions_.size();) {
      x = convolve(x);
      step.ops().copy(convolve(convolve(x)), onto(x));
    }
    x = convolve(x);
    samples.insert(samples.end(), x.data, x.data + x.count);
  }

  /// It holds no samples back.
  static void finish(State& /*state*/, std::vector<float>& /*samples*/) {}

 private:
  using Layer = Block<LayerNorm, Attention<Rope<Adjacent>, SlidingWindow>, Mlp<Gelu>, Sequential>;

  struct Elu {
    static float apply(float x) { return x > 0 ? x : std::exp(x) - 1; }
  };

  explicit Mimi(const Loader& loader)
      : table_(loader, "codebooks", loader.extent("codebooks", 0).value_or(1)),
        semantic_(loader.linear("semantic.output_proj", table_.width(), loader.width())),
        acoustic_(loader.linear("acoustic.output_proj", table_.width(), loader.width())) {
    // A depthwise transposed convolution of 4 taps: row 2t + i is tap i of row t and tap i + 2 of the row before.
    const size_t width = loader.width();
    const Vector taps = load_taps(loader, "upsample", 4, width);
    for (size_t i = 0; i < 2; ++i) {
      std::vector<float> pair(2 * width);
      std::ranges::copy(taps.subspan(i * width, width),
                        std::ranges::copy(taps.subspan((i + 2) * width, width), pair.begin()).out);
      doubling_[i] = loader.keep(std::move(pair));
    }

    // The numbers in the names count the activations too.
    size_t channels = width, samples = 2, index = 2;
    const auto add = [&](auto load, const std::string& name) {
      channels = convolutions_.emplace_back(load(loader, name, channels)).outputs();
      samples = std::min(samples * convolutions_.back().stride(), AudioFrame::samples + 1);
    };
    add(CausalConvolution::plain, "decoder.0");
    for (; loader.has(fmt::format("decoder.{}.block.1", index + 1)); index += 3) {
      add(CausalConvolution::transposed, fmt::format("decoder.{}", index));
      const size_t residual = channels;
      for (const int part : {1, 3}) add(CausalConvolution::plain, fmt::format("decoder.{}.block.{}", index + 1, part));
      if (channels != residual) {
        throw Error(ErrorCode::bad_model, "the block 'decoder.{}' adds {} channels to {}", index + 1, channels,
                    residual);
      }
    }
    add(CausalConvolution::plain, fmt::format("decoder.{}", index));
    if (channels != 1 || samples != AudioFrame::samples) {
      throw Error(ErrorCode::unsupported, "this Mimi does not make {} mono samples of a frame", AudioFrame::samples);
    }
  }

  CodeTable table_;
  Linear semantic_, acoustic_;
  std::array<Vector, 2> doubling_;
  Stack layers_;
  std::vector<CausalConvolution>
      convolutions_;  // the first; for each rate a transposed one and a residual pair; the last
};

}  // namespace tfx::detail
