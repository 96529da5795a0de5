#pragma once

// AMX's instructions in scalar code, after the pseudocode and the exceptions in Intel's manual.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <stdexcept>
#include <tfx/backend/cpu/amx.hpp>
#include <tfx/core/half.hpp>
#include <vector>

namespace test {

/// A stand-in for `tfx::detail::Amx`. It throws wherever the processor would fault, and for any access to memory that
/// is neither on the stack nor within one of the `readable` ranges.
class ScalarTiles {
 public:
  using TileConfig = tfx::detail::TileConfig;
  using WeightType = tfx::detail::WeightType;

  /// One thread's registers, and what a test lets it touch.
  struct State {
    std::array<uint8_t, 64> config{};
    std::array<std::array<std::array<uint8_t, 64>, 16>, 8> data{};
    std::vector<std::span<const std::byte>> readable;
    uintptr_t stack_end = 0;  ///< The frames of the kernels lie below it. If it is 0, no bounds are checked.
    size_t products = 0;      ///< tile multiplications so far
  };

  static State& state() {
    thread_local State own;
    return own;
  }

  static TileConfig configuration() { return std::bit_cast<TileConfig>(state().config); }

  static void configure(const TileConfig& config) {
    // The offsets are the manual's, so they check the struct too.
    const auto bytes = std::bit_cast<std::array<uint8_t, 64>>(config);
    require(bytes[0] <= 1, "no such palette");
    release();
    if (bytes[0] == 0) return;
    for (size_t i = 1; i < bytes.size(); ++i) {
      require(bytes[i] == 0 || (i >= 16 && i < 32) || (i >= 48 && i < 56), "a reserved byte or the start row is set");
    }
    state().config = bytes;
    for (size_t tile = 0; tile < 8; ++tile) {
      require(rows(tile) <= 16 && row_bytes(tile) <= 64, "a tile is too large");
      require((rows(tile) == 0) == (row_bytes(tile) == 0), "a tile is half configured");
    }
  }

  static void release() {
    state().config = {};
    state().data = {};
  }

  template <int tile>
  static void zero() {
    require_usable(tile);
    state().data[tile] = {};
  }

  template <int tile, bool streamed = false>
  static void load(const void* from, ptrdiff_t stride) {
    load_rows(tile, static_cast<const std::byte*>(from), stride);
  }

  template <int tile>
  static void store(void* to, ptrdiff_t stride) {
    store_rows(tile, static_cast<std::byte*>(to), stride);
  }

  template <WeightType type, int sums, int inputs, int weights>
  static void multiply() {
    multiply_rows(type, sums, inputs, weights);
  }

 private:
  static void require(bool condition, const char* otherwise) {
    if (!condition) throw std::logic_error(otherwise);
  }

  static size_t rows(size_t tile) { return state().config[48 + tile]; }
  static size_t row_bytes(size_t tile) { return state().config[16 + 2 * tile] + 256U * state().config[17 + 2 * tile]; }

  static void require_usable(size_t tile) {
    require(state().config[0] == 1, "this thread has no tile configuration");
    require(tile < 8 && rows(tile) > 0, "the tile is not configured");
    require(row_bytes(tile) % 4 == 0, "a tile's rows are not whole words");
  }

  static bool is_within(const void* at, size_t bytes, uintptr_t begin, uintptr_t end) {
    const auto address = reinterpret_cast<uintptr_t>(at);
    return address >= begin && address + bytes <= end;
  }

  /// Whether a kernel may read and write here. AddressSanitizer may move frames to the heap, and checks them by itself.
  static bool is_own(const void* at, size_t bytes) {
    if constexpr (TFX_SANITIZED != 0) return true;
    const uintptr_t end = state().stack_end;
    return end == 0 || is_within(at, bytes, reinterpret_cast<uintptr_t>(__builtin_frame_address(0)), end);
  }

  [[gnu::noinline]] static void load_rows(size_t tile, const std::byte* from, ptrdiff_t stride) {
    require_usable(tile);
    state().data[tile] = {};
    for (size_t row = 0; row < rows(tile); ++row) {
      const std::byte* at = from + static_cast<ptrdiff_t>(row) * stride;
      const auto holds_it = [&](std::span<const std::byte> range) {
        const auto begin = reinterpret_cast<uintptr_t>(range.data());
        return is_within(at, row_bytes(tile), begin, begin + range.size());
      };
      require(is_own(at, row_bytes(tile)) || std::ranges::any_of(state().readable, holds_it),
              "a load is out of bounds");
      std::memcpy(state().data[tile][row].data(), at, row_bytes(tile));
    }
  }

  [[gnu::noinline]] static void store_rows(size_t tile, std::byte* to, ptrdiff_t stride) {
    require_usable(tile);
    for (size_t row = 0; row < rows(tile); ++row) {
      std::byte* at = to + static_cast<ptrdiff_t>(row) * stride;
      require(is_own(at, row_bytes(tile)), "a store is out of bounds");
      std::memcpy(at, state().data[tile][row].data(), row_bytes(tile));
    }
  }

  static float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? 0 : value; }
  static float bfloat_at(const uint8_t* bytes) {
    return flushed(static_cast<float>(tfx::detail::BFloat{static_cast<uint16_t>(bytes[0] | bytes[1] << 8)}));
  }

  [[gnu::noinline]] static void multiply_rows(WeightType type, size_t c, size_t a, size_t b) {
    for (const size_t tile : {c, a, b}) require_usable(tile);
    require(c != a && c != b && a != b, "a tile is named twice");
    require(rows(c) == rows(a) && row_bytes(c) == row_bytes(b) && row_bytes(a) == 4 * rows(b), "the shapes disagree");
    ++state().products;
    auto& data = state().data;
    const size_t depth = rows(b);
    for (size_t m = 0; m < rows(c); ++m) {
      for (size_t n = 0; n < row_bytes(c); n += 4) {
        uint32_t word = 0;
        std::memcpy(&word, &data[c][m][n], sizeof word);
        std::array<float, 2> halves{};  // The even and the odd columns are summed apart.
        for (size_t k = 0; k < depth; ++k) {
          const uint8_t *x = &data[a][m][4 * k], *w = &data[b][k][n];
          for (size_t i = 0; type == WeightType::bfloat && i < 2; ++i) {
            halves[i] = flushed(std::fma(bfloat_at(x + 2 * i), bfloat_at(w + 2 * i), halves[i]));
          }
          for (size_t i = 0; type != WeightType::bfloat && i < 4; ++i) {
            word += static_cast<uint32_t>(static_cast<int8_t>(x[i]) *
                                          (type == WeightType::int8 ? static_cast<int8_t>(w[i]) : w[i]));
          }
        }
        if (type == WeightType::bfloat) {
          word = std::bit_cast<uint32_t>(flushed(std::bit_cast<float>(word) + flushed(halves[0] + halves[1])));
        }
        std::memcpy(&data[c][m][n], &word, sizeof word);
      }
    }
  }
};

}  // namespace test
