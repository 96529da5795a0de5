// Kernels over one row: arithmetic, activations, norms and rotation.

#if defined(TFX_SIMD_ELEMENTWISE) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_ELEMENTWISE
#undef TFX_SIMD_ELEMENTWISE
#else
#define TFX_SIMD_ELEMENTWISE
#endif

#include <cmath>

#include "tfx/backend/cpu/simd/vectors.hpp"

// Needs highway.h first.
#include <hwy/contrib/math/fast_math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

inline void scale(const float* in, float factor, std::span<float> out) {
  for (size_t i = 0, n = out.size(); i < n; i += lanes) {
    store_up_to(hn::Mul(load_up_to(in + i, n - i), hn::Set(f32, factor)), &out[i], n - i);
  }
}

inline void add_scaled(const float* in, float factor, std::span<float> out) {
  for (size_t i = 0, n = out.size(); i < n; i += lanes) {
    store_up_to(hn::MulAdd(load_up_to(in + i, n - i), hn::Set(f32, factor), load_up_to(&out[i], n - i)), &out[i],
                n - i);
  }
}

inline void multiply(const float* factors, std::span<float> out) {
  for (size_t i = 0, n = out.size(); i < n; i += lanes) {
    store_up_to(hn::Mul(load_up_to(factors + i, n - i), load_up_to(&out[i], n - i)), &out[i], n - i);
  }
}

inline void add_product(const float* a, const float* b, std::span<float> out) {
  for (size_t i = 0, n = out.size(); i < n; i += lanes) {
    store_up_to(hn::MulAdd(load_up_to(a + i, n - i), load_up_to(b + i, n - i), load_up_to(&out[i], n - i)), &out[i],
                n - i);
  }
}

/// numerator * sigmoid(x)
HWY_INLINE Floats times_sigmoid(Floats numerator, Floats x) {
  const Floats decay = hn::FastExp<false>(f32, hn::Min(hn::Neg(x), hn::Set(f32, 80)));
  return hn::Div(numerator, hn::Add(decay, hn::Set(f32, 1)));
}

/// cap * tanh(x / cap)
HWY_INLINE Floats soft_cap(Floats x, float cap) {
  return hn::Sub(times_sigmoid(hn::Set(f32, 2 * cap), hn::Mul(x, hn::Set(f32, 2 / cap))), hn::Set(f32, cap));
}

/// x * Φ(x), with the tail of Φ from Abramowitz and Stegun 26.2.17 (absolute error below 7.5e-8).
HWY_INLINE Floats exact_gelu(Floats x) {
  const Floats one = hn::Set(f32, 1);
  const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(f32, 0.2316419F), one));
  Floats series = hn::Zero(f32);
  TFX_UNROLL
  for (const float b : {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = hn::Mul(hn::Add(series, hn::Set(f32, b * 0.39894228F)), t);
  }
  const Floats tail = hn::Mul(series, hn::FastExpMinusOrZero(f32, hn::Mul(hn::Mul(x, x), hn::Set(f32, -0.5F))));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(one, tail)));
}

template <Elementwise::Kind kind>
void activate_as(std::span<float> values, float cap) {
  for (size_t i = 0, n = values.size(); i < n; i += lanes) {
    Floats x = load_up_to(&values[i], n - i);
    if constexpr (kind == Elementwise::silu) x = times_sigmoid(x, x);
    if constexpr (kind == Elementwise::gelu) x = exact_gelu(x);
    if constexpr (kind == Elementwise::relu) x = hn::ZeroIfNegative(x);
    if constexpr (kind == Elementwise::squared_relu) x = hn::Mul(x, hn::ZeroIfNegative(x));
    if constexpr (kind == Elementwise::sigmoid) x = times_sigmoid(hn::Set(f32, 1), x);
    if constexpr (kind == Elementwise::soft_cap) x = soft_cap(x, cap);
    if constexpr (kind == Elementwise::gelu_tanh) {  // (1 + tanh u) / 2 = sigmoid(2u)
      constexpr float slope = 1.5957691216F;         // 2 sqrt(2 / pi)
      x = times_sigmoid(x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(f32, slope * 0.044715F), hn::Set(f32, slope))));
    }
    store_up_to(x, &values[i], n - i);
  }
}

inline void activate(const Elementwise& function, std::span<float> x) {
  switch (function.kind) {
    case Elementwise::identity: return;
    case Elementwise::silu: return activate_as<Elementwise::silu>(x, 0);
    case Elementwise::gelu: return activate_as<Elementwise::gelu>(x, 0);
    case Elementwise::gelu_tanh: return activate_as<Elementwise::gelu_tanh>(x, 0);
    case Elementwise::relu: return activate_as<Elementwise::relu>(x, 0);
    case Elementwise::squared_relu: return activate_as<Elementwise::squared_relu>(x, 0);
    case Elementwise::sigmoid: return activate_as<Elementwise::sigmoid>(x, 0);
    case Elementwise::soft_cap: return activate_as<Elementwise::soft_cap>(x, function.cap);
    case Elementwise::callback: return function.function(x);
    case Elementwise::clamped_swiglu:
    case Elementwise::gated_callback: return;  // Only `gate` is given these.
  }
}

