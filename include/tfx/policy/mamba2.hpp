#pragma once

#include "tfx/policy/norm.hpp"
#include "tfx/policy/recurrent_mixer.hpp"

namespace tfx {
namespace detail {

/// The sizes of a Mamba-2 mixer.
struct Mamba2Shape {
  explicit Mamba2Shape(const Loader& loader)
      : heads(loader.size("ssm.time_step_rank")),
        groups(loader.size("ssm.group_count")),
        state_size(loader.size("ssm.state_size")),
        inner(loader.size("ssm.inner_size")) {
    loader.require(heads % groups == 0 && inner % heads == 0, "ssm.time_step_rank",
                   "be a multiple of ssm.group_count, and divide ssm.inner_size");
  }

  /// The width of [x | B | C].
  size_t channels() const { return inner + 2 * groups * state_size; }

  size_t heads, groups, state_size;
  size_t inner;  ///< the width of x, over all heads
};

}  // namespace detail

/// Mamba-2: [z | x | B | C | Δ] = in(u). A short convolution on [x | B | C] feeds the selective scan, whose result is
/// multiplied by silu(z), and then passes through `Norm` on each group of heads.
template <class Norm>
class Mamba2 : public RecurrentMixer {
 public:
  static bool matches(const Loader& loader) { return loader.find<size_t>("attention.head_count_kv") == 0U; }

  explicit Mamba2(const Loader& loader) : Mamba2(loader, detail::Mamba2Shape(loader)) {}

  void forward(Step& step, Input in, Output out, States<State> states) const {
    Ops& ops = step.ops();
    const auto rows_for = [&](size_t width) { return step.scratch(in.rows.count, width); };
    const Rows z = rows_for(shape_.inner), raw = rows_for(shape_.channels()), steps = rows_for(shape_.heads);
    ops.project(in, {{&in_[0], z, {Elementwise::silu}}, {&in_[1], raw}, {&in_[2], steps}});

    const size_t shared = shape_.groups * shape_.state_size;
    const Rows xbc = convolve(step, raw, states), y = rows_for(shape_.inner);
    const Rows x = xbc.columns(0, y.width), b = xbc.columns(y.width, shared), c = xbc.columns(y.width + shared, shared);
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& own = step.segments()[s];
      step.recur(s, op::SelectiveScan{shape_.groups, decay_, step_bias_, skip_, x.slice(own), b.slice(own),
                                      c.slice(own), steps.slice(own), y.slice(own), states[s]->memory.floats()});
    }

    ops.multiply(y, z);
    norm_.forward(step, y, y);
    ops.project(y, out_, out);
  }

 private:
  Mamba2(const Loader& loader, const detail::Mamba2Shape& shape)
      : RecurrentMixer{shape.channels(),
                       load_taps(loader, "ssm_conv1d", loader.size("ssm.conv_kernel"), shape.channels()),
                       loader.optional_vector("ssm_conv1d.bias", {shape.channels()}), shape.state_size * shape.inner,
                       loader.state_device<op::SelectiveScan>()},
        shape_(shape),
        in_(loader.split_linear("ssm_in", loader.width(), {shape.inner, shape.channels(), shape.heads})),
        decay_(loader.vector("ssm_a", {shape.heads})),
        step_bias_(loader.vector("ssm_dt.bias", {shape.heads})),
        skip_(loader.vector("ssm_d", {shape.heads})),
        norm_(loader, NormSite{"ssm_norm", shape.inner / shape.groups, shape.groups}),
        out_(loader.linear("ssm_out", shape.inner, loader.width())) {}

  detail::Mamba2Shape shape_;
  std::vector<Linear> in_;
  Vector decay_, step_bias_, skip_;
  Norm norm_;
  Linear out_;
};

template <class Norm>
inline constexpr bool portable<Mamba2<Norm>> = portable<Norm>;
template <class Norm>
inline constexpr bool rolls_back<Mamba2<Norm>> = true;

}  // namespace tfx
