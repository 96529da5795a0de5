#pragma once

// What policies hand to `Ops`. All of these are views; the model or the step owns the memory.

#include <array>
#include <span>

#include "tfx/backend/device.hpp"
#include "tfx/core/tensor.hpp"

namespace tfx {

/// The most axes along which a row can have a position, such as time, height and width.
inline constexpr std::size_t max_axes = 4;

/// The consecutive rows of a step that belong to one sequence.
struct Segment {
  size_t first_row = 0, rows = 0;
  size_t position = 0;  ///< of the first row, in its sequence
  /// Whether the whole sequence is longer than the model's `Loader::depend_on_length`.
  bool is_long = false;
  /// Each row's place along every axis. If it is empty, every axis equals the row's position.
  std::span<const std::array<std::int32_t, max_axes>> coordinates = {};
};

/// Activations: `count` rows of `width` floats, each `stride` floats after the last.
struct Rows {
  float* data = nullptr;
  size_t count = 0, width = 0, stride = 0;

  constexpr std::span<float> operator[](size_t row) const { return {data + row * stride, width}; }
  /// A view of some of the rows.
  constexpr Rows slice(size_t first, size_t rows) const { return {data + first * stride, rows, width, stride}; }
  constexpr Rows slice(const Segment& segment) const { return slice(segment.first_row, segment.rows); }
  /// A view of some of the columns.
  constexpr Rows columns(size_t first, size_t columns) const { return {data + first, count, columns, stride}; }
  /// Every run of `part` columns as a row of its own, such as one row per head. The rows must have no gaps.
  constexpr Rows split(size_t part) const { return {data, count * (width / part), part, part}; }
};

/// Floats that last from step to step: a `Buffer`'s, or any in host memory.
struct StateView {
  StateView() = default;
  StateView(std::span<float> floats, const Device& owner = {}) : values(floats), device(owner.accelerator()) {}
  StateView(std::vector<float>& floats) : StateView(std::span(floats)) {}

  std::span<float> values;
  detail::Accelerator* device = nullptr;  ///< null if the values are on the host
};

/// A small weight in floats. Empty means absent.
using Vector = std::span<const float>;

namespace detail {

class NodeShares;

/// For each matrix of a stack, its place in an `ExpertCache`, or `no_slot`.
using Slots = std::span<const uint32_t>;
inline constexpr uint32_t no_slot = UINT32_MAX;

/// A part of a stack: matrices [first, first + count), one after another, in panels of `lanes` rows.
struct Panels {
  const std::byte* data = nullptr;
  size_t lanes = 0, first = 0, count = 0;
  const Accelerator* owner = nullptr;  ///< the device that holds them, or null for the host
  /// If set, every matrix is sliced by rows among these NUMA nodes, and each node's slices lie together.
  const NodeShares* nodes = nullptr;
  Slots slots{};  ///< The host leaves out the matrices that have one.

  bool holds(size_t matrix) const { return matrix - first < count && (slots.empty() || slots[matrix] == no_slot); }
};

/// One device's share of a matrix that several have: some of its rows, or some matrices of its stack.
struct Shard {
  Panels panels;
  size_t first_row = 0, rows = 0;
};

struct MatrixSource {
  size_t id = 0;                   ///< among its model's matrices, from 1
  const Tensor* stored = nullptr;  ///< in place of the host's panels, tensors that are read from their mapping
};

}  // namespace detail

/// A weight matrix, or a stack of them, in the backend's own layout. `Loader` makes these.
struct Matrix {
  Format format;
  size_t columns = 0, rows = 0;  ///< inputs and outputs
  size_t count = 1;              ///< matrices in the stack: experts or heads

