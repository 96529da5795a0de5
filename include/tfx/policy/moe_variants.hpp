#pragma once

// Mixtures of experts that differ from `Moe` in what the router or the experts read.

#include "tfx/backend/operations/choices.hpp"
#include "tfx/policy/moe.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx {

/// A router that normalises its input, with the tensor `ffn_gate_inp_norm`, and divides it by the root of its width.
/// It then multiplies the weights that `Router` gives by each expert's entry in `expert_scales`, if the file has that.
template <class Norm, class Router>
class NormedRouter {
 public:
  explicit NormedRouter(const Loader& loader)
      : norm_(loader, NormSite{"ffn_gate_inp_norm", loader.width()}),
        router_(loader),
        scales_(loader.optional_vector("expert_scales", {loader.size("expert_count")})) {}

  void forward(Step& step, Rows in, Routing out) const {
    const Rows x = step.scratch(in.count, in.width);
    norm_.forward(step, in, x);
    step.ops().copy(x, x, 1 / std::sqrt(static_cast<float>(x.width)));
    router_.forward(step, x, out);
    if (!scales_.empty()) step.ops().run(op::ScaleChoices{scales_, out});
  }

 private:
  Norm norm_;
  Router router_;
  Vector scales_;
};

/// A `Moe` whose experts read their input under a norm with this tensor, while its router reads it as it is.
template <Name tensor, class Norm, class Mixture>
class RouteBeforeNorm {
 public:
  explicit RouteBeforeNorm(const Loader& loader) : norm_(loader, NormSite{tensor, loader.width()}), mixture_(loader) {}

  void forward(Step& step, Input in, Output out) const {
    const Rows x = step.resolve(in);
    mixture_.routed_by(step, x).forward(step, normed(step, norm_, x), out);
  }

 private:
  Norm norm_;
  Mixture mixture_;
};

/// A mixture whose routing weights multiply each expert's input, not its result: the sum of expert(weight * x).
template <class Router, class Activation>
class InputWeightedMoe {
 public:
  explicit InputWeightedMoe(const Loader& loader)
      : used_(loader.size("expert_used_count")),
        router_(loader),
        experts_(load_experts(loader, loader.width(), load_activation<Activation>(loader))) {
    loader.require(used_ <= experts_.down.weight.count, "expert_used_count", "not exceed the number of experts");
  }

  void forward(Step& step, Input in, Output out) const {
    const Rows x = step.resolve(in);
    const Routing routing{step.scratch<Choice>(x.count * used_), used_};
    step.run(portable<Router>, [&] { router_.forward(step, x, routing); });
    if (step.observer() != nullptr) detail::observe_routing(step, routing);

    // Each choice gets a row of its own, and the experts see a step with one choice for each row.
    const Rows copies = step.scratch(x.count, used_ * x.width), by_choice = copies.split(x.width);
    const Rows weights = step.scratch(by_choice.count, 1);
    for (size_t i = 0; i < used_; ++i) step.ops().copy(x, copies.columns(i * x.width, x.width));
    step.ops().run(op::TakeWeights{routing, weights});
    step.ops().multiply(by_choice, weights);
    step.ops().mix_experts(by_choice, {routing.choices, 1}, experts_, by_choice);
    step.ops().run(op::Weigh{by_choice, routing, out});
  }

 private:
  size_t used_;
  Router router_;
  Experts experts_;
};

template <class Norm, class Router>
inline constexpr bool portable<NormedRouter<Norm, Router>> = portable<Norm> && portable<Router>;
template <Name tensor, class Norm, class Mixture>
inline constexpr bool portable<RouteBeforeNorm<tensor, Norm, Mixture>> = portable<Norm> && portable<Mixture>;
template <class Router, class Activation>
inline constexpr bool portable<InputWeightedMoe<Router, Activation>> = true;

}  // namespace tfx
