#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef TFX_FENCE_MEMORY
#include <sanitizer/asan_interface.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "tfx/core/error.hpp"
#include "tfx/core/pages.hpp"

namespace tfx::detail {

#ifdef TFX_FENCE_MEMORY
inline void forbid_bytes(const std::byte* first, size_t count) { __asan_poison_memory_region(first, count); }
inline void allow_bytes(const std::byte* first, size_t count) { __asan_unpoison_memory_region(first, count); }
#else
inline void forbid_bytes(const std::byte* /*first*/, size_t /*count*/) {}
inline void allow_bytes(const std::byte* /*first*/, size_t /*count*/) {}
#endif

inline void prefer_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
  ::madvise(address, size, MADV_HUGEPAGE);
#endif
}

inline void* checked_anonymous(void* address, size_t size) {
  if (address == MAP_FAILED) throw Error(ErrorCode::out_of_memory, "cannot allocate {} bytes", size);
  // Streaming from huge pages is faster. Small ranges would waste too much of their last one.
  if (size >= (size_t{8} << 20)) prefer_huge_pages(address, size);
  return address;
}

TFX_INLINE void Pages::adopt(void* address, size_t size) {
  bytes_ = {static_cast<std::byte*>(address), size};
  forbid_bytes(data() + size, fence_bytes);
}

TFX_INLINE void Pages::fence(size_t begin, size_t end) {
  allow_bytes(data() + begin, end - begin);
  forbid_bytes(data() + end, fence_bytes);
  fenced_ = std::max(fenced_, end + fence_bytes);
}

TFX_INLINE void Pages::lift_fences() {
  allow_bytes(data(), std::exchange(fenced_, 0));
  allow_bytes(data() + size(), fence_bytes);
}

TFX_INLINE Pages::Pages(size_t size) {
  if (size == 0) return;
  void* address = ::mmap(nullptr, size + fence_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  adopt(checked_anonymous(address, size), size);
}

TFX_INLINE Pages::~Pages() {
  if (bytes_.empty()) return;
  lift_fences();
  ::munmap(data(), size() + fence_bytes);
}

TFX_INLINE Pages Pages::map_file(const std::filesystem::path& path) {
  const auto failure = [&](int number) {
    return Error(number == ENOMEM ? ErrorCode::out_of_memory : ErrorCode::io, "{}: cannot read the file: {}",
                 path.string(), std::generic_category().message(number));
  };
  // O_NONBLOCK keeps a named pipe from hanging the caller.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw failure(errno);
  struct stat status{};
  const bool regular = ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const size_t size = regular ? static_cast<size_t>(status.st_size) : 0;
  void* address = size == 0 ? nullptr : ::mmap(nullptr, size + fence_bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int mapping_error = errno;
  ::close(descriptor);
  if (!regular) throw Error(ErrorCode::io, "{}: not a regular file", path.string());
  if (address == MAP_FAILED) throw failure(mapping_error);
  Pages pages;
  if (size > 0) pages.adopt(address, size);
  return pages;
}

TFX_INLINE void Pages::grow(size_t size) {
#ifdef MREMAP_MAYMOVE
  if (!bytes_.empty()) {
    lift_fences();
    void* address = ::mremap(data(), bytes_.size() + fence_bytes, size + fence_bytes, MREMAP_MAYMOVE);
    adopt(checked_anonymous(address, size), size);
    return;
  }
#endif
  Pages larger(size);
  std::ranges::copy(bytes_, larger.data());
  *this = std::move(larger);
}

TFX_INLINE std::span<std::byte> Pages::overlap(const std::byte* begin, const std::byte* end) const {
  const auto base = reinterpret_cast<uintptr_t>(data());
  const auto offset = [&](const std::byte* p) {
    return std::clamp(reinterpret_cast<uintptr_t>(p), base, base + size()) - base;
  };
  if (offset(begin) >= offset(end)) return {};
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t first = offset(begin) / page * page;
  return {data() + first, round_up(offset(end), page) - first};
}

TFX_INLINE void Pages::evict(const std::byte* begin, const std::byte* end) const {
  const std::span<std::byte> part = overlap(begin, end);
  const auto meets_part = [&](std::span<std::byte> own) {
    return own.data() < part.data() + part.size() && part.data() < own.data() + own.size();
  };
  // Evicting memory that no file backs would fill it with zeros.
  if (!part.empty() && std::ranges::none_of(detached_, meets_part)) ::madvise(part.data(), part.size(), MADV_DONTNEED);
}

TFX_INLINE void Pages::detach(const std::byte* begin, const std::byte* end, ThreadPool& pool) {
  const std::span<std::byte> part = overlap(begin, end);
  if (part.empty()) return;
  detached_.push_back(part);
  // Each piece is one huge page, which is filled while its copy is still in cache.
  constexpr size_t piece = size_t{2} << 20;
  const size_t lead = reinterpret_cast<uintptr_t>(part.data()) % piece;
  pool.run(ceil_div(lead + part.size(), piece), [&](size_t first, size_t last, size_t /*worker*/) {
    std::vector<std::byte> copy;
    for (size_t i = first; i < last; ++i) {
      std::byte* from = part.data() + std::max(i * piece, lead) - lead;
      std::byte* to = part.data() + std::min((i + 1) * piece - lead, part.size());
      const auto length = static_cast<size_t>(to - from);
      copy.assign(from, std::min(to, data() + size()));
      checked_anonymous(::mmap(from, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                        length);
      if (length == piece) prefer_huge_pages(from, length);
      std::ranges::copy(copy, from);
    }
  });
}

TFX_INLINE std::shared_ptr<const Pages> MappedFiles::map(const std::filesystem::path& path) {
  paths_.push_back(path);
  return files_.emplace_back(std::make_shared<Pages>(Pages::map_file(path)));
}

TFX_INLINE void MappedFiles::evict(const std::byte* begin, const std::byte* end) const {
  for (const auto& file : files_) file->evict(begin, end);
}

TFX_INLINE void MappedFiles::read_in_huge_pages() const {
  for (const auto& file : files_) prefer_huge_pages(file->data(), file->size());
}

TFX_INLINE void MappedFiles::detach(const std::byte* begin, const std::byte* end, ThreadPool& pool) const {
  for (const auto& file : files_) file->detach(begin, end, pool);
}

TFX_INLINE bool MappedFiles::contains(const std::filesystem::path& path) const {
  std::error_code ignored;
  return std::ranges::any_of(paths_, [&](const auto& own) { return std::filesystem::equivalent(own, path, ignored); });
}

}  // namespace tfx::detail
