#include "support/allocations.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {

constexpr auto relaxed = std::memory_order_relaxed;  // Any stronger order would hide races from ThreadSanitizer.
constexpr ptrdiff_t plenty = PTRDIFF_MAX;

std::atomic<size_t> count = 0, blocks = 0, mapped_bytes = 0;
std::atomic<ptrdiff_t> to_spare = plenty;
std::atomic<bool> shortage_lasts = false;

bool must_fail() {
  const ptrdiff_t left = to_spare.fetch_sub(1, relaxed);
  if (left > 0 || (left < 0 && !shortage_lasts.load(relaxed))) return false;
  errno = ENOMEM;
  return true;
}

void* allocate(size_t size, std::align_val_t alignment = {}) {
  count.fetch_add(1, relaxed);
  void* memory = nullptr;
  if (must_fail() ||
      ::posix_memalign(&memory, std::max(static_cast<size_t>(alignment), alignof(max_align_t)), size) != 0) {
    return nullptr;
  }
  blocks.fetch_add(1, relaxed);
  return memory;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void release(void* memory) {
  if (memory != nullptr) blocks.fetch_sub(1, relaxed);
  std::free(memory);
}

}  // namespace

namespace test {

size_t allocations() { return count; }
MemoryInUse memory_in_use() { return {blocks, mapped_bytes}; }

Shortage::Shortage(size_t spared, bool lasting) {
  shortage_lasts = lasting;
  to_spare = static_cast<ptrdiff_t>(spared);
}
Shortage::~Shortage() { to_spare = plenty; }
bool Shortage::struck() const { return to_spare < 0; }

}  // namespace test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
void* operator new(size_t size) { return or_throw(allocate(size)); }
void* operator new(size_t size, std::align_val_t alignment) { return or_throw(allocate(size, alignment)); }
void* operator new(size_t size, const std::nothrow_t&) noexcept { return allocate(size); }
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { release(memory); }

// The linker's --wrap sends the library's calls here.
extern "C" {

decltype(::mmap) __real_mmap;
decltype(::mremap) __real_mremap;
decltype(::munmap) __real_munmap;

void* __wrap_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  void* mapped = must_fail() ? MAP_FAILED : __real_mmap(address, size, protection, flags, file, offset);
  if (mapped != MAP_FAILED && (flags & MAP_FIXED) == 0) mapped_bytes.fetch_add(size, relaxed);
  return mapped;
}

void* __wrap_mremap(void* address, size_t old_size, size_t size, int flags) {
  void* mapped = must_fail() ? MAP_FAILED : __real_mremap(address, old_size, size, flags);
  if (mapped != MAP_FAILED) mapped_bytes.fetch_add(size - old_size, relaxed);
  return mapped;
}

int __wrap_munmap(void* address, size_t size) {
  mapped_bytes.fetch_sub(size, relaxed);
  return __real_munmap(address, size);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
