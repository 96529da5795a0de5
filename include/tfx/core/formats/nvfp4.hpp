#ifndef TFX_FORMAT_NVFP4
#define TFX_FORMAT_NVFP4

#include "tfx/core/formats/own_layout.hpp"

namespace tfx::detail {

/// A block of FP4 values, with a scale in E4M3 for each 16. A scale has no sign, and its NaN counts as 0.
/// Moved into an F16, a scale has 1/256 of its value, and the levels are doubled, so d is always 128.
struct NVFP4 {
  static constexpr uint32_t id = 40;
  static constexpr std::string_view name = "NVFP4";
  static constexpr size_t weights = 64;
  static constexpr IntegerLevels levels{.group = 16, .lowest = -12, .highest = 12, .float_scales = true};
  Bytes<4> scales;
  Bytes<32> codes;  // Byte j of a group has weight j in its low nibble, and weight j + 8 in its high one.

  /// The words are the codes and the bytes are the scales, both in their stored order.
  using Fields = LaneFields<8, 0, 4>;

  Fields repack() const {
    Fields fields{std::bit_cast<std::array<uint32_t, 8>>(codes), {}, scales};
    for (uint8_t& scale : fields.bytes) scale = scale == 0x7F ? 0 : scale & 0x7F;
    return fields;
  }

  static void dequantize(const Fields& fields, float* out) {
    for (size_t g = 0; g < 4; ++g) {
      const float step = 128 * static_cast<float>(Half{static_cast<uint16_t>(fields.bytes[g] << 7)});
      for (size_t i = 0; i < 16; ++i) {
        const uint32_t code = fields.words[2 * g + i / 4 % 2] >> (i % 4 * 8 + i / 8 * 4) & 15;
        out[16 * g + i] = step * static_cast<float>(fp4_levels[code]);
      }
    }
  }
};

}  // namespace tfx::detail

#endif

#ifdef TFX_FORMAT_DECODERS
namespace tfx::detail::HWY_NAMESPACE {

template <>
struct Decoder<NVFP4> {
  template <int bias>
  static HWY_INLINE void levels(PanelBlock<NVFP4> block, size_t run, RunLevels& out) {
    TFX_UNROLL
    for (size_t quad = 0; quad < 8; ++quad) {
      const Ints word = block.words(4 * run + quad / 4 * 2 + quad % 2);
      const Ints codes = quad % 4 < 2 ? word : hn::ShiftRight<4>(word);
      out[quad] = look_up_nibbles(biased<fp4_levels, bias>, hn::BitCast(u8, codes));
    }
  }
  static HWY_INLINE Floats scales(PanelBlock<NVFP4> block, size_t group) {
    const auto moved =
        hn::ShiftLeft<7>(load_widened<uint8_t>(hn::Rebind<uint16_t, decltype(f32)>(), block.bytes(group)));
    return hn::PromoteTo(f32, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(f32)>(), moved));
  }
  static HWY_INLINE Floats d(PanelBlock<NVFP4> /*block*/) { return hn::Set(f32, 128); }
};

}  // namespace tfx::detail::HWY_NAMESPACE
#endif
