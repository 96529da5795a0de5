#pragma once

#include "tfx/policy/delta_net.hpp"

namespace tfx {

/// Kimi Delta Attention: a gated delta net in which each channel of a key decays at its own rate. The decays and the
/// sigmoid gate on the output come through bottlenecks of one head's size. If the file has `kda.gate_lower_bound`, the
/// logarithm of a decay stays between that and 0.
template <class Norm>
class KimiDeltaAttention : public RecurrentMixer {
 public:
  static bool matches(const Loader& loader) { return loader.find<size_t>("attention.head_count_kv") == 0U; }

  explicit KimiDeltaAttention(const Loader& loader)
      : KimiDeltaAttention(loader, loader.size("kda.head_count", loader.find<size_t>("attention.head_count")),
                           loader.size("kda.head_dim")) {}

  void forward(Step& step, Input in, Output out, States<State> states) const {
    Ops& ops = step.ops();
    const size_t heads = decay_.size(), inner = step_bias_.size();
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const auto third = [&](Rows rows, size_t i) { return rows.columns(i * inner, inner); };
    const Rows raw = rows_for(3 * inner), strengths = rows_for(heads);
    const Rows narrow_steps = rows_for(inner / heads), narrow_gates = rows_for(inner / heads);
    ops.project(in, {{&query_, third(raw, 0)},
                     {&key_, third(raw, 1)},
                     {&value_, third(raw, 2)},
                     {&strength_, strengths},
                     {&step_.down, narrow_steps},
                     {&gate_.down, narrow_gates}});
    const Rows steps = rows_for(inner), gates = rows_for(inner);
    ops.project(narrow_steps, step_.up, steps);
    ops.project(narrow_gates, {{&gate_.up, gates, {Elementwise::sigmoid}}});

    const Rows qkv = convolve(step, raw, states), mixed = rows_for(inner);
    const Rows q = third(qkv, 0), k = third(qkv, 1), v = third(qkv, 2);
    unit_heads_.forward(step, q, k);
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& own = step.segments()[s];
      step.recur(s, op::ChannelDeltaRule{decay_, step_bias_, lower_bound_, q.slice(own), k.slice(own), v.slice(own),
                                         steps.slice(own), strengths.slice(own), mixed.slice(own),
                                         states[s]->memory.floats()});
    }

    norm_.forward(step, mixed, mixed);
    ops.multiply(mixed, gates);
    ops.project(mixed, out_, out);
  }

 private:
  /// A projection of low rank, from the tensors `NAME_a` and `NAME_b`.
  struct Bottleneck {
    Bottleneck(const Loader& loader, std::string_view name, size_t rank, size_t outputs)
        : down(loader.linear(fmt::format("{}_a", name), loader.width(), rank, Loader::Precision::high)),
          up(loader.linear(fmt::format("{}_b", name), rank, outputs, Loader::Precision::high)) {}
    Linear down, up;
  };

  KimiDeltaAttention(const Loader& loader, size_t heads, size_t size)
      : RecurrentMixer(3 * heads * size, load_joined_taps(loader, heads * size), {}, heads * size * size,
                       loader.state_device<op::ChannelDeltaRule>()),
        query_(loader.linear("attn_q", loader.width(), heads * size)),
        key_(loader.linear("attn_k", loader.width(), heads * size)),
        value_(loader.linear("attn_v", loader.width(), heads * size)),
        strength_(loader.linear("ssm_beta", loader.width(), heads, Loader::Precision::stored)),
        step_(loader, "ssm_f", size, heads * size),
        gate_(loader, "ssm_g", size, heads * size),
        decay_(loader.vector("ssm_a", {heads})),
        step_bias_(loader.vector("ssm_dt.bias", {heads * size})),
        lower_bound_(loader.get<float>("kda.gate_lower_bound", 0)),
        unit_heads_(loader, size),
        norm_(loader, NormSite{"ssm_norm", size, heads}),
        out_(loader.linear("attn_output", heads * size, loader.width())) {
    loader.require(lower_bound_ <= 0 && std::isfinite(lower_bound_), "kda.gate_lower_bound", "be a negative number");
  }

  /// Loads the convolutions of q, k and v as one.
  static Vector load_joined_taps(const Loader& loader, size_t channels) {
    const size_t length = loader.size("ssm.conv_kernel");
    std::vector<float> joined;
    for (const char* name : {"ssm_conv1d_q", "ssm_conv1d_k", "ssm_conv1d_v"}) {
      const std::vector<float> taps = loader.tensor(name, {length, channels}).values();
      joined.insert(joined.end(), taps.begin(), taps.end());
    }
    return loader.keep(Tensor::from(joined, {length, 3 * channels}).transposed().values());
  }

  Linear query_, key_, value_, strength_;
  Bottleneck step_, gate_;
  Vector decay_, step_bias_;
  float lower_bound_;
  detail::UnitHeads unit_heads_;
  Norm norm_;
  Linear out_;
};

template <class Norm>
inline constexpr bool portable<KimiDeltaAttention<Norm>> = portable<Norm>;
template <class Norm>
inline constexpr bool rolls_back<KimiDeltaAttention<Norm>> = true;

}  // namespace tfx
