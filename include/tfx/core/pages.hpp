#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tfx/core/thread_pool.hpp"

namespace tfx::detail {

/// AddressSanitizer does not see the bounds of mapped memory. In a whole build with TFX_FENCE_MEMORY, this many bytes
/// that it guards follow each range of pages and each piece of an arena.
#ifdef TFX_FENCE_MEMORY
inline constexpr size_t fence_bytes = 64;
#else
inline constexpr size_t fence_bytes = 0;
#endif

/// An owned range of virtual memory: zeroed pages that become resident when first touched, or a read-only file.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size);
  static Pages map_file(const std::filesystem::path& path);

  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(fenced_, other.fenced_);
    std::swap(detached_, other.detached_);
    return *this;
  }
  ~Pages();

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

  /// Keeps the contents, though the address may change. A file's mapping cannot grow.
  void grow(size_t size);

  /// Takes the part of [begin, end) that lies in this file's mapping out of resident memory. It stays readable.
  void evict(const std::byte* begin, const std::byte* end) const;

  /// Gives the part of [begin, end) that lies in this file's mapping memory of its own, at the same addresses, so
  /// that it no longer follows the file. No other thread may use the mapping meanwhile.
  void detach(const std::byte* begin, const std::byte* end, ThreadPool& pool);

  /// Opens the bytes [begin, end) to AddressSanitizer, and guards the `fence_bytes` behind them.
  void fence(size_t begin, size_t end);

 private:
  void adopt(void* address, size_t size);
  void lift_fences();
  /// The part of [begin, end) that lies in this mapping, in whole pages.
  std::span<std::byte> overlap(const std::byte* begin, const std::byte* end) const;

  std::span<std::byte> bytes_;
  size_t fenced_ = 0;  // no fence of `fence` lies past this byte
  std::vector<std::span<std::byte>> detached_;
};

/// The files behind a model's tensors. Copies share them.
class MappedFiles {
 public:
  /// The mapping lasts as long as this list, or any copy of the result.
  std::shared_ptr<const Pages> map(const std::filesystem::path& path);

  /// Takes the mapped bytes among [begin, end) out of resident memory. They stay readable.
  void evict(const std::byte* begin, const std::byte* end) const;
  /// Has the system read and cache the files in huge pages, where it can. For a file that is read over and over, that
  /// takes far less of its time than small pages do, whether those are asked for ahead or not.
  void read_in_huge_pages() const;
  /// Calls `Pages::detach` on each file.
  void detach(const std::byte* begin, const std::byte* end, ThreadPool& pool) const;
  /// Whether one of the files is this one, by any name.
  bool contains(const std::filesystem::path& path) const;

 private:
  std::vector<std::shared_ptr<Pages>> files_;
  std::vector<std::filesystem::path> paths_;
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/core/pages-inl.hpp"
#endif
