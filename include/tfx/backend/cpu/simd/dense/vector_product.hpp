#pragma once

// Dense products in vector registers: `vpdpbusd` for folded bytes, and `vdpbf16ps` for bf16.

#include "tfx/backend/cpu/simd/dense/chunks.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE::dense {

/// Whether the CPU has `vdpbf16ps`, and runs it faster than two F32 multiplications. Zen 4 and 5 do, and Intel's do
/// not.
inline bool has_fast_bfloat_dot() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid(0, &eax, &ebx, &ecx, &edx) == 0 || ebx != signature_AMD_ebx) return false;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVX512BF16) != 0;
}

/// The driver of dense products that runs them in tiles of up to 6 tokens by 4 panels, which fill AVX-512's registers.
struct OnVectors {
  template <Form form>
  static HWY_NOINLINE void multiply(const Product<form>& product) {
    static_assert(form.planes() == 1 && form.block == chunk_columns && form.low != WeightType::int8);
    const size_t tokens = product.inputs.size();
    Chunk<form> chunks[panels];
    for (Cursor<form, panels> place{&product, 0, product.begin}; !place.done(); place = place.after(1)) {
      const size_t steps = place.steps();
      for (size_t p = 0; p < panels; ++p) {
        for (size_t step = 0; step < steps; ++step) product.expand(place.packed(p), step, chunks[p]);
      }
      Prefetcher<panels> prefetcher(place.after(1), ceil_div(tokens, max_tokens) * steps);
      size_t token = 0;
      for (; token + 4 < tokens; token += max_tokens) tile<max_tokens>(place, chunks, token, prefetcher);
      for (; token < tokens; token += 2) tile<2>(place, chunks, token, prefetcher);
    }
  }

 private:
  static constexpr size_t panels = 4, max_tokens = 6;

  template <WeightType type>
  static HWY_INLINE Ints add_products(Ints sums, Octets weights, Ints inputs) {
    if constexpr (type == WeightType::bfloat) {
      asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(inputs.raw));  // The target lacks it.
    } else {
      sums = hn::SumOfMulQuadAccumulate(i32, weights, hn::BitCast(i8, inputs), sums);
      pin(sums);
    }
    return sums;
  }

  /// Adds a chunk's share to the results of `tokens` tokens. If one is lacking, the last is done twice.
  template <size_t tokens, Form form>
  static HWY_NOINLINE void tile(const Cursor<form, panels>& place, const Chunk<form>* chunks, size_t first,
                                Prefetcher<panels>& prefetcher) {
    constexpr bool is_float = form.low == WeightType::bfloat;
    constexpr size_t step_vectors = form.step_vectors();
    const Product<form>& product = *place.product;
    const size_t values_at = product.layout.values + place.column * form.value_bytes(), steps = place.steps();
    const size_t factors_at =
        product.layout.factors + place.column / form.block * product.layout.factor_bytes_per_block;
    size_t rows[tokens];
    const std::byte* values[tokens];
    Sized<Ints> sums[tokens][panels];
    TFX_UNROLL
    for (size_t t = 0; t < tokens; ++t) {
      rows[t] = std::min(first + t, product.inputs.size() - 1);
      const std::byte* input = product.inputs[rows[t]];
      values[t] = input + values_at;
      // Bytes are 128 too large.
      const Ints start = is_float ? hn::Zero(i32) : hn::Neg(hn::ShiftLeft<7>(broadcast_word(input + factors_at + 4)));
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) sums[t][p] = start;
    }

    for (size_t step = 0; step < steps; ++step) {
      prefetcher.fetch_part();
#pragma GCC unroll 2
      for (size_t v = 0; v < step_vectors; ++v) {
        Sized<Octets> weights[panels];
        TFX_UNROLL
        for (size_t p = 0; p < panels; ++p) weights[p] = chunks[p].weights[0][step][v];
        TFX_UNROLL
        for (size_t t = 0; t < tokens; ++t) {
          const Ints x = broadcast_word(values[t] + 4 * (step * step_vectors + v));
          TFX_UNROLL
          for (size_t p = 0; p < panels; ++p) sums[t][p] = add_products<form.low>(sums[t][p], weights[p], x);
        }
      }
    }

    // All results are read before any is written, because a token or a panel may be here twice.
    const bool starts = place.is_first();
    float* const out = product.out;
    const size_t stride = product.panels * lanes;
    size_t offsets[panels];
    TFX_UNROLL
    for (size_t p = 0; p < panels; ++p) offsets[p] = place.panel_at(p) * lanes;
    TFX_UNROLL
    for (size_t t = 0; t < tokens; ++t) {
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) {
        const Floats before = starts ? hn::Zero(f32) : hn::Load(f32, out + rows[t] * stride + offsets[p]);
        if constexpr (is_float) {
          sums[t][p] = hn::BitCast(i32, hn::Add(before, hn::BitCast(f32, sums[t][p])));
        } else {
          const std::byte* factors = values[t] - values_at + factors_at;
          sums[t][p] = hn::BitCast(i32, add_block(before, sums[t][p], chunks[p].scales[0], factors));
        }
      }
    }
    TFX_UNROLL
    for (size_t t = 0; t < tokens; ++t) {
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p)
        hn::Store(hn::BitCast(f32, sums[t][p]), f32, out + rows[t] * stride + offsets[p]);
    }
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();
