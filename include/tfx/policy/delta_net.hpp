#pragma once

#include "tfx/policy/norm.hpp"
#include "tfx/policy/recurrent_mixer.hpp"

namespace tfx {
namespace detail {

/// The sizes of a gated delta net, which files state under Mamba's keys.
struct DeltaNetShape {
  explicit DeltaNetShape(const Loader& loader)
      : key_heads(loader.size("ssm.group_count")),
        value_heads(loader.size("ssm.time_step_rank")),
        key_size(loader.size("ssm.state_size")),
        keys(key_heads * key_size),
        values(loader.size("ssm.inner_size")) {
    loader.require(value_heads % key_heads == 0 && values % value_heads == 0, "ssm.time_step_rank",
                   "be a multiple of ssm.group_count, and divide ssm.inner_size");
  }

  size_t channels() const { return 2 * keys + values; }

  size_t key_heads, value_heads, key_size;
  size_t keys, values;  ///< widths over all heads
};

/// Loads the projections to [q | k | v] and to z. `attn_qkv_gate` stacks the two, and older files have one `ssm_in`,
/// with [q | k | v | z] for each key head.
inline std::array<Linear, 2> load_delta_inputs(const Loader& loader, const DeltaNetShape& shape) {
  const size_t width = loader.width();
  if (loader.has("attn_qkv_gate")) {
    const std::vector<Linear> parts = loader.split_linear("attn_qkv_gate", width, {shape.channels(), shape.values});
    return {parts[0], parts[1]};
  }
  if (!loader.has("ssm_in")) {
    return {loader.linear("attn_qkv", width, shape.channels()), loader.linear("attn_gate", width, shape.values)};
  }

  const Tensor all = loader.tensor("ssm_in", {width, shape.channels() + shape.values});
  const size_t key = shape.key_size, value = shape.values / shape.key_heads;
  const auto source = [&](size_t row, size_t size, size_t offset) {
    return row / size * 2 * (key + value) + offset + row % size;
  };
  const Tensor qkv = all.select_rows(shape.channels(), [&](size_t row) {
    return row < 2 * shape.keys ? source(row % shape.keys, key, row / shape.keys * key)
                                : source(row - 2 * shape.keys, value, 2 * key);
  });
  const Tensor z = all.select_rows(shape.values, [&](size_t row) { return source(row, value, 2 * key + value); });
  return {Linear{loader.matrix({qkv})}, Linear{loader.matrix({z})}};
}

/// Loads the projections to the logits of the heads' strengths and steps. Qwen3-Next has one, `ssm_ba`, in the order of
/// `op::DeltaRule::gates`. Its successors have two, which `ssm_beta_alpha` may stack.
inline std::vector<Linear> load_delta_gates(const Loader& loader, size_t heads) {
  constexpr auto exact = Loader::Precision::stored;
  const size_t width = loader.width();
  if (loader.has("ssm_beta")) {
    return {loader.linear("ssm_beta", width, heads, exact), loader.linear("ssm_alpha", width, heads, exact)};
  }
  if (!loader.has("ssm_beta_alpha")) return {loader.linear("ssm_ba", width, 2 * heads, exact)};
  const Tensor both = loader.tensor("ssm_beta_alpha", {width, 2 * heads});
  return {{loader.matrix({both.slice(0, heads)}, exact)}, {loader.matrix({both.slice(heads, heads)}, exact)}};
}

/// The norms that give each head of k a length of 1, and each head of q a length of 1 / sqrt(size).
class UnitHeads {
 public:
  UnitHeads(const Loader& loader, size_t size)
      : query_(to_length(loader, size, 1 / std::sqrt(static_cast<float>(size)))), key_(to_length(loader, size, 1)) {}

  void forward(Step& step, Rows q, Rows k) const {
    step.ops().normalize(query_, q, q);
    step.ops().normalize(key_, k, k);
  }

 private:
  /// Returns length * x / sqrt(Σx² + 1e-6), as a norm over the mean.
  static Normalization to_length(const Loader& loader, size_t size, float length) {
    const auto n = static_cast<float>(size);
    return {
        .width = size, .epsilon = 1e-6F / n, .weight = loader.keep(std::vector<float>(size, length / std::sqrt(n)))};
  }

  Normalization query_, key_;
};

}  // namespace detail

/// The linear attention of Qwen3-Next and Qwen3.5: a short convolution, the gated delta rule, then `Norm` on each head
/// and a SiLU gate. `Rule` is the kernel of the recurrence, with the members of `op::DeltaRule`.
///
/// Several value heads share a key head. With `ssm_ba`, or if the key `ssm.grouped_value_heads` is true, they are
/// consecutive. Otherwise they are tiled: value head h has key head h % `ssm.group_count`.
template <class Norm, class Rule = op::DeltaRule>
class GatedDeltaNet : public RecurrentMixer {
 public:
  /// It is in the layers that `attention.recurrent_layers` lists, or in all but every `full_attention_interval`th.
  static bool matches(const Loader& loader) {
    return loader.get<bool>("attention.recurrent_layers", loader.in_pattern("full_attention_interval", 4));
  }

