#pragma once

// Which rank gets which layers.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tfx::detail {

struct LayerCost {
  size_t bytes = 0;      ///< its weights, and its state for one sequence
  size_t end_bytes = 0;  ///< of the embedding or the head, which go with it
};

struct Capacity {
  size_t memory = 0;
  std::vector<uint8_t> holds;  ///< by layer: whether the rank has the files for it
};

/// How many layers each rank takes, one at least; nothing if the ranks' files allow no such division.
///
/// Before all else the shares are to fit. Then the layers go in proportion to memory, which is what makes the sum of
/// bytes² / memory least. The head is left out of that: it is large but a prompt's rows skip it, so equal machines
/// would get unequal work.
inline std::optional<std::vector<size_t>> divide_layers(std::span<const LayerCost> layers,
                                                        std::span<const Capacity> ranks) {
  struct Division {
    size_t overflow = 0;
    double imbalance = 0;
    std::vector<size_t> counts;
  };
  // For the ranks so far, the best that ends before each layer.
  std::vector<std::optional<Division>> best(layers.size() + 1);
  best[0].emplace();
  for (const Capacity& rank : ranks) {
    std::vector<std::optional<Division>> longer(best.size());
    for (size_t first = 0; first < layers.size(); ++first) {
      size_t bytes = 0, end_bytes = 0;
      for (size_t last = first; best[first] && last < layers.size() && rank.holds[last] != 0; ++last) {
        bytes += layers[last].bytes;
        end_bytes += layers[last].end_bytes;
        const auto load = static_cast<double>(bytes);
        const size_t overflow = best[first]->overflow + std::max(bytes + end_bytes, rank.memory) - rank.memory;
        const double imbalance = best[first]->imbalance + load * load / static_cast<double>(rank.memory + 1);
        std::optional<Division>& rival = longer[last + 1];
        if (rival && std::pair(rival->overflow, rival->imbalance) < std::pair(overflow, imbalance)) continue;
        rival = {overflow, imbalance, best[first]->counts};
        rival->counts.push_back(last + 1 - first);
      }
    }
    best = std::move(longer);
  }
  return best.back() ? std::optional(best.back()->counts) : std::nullopt;
}

}  // namespace tfx::detail