  detail::Panels host{}, device{};
  detail::MatrixSource source{};
  size_t scale_columns = 0;  ///< The columns of a row that share a float scale, or 0 if there are no such scales.
  /// If several devices share it. `device` is then the first of these.
  std::span<const detail::Shard> shards{};
};

/// y = weight x + bias
struct Linear {
  Matrix weight;
  Vector bias{};  ///< [matrix of the stack][output]
};

/// y = weight * x / sqrt(mean(x²) + epsilon) + bias, on every run of `width` values in a row.
/// A weight or bias longer than `width` gives each run its own.
struct Normalization {
  size_t width = 0;
  float epsilon = 0;
  bool centred = false;  ///< subtract the mean first
  Vector weight{}, bias{};
};

/// Rows on their way into an operation, with a norm that it is to apply as it reads them.
struct Input {
  Input(Rows values, const Normalization* pending = nullptr) : rows(values), norm(pending) {}
  Rows rows;
  const Normalization* norm;
};

/// Rows that an operation overwrites or, with `add`, adds its result to.
struct Output {
  Output(Rows target, bool accumulate = false) : rows(target), add(accumulate) {}
  Rows rows;
  bool add;
};

/// A function of each value: one that the backend knows, or a callback on a tile that is still in cache.
///
/// In a gated product the result is f(gate) * up, except for the kinds that see both:
/// - `clamped_swiglu`: g * sigmoid(slope * g) * (u + offset), where g = min(gate, cap) and u = clamp(up, -cap, cap).
/// - `gated_callback`: whatever `gated_function` leaves in `ups`.
struct Elementwise {
  /// The functions that the backends know, and the two kinds of callback.
  enum Kind : uint8_t {
    identity,
    silu,
    gelu,
    gelu_tanh,
    relu,
    squared_relu,
    sigmoid,
    soft_cap,
    callback,
    clamped_swiglu,
    gated_callback
  };
  Kind kind = identity;
  float cap = 0;  ///< soft_cap: cap * tanh(x / cap)
  /// The callbacks are called from several threads at once.
  void (*function)(std::span<float>) = nullptr;
  void (*gated_function)(const float* gates, std::span<float> ups) = nullptr;
  float slope = 1, offset = 0;

  /// Whether it takes both the gate and the up value.
  constexpr bool sees_up() const { return kind == clamped_swiglu || kind == gated_callback; }
  /// Whether only the CPU can run it.
  constexpr bool needs_host() const { return kind == callback || kind == gated_callback; }
};

/// out = activation(linear(x))
struct Projection {
  const Linear* linear;
  Output out;
  Elementwise activation{};
};

/// Rotary positions: in each head, pair i turns by position * frequencies[i].
struct Rotation {
  size_t head_size = 0;
  size_t offset = 0;      ///< the first rotated dimension of a head
  bool adjacent = false;  ///< pairs are (2i, 2i + 1), not (i, i + frequencies.size())
  float magnitude = 1;    ///< multiplies cos and sin
  Vector frequencies{};
  /// LongRoPE's: as many again, for the segments that are long. If there are none, all segments have the first.
  Vector long_frequencies{};
  /// How many pairs turn by each of a row's coordinates, in place of its position. The sections follow one another or,
  /// if `interleaved`, take turns. Pairs that are left over follow axis 0.
  std::array<uint32_t, max_axes> sections{};
  bool interleaved = false;

  /// Whether pairs turn by a row's coordinates.
  constexpr bool has_axes() const { return sections[0] != 0; }

  /// The coordinate by which this pair turns.
  constexpr uint32_t axis_of(uint32_t pair) const {
    uint32_t axes = 0, end = 0;
    for (; axes < max_axes && sections[axes] != 0; ++axes) {
      end += sections[axes];
      if (!interleaved && pair < end) return axes;
    }
    return interleaved && axes > 0 && pair / axes < sections[pair % axes] ? pair % axes : 0;
  }

  /// The table for a segment that is long, or is not.
  constexpr Vector frequencies_for(bool is_long) const {
    return is_long && !long_frequencies.empty() ? long_frequencies : frequencies;
  }
};

/// One row's use of one expert.
struct Choice {
  uint32_t expert = 0;
  float weight = 0;
};

/// The experts of every row of a step.
struct Routing {
  std::span<Choice> choices;
  size_t per_row = 0;

  constexpr std::span<Choice> operator[](size_t row) const { return choices.subspan(row * per_row, per_row); }
};

/// How router logits become a `Routing`.
struct RoutingRule {
  bool sigmoid = false;  ///< otherwise softmax over all experts
  Vector bias{};         ///< moves the selection, never the weights
  size_t groups = 1, groups_kept = 1;
  size_t group_score_terms = 1;  ///< a group ranks by the sum of this many of its best scores
  bool renormalize = false;
  float scale = 1;
};

/// Stacks of gated feed-forward networks.
struct Experts {
  Linear gate, up, down;
  Elementwise activation{};
};

/// What some operations have had to do, whatever it took them.
struct Workload {
  size_t bytes = 0;     ///< of weights and state read
  size_t products = 0;  ///< multiply-adds

  Workload& operator+=(const Workload& more) { return *this = {bytes + more.bytes, products + more.products}; }
};

}  // namespace tfx
