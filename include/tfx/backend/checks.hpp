#pragma once

// Whether operands fit together. Every backend refuses the same things in the same words.

#include "tfx/backend/operands.hpp"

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

inline void require_rotation(const Rotation& rotation, size_t width) {
  require(rotation.offset + 2 * rotation.frequencies.size() <= rotation.head_size && rotation.head_size > 0, "rotate",
          "the rotation does not fit a head");
  require(rotation.frequencies_for(true).size() == rotation.frequencies.size(), "rotate",
          "the two tables of frequencies differ in length");
  require(width % rotation.head_size == 0, "rotate", "the rows are not whole heads");
}

inline void require_ungated(const Elementwise& function) {
  require(!function.sees_up(), "activate", "this activation needs both a gate and an up value");
}

inline void require_bias(const Linear& linear) {
  require(linear.bias.empty() || linear.bias.size() == linear.weight.count * linear.weight.rows, "project",
          "the bias does not fit the matrix");
}

inline void require_linear(Input in, const Linear& linear, Rows out) {
  require_shape("project", in.rows, in.rows.count, linear.weight.columns);
  require_shape("project", out, in.rows.count, linear.weight.rows);
  require_bias(linear);
  if (in.norm != nullptr) require_norm(*in.norm, in.rows.width);
}

inline void require_projection(Input in, const Projection& projection) {
  require_linear(in, *projection.linear, projection.out.rows);
  require_ungated(projection.activation);
}

inline void require_heads(Rows in, const Matrix& stack, Rows out) {
  require(in.count % stack.count == 0, "project_heads", "the rows are not whole sets of heads");
  require_linear(in, {stack}, out);
}

inline void require_routed(Rows in, const Routing& routing, const Linear& stack, Rows out) {
  const size_t uses = routing.choices.size();
  require(in.count == uses || in.count * routing.per_row == uses, "project_experts", "the routing is for other rows");
  require_shape("project_experts", in, in.count, stack.weight.columns);
  require_shape("project_experts", out, uses, stack.weight.rows);
  require_bias(stack);
}

inline void require_experts(Input in, const Routing& routing, const Experts& experts, Rows out) {
  const Matrix &gate = experts.gate.weight, &up = experts.up.weight, &down = experts.down.weight;
  for (const Linear* stack : {&experts.gate, &experts.up, &experts.down}) require_bias(*stack);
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

}  // namespace tfx::detail
