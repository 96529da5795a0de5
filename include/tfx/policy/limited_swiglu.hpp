#pragma once

#include "tfx/policy/activation.hpp"
#include "tfx/policy/composition.hpp"

namespace tfx {

/// SwiGLU with a limit from the file: silu(min(gate, limit)) * clamp(up, -limit, limit). The limit is `key`, or else
/// that of the routed experts, `swiglu_clamp_exp`. With none, or with 0, it is plain SwiGLU.
template <Name key = "swiglu_clamp_exp">
struct LimitedSwiglu {
  static constexpr Elementwise fused{.kind = Elementwise::clamped_swiglu};

  static void configure(const Loader& loader, Elementwise& function) {
    const std::string_view stated = loader.find<float>(key) ? std::string_view(key) : "swiglu_clamp_exp";
    if (loader.get<float>(stated, 0) == 0) {
      function = Silu::fused;
    } else {
      function.cap = loader.positive(stated);
    }
  }
};

}  // namespace tfx
