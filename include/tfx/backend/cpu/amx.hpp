#pragma once

// Intel's Advanced Matrix Extensions on x86-64 Linux: the instructions, and the permission to run them.
//
// They are inline assembly. That needs no compiler flag, and GCC 12's intrinsics do not declare the memory they read.

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace tfx::detail {

/// The shapes of a thread's eight tiles, as `ldtilecfg` reads them. Palette 0 means that the tiles are not in use.
struct alignas(64) TileConfig {
  static constexpr size_t max_rows = 16, max_row_bytes = 64;

  uint8_t palette = 0, start_row = 0;
  std::array<uint8_t, 14> reserved{};
  std::array<uint16_t, 16> row_bytes{};
  std::array<uint8_t, 16> rows{};

  void shape(std::initializer_list<size_t> tiles, size_t row_count, size_t bytes) {
    palette = 1;
    for (const size_t tile : tiles) {
      rows[tile] = static_cast<uint8_t>(row_count);
      row_bytes[tile] = static_cast<uint16_t>(bytes);
    }
  }
};
static_assert(sizeof(TileConfig) == 64 && offsetof(TileConfig, row_bytes) == 16 && offsetof(TileConfig, rows) == 48);

/// The type of the weights in a product. Bytes multiply signed bytes into int32, and bf16 multiplies bf16 into floats.
enum class WeightType : uint8_t { int8, uint8, bfloat };

/// The tile instructions. Kernels take them as a policy, so that tests can run the same code without the hardware.
struct Amx {
  // NOLINTBEGIN(bugprone-branch-clone): the check does not read assembly
  static TileConfig configuration() {
    TileConfig config;
    asm volatile("sttilecfg %0" : "=m"(config));
    return config;
  }
  static void configure(const TileConfig& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
  static void release() { asm volatile("tilerelease"); }

  template <int tile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "n"(tile));
  }

  /// `stride` is the bytes from one row to the next. Rows that are `streamed` do not displace others from L1.
  template <int tile, bool streamed = false>
  static void load(const void* from, ptrdiff_t stride) {
    if constexpr (streamed) {
      asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "n"(tile) : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "n"(tile) : "memory");
    }
  }

  template <int tile>
  static void store(void* to, ptrdiff_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "n"(tile) : "memory");
  }

  /// Adds to word n of row m of `sums` the dot product of row m of `inputs` with the words n of all rows of `weights`.
  template <WeightType type, int sums, int inputs, int weights>
  static void multiply() {
    if constexpr (type == WeightType::int8) {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(sums), "n"(inputs), "n"(weights));
    } else if constexpr (type == WeightType::uint8) {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(sums), "n"(inputs), "n"(weights));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(sums), "n"(inputs), "n"(weights));
    }
  }
  // NOLINTEND(bugprone-branch-clone)
};

/// A guard that gives the calling thread's tiles their shapes, and at its end the ones that they had. Other libraries
/// configure a thread only once, and tiles that stay in use make every switch of threads dearer.
template <class Tiles>
class TileScope {
 public:
  explicit TileScope(const TileConfig& config) : before_(Tiles::configuration()) { Tiles::configure(config); }
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;
  ~TileScope() { before_.palette == 0 ? Tiles::release() : Tiles::configure(before_); }

 private:
  TileConfig before_;
};

/// The numbers of the tiles' two parts of the processor's saved state.
inline constexpr unsigned long tile_config_state = 17, tile_data_state = 18;

/// Whether the CPU has AMX for bytes and bf16, and Linux can save its state. Asking this changes nothing.
inline bool amx_is_offered() {
  constexpr unsigned bf16_tile_and_int8 = (1U << 22) | (1U << 24) | (1U << 25);
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return false;
  if ((edx & bf16_tile_and_int8) != bf16_tile_and_int8) return false;

  // ARCH_GET_XCOMP_SUPP gives the bits of XCR0 that programs may use. It fails before Linux 5.16.
  constexpr unsigned long get_supported = 0x1021, both = (1UL << tile_config_state) | (1UL << tile_data_state);
  uint64_t states = 0;
  return syscall(SYS_arch_prctl, get_supported, &states) == 0 && (states & both) == both;
}

/// Asks Linux to let all threads of this process use tiles, which lasts until it ends. Signal frames then need 8 KiB
/// more, so Linux refuses if a thread has an alternate signal stack that is too small.
inline bool request_amx() {
  constexpr unsigned long request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  return syscall(SYS_arch_prctl, request_permission, tile_data_state) == 0;
}

}  // namespace tfx::detail
