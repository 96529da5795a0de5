#pragma once

// Asks whether this CPU has the dot products that Highway's targets do not tell apart, and how it reads memory best.

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace tfx::detail {

#if defined(__x86_64__)

// These need no check of the operating system, as they add no registers to those of AVX2 and of AVX-512.

inline bool has_avx_vnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax >> 4 & 1) != 0;
}

inline bool has_avx512_vnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx >> 11 & 1) != 0;
}

/// Zen 5 reads one stream of addresses about a tenth faster than four, which other CPUs prefer.
inline bool prefers_one_stream() {
  static const bool is_zen5 = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    const bool is_amd = __get_cpuid(0, &eax, &ebx, &ecx, &edx) != 0 && ebx == signature_AMD_ebx;
    return is_amd && __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (eax >> 8 & 15) + (eax >> 20 & 255) >= 26;
  }();
  return is_zen5;
}

#elif defined(__aarch64__) && defined(__linux__)

// The bits are HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.

inline bool has_dotprod() { return (getauxval(AT_HWCAP) >> 20 & 1) != 0; }
inline bool has_i8mm() { return has_dotprod() && (getauxval(AT_HWCAP2) >> 13 & 1) != 0; }

#endif

}  // namespace tfx::detail
