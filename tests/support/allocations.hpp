#pragma once

// Counts and sabotages the program's allocations: `operator new`, and the library's mappings of memory and files.

#include <cstddef>

namespace test {

/// How often this program has called `operator new`.
size_t allocations();

/// What has been allocated and not yet freed.
struct MemoryInUse {
  size_t blocks, mapped_bytes;
  bool operator==(const MemoryInUse&) const = default;
};
MemoryInUse memory_in_use();

/// While it lives, the allocation that follows `spared` others fails, on whichever thread; if `lasting`, so do all
/// later ones.
class Shortage {
 public:
  Shortage(size_t spared, bool lasting);
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage();

  bool struck() const;
};

}  // namespace test
