#pragma once

// Modifiers for attention that is `Bidirectional`.

#include "tfx/backend/modifier.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

namespace detail {

/// What a `CentredWindow` is once it has been made. The default hides nothing.
class CentredKeys {
 public:
  CentredKeys() = default;
  CentredKeys(const Loader& /*loader*/, const AttentionShape& shape) : window_(static_cast<int64_t>(shape.window)) {}

  static void operands(Operands& /*operands*/) {}
  /// The shape's window already hides the keys that are too early.
  TFX_HOST_DEVICE uint64_t sees_tile(Query query, int32_t first_key) const {
    const int64_t end = query.position + window_ - first_key;
    return key_bits(0, window_ == 0 || end > tile_keys ? +tile_keys : end < 0 ? 0 : static_cast<int32_t>(end));
  }

 private:
  int64_t window_ = 0;
};

}  // namespace detail

/// In the layers that meet the condition `Local`, a query sees half of `attention.sliding_window` keys on each side.
template <class Local>
struct CentredWindow : detail::CentredKeys {
  using CentredKeys::CentredKeys;

  static void configure(const Loader& loader, AttentionShape& shape) {
    if (Local::matches(loader)) shape.window = loader.size("attention.sliding_window") / 2 + 1;
  }
};

/// T5's and MPNet's learned score for each head and distance, from the table `attn_rel_b` that all layers share. Each
/// direction has half of its rows. Of those, half are for exact distances, and the rest for ever wider ranges.
class RelativeBias {
 public:
  RelativeBias() = default;
  RelativeBias(const Loader& loader, const AttentionShape& shape) {
    constexpr std::string_view key = "attention.relative_buckets_count";
    const size_t buckets = loader.size(key, 32);
    loader.require(buckets % 4 == 0 && buckets < 4 * size_t{farthest}, key, "be a multiple of 4, below 512");
    const std::vector<float> table = loader.global().tensor("attn_rel_b", {shape.heads, buckets}).values();
    std::vector<float> by_distance;
    for (size_t head = 0; head < shape.heads; ++head) {
      for (int32_t distance = -farthest; distance <= farthest; ++distance) {
        by_distance.push_back(table[bucket_of(distance, buckets) * shape.heads + head]);
      }
    }
    biases_ = loader.keep(std::move(by_distance));
  }

  void operands(Operands& operands) { operands.read(biases_); }
  TFX_HOST_DEVICE float score(float score, Query query, int32_t key) const {
    if (biases_.empty()) return score;
    const int32_t distance = key - query.position;
    const int32_t column = farthest + (distance < -farthest ? -farthest : distance > farthest ? +farthest : distance);
    return score + biases_[size_t{query.head} * (2 * farthest + 1) + static_cast<size_t>(column)];
  }

 private:
  static constexpr int32_t farthest = 128;  // All distances from here on share a bucket.

  static size_t bucket_of(int32_t distance, size_t buckets) {
    const size_t side = distance > 0 ? buckets / 2 : 0, exact = buckets / 4;
    const auto apart = static_cast<size_t>(std::abs(distance));
    if (apart < exact) return side + apart;
    // The models were trained with these bounds as float32 rounds them.
    const float share = std::log(static_cast<float>(apart) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(double{farthest} / static_cast<double>(exact)));
    return side + exact + std::min(static_cast<size_t>(share * static_cast<float>(exact)), exact - 1);
  }

  Vector biases_;  // [head][distance + farthest]
};

}  // namespace tfx
