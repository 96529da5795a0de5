// The emulated devices' memory. Each has a range of addresses of its own, in which only what is allocated can be
// touched.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <string>

#include "parts.hpp"

namespace emulator {
namespace {

constexpr size_t range_bytes = size_t{1} << 38, most_devices = 8, granule = 256;

size_t page_bytes() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }
size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::byte* reserve(size_t bytes) {
  void* memory = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail("there are not enough addresses");
  return static_cast<std::byte*>(memory);
}

std::vector<size_t> numbers_in(const char* variable, const char* usual) {
  const char* given = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  std::istringstream list(given != nullptr ? given : usual);
  std::vector<size_t> numbers;
  for (std::string number; std::getline(list, number, ',');) numbers.push_back(static_cast<size_t>(std::stod(number)));
  return numbers;
}

using Ranges = std::map<std::byte*, size_t, std::less<>, Uncounted<std::pair<std::byte* const, size_t>>>;

/// Pinned memory has the first range, and each device one of the others.
struct Memory {
  Memory() {
    const std::vector<size_t> all = numbers_in("TFX_EMULATED_GPUS", "8e9,8e9");
    for (const size_t index : numbers_in("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")) {
      if (index < all.size() && capacities.size() < most_devices) capacities.push_back(all[index]);
    }
    first = reserve((capacities.size() + 1) * range_bytes);
  }

  std::vector<size_t> capacities;
  std::byte* first;
  std::array<size_t, most_devices + 1> next{}, used{};  // by range
  Ranges allocations, registered;
};

Memory& memory() {
  static Memory& all = *new Memory;  // Static objects may hold device memory until the program's very end.
  return all;
}

}  // namespace

int device_count() { return static_cast<int>(memory().capacities.size()); }
size_t capacity(int device) { return memory().capacities.at(static_cast<size_t>(device)); }
size_t used_bytes(int device) { return memory().used.at(static_cast<size_t>(device) + 1); }

int owner_of(const void* address) {
  const Memory& all = memory();
  const size_t range = (reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(all.first)) / range_bytes;
  if (range <= all.capacities.size()) return static_cast<int>(range) - 1;
  const auto after = all.registered.upper_bound(address);
  const bool is_registered =
      after != all.registered.begin() && address < std::prev(after)->first + std::prev(after)->second;
  return is_registered ? pinned : pageable;
}

void* allocate(int owner, size_t bytes) {
  Memory& all = memory();
  const size_t range = owner == pinned ? 0 : static_cast<size_t>(owner) + 1;
  if (owner != pinned && bytes > capacity(owner) - all.used[range]) return nullptr;
  bytes = round_up(std::max<size_t>(bytes, 1), granule);
  const size_t pages = round_up(bytes, page_bytes());
  // Addresses are never used again, so that any use of freed memory faults.
  if (all.next[range] + pages + 2 * page_bytes() > range_bytes) fail("a device's addresses are used up");
  std::byte* start = all.first + range * range_bytes + all.next[range] + page_bytes();
  if (::mprotect(start, pages, PROT_READ | PROT_WRITE) != 0) return nullptr;
  all.next[range] += pages + page_bytes();
  all.used[range] += bytes;
  // Pinned memory is large and mostly unused, so only its start is touched.
  std::fill_n(start, owner == pinned ? std::min<size_t>(pages, 1 << 16) : pages, poison);
  return all.allocations.emplace(start + pages - bytes, bytes).first->first;
}

void release(void* allocated) {
  Memory& all = memory();
  const auto found = all.allocations.find(allocated);
  if (found == all.allocations.end()) fail("memory is freed that is not allocated");
  const size_t pages = round_up(found->second, page_bytes());
  std::byte* start = found->first + found->second - pages;
  ::madvise(start, pages, MADV_DONTNEED);
  ::mprotect(start, pages, PROT_NONE);
  all.used[static_cast<size_t>(start - all.first) / range_bytes] -= found->second;
  all.allocations.erase(found);
}

bool register_range(void* range, size_t bytes) {
  Ranges& all = memory().registered;
  auto* first = static_cast<std::byte*>(range);
  const auto after = all.lower_bound(first);
  if (owner_of(first) != pageable || (after != all.end() && after->first < first + bytes)) return false;
  return all.emplace(first, bytes).second;
}

void unregister_range(void* range) { memory().registered.erase(static_cast<std::byte*>(range)); }

std::byte* fenced(size_t bytes) {
  const size_t fence = size_t{1} << 20, pages = round_up(bytes, page_bytes());
  std::byte* start = reserve(pages + 2 * fence) + fence;
  if (::mprotect(start, pages, PROT_READ | PROT_WRITE) != 0) fail("the host is out of memory");
  return start + pages - bytes;
}

}  // namespace emulator
