#pragma once

#include <array>

#include "tfx/core/checksum.hpp"
#include "tfx/io/weight_digest.hpp"

namespace tfx::detail {

TFX_INLINE WeightDigest::WeightDigest(const Checkpoint& stored) : files_(stored.files) {
  for (const auto& entry : stored.tensors) {
    Part& part = parts_.emplace_back(entry);
    if (part.tensor.bytes() > 0) by_end_.emplace(part.tensor.row(0) + part.tensor.bytes(), &part);
  }
}

/// Returns the end of the chunk.
TFX_INLINE const std::byte* WeightDigest::Part::add(size_t chunk) {
  const size_t offset = chunk * chunk_bytes;
  std::span bytes(tensor.row(0) + offset, std::min(chunk_bytes, tensor.bytes() - offset));
  const std::byte* end = bytes.data() + bytes.size();
  if (added[chunk].exchange(true)) return end;

  // One checksum waits for its own last step, so several take the words in turn.
  std::array<Checksum, 8> lanes;
  for (; bytes.size() >= sizeof lanes; bytes = bytes.subspan(sizeof lanes)) {
#pragma GCC unroll 8
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + lane * sizeof word, sizeof word);
      lanes[lane].add(word);
    }
  }
  Checksum whole;
  whole.add(chunk);
  whole.add(bytes);
  for (const Checksum& lane : lanes) whole.add(lane.value());
  whole.add(chunk);  // The last lane needs a further step, to be mixed as well as the others.
  sum += whole.value();
  return end;
}

TFX_INLINE const std::byte* WeightDigest::add(const std::byte* begin, const std::byte* end) {
  const auto found = by_end_.upper_bound(begin);
  if (found == by_end_.end() || std::less{}(begin, found->second->tensor.row(0))) return end;
  Part& part = *found->second;
  const std::byte *first = part.tensor.row(0), *reached = end;
  for (size_t chunk = ceil_div(static_cast<size_t>(begin - first), chunk_bytes);
       chunk < part.added.size() && first + chunk * chunk_bytes < end; ++chunk) {
    reached = std::max(reached, part.add(chunk));
  }
  return reached;
}

TFX_INLINE std::optional<std::string> WeightDigest::tensor_at(const std::byte* byte) const {
  const auto found = by_end_.upper_bound(byte);
  if (found == by_end_.end() || std::less{}(byte, found->second->tensor.row(0))) return std::nullopt;
  return found->second->name;
}

TFX_INLINE WeightDigest::Sums WeightDigest::finish(const std::function<bool(const std::string&)>& wanted,
                                                   ThreadPool& pool, const std::stop_token& stop) {
  Sums sums;
  for (Part& part : parts_) {
    if (!wanted(part.name)) continue;
    if (!std::ranges::all_of(part.added, [](const std::atomic<bool>& flag) { return flag.load(); })) {
      constexpr size_t run = 64;  // chunks that are resident together
      pool.run(ceil_div(part.added.size(), run), [&](size_t first, size_t end, size_t /*worker*/) {
        for (size_t i = first; i < end; ++i) {
          throw_if_stopped(stop);
          const std::byte* begin = part.tensor.row(0) + i * run * chunk_bytes;
          files_.evict(begin,
                       add(begin, begin + std::min(run * chunk_bytes, part.tensor.bytes() - i * run * chunk_bytes)));
        }
      });
    }
    Checksum whole;
    whole.add(part.tensor.format().gguf_id());
    for (const size_t extent : part.tensor.shape()) whole.add(extent);
    whole.add(part.sum);
    sums[part.name] = whole.value();
  }
  return sums;
}

TFX_INLINE uint64_t WeightDigest::combine(const Sums& sums) {
  Checksum whole;
  for (const auto& [name, sum] : sums) {
    whole.add(name);
    whole.add(sum);
  }
  return whole.value();
}

TFX_INLINE uint64_t WeightDigest::value(ThreadPool& pool, const std::stop_token& stop) {
  const std::scoped_lock lock(mutex_);
  if (!value_) value_ = combine(finish([](const std::string& /*name*/) { return true; }, pool, stop));
  return *value_;
}

TFX_INLINE uint64_t WeightDigest::value() {
  if (const std::scoped_lock lock(mutex_); value_) return *value_;
  ThreadPool pool;
  return value(pool);
}

}  // namespace tfx::detail
