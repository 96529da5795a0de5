#pragma once

#include "tfx/policy/moe.hpp"

namespace tfx {

/// A mixture of experts without gates, each of them down(activation(up(x))), plus an `Mlp` from the `_shexp` tensors
/// that every row uses. If the file has `moe_latent_size`, the routed experts work in a space of that width, between
/// `ffn_latent_down` and `ffn_latent_up`. The router and the shared expert still read the whole row.
template <class Router, class Activation>
class MlpMoe {
 public:
  static bool matches(const Loader& loader) { return loader.has("ffn_gate_inp"); }

  explicit MlpMoe(const Loader& loader)
      : used_(loader.size("expert_used_count")),
        router_(loader),
        activation_(load_activation<Activation>(loader)),
        shared_(loader, "_shexp",
                loader.size("expert_shared_feed_forward_length", loader.extent("ffn_down_shexp", 0))) {
    const size_t count = loader.size("expert_count"), hidden = loader.size("expert_feed_forward_length");
    loader.require(used_ <= count, "expert_used_count", "not exceed the number of experts");
    size_t width = loader.width();
    if (loader.get<size_t>("moe_latent_size", 0) != 0) {
      width = loader.size("moe_latent_size");
      latent_ = Latent{loader.linear("ffn_latent_down", loader.width(), width),
                       loader.linear("ffn_latent_up", width, loader.width())};
    }
    up_ = load_expert_stack(loader, "ffn_up", width, hidden, count);
    down_ = load_expert_stack(loader, "ffn_down", hidden, width, count);
  }

  void forward(Step& step, Input in, Output out) const {
    Ops& ops = step.ops();
    const Rows x = step.resolve(in);
    const Routing routing{step.scratch<Choice>(x.count * used_), used_};
    step.run(portable<Router>, [&] { router_.forward(step, x, routing); });
    if (step.observer() != nullptr) detail::observe_routing(step, routing);

    const Rows inputs = latent_ ? step.scratch(x.count, up_.weight.columns) : x;
    if (latent_) ops.project(x, latent_->down, inputs);
    const Rows hidden = step.scratch(routing.choices.size(), up_.weight.rows);
    const Rows results = step.scratch(routing.choices.size(), down_.weight.rows);
    ops.project_experts(inputs, routing, up_, hidden);
    ops.activate(activation_, hidden);
    ops.project_experts(hidden, routing, down_, results);

    shared_.forward(step, x, out);  // This comes after all else that reads x, because `out` may be the same rows.
    ops.run(op::Weigh{results, routing, latent_ ? Output(inputs) : onto(out.rows)});
    if (latent_) ops.project(inputs, latent_->up, onto(out.rows));
  }

 private:
  struct Latent {
    Linear down, up;
  };

  size_t used_;
  Router router_;
  Elementwise activation_;
  Mlp<Activation> shared_;
  std::optional<Latent> latent_;
  Linear up_, down_;
};

template <class Router, class Activation>
inline constexpr bool portable<MlpMoe<Router, Activation>> = true;

}  // namespace tfx
