#pragma once

#include <concepts>

#include "tfx/backend/operands.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

namespace detail {

template <class P>
concept FusedActivation = std::same_as<decltype(P::fused), const Elementwise>;
template <class P>
concept AppliesToOne = requires(float x) {
  { P::apply(x) } -> std::convertible_to<float>;
};
template <class P>
concept AppliesToTwo = requires(float gate, float up) {
  { P::apply(gate, up) } -> std::convertible_to<float>;
};

}  // namespace detail

/// An activation has one of three members. Each `apply` may be called from several threads at once.
/// - `static float apply(float x)`. In a gated FFN, its result multiplies the up value.
/// - `static float apply(float gate, float up)`, for gated FFNs, gives the whole hidden value.
/// - `static constexpr Elementwise fused` names a function that the backend has a kernel for.
///
/// An optional `static void configure(const Loader&, Elementwise&)` takes a fused function's constants from the file.
template <class P>
concept ActivationPolicy = detail::FusedActivation<P> || detail::AppliesToOne<P> || detail::AppliesToTwo<P>;

/// An activation that sees both the gate and the up value.
template <class P>
concept GatedActivation = (detail::FusedActivation<P> && P::fused.sees_up()) ||
                          (!detail::FusedActivation<P> && !detail::AppliesToOne<P> && detail::AppliesToTwo<P>);

/// x * sigmoid(x)
struct Silu {
  static constexpr Elementwise fused{Elementwise::silu};
};

/// The exact form, with erf.
struct Gelu {
  static constexpr Elementwise fused{Elementwise::gelu};
};

/// GELU's approximation by tanh, which transformers calls `gelu_new` and `gelu_pytorch_tanh`.
struct GeluTanh {
  static constexpr Elementwise fused{Elementwise::gelu_tanh};
};

/// max(x, 0)
struct Relu {
  static constexpr Elementwise fused{Elementwise::relu};
};

/// max(x, 0)²
struct SquaredRelu {
  static constexpr Elementwise fused{Elementwise::squared_relu};
};

/// gpt-oss's activation: g * sigmoid(1.702 g) * (u + 1), where g = min(gate, 7) and u = clamp(up, -7, 7).
struct ClampedSwiglu {
  static constexpr Elementwise fused{.kind = Elementwise::clamped_swiglu, .cap = 7, .slope = 1.702F, .offset = 1};
};

/// An activation policy in the form that `Ops` takes.
template <class Activation>
constexpr Elementwise elementwise() {
  if constexpr (requires { Activation::fused; }) {
    return Activation::fused;
  } else if constexpr (GatedActivation<Activation>) {
    return {.kind = Elementwise::gated_callback, .gated_function = [](const float* gates, std::span<float> ups) {
              for (size_t i = 0; i < ups.size(); ++i) ups[i] = static_cast<float>(Activation::apply(gates[i], ups[i]));
            }};
  } else {
    return {.kind = Elementwise::callback, .function = [](std::span<float> tile) {
              for (float& x : tile) x = static_cast<float>(Activation::apply(x));
            }};
  }
}

namespace detail {

constexpr bool is_gelu(Elementwise::Kind kind) { return kind == Elementwise::gelu || kind == Elementwise::gelu_tanh; }

/// Finds an activation by its name in transformers.
constexpr std::optional<Elementwise::Kind> activation_named(std::string_view name) {
  if (name == "silu" || name == "swish") return Elementwise::silu;
  if (name == "relu") return Elementwise::relu;
  if (name == "relu2") return Elementwise::squared_relu;
  if (name == "gelu" || name == "gelu_python") return Elementwise::gelu;
  for (const std::string_view form :
       {"gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"}) {
    if (name == form) return Elementwise::gelu_tanh;
  }
  return std::nullopt;
}

}  // namespace detail

/// The same as `elementwise`, but as the file configures it. A GELU takes the form that the key `gelu_tanh` names.
template <class Activation>
Elementwise load_activation(const Loader& loader) {
  Elementwise function = elementwise<Activation>();
  if (detail::is_gelu(function.kind)) {
    const bool with_tanh = loader.get<bool>("gelu_tanh", function.kind == Elementwise::gelu_tanh);
    function.kind = with_tanh ? Elementwise::gelu_tanh : Elementwise::gelu;
  }
  if constexpr (requires { &Activation::configure; }) Activation::configure(loader, function);
  return function;
}

}  // namespace tfx
