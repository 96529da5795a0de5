#pragma once

#include "tfx/policy/ffn.hpp"
#include "tfx/policy/router.hpp"

namespace tfx {

/// Loads a matrix for each expert, from `NAME_exps` or from the older `NAME.0`, `NAME.1` and so on. Their biases come
/// from `NAME_exps.bias`, if the file has it.
inline Linear load_expert_stack(const Loader& loader, std::string_view name, size_t inputs, size_t outputs,
                                size_t experts) {
  const std::string joined = fmt::format("{}_exps", name);
  std::vector<Tensor> stack;
  if (loader.has(fmt::format("{}.0", name))) {
    // NOLINTNEXTLINE(performance-inefficient-vector-operation): the count is unchecked until its tensors are found
    for (size_t e = 0; e < experts; ++e)
      stack.push_back(loader.tensor(fmt::format("{}.{}", name, e), {inputs, outputs}));
    stack[0] = stack[0].named(fmt::format("blk.{}.{}.weight", loader.layer().value_or(0), joined));
  } else {
    stack = detail::stripes(loader.tensor(joined, {inputs, outputs, experts}), 0, outputs, outputs);
  }
  return {loader.matrix(std::move(stack)), loader.optional_vector(joined + ".bias", {outputs, experts})};
}

/// Loads `expert_count` gated experts whose rows are `width` wide. `ffn_gate_up_exps` may hold both their inputs.
inline Experts load_experts(const Loader& loader, size_t width, const Elementwise& activation) {
  const size_t count = loader.size("expert_count");
  const size_t hidden = loader.size("expert_feed_forward_length",
                                    loader.extent(loader.has("ffn_down.0") ? "ffn_down.0" : "ffn_down_exps", 0));
  const Linear down = load_expert_stack(loader, "ffn_down", hidden, width, count);
  if (!loader.has("ffn_gate_up_exps")) {
    return {load_expert_stack(loader, "ffn_gate", width, hidden, count),
            load_expert_stack(loader, "ffn_up", width, hidden, count), down, activation};
  }

  const Tensor both = loader.tensor("ffn_gate_up_exps", {width, 2 * hidden, count});
  const std::vector<float> biases = loader.has("ffn_gate_up_exps.bias")
                                        ? loader.tensor("ffn_gate_up_exps.bias", {2 * hidden, count}).values()
                                        : std::vector<float>{};
  const auto half = [&](size_t first) {
    std::vector<float> bias(biases.size() / 2);
    for (size_t i = 0; i < bias.size(); ++i) bias[i] = biases[i / hidden * 2 * hidden + first + i % hidden];
    return Linear{loader.matrix(detail::stripes(both, first, hidden, 2 * hidden)),
                  bias.empty() ? Vector{} : loader.keep(std::move(bias))};
  };
  return {half(0), half(hidden), down, activation};
}

namespace detail {

inline void observe_routing(Step& step, const Routing& routing) {
  const size_t rows = routing.choices.size() / routing.per_row;
  const Rows experts = step.scratch(rows, routing.per_row), weights = step.scratch(rows, routing.per_row);
  for (size_t i = 0; i < routing.choices.size(); ++i) {
    experts.data[i] = static_cast<float>(routing.choices[i].expert);
    weights.data[i] = routing.choices[i].weight;
  }
  step.observe("experts", experts);
  step.observe("expert_weights", weights);
}

}  // namespace detail

/// An expert that every row uses: a `GatedFfn` from the `_shexp` tensors.
template <class Activation>
struct SharedExpert : GatedFfn<Activation> {
  explicit SharedExpert(const Loader& loader)
      : GatedFfn<Activation>(loader, "_shexp",
                             loader.size("expert_shared_feed_forward_length", loader.extent("ffn_down_shexp", 0))) {}
};

/// An FFN whose result is multiplied by the scalar sigmoid(`ffn_gate_inp_shexp`·x).
template <class Ffn>
class SigmoidScaled {
 public:
  explicit SigmoidScaled(const Loader& loader)
      : ffn_(loader), gate_(loader.linear("ffn_gate_inp_shexp", loader.width(), 1, Loader::Precision::stored)) {}

  void forward(Step& step, Rows in, Rows out) const {
    const Rows gates = step.scratch(in.count, 1);
    step.ops().project(in, {{&gate_, gates, {Elementwise::sigmoid}}});
    ffn_.forward(step, in, out);
    step.ops().multiply(out, gates);
  }

 private:
  Ffn ffn_;
  Linear gate_;
};

/// A mixture of gated experts, plus the FFN `Shared`, which every row uses. Biases are used where the file has them.
template <class Router, class Activation, class Shared = None>
class Moe {
 public:
  /// The mixture with its experts already chosen.
  struct Routed {
    /// Profiles book its time to the mixture.
    using Policy = Moe;
    const Moe* moe;
    Routing routing;

    void forward(Step& step, Input in, Output out) const { moe->mix(step, step.resolve(in), routing, out); }
  };

  static bool matches(const Loader& loader) { return loader.has("ffn_gate_inp"); }

  explicit Moe(const Loader& loader)
      : used_(loader.size("expert_used_count")),
        router_(loader),
        experts_(load_experts(loader, loader.width(), load_activation<Activation>(loader))),
        shared_(load_shared(loader)) {
    loader.require(used_ <= experts_.down.weight.count, "expert_used_count", "not exceed the number of experts");
  }

  void forward(Step& step, Input in, Output out) const {
    const Rows x = step.resolve(in);
    mix(step, x, routed_by(step, x).routing, out);
  }

  /// Routes on other rows than the experts will read.
  Routed routed_by(Step& step, Rows x) const {
    const Routing routing{step.scratch<Choice>(x.count * used_), used_};
    step.run(portable<Router>, [&] { router_.forward(step, x, routing); });
    if (step.observer() != nullptr) detail::observe_routing(step, routing);
    return {this, routing};
  }

 private:
  static Shared load_shared(const Loader& loader) {
    if constexpr (std::same_as<Shared, None>) {
      return {};
    } else {
      return Shared(loader);
    }
  }

  void mix(Step& step, Rows x, const Routing& routing, Output out) const {
    if constexpr (std::same_as<Shared, None>) {
      step.ops().mix_experts(x, routing, experts_, out);
    } else {
      const Rows common = step.scratch(x.count, x.width);
      step.ops().announce_experts(x, routing, experts_);
      step.run(portable<Shared>, [&] { shared_.forward(step, x, common); });
      step.ops().mix_experts(x, routing, experts_, out);
      step.ops().copy(common, onto(out.rows));
    }
  }

  size_t used_;
  Router router_;
  Experts experts_;
  [[no_unique_address]] Shared shared_;
};

template <class Activation>
inline constexpr bool portable<SharedExpert<Activation>> = true;
template <class Ffn>
inline constexpr bool portable<SigmoidScaled<Ffn>> = portable<Ffn>;
template <class Router, class Activation, class Shared>
inline constexpr bool portable<Moe<Router, Activation, Shared>> = true;

}  // namespace tfx
