#pragma once

// NeMo's FastConformer. A sequence is one clip, and its features are its samples.

#include "tfx/modality/audio/subsampler.hpp"
#include "tfx/model/family.hpp"
#include "tfx/policy/policies.hpp"

namespace tfx {
namespace detail {

/// `count` rows that all are `row`, for an operation to read.
inline Rows repeated(Vector row, size_t count) { return {const_cast<float*>(row.data()), count, row.size(), 0}; }

}  // namespace detail

/// Transformer-XL's attention, in both directions: query i scores key j with (q + u)·k + (q + v)·W sinusoid(i - j).
///
/// The second term is Wᵀ(q + v) against the pairs (0, 1), once RoPE has turned the one to i and the other to j. So each
/// head gets those as further dimensions, and the ordinary kernel does the rest.
class RelativeAttention : public CachedAttention {
 public:
  explicit RelativeAttention(const Loader& loader)
      : CachedAttention(loader, load_shape(loader)),
        qkv_(load_qkv(loader, load_attention_shape(loader))),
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
    std::vector<float> pairs(loader.width());
    for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = static_cast<float>(i % 2);
    pairs_ = loader.keep(std::move(pairs));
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
    step.ops().copy(detail::repeated(content_bias_, count), onto(q));
    step.ops().copy(detail::repeated(position_bias_, count), onto(shifted));

    const Rows queries = pass.q.split(extended), keys = pass.k.split(extended);
    step.ops().copy(q.split(size), queries.columns(0, size));
    step.ops().project_heads(shifted.split(size), to_sinusoids_, queries.columns(size, width));
    step.ops().copy(k.split(size), keys.columns(0, size));
    step.ops().copy(detail::repeated(pairs_, keys.count), keys.columns(size, width));
    attend(step, pass);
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
  Vector content_bias_, position_bias_, pairs_;
  Rotation rotation_;
  Matrix to_sinusoids_;
};

/// A mixer of whole sequences: a pointwise layer with a sigmoid gate, a centred depthwise convolution, batch norm, SiLU
/// and another pointwise layer.
class ConformerConvolution {
 public:
  struct State {};

  explicit ConformerConvolution(const Loader& loader)
      : halves_(loader.split_linear("conv_pw1", loader.width(), {loader.width(), loader.width()})),
        out_(loader.linear("conv_pw2", loader.width(), loader.width())) {
    loader.depend_on_later_rows();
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

  static State make_state() { return {}; }

  void forward(Step& step, Input in, Output out, States<State> /*states*/) const {
    // A centred convolution is a causal one that is read `lag` rows late. So each sequence is followed by that many
    // rows of zeros, which also keep it apart from the next.
    const size_t width = in.rows.width, lag = taps_.size() / width / 2;
    const size_t count = in.rows.count + step.segments().size() * lag;
    const Rows gated = step.scratch(in.rows.count, width), padded = step.scratch(count, width),
               mixed = step.scratch(count, width);
    const std::span<float> history = step.scratch<float>(2 * lag * width);
    std::ranges::fill(history, 0.0F);
    std::fill_n(padded.data, count * width, 0.0F);
    const auto for_sequences = [&](const auto& visit) {
      size_t first = 0;
      for (const Segment& segment : step.segments()) {
        visit(gated.slice(segment), first);
        first += segment.rows + lag;
      }
    };

    step.ops().project_gated(in, halves_[1], halves_[0], {Elementwise::sigmoid}, gated);
    for_sequences([&](Rows own, size_t first) { step.ops().copy(own, padded.slice(first, own.count)); });
    step.ops().run(op::Convolve{taps_, history, padded, mixed});
    for_sequences([&](Rows own, size_t first) { step.ops().copy(mixed.slice(first + lag, own.count), own); });
    step.ops().copy(detail::repeated(bias_, gated.count), onto(gated));
    step.ops().activate(Silu::fused, gated);
    step.ops().project(gated, out_, out);
  }

 private:
  std::vector<Linear> halves_;  // the values', then the gate's
  Vector taps_, bias_;
  Linear out_;
};

template <>
inline constexpr bool portable<RelativeAttention> = true;

/// An FFN that adds half of its result.
using HalfStepFfn = Add<NamedNorm<"ffn_norm", LayerNorm>, Mlp<Silu>, Scale<1, 2>>;
/// Attention and a convolution between two such FFNs.
using ConformerLayer = Branches<HalfStepFfn,                                                   //
                                Add<NamedNorm<"attn_norm", LayerNorm>, RelativeAttention>,     //
                                Add<NamedNorm<"norm_conv", LayerNorm>, ConformerConvolution>,  //
                                Renamed<"*_1", HalfStepFfn>,                                   //
                                NamedNorm<"output_norm", LayerNorm>>;

/// The network that turns a mel spectrogram into rows.
using FastConformer = Family<"clip.audio", ConformerLayer, Embed<MelSubsampler>, OutputNorm<None>, Head<None>>;

}  // namespace tfx