  explicit GatedDeltaNet(const Loader& loader) : GatedDeltaNet(loader, Elementwise::silu) {}

  void forward(Step& step, Input in, Output out, States<State> states) const {
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const Rows raw = rows_for(shape_.channels()), z = rows_for(shape_.values), gates = rows_for(2 * shape_.value_heads);
    project(step, in, raw, z, gates);

    const Rows qkv = convolve(step, raw, states), mixed = rows_for(shape_.values);
    const Rows q = qkv.columns(0, shape_.keys), k = qkv.columns(shape_.keys, shape_.keys);
    unit_heads_.forward(step, q, k);
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& own = step.segments()[s];
      recur(step, s, qkv.slice(own), gates.slice(own), mixed.slice(own), states[s]->memory.floats());
    }

    norm_.forward(step, mixed, mixed);
    step.ops().multiply(mixed, z);
    step.ops().project(mixed, out_, out);
  }

 protected:
  /// `gate` is the function of z that multiplies the normalised heads.
  GatedDeltaNet(const Loader& loader, Elementwise::Kind gate)
      : GatedDeltaNet(loader, detail::DeltaNetShape(loader), gate) {}

 private:
  GatedDeltaNet(const Loader& loader, const detail::DeltaNetShape& shape, Elementwise::Kind gate)
      : RecurrentMixer(shape.channels(),
                       load_taps(loader, "ssm_conv1d", loader.size("ssm.conv_kernel"), shape.channels()), {},
                       shape.key_size * shape.values, loader.state_device<Rule>()),
        shape_(shape),
        in_(detail::load_delta_inputs(loader, shape)),
        gates_(detail::load_delta_gates(loader, shape.value_heads)),
        tiles_(loader.get<bool>("ssm.grouped_value_heads", false) || gates_.size() == 1
                   ? 1
                   : shape.value_heads / shape.key_heads),
        decay_(loader.vector("ssm_a", {shape.value_heads})),
        step_bias_(loader.vector("ssm_dt.bias", {shape.value_heads})),
        unit_heads_(loader, shape.key_size),
        norm_(loader, NormSite{"ssm_norm", shape.values / shape.value_heads, shape.value_heads}),
        output_gate_{gate},
        out_(loader.linear("ssm_out", shape.values, loader.width())) {}

  void project(Step& step, Input in, Rows qkv, Rows z, Rows gates) const {
    Ops& ops = step.ops();
    if (gates_.size() == 1) return ops.project(in, {{&in_[0], qkv}, {&in_[1], z, output_gate_}, {&gates_[0], gates}});

    const Rows b = step.scratch(gates.count, shape_.value_heads), a = step.scratch(gates.count, shape_.value_heads);
    ops.project(in, {{&in_[0], qkv}, {&in_[1], z, output_gate_}, {&gates_[0], b}, {&gates_[1], a}});
    const size_t shared = shape_.value_heads / tiles_ / shape_.key_heads;
    ops.copy(b.split(shared), gates.split(2 * shared).columns(0, shared));
    ops.copy(a.split(shared), gates.split(2 * shared).columns(shared, shared));
  }

  /// Runs the rule on one sequence. Each tile of value heads is a rule of its own, on the same queries and keys.
  void recur(Step& step, size_t segment, Rows qkv, Rows gates, Rows out, const StateView& memory) const {
    const size_t heads = shape_.value_heads / tiles_, values = shape_.values / tiles_, keys = shape_.keys;
    for (size_t tile = 0; tile < tiles_; ++tile) {
      StateView state = memory;
      state.values = memory.values.subspan(tile * shape_.key_size * values, shape_.key_size * values);
      step.recur(segment, Rule{shape_.key_heads, heads, decay_.subspan(tile * heads, heads),
                               step_bias_.subspan(tile * heads, heads), qkv.columns(0, keys), qkv.columns(keys, keys),
                               qkv.columns(2 * keys + tile * values, values),
                               gates.columns(tile * 2 * heads, 2 * heads), out.columns(tile * values, values), state});
    }
  }

  detail::DeltaNetShape shape_;
  std::array<Linear, 2> in_;
  std::vector<Linear> gates_;
  size_t tiles_;
  Vector decay_, step_bias_;
  detail::UnitHeads unit_heads_;
  Norm norm_;
  Elementwise output_gate_;
  Linear out_;
};

/// A `GatedDeltaNet` whose output gate is a sigmoid.
template <class Norm>
struct SigmoidGatedDeltaNet : GatedDeltaNet<Norm> {
  explicit SigmoidGatedDeltaNet(const Loader& loader) : GatedDeltaNet<Norm>(loader, Elementwise::sigmoid) {}
};

template <class Norm, class Rule>
inline constexpr bool portable<GatedDeltaNet<Norm, Rule>> = portable<Norm>;
template <class Norm>
inline constexpr bool portable<SigmoidGatedDeltaNet<Norm>> = portable<Norm>;
template <class Norm, class Rule>
inline constexpr bool rolls_back<GatedDeltaNet<Norm, Rule>> = true;
template <class Norm>
inline constexpr bool rolls_back<SigmoidGatedDeltaNet<Norm>> = true;

}  // namespace tfx
