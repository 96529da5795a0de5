#pragma once

// The decoder of Kyutai's Mimi codec. Each frame becomes two rows, which pass through a causal transformer, and
// SEANet's convolutions make samples of them.

#include "tfx/modality/speech/causal_convolution.hpp"
#include "tfx/modality/speech/code_table.hpp"
#include "tfx/model/family.hpp"
#include "tfx/policy/policies.hpp"

namespace tfx::detail {

/// Mimi's embedding of frames: the projected sums of their codes, at twice the rate.
class MimiEmbedding {
 public:
  static constexpr size_t rows_per_frame = 2;

  /// The last frame's row, once for each of a frame's rows.
  using State = std::array<std::vector<float>, rows_per_frame>;

  explicit MimiEmbedding(const Loader& loader)
      : table_(loader, "codebooks", loader.extent("codebooks", 0).value_or(1)),
        semantic_(loader.linear("semantic.output_proj", table_.width(), loader.width())),
        acoustic_(loader.linear("acoustic.output_proj", table_.width(), loader.width())) {
    // The rate doubles by a depthwise transposed convolution of 4 taps: row 2t + i is tap i + 2 of frame t - 1 plus tap
    // i of frame t. For each i, that is an ordinary convolution of 2 taps.
    const size_t width = loader.width();
    const Vector taps = load_taps(loader, "upsample", 4, width);
    for (size_t i = 0; i < rows_per_frame; ++i) {
      const Vector earlier = taps.subspan((i + 2) * width, width), current = taps.subspan(i * width, width);
      std::vector<float> pair(earlier.begin(), earlier.end());
      pair.insert(pair.end(), current.begin(), current.end());
      doubling_[i] = loader.keep(std::move(pair));
    }
  }

  static size_t features() { return AudioFrame::codebooks; }
  static size_t rows_for(size_t frames) { return frames * rows_per_frame; }

  State make_state() const {
    const std::vector<float> zeros(semantic_.weight.rows);
    return {zeros, zeros};
  }

  void forward(Step& step, Rows frames, Rows out, State& last_rows) const {
    const Rows codes = step.scratch(frames.count, out.width);
    step.ops().project(table_.sums(step, frames, 0, 1), semantic_, codes);
    step.ops().project(table_.sums(step, frames, 1), acoustic_, onto(codes));
    for (size_t i = 0; i < rows_per_frame; ++i) {
      const Rows alternate{out[i].data(), frames.count, out.width, rows_per_frame * out.stride};
      step.ops().run(op::Convolve{doubling_[i], last_rows[i], codes, alternate});
    }
  }

 private:
  CodeTable table_;
  Linear semantic_, acoustic_;
  std::array<Vector, rows_per_frame> doubling_;
};

/// Mimi's head, which makes each row's samples. Between a first and a last convolution, each stage raises the rate and
/// adds a residual block.
class SeanetDecoder {
  using History = CausalConvolution::History;

  /// A stage's convolutions, or their histories.
  template <class T>
  struct Stage {
    T upsample, narrow, widen;
  };

 public:
  struct State {
    History first;
    std::vector<Stage<History>> stages;
    History last;
  };

  explicit SeanetDecoder(const Loader& loader)
      : first_(CausalConvolution::plain(loader, "decoder.0", loader.width())),
        stages_(load_stages(loader, first_.outputs())),
        last_(CausalConvolution::plain(loader, fmt::format("decoder.{}", index_of(stages_.size())),
                                       stages_.empty() ? first_.outputs() : stages_.back().upsample.outputs())) {
    size_t samples = 1;
    for (const auto& stage : stages_) samples = std::min(samples * stage.upsample.stride(), outputs() + 1);
    if (last_.outputs() != 1 || samples != outputs()) {
      throw Error(ErrorCode::unsupported, "this Mimi does not make {} mono samples of a frame", AudioFrame::samples);
    }
  }

  static size_t outputs() { return AudioFrame::samples / MimiEmbedding::rows_per_frame; }

  State make_state() const {
    State state{first_.make_history(), {}, last_.make_history()};
    for (const auto& [upsample, narrow, widen] : stages_) {
      state.stages.push_back({upsample.make_history(), narrow.make_history(), widen.make_history()});
    }
    return state;
  }

  void forward(Step& step, Rows in, Rows out, States<State> states) const {
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& segment = step.segments()[s];
      step.ops().copy(samples_of(step, in.slice(segment), *states[s]), out.slice(segment));
    }
  }

 private:
  struct Elu {
    static float apply(float x) { return x > 0 ? x : std::exp(x) - 1; }
  };

  /// The number in the name of a stage's first convolution. The numbers count the activations too.
  static size_t index_of(size_t stage) { return 2 + 3 * stage; }

  static std::vector<Stage<CausalConvolution>> load_stages(const Loader& loader, size_t channels) {
    std::vector<Stage<CausalConvolution>> stages;
    while (true) {
      const size_t index = index_of(stages.size());
      const std::string block = fmt::format("decoder.{}", index + 1);
      if (!loader.has(block + ".block.1")) return stages;
      const auto upsample = CausalConvolution::transposed(loader, fmt::format("decoder.{}", index), channels);
      const auto narrow = CausalConvolution::plain(loader, block + ".block.1", upsample.outputs());
      const auto widen = CausalConvolution::plain(loader, block + ".block.3", narrow.outputs());
      channels = upsample.outputs();
      if (widen.outputs() != channels) {
        throw Error(ErrorCode::bad_model, "the block '{}' adds {} channels to {}", block, widen.outputs(), channels);
      }
      stages.push_back({upsample, narrow, widen});
    }
  }

  Rows samples_of(Step& step, Rows in, State& state) const {
    const Elementwise elu = elementwise<Elu>();
    Rows x = first_.forward(step, {}, in, state.first);
    for (size_t i = 0; i < stages_.size(); ++i) {
      x = stages_[i].upsample.forward(step, elu, x, state.stages[i].upsample);
      const Rows narrowed = stages_[i].narrow.forward(step, elu, x, state.stages[i].narrow);
      step.ops().copy(stages_[i].widen.forward(step, elu, narrowed, state.stages[i].widen), onto(x));
    }
    return {last_.forward(step, elu, x, state.last).data, in.count, outputs(), outputs()};
  }

  CausalConvolution first_;
  std::vector<Stage<CausalConvolution>> stages_;
  CausalConvolution last_;
};

using Mimi = Family<"mimi", Block<LayerNorm, Attention<Rope<Adjacent>, SlidingWindow>, Mlp<Gelu>, Sequential>,
                    Embed<MimiEmbedding>, OutputNorm<None>, Head<SeanetDecoder>>;

}  // namespace tfx::detail
