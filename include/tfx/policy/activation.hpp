#pragma once

#include <concepts>

#include "tfx/backend/operands.hpp"

namespace tfx {

/// Either `static float apply(float)`, which may be called from several threads at once, or a `fused` description that
/// the backend has a kernel for.
template <class P>
concept ActivationPolicy = std::same_as<decltype(P::fused), const Elementwise> || requires(float x) {
  { P::apply(x) } -> std::convertible_to<float>;
};

struct Silu {
  static constexpr Elementwise fused{Elementwise::silu};
};

/// The exact form, with erf.
struct Gelu {
  static constexpr Elementwise fused{Elementwise::gelu};
};

struct GeluTanh {
  static constexpr Elementwise fused{Elementwise::gelu_tanh};
};

struct Relu {
  static constexpr Elementwise fused{Elementwise::relu};
};

/// An activation policy in the form that `Ops` takes.
template <class Activation>
constexpr Elementwise elementwise() {
  if constexpr (requires { Activation::fused; }) {
    return Activation::fused;
  } else {
    return {.kind = Elementwise::callback, .function = [](std::span<float> tile) {
              for (float& x : tile) x = static_cast<float>(Activation::apply(x));
            }};
  }
}

}  // namespace tfx
