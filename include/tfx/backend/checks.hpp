#pragma once

// Whether operands fit together. Every backend refuses the same things in the same words.

#include "tfx/backend/ops.hpp"

namespace tfx::detail {

inline void require(bool holds, std::string_view operation, std::string_view rule) {
  if (!holds) throw Error(ErrorCode::invalid_argument, "{}: {}", operation, rule);
}

inline void require_shape(std::string_view operation, Rows rows, size_t count, size_t width) {
  if (rows.count != count || rows.width != width) {
    throw Error(ErrorCode::invalid_argument, "{}: got {} rows of {}, where {} rows of {} are needed", operation,
                rows.count, rows.width, count, width);
  }
}

inline void require_norm(const Normalization& norm, size_t width) {
  const auto fits = [&](Vector v) { return v.empty() || v.size() == norm.width || v.size() == width; };
  require(norm.width > 0 && width % norm.width == 0 && fits(norm.weight) && fits(norm.bias), "normalize",
          "the norm does not fit the rows");
}

inline void require_rotation(const Rotation& rotation, std::span<const Segment> segments, Rows x) {
  require(rotation.offset + 2 * rotation.frequencies.size() <= rotation.head_size && rotation.head_size > 0, "rotate",
          "the rotation does not fit a head");
  require(rotation.frequencies_for(true).size() == rotation.frequencies.size(), "rotate",
          "the two tables of frequencies differ in length");
  require(x.width % rotation.head_size == 0, "rotate", "the rows are not whole heads");
  for (const Segment& segment : segments) {
    require(segment.first_row + segment.rows <= x.count, "rotate", "a segment lies outside the rows");
  }
}

inline void require_linear(Input in, const Linear& linear, Rows out) {
  require_shape("project", in.rows, in.rows.count, linear.weight.columns);
  require_shape("project", out, in.rows.count, linear.weight.rows);
  require(linear.bias.empty() || linear.bias.size() == out.width, "project", "the bias does not fit the matrix");
  if (in.norm != nullptr) require_norm(*in.norm, in.rows.width);
}

inline void require_heads(Rows in, const Matrix& stack, Rows out) {
  require(in.count % stack.count == 0, "project_heads", "the rows are not whole sets of heads");
  require_linear(in, {stack}, out);
}

inline void require_routed(Rows in, const Routing& routing, const Matrix& stack, Rows out) {
  const size_t uses = routing.choices.size();
  require(in.count == uses || in.count * routing.per_row == uses, "project_experts", "the routing is for other rows");
  require_shape("project_experts", in, in.count, stack.columns);
  require_shape("project_experts", out, uses, stack.rows);
}

inline void require_experts(Input in, const Routing& routing, const Experts& experts, Rows out) {
  const auto& [gate, up, down, activation] = experts;
  require(gate.count == down.count && up.count == down.count && gate.rows == up.rows && gate.columns == up.columns &&
              down.columns == up.rows,
          "mix_experts", "the stacks differ in size");
  require(routing.choices.size() == in.rows.count * routing.per_row, "mix_experts", "the routing is for other rows");
  require_shape("mix_experts", in.rows, in.rows.count, up.columns);
  require_shape("mix_experts", out, in.rows.count, down.rows);
  if (in.norm != nullptr) require_norm(*in.norm, in.rows.width);
}

inline void require_choices(const Routing& routing, size_t experts) {
  for (const Choice& choice : routing.choices) {
    require(choice.expert < experts, "mix_experts", "the router chose an expert that does not exist");
  }
}

inline void require_rule(const RoutingRule& rule, Rows logits, const Routing& out) {
  require(out.per_row > 0 && out.per_row <= logits.width && out.choices.size() == logits.count * out.per_row, "route",
          "the routing does not fit the logits");
  require(rule.groups > 0 && logits.width % rule.groups == 0 && rule.groups_kept <= rule.groups, "route",
          "the groups are uneven");
  require(rule.bias.empty() || rule.bias.size() == logits.width, "route", "the bias does not fit the logits");
}

inline void require_pass(const AttentionPass& pass) {
  const AttentionShape& shape = pass.shape;
  require(shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0, "attend", "the heads do not share key heads evenly");
  require(!shape.latent || shape.value_size <= shape.key_size, "attend", "a latent value is longer than its key");
  require(pass.caches.size() == pass.segments.size(), "attend", "each segment needs one cache");
  require(pass.rotation == nullptr || pass.rotation->head_size == shape.key_size, "attend",
          "the rotation is for other heads");
  const size_t rows = pass.segments.empty() ? 0 : pass.segments.back().first_row + pass.segments.back().rows;
  require_shape("attend", pass.q, rows, shape.heads * shape.key_size);
  require_shape("attend", pass.k, rows, shape.kv_heads * shape.key_size);
  if (!shape.latent) require_shape("attend", pass.v, rows, shape.kv_heads * shape.value_size);
  require_shape("attend", pass.out, rows, shape.heads * shape.value_size);
  if (pass.query_norm != nullptr) require_norm(*pass.query_norm, pass.q.width);
  if (pass.key_norm != nullptr) require_norm(*pass.key_norm, pass.k.width);
  if (pass.rotation != nullptr) require_rotation(*pass.rotation, pass.segments, pass.q);
}

inline void require_convolution(Vector taps, std::span<float> history, Rows in, Rows out) {
  require_shape("convolve", out, in.count, in.width);
  require(in.width > 0 && taps.size() % in.width == 0 && history.size() + in.width == taps.size(), "convolve",
          "the taps and the history do not fit the rows");
}

inline void require_delta_rule(const DeltaRule& rule, std::span<float> state) {
  const size_t heads = rule.value_heads, tokens = rule.q.count;
  require(rule.key_heads > 0 && heads > 0 && heads % rule.key_heads == 0 && rule.decay.size() == heads &&
              rule.step_bias.size() == heads,
          "delta_rule", "the numbers of heads disagree");
  const size_t key_size = rule.q.width / rule.key_heads, value_size = rule.v.width / heads;
  require_shape("delta_rule", rule.k, tokens, rule.key_heads * key_size);
  require_shape("delta_rule", rule.v, tokens, heads * value_size);
  require_shape("delta_rule", rule.out, tokens, heads * value_size);
  require_shape("delta_rule", rule.gates, tokens, 2 * heads);
  require(state.size() == heads * key_size * value_size, "delta_rule", "the state does not fit the heads");
}

}  // namespace tfx::detail
