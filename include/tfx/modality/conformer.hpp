#pragma once

// The policies of a Conformer block.

#include "tfx/modality/module.hpp"

namespace tfx::detail {

/// Transformer-XL's attention, in both directions: query i scores key j with (q + u)·k + (q + v)·W sinusoid(i - j).
///
/// The second term is Wᵀ(q + v) against the pairs (0, 1), once RoPE has turned the one to i and the other to j. So each
/// head gets those as further dimensions, and the ordinary kernel does the rest.
class RelativeAttention : public CachedAttention {
 public:
  explicit RelativeAttention(const Loader& loader)
      : CachedAttention(loader, load_shape(loader)),
        qkv_(load_qkv(loader, load_attention_shape(loader), false)),
        output_(loader.linear("attn_output", loader.width(), loader.width())),
        content_bias_(loader.vector("pos_bias_u", {shape().value_size, shape().heads})),
        position_bias_(loader.vector("pos_bias_v", {shape().value_size, shape().heads})),
        rotation_(load_rotation(loader, loader.width(), true)) {
    const size_t size = shape().value_size;
    const Tensor weight = loader.tensor("linear_pos", {loader.width(), loader.width()});
    std::vector<Tensor> heads;
    heads.reserve(shape().heads);
    for (size_t head = 0; head < shape().heads; ++head) heads.push_back(weight.slice(head * size, size).transposed());
    to_sinusoids_ = loader.matrix(std::move(heads), Loader::Precision::high);
    rotation_.head_size = shape().key_size;
    rotation_.offset = size;
    qkv_[1].bias = {};  // It would add the same to all of a query's scores.
  }

  void forward(Step& step, Input in, Output out, States<State> caches) const {
    const size_t count = in.rows.count, width = in.rows.width, size = shape().value_size, extended = shape().key_size;
    const auto rows_for = [&](size_t head_size) { return step.scratch(count, shape().heads * head_size); };
    const Rows q = rows_for(size), k = rows_for(size), shifted = rows_for(size);
    const AttentionPass pass{.shape = shape(),
                             .segments = step.segments(),
                             .caches = caches,
                             .q = rows_for(extended),
                             .k = rows_for(extended),
                             .v = rows_for(size),
                             .out = rows_for(size),
                             .rotation = &rotation_};
    step.ops().project(in, {{&qkv_[0], q}, {&qkv_[1], k}, {&qkv_[2], pass.v}});
    step.ops().copy(q, shifted);
    add_to_rows(step, content_bias_, q);
    add_to_rows(step, position_bias_, shifted);

    const Rows queries = pass.q.split(extended), keys = pass.k.split(extended);
    const std::span<float> pairs = step.scratch<float>(width);
    for (size_t i = 0; i < width; ++i) pairs[i] = static_cast<float>(i % 2);
    step.ops().copy(q.split(size), queries.columns(0, size));
    step.ops().project_heads(shifted.split(size), to_sinusoids_, queries.columns(size, width));
    step.ops().copy(k.split(size), keys.columns(0, size));
    step.ops().copy({pairs.data(), keys.count, width, 0}, keys.columns(size, width));
    step.ops().attend(pass);
    step.ops().project(pass.out, output_, out);
  }

 private:
  static AttentionShape load_shape(const Loader& loader) {
    AttentionShape shape = load_attention_shape(loader);
    loader.require(shape.kv_heads * shape.key_size == loader.width() &&
                       shape.heads * shape.value_size == loader.width() && shape.key_size == shape.value_size &&
                       loader.width() % 2 == 0,
                   "attention.head_count", "divide the width, which must be even");
    shape.key_size += loader.width();
    shape.causal = false;
    return shape;
  }

