#pragma once

#include "tfx/policy/activation.hpp"
#include "tfx/policy/branch.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

/// Maps each row on its own, without state.
template <class P>
concept FfnPolicy = std::constructible_from<P, const Loader&> && Branch<P>;

/// down(activation(up(x)))
template <class Activation>
class Mlp {
 public:
  explicit Mlp(const Loader& loader)
      : Mlp(loader, "", loader.size("feed_forward_length", loader.extent("ffn_down", 0))) {}

  /// From the tensors whose names end in `suffix`.
  Mlp(const Loader& loader, std::string_view suffix, size_t hidden)
      : up_(loader.linear(fmt::format("ffn_up{}", suffix), loader.width(), hidden)),
        down_(loader.linear(fmt::format("ffn_down{}", suffix), hidden, loader.width())),
        activation_(load_activation<Activation>(loader)) {}

  void forward(Step& step, Input in, Output out) const {
    const Rows hidden = step.scratch(in.rows.count, up_.weight.rows);
    step.ops().project(in, {{&up_, hidden, activation_}});
    step.ops().project(hidden, down_, out);
  }

 private:
  Linear up_, down_;
  Elementwise activation_;
};

/// down(activation(gate(x)) * up(x)). Without `ffn_gate`, `ffn_up` holds the gate's rows and then its own.
template <class Activation>
class GatedFfn {
 public:
  explicit GatedFfn(const Loader& loader)
      : GatedFfn(loader, "", loader.size("feed_forward_length", loader.extent("ffn_down", 0))) {}

  /// From the tensors whose names end in `suffix`.
  GatedFfn(const Loader& loader, std::string_view suffix, size_t hidden)
      : activation_(load_activation<Activation>(loader)) {
    const auto name = [&](std::string_view part) { return fmt::format("ffn_{}{}", part, suffix); };
    if (!loader.has(name("gate")) && loader.extent(name("up"), 1) == 2 * hidden) {
      const std::vector<Linear> parts = loader.split_linear(name("up"), loader.width(), {hidden, hidden});
      gate_ = parts[0];
      up_ = parts[1];
    } else {
      gate_ = loader.linear(name("gate"), loader.width(), hidden);
      up_ = loader.linear(name("up"), loader.width(), hidden);
    }
    down_ = loader.linear(name("down"), hidden, loader.width());
  }

  void forward(Step& step, Input in, Output out) const {
    const Rows hidden = step.scratch(in.rows.count, up_.weight.rows);
    step.ops().project_gated(in, gate_, up_, activation_, hidden);
    step.ops().project(hidden, down_, out);
  }

 private:
  Linear gate_, up_, down_;
  Elementwise activation_;
};

template <class Activation>
inline constexpr bool portable<Mlp<Activation>> = true;
template <class Activation>
inline constexpr bool portable<GatedFfn<Activation>> = true;

}  // namespace tfx
