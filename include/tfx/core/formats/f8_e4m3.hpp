#ifndef TFX_FORMAT_F8_E4M3
#define TFX_FORMAT_F8_E4M3

#include "tfx/core/formats/own_layout.hpp"

namespace tfx::detail {

/// A float of one byte: a sign, four bits of exponent and three of mantissa. It has no infinity, and the magnitude 0x7F
/// is NaN. Any other magnitude, moved into an F16, gives 1/256 of its value there, even if it is subnormal.
struct F8_E4M3 {
  static constexpr uint32_t id = 43;
  static constexpr std::string_view name = "F8_E4M3";
  static constexpr size_t weights = 1;
  uint8_t bits;

  using Fields = LaneFields<0, 0, 1>;

  Fields repack() const { return {{}, {}, {bits}}; }

  static void dequantize(const Fields& fields, float* out) {
    const unsigned sign = fields.bytes[0] & 0x80U, magnitude = fields.bytes[0] & 0x7FU;
    const Half moved{static_cast<uint16_t>(sign << 8 | (magnitude == 0x7F ? 0x7F80 : magnitude << 7))};
    *out = 256 * static_cast<float>(moved);
  }
};

}  // namespace tfx::detail

#endif

#ifdef TFX_FORMAT_DECODERS
namespace tfx::detail::HWY_NAMESPACE {

template <>
struct Decoder<F8_E4M3> {
  static HWY_INLINE Floats weights(PanelBlock<F8_E4M3> block, size_t /*column*/) {
    const hn::Rebind<int16_t, decltype(f32)> shorts;
    const auto moved = hn::ShiftLeft<7>(load_widened<int8_t>(shorts, block.bytes(0)));
    // Bit 14 holds a second copy of the sign. It has to be set for NaN alone, whose magnitude carries into it here.
    const auto carried = hn::And(hn::Add(moved, hn::Set(shorts, 0x80)), hn::Set(shorts, 0x4000));
    const auto halves = hn::BitCast(hn::Rebind<hwy::float16_t, decltype(f32)>(), hn::Xor(moved, carried));
    const Floats values = hn::Mul(hn::PromoteTo(f32, halves), hn::Set(f32, 256));
    if constexpr (HWY_TARGET != HWY_SSE2) return values;
    // SSE2 emulates the conversion, and takes NaN for a large number.
    return hn::IfThenElse(hn::Gt(hn::Abs(values), hn::Set(f32, 448)), hn::NaN(f32), values);
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE
#endif