  std::vector<Linear> qkv_;
  Linear output_;
  Vector content_bias_, position_bias_;
  Rotation rotation_;
  Matrix to_sinusoids_;
};

/// Pointwise with a sigmoid gate, a centred depthwise convolution, batch norm, SiLU, pointwise. For one whole sequence.
class ConformerConvolution {
 public:
  explicit ConformerConvolution(const Loader& loader)
      : halves_(loader.split_linear("conv_pw1", loader.width(), {loader.width(), loader.width()})),
        out_(loader.linear("conv_pw2", loader.width(), loader.width())) {
    const size_t width = loader.width(), length = loader.size("conv_kernel_size", loader.extent("conv_dw", 0));
    loader.require(length % 2 == 1, "conv_kernel_size", "be odd");
    const auto values = [&](std::string_view name) { return loader.tensor(name, {width}).values(); };
    // The batch norm is a scale and a shift, which the taps and their bias take in.
    const std::vector<float> scale = values("conv_norm"), shift = values("conv_norm.bias");
    const Vector stored = load_taps(loader, "conv_dw", length, width);
    std::vector<float> taps(stored.begin(), stored.end()), bias = values("conv_dw.bias");
    for (size_t i = 0; i < taps.size(); ++i) taps[i] *= scale[i % width];
    for (size_t i = 0; i < width; ++i) bias[i] = bias[i] * scale[i] + shift[i];
    taps_ = loader.keep(std::move(taps));
    bias_ = loader.keep(std::move(bias));
  }

  void forward(Step& step, Input in, Output out) const {
    // A centred convolution is a causal one that is read `lag` rows late.
    const size_t count = in.rows.count, width = in.rows.width, lag = taps_.size() / width / 2;
    const Rows gated = step.scratch(count + lag, width), mixed = step.scratch(count + lag, width);
    const std::span<float> history = step.scratch<float>(2 * lag * width);
    std::ranges::fill(history, 0.0F);
    std::fill_n(gated.slice(count, lag).data, lag * width, 0.0F);
    step.ops().project_gated(in, halves_[1], halves_[0], {Elementwise::sigmoid}, gated.slice(0, count));
    step.ops().run(op::Convolve{taps_, history, gated, mixed});

    const Rows centred = mixed.slice(lag, count);
    add_to_rows(step, bias_, centred);
    step.ops().activate(Silu::fused, centred);
    step.ops().project(centred, out_, out);
  }

 private:
  std::vector<Linear> halves_;  // the values', then the gate's
  Vector taps_, bias_;
  Linear out_;
};

/// The residual: half an FFN, the mixer, the convolution and half a second FFN, each behind a norm, then a last norm.
struct Macaron {
  template <class Norm>
  class With : PreNorms<Norm> {
   public:
    explicit With(const Loader& loader)
        : PreNorms<Norm>(loader),
          before_convolution_(loader, NormSite{"norm_conv", loader.width()}),
          before_second_(loader, NormSite{"ffn_norm_1", loader.width()}),
          last_(loader, NormSite{"output_norm", loader.width()}),
          convolution_(loader),
          second_(loader, "_1", loader.size("feed_forward_length", loader.extent("ffn_down_1", 0))) {}

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      add_half(step, x, this->before_ffn, ffn);
      run_branch(step, mixer, normed(step, this->before_mixer, x), onto(x));
      run_branch(step, convolution_, normed(step, before_convolution_, x), onto(x));
      add_half(step, x, before_second_, second_);
      last_.forward(step, x, x);
    }

   private:
    static void add_half(Step& step, Rows x, const Norm& norm, const auto& ffn) {
      const Rows result = step.scratch(x.count, x.width);
      run_branch(step, ffn, normed(step, norm, x), result);
      step.ops().copy(result, onto(x), 0.5F);
    }

    Norm before_convolution_, before_second_, last_;
    ConformerConvolution convolution_;
    Mlp<Silu> second_;
  };
};

using ConformerBlock = Block<LayerNorm, RelativeAttention, Mlp<Silu>, Macaron>;

}  // namespace tfx::detail
