#pragma once

// Options of `Attention` that work on rows before or after its kernel.

#include "tfx/policy/attention.hpp"

namespace tfx {

/// A hook that normalises each head of the values.
template <class Norm>
class ValueNorm {
 public:
  ValueNorm(const Loader& loader, const AttentionShape& shape)
      : norm_(loader, NormSite{"attn_v_norm", shape.value_size, shape.kv_heads}) {}

  void before_attention(Step& step, const AttentionPass& pass) const {
    if (pass.v.width > 0) norm_.forward(step, pass.v, pass.v);
  }

 private:
  Norm norm_;
};

/// A hook that sharpens the attention of late queries. It multiplies the query at position p by
/// 1 + scale * ln(1 + floor((p + offset) / length)), so a `QkNorm` would undo it.
///
/// The scale is `attention.temperature_scale`, or 0. The length is `attention.temperature_length`, or else the context
/// that RoPE was trained for.
template <size_t offset>
class QueryTemperature {
 public:
  QueryTemperature(const Loader& loader, const AttentionShape& /*shape*/)
      : scale_(loader.get<float>("attention.temperature_scale", 0)),
        length_(loader.size("attention.temperature_length", loader.get<size_t>("rope.scaling.original_context_length",
                                                                               loader.get<size_t>("context_length")))) {
  }

  void before_attention(Step& step, const AttentionPass& pass) const {
    if (scale_ == 0) return;
    for (const Segment& segment : pass.segments) {
      for (size_t done = 0; done < segment.rows;) {
        const size_t place = segment.position + done + offset, periods = place / length_;
        const Rows run =
            pass.q.slice(segment.first_row + done, std::min(segment.rows - done, length_ - place % length_));
        if (periods > 0) step.ops().copy(run, run, 1 + scale_ * std::log1p(static_cast<float>(periods)));
        done += run.count;
      }
    }
  }

 private:
  float scale_;
  size_t length_;
};

/// A hook that multiplies the heads' results by sigmoid(`attn_gate`·x). Unlike `OutputGate`, it has its own matrix.
class SeparateOutputGate {
 public:
  SeparateOutputGate(const Loader& loader, const AttentionShape& shape)
      : gate_(loader.linear("attn_gate", loader.width(), shape.heads * shape.value_size)) {}

  void after_attention(Step& step, Input in, Rows heads) const {
    const Rows gates = step.scratch(heads.count, heads.width);
    step.ops().project(in, {{&gate_, gates, {Elementwise::sigmoid}}});
    step.ops().multiply(heads, gates);
  }

 private:
  Linear gate_;
};

template <class Norm>
inline constexpr bool portable<ValueNorm<Norm>> = portable<Norm>;
template <size_t offset>
inline constexpr bool portable<QueryTemperature<offset>> = true;
template <>
inline constexpr bool portable<SeparateOutputGate> = true;

}  // namespace tfx
