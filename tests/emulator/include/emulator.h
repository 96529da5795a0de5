#pragma once

// What the stand-ins for CUDA's headers ask of the emulator, and what tests may.

#include <cstddef>
#include <cstdint>
#include <span>

namespace emulator {

inline constexpr uint32_t warp_size = 32;

/// Reports a fault, with the kernel and the thread if one is running, and aborts.
[[noreturn]] void fail(const char* fault);

/// Returns the handle by which a `__global__` function of one argument is launched.
const void* declare_kernel(void (*function)(), void (*call)(void (*)(), const void*), size_t argument_bytes);

/// What has been done since the program started.
struct Counts {
  size_t launches;  ///< of kernels, in graphs too
  size_t graphs, bytes_between_devices, bytes_to_host;
};
Counts counts();

// The rest is for a running kernel.

/// Waits for all lanes of the warp. The last to come calls `combine` with what each lane has given as `own`.
void meet_warp(void* own, void (*combine)(void* const* lanes));
/// Waits for all threads of the block that have not returned, and returns whether the `vote` of any was true.
bool meet_block(bool vote);

void* dynamic_shared();
/// Has a `__shared__` variable poisoned before each block.
bool declare_shared(void* variable, size_t bytes);
/// Fails unless the running kernel's device can read the address, with this alignment.
void check_global(const void* address, size_t alignment);
void check_shared(const void* address, size_t bytes);

/// The target is poisoned at once, and gets its 16 bytes as late as it may. Without a source, they are zeros.
void start_copy(void* to, const void* from);
void close_copy_group();
void land_copies(uint32_t open_groups);
void await_predecessor();

}  // namespace emulator
