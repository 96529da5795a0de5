#pragma once

// The operations that map each row on its own and have no matrix. `Ops` has a member that calls each.

#include "tfx/backend/checks.hpp"
#include "tfx/backend/kernel.hpp"

namespace tfx {
namespace detail {

/// A row's place for a rotation with several axes.
using Coordinates = std::array<int32_t, max_axes>;

/// A `Segment` without pointers, which a device can read.
struct PlainSegment {
  uint32_t first_row = 0, rows = 0, position = 0;
  bool is_long = false;
};

}  // namespace detail

namespace op {

/// Row i of `out` becomes row `indices[i]` of `table`.
struct LookUp {
  const Tensor* table;
  std::span<const Token> indices;
  Rows out;

  void operands(Operands& operands) {
    operands.host_only();
    operands.read(indices);
    operands.overwrite(out);
  }
  void check() const { detail::require_shape("look_up", out, indices.size(), table->columns()); }
  void run(Cpu& cpu) const;
};

/// out = scale * in, or out += scale * in
struct Copy {
  Rows in;
  Output out;
  float scale = 1;

  void operands(Operands& operands) {
    operands.write(out);  // This comes first, so that a sum is made where it has been so far.
    operands.read(in);
  }
  void check() const { detail::require_shape("copy", out.rows, in.count, in.width); }
  void run(Cpu& cpu) const;
};

/// x *= factors
struct Multiply {
  Rows x, factors;

  void operands(Operands& operands) {
    operands.update(x);
    operands.read(factors);
  }
  void check() const { detail::require_shape("multiply", factors, x.count, factors.width == 1 ? 1 : x.width); }
  void run(Cpu& cpu) const;
};

/// x = function(x)
struct Activate {
  Elementwise function;
  Rows x;

  void operands(Operands& operands) {
    if (function.needs_host()) operands.host_only();
    operands.update(x);
  }
  void check() const { detail::require_ungated(function); }
  void run(Cpu& cpu) const;
};

/// ups = function(gates, ups), which for most functions is function(gates) * ups. The gates are spoilt.
struct Gate {
  Elementwise function;
  Rows gates, ups;

  void operands(Operands& operands) {
    if (function.needs_host()) operands.host_only();
    operands.update(ups, gates);
  }
  void check() const { detail::require_shape("gate", gates, ups.count, ups.width); }
  void run(Cpu& cpu) const;
};

/// The kernel behind `Ops::normalize`.
struct Normalize {
  Normalization norm;
  Rows in, out;

  void operands(Operands& operands) {
    operands.read(norm, in);
    operands.overwrite(out);
  }
  void check() const {
    detail::require_shape("normalize", out, in.count, in.width);
    detail::require_norm(norm, in.width);
  }
  void run(Cpu& cpu) const;
};

/// Rotates each head of `x` in place.
struct Rotate {
  Rotation rotation;
  std::span<const detail::PlainSegment> segments;
  std::span<const detail::Coordinates> coordinates;  ///< for each row; empty if all rows turn by their positions
  Rows x;

  void operands(Operands& operands) {
    operands.update(x);
    operands.read(rotation);
    operands.table(segments);
    operands.table(coordinates);
  }
  void check() const { detail::require_rotation(rotation, x.width); }
  void run(Cpu& cpu) const;
};

/// Chooses each row's experts. The logits are spoilt.
struct Route {
  RoutingRule rule;
  Rows logits;
  Routing out;

  void operands(Operands& operands) {
    operands.update(logits);
    operands.read(rule.bias);
    operands.overwrite(out);
  }
  void check() const {
    detail::require(out.per_row > 0 && out.per_row <= logits.width && out.choices.size() == logits.count * out.per_row,
                    "route", "the routing does not fit the logits");
    detail::require(rule.groups > 0 && logits.width % rule.groups == 0 && rule.groups_kept <= rule.groups, "route",
                    "the groups are uneven");
    detail::require(rule.bias.empty() || rule.bias.size() == logits.width, "route", "the bias does not fit the logits");
  }
  void run(Cpu& cpu) const;
};

/// Sums each row's results with the weights of its choices, over experts [first_expert, first_expert + experts).
struct Weigh {
  Rows by_choice;  ///< a row for each choice, as `Ops::project_experts` makes them
  Routing routing;
  Output out;
  size_t first_expert = 0, experts = SIZE_MAX;
  std::span<const uint32_t> slots{};  ///< if given, the number under which each expert counts in that range

  /// Whether this expert is in the range that is summed.
  constexpr bool counts(uint32_t expert) const {
    return (slots.empty() ? expert : slots[expert]) - first_expert < experts;
  }

  void operands(Operands& operands) {
    operands.read(by_choice, routing);
    operands.write(out);
    operands.table(slots);
  }
  void check() const {
    detail::require(routing.choices.size() == out.rows.count * routing.per_row, "Weigh",
                    "the routing is for other rows");
    detail::require_shape("Weigh", by_choice, routing.choices.size(), out.rows.width);
  }
  void run(Cpu& cpu) const;
};

}  // namespace op
}  // namespace tfx
