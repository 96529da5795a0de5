#pragma once

// tfx builds two ways from one source. A header `x.hpp` declares; its costly definitions sit in `x-inl.hpp`.
// Header-only, `x.hpp` includes them and they are inline. With TFX_COMPILED, which the `tfx::compiled` target defines,
// each `-inl.hpp` is compiled once into the library.
#ifdef TFX_COMPILED
/// Marks a definition in an `-inl.hpp` file.
#define TFX_INLINE
#else
#define TFX_INLINE inline
#endif

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tfx {

/// The version of the library.
inline constexpr std::string_view version = "0.1.0";

/// An index into a model's vocabulary.
using Token = int32_t;

namespace detail {

static_assert(std::endian::native == std::endian::little && sizeof(size_t) == 8,
              "tfx needs a 64-bit little-endian machine");

constexpr size_t ceil_div(size_t n, size_t step) { return (n + step - 1) / step; }
constexpr size_t round_up(size_t n, size_t step) { return ceil_div(n, step) * step; }

}  // namespace detail
}  // namespace tfx
