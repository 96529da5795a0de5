#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "tfx/core/control.hpp"
#include "tfx/io/checkpoint.hpp"

namespace tfx::detail {

/// A checksum of every byte of a model's tensors, as its files have them. It is a sum over chunks, so a load can add
/// each when it has it in cache anyway, in any order. Session files store its results: they can never change.
class WeightDigest {
 public:
  /// The checksums of tensors, by their names.
  using Sums = std::map<std::string, uint64_t>;

  /// `stored` is as it was opened, before any family has edited it.
  explicit WeightDigest(const Checkpoint& stored);

  /// Adds the chunks that begin within [begin, end), and returns where the last of them ends. Any thread may call it.
  const std::byte* add(const std::byte* begin, const std::byte* end);

  /// The name of the tensor that this byte is part of, if any.
  std::optional<std::string> tensor_at(const std::byte* byte) const;

  /// Reads what is left of the tensors that `wanted` picks.
  Sums finish(const std::function<bool(const std::string&)>& wanted, ThreadPool& pool, const std::stop_token& stop);
  /// Combines the tensors' checksums into that of the whole model.
  static uint64_t combine(const Sums& sums);

  /// Finishes every tensor and combines them, the first time that it is called. Any thread may call it.
  uint64_t value(ThreadPool& pool, const std::stop_token& stop = {});
  /// Does the same after the load has ended, when there is no pool. It starts one only if there is still work to do.
  uint64_t value();

 private:
  static constexpr size_t chunk_bytes = size_t{64} << 10;

  struct Part {
    explicit Part(const Checkpoint::Tensors::value_type& entry)
        : name(entry.first), tensor(entry.second), added(ceil_div(tensor.bytes(), chunk_bytes)) {}

    const std::byte* add(size_t chunk);

    std::string name;
    Tensor tensor;
    std::vector<std::atomic<bool>> added;
    std::atomic<uint64_t> sum = 0;
  };

  MappedFiles files_;
  std::deque<Part> parts_;
  std::map<const std::byte*, Part*> by_end_;
  std::mutex mutex_;
  std::optional<uint64_t> value_;
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/io/weight_digest-inl.hpp"
#endif