inline void gate(const Elementwise& function, float* gates, std::span<float> ups) {
  if (function.kind == Elementwise::gated_callback) return function.gated_function(gates, ups);
  if (function.kind != Elementwise::clamped_swiglu) {
    activate(function, {gates, ups.size()});
    return multiply(gates, ups);
  }
  const Floats cap = hn::Set(f32, function.cap);
  for (size_t i = 0, n = ups.size(); i < n; i += lanes) {
    const Floats g = hn::Min(load_up_to(gates + i, n - i), cap);
    const Floats u = hn::Add(hn::Clamp(load_up_to(&ups[i], n - i), hn::Neg(cap), cap), hn::Set(f32, function.offset));
    store_up_to(times_sigmoid(hn::Mul(g, u), hn::Mul(g, hn::Set(f32, function.slope))), &ups[i], n - i);
  }
}

inline void normalize(const Normalization& norm, size_t run, const float* in, float* out) {
  const size_t n = norm.width;
  Floats mean = hn::Zero(f32);
  if (norm.centred) {
    for (size_t i = 0; i < n; i += lanes) mean = hn::Add(mean, load_up_to(in + i, n - i));
    mean = hn::Set(f32, hn::ReduceSum(f32, mean) / static_cast<float>(n));
  }
  Floats squares = hn::Zero(f32);
  for (size_t i = 0; i < n; i += lanes) {
    Floats x = hn::Sub(load_up_to(in + i, n - i), mean);
    if (HWY_UNLIKELY(n - i < lanes)) x = hn::IfThenElseZero(hn::FirstN(f32, n - i), x);
    squares = hn::MulAdd(x, x, squares);
  }
  const Floats inverse =
      hn::Set(f32, 1 / std::sqrt(hn::ReduceSum(f32, squares) / static_cast<float>(n) + norm.epsilon));
  const float* weight = norm.weight.data() + (norm.weight.size() > n ? run * n : 0);
  const float* bias = norm.bias.data() + (norm.bias.size() > n ? run * n : 0);
  for (size_t i = 0; i < n; i += lanes) {
    Floats y = hn::Mul(hn::Sub(load_up_to(in + i, n - i), mean), inverse);
    if (!norm.weight.empty()) y = hn::Mul(y, load_up_to(weight + i, n - i));
    if (!norm.bias.empty()) y = hn::Add(y, load_up_to(bias + i, n - i));
    store_up_to(y, out + i, n - i);
  }
}

inline void rotate(const Rotation& rotation, const float* turns, float* head) {
  const size_t pairs = rotation.frequencies.size();
  const float* sines = turns + 2 * pairs;
  float* x = head + rotation.offset;
  for (size_t i = 0, n = rotation.adjacent ? 2 * pairs : pairs; i < n; i += lanes) {
    const Floats first = load_up_to(x + i, n - i);
    const Floats second = rotation.adjacent ? hn::Reverse2(f32, first) : load_up_to(x + pairs + i, n - i);
    const Floats cosine = load_up_to(turns + i, n - i);
    const Floats sine = load_up_to(sines + i, n - i);
    store_up_to(hn::MulAdd(second, sine, hn::Mul(first, cosine)), x + i, n - i);
    if (!rotation.adjacent) store_up_to(hn::NegMulAdd(first, sine, hn::Mul(second, cosine)), x + pairs + i, n - i);
  }
}

inline void to_half(std::span<const float> in, Half* out) {
  const hn::Rebind<hwy::float16_t, decltype(f32)> f16;
  const Floats largest = hn::Set(f32, 65504);
  for (size_t i = 0, n = in.size(); i < n; i += lanes) {
    const Floats x = hn::Clamp(load_up_to(&in[i], n - i), hn::Neg(largest), largest);
    hn::StoreN(hn::DemoteTo(f16, x), f16, reinterpret_cast<hwy::float16_t*>(out + i), n - i);
  }
}

inline void to_levels(std::span<const float> in, int8_t* levels, Half* scales) {
  constexpr float largest = 65000;  // A GPU turns the values back into F16.
  const hn::Rebind<int8_t, decltype(f32)> bytes;
  const Floats top = hn::Set(f32, 127);
  for (size_t first = 0, n = in.size(); first < n; first += KvLayout::block, ++scales) {
    const size_t end = std::min(n, first + KvLayout::block);
    Floats peaks = hn::Zero(f32);
    for (size_t i = first; i < end; i += lanes) peaks = hn::Max(hn::Abs(load_up_to(&in[i], n - i)), peaks);
    *scales = Half::from(std::min(hn::ReduceMax(f32, peaks), largest) / 127);
    const auto step = static_cast<float>(*scales);
    const Floats inverse = hn::Set(f32, step == 0 ? 0 : 1 / step);
    for (size_t i = first; i < end; i += lanes) {
      const Floats x = hn::Clamp(hn::Mul(load_up_to(&in[i], n - i), inverse), hn::Neg(top), top);
      hn::StoreN(hn::DemoteTo(bytes, hn::NearestInt(x)), bytes, levels + i, n - i);
    }
  }
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
