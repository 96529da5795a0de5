#pragma once

#include <concepts>

#include "tfx/backend/operands.hpp"
#include "tfx/policy/loader.hpp"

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

namespace detail {

constexpr bool is_gelu(Elementwise::Kind kind) { return kind == Elementwise::gelu || kind == Elementwise::gelu_tanh; }

/// By its name in transformers.
constexpr std::optional<Elementwise::Kind> activation_named(std::string_view name) {
  if (name == "silu" || name == "swish") return Elementwise::silu;
  if (name == "relu") return Elementwise::relu;
  if (name == "gelu" || name == "gelu_python") return Elementwise::gelu;
  for (const std::string_view form :
       {"gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"}) {
    if (name == form) return Elementwise::gelu_tanh;
  }
  return std::nullopt;
}

/// As `elementwise`, but a GELU takes the form that the key `gelu_tanh` names.
template <class Activation>
Elementwise load_activation(const Loader& loader) {
  constexpr Elementwise own = elementwise<Activation>();
  if (!is_gelu(own.kind)) return own;
  return {loader.get<bool>("gelu_tanh", own.kind == Elementwise::gelu_tanh) ? Elementwise::gelu_tanh
                                                                            : Elementwise::gelu};
}

}  // namespace detail
}  // namespace tfx
