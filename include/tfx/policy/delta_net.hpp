#pragma once

#include "tfx/policy/convolution.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx {
namespace detail {

/// DeltaNet reuses Mamba's keys.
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

/// The projections to [q | k | v] and to z. Older files have one `ssm_in`, with [q | k | v | z] for each key head.
inline std::array<Linear, 2> load_delta_inputs(const Loader& loader, const DeltaNetShape& shape) {
  const size_t width = loader.width();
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

/// length * x / sqrt(Σx² + 1e-6), as a norm over the mean.
inline Normalization l2_norm(const Loader& loader, size_t size, float length) {
  const auto n = static_cast<float>(size);
  return {.width = size, .epsilon = 1e-6F / n, .weight = loader.keep(std::vector<float>(size, length / std::sqrt(n)))};
}

}  // namespace detail

/// Qwen3-Next's linear attention: a short convolution, the gated delta rule, then `Norm` on each head and a SiLU gate.
/// `Rule` is the kernel of the recurrence, with the members of `op::DeltaRule`.
template <class Norm, class Rule = op::DeltaRule>
class GatedDeltaNet {
 public:
  struct State {
    Buffer history;  ///< the convolution's last inputs
    Buffer memory;   ///< a key_size x value_size matrix per value head
  };

  /// As `attention.recurrent_layers` lists, or all but every `full_attention_interval`th layer.
  static bool matches(const Loader& loader) {
    return loader.get<bool>("attention.recurrent_layers", loader.in_pattern("full_attention_interval", 4));
  }

  explicit GatedDeltaNet(const Loader& loader)
      : shape_(loader),
        in_(detail::load_delta_inputs(loader, shape_)),
        gates_(loader.linear("ssm_ba", loader.width(), 2 * shape_.value_heads, Loader::Precision::stored)),
        taps_(load_taps(loader, "ssm_conv1d", loader.size("ssm.conv_kernel"), shape_.channels())),
        decay_(loader.vector("ssm_a", {shape_.value_heads})),
        step_bias_(loader.vector("ssm_dt.bias", {shape_.value_heads})),
        query_norm_(detail::l2_norm(loader, shape_.key_size, 1 / std::sqrt(static_cast<float>(shape_.key_size)))),
        key_norm_(detail::l2_norm(loader, shape_.key_size, 1)),
        norm_(loader, NormSite{"ssm_norm", shape_.values / shape_.value_heads, shape_.value_heads}),
        out_(loader.linear("ssm_out", shape_.values, loader.width())),
        device_(loader.state_device<Rule>()) {}

  State make_state() const { return {{history_bytes(), device_}, {memory_bytes(), device_}}; }
  void archive(State& state, Archive& archive) const { archive(state.history, state.memory); }
  size_t state_bytes(size_t /*tokens*/) const { return history_bytes() + memory_bytes(); }

  void forward(Step& step, Input in, Output out, States<State> states) const {
    Ops& ops = step.ops();
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const Rows raw = rows_for(shape_.channels()), z = rows_for(shape_.values), gates = rows_for(gates_.weight.rows);
    ops.project(in, {{&in_[0], raw}, {&in_[1], z, {Elementwise::silu}}, {&gates_, gates}});

    const Rows qkv = rows_for(shape_.channels()), mixed = rows_for(shape_.values);
    const Rows q = qkv.columns(0, shape_.keys), k = qkv.columns(shape_.keys, shape_.keys),
               v = qkv.columns(2 * shape_.keys, shape_.values);
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& own = step.segments()[s];
      ops.run(op::Convolve{taps_, states[s]->history.floats(), raw.slice(own), qkv.slice(own)});
    }
    ops.activate({Elementwise::silu}, qkv);
    ops.normalize(query_norm_, q, q);
    ops.normalize(key_norm_, k, k);
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& own = step.segments()[s];
      ops.run(Rule{shape_.key_heads, shape_.value_heads, decay_, step_bias_, q.slice(own), k.slice(own), v.slice(own),
                   gates.slice(own), mixed.slice(own), states[s]->memory.floats()});
    }

    norm_.forward(step, mixed, mixed);
    ops.multiply(mixed, z);
    ops.project(mixed, out_, out);
  }

 private:
  size_t history_bytes() const { return (taps_.size() - shape_.channels()) * sizeof(float); }
  size_t memory_bytes() const { return shape_.key_size * shape_.values * sizeof(float); }

  detail::DeltaNetShape shape_;
  std::array<Linear, 2> in_;
  Linear gates_;
  Vector taps_, decay_, step_bias_;
  Normalization query_norm_, key_norm_;
  Norm norm_;
  Linear out_;
  Device device_;
};

template <class Norm, class Rule>
inline constexpr bool portable<GatedDeltaNet<Norm, Rule>> = portable<Norm>;

}  // namespace tfx
