#pragma once

#include <boost/mp11/algorithm.hpp>
#include <cstring>

#include "tfx/core/format.hpp"
#include "tfx/core/formats/blocks.hpp"
#include "tfx/core/formats/quantize.hpp"

namespace tfx::detail {

/// The values that a quantised format can hold, for code that chooses a row's scales first and its levels afterwards.
struct Grid {
  size_t group;         ///< the weights that share a `Line`
  int lowest, highest;  ///< levels

  /// Encodes a row. `importance` says what the squared error of each column costs.
  void (*encode)(std::span<const float> values, const float* importance, std::byte* stored);
  /// Reads the line of each group of a row.
  void (*read_lines)(const std::byte* stored, std::span<Line> lines);
  /// Replaces the levels of a row, and keeps its lines.
  void (*set_levels)(std::span<const int8_t> levels, std::byte* stored);
};

template <class Block>
struct GridOf {
  static constexpr Coding coding = Block::coding;

  static Codes<coding> read(const std::byte* stored, size_t index) {
    Block block{};
    std::memcpy(&block, stored + index * sizeof block, sizeof block);
    Codes<coding> codes;
    block.unpack(codes);
    return codes;
  }

  static void write(const Codes<coding>& codes, std::byte* stored, size_t index) {
    Block block{};
    block.pack(codes);
    std::memcpy(stored + index * sizeof block, &block, sizeof block);
  }

  static void encode(std::span<const float> values, const float* importance, std::byte* stored) {
    for (size_t i = 0; i < values.size(); i += coding.block) {
      write(quantize_block<coding>(&values[i], importance + i), stored, i / coding.block);
    }
  }

  static void read_lines(const std::byte* stored, std::span<Line> lines) {
    for (size_t first = 0; first < lines.size(); first += coding.groups()) {
      const Codes<coding> codes = read(stored, first / coding.groups());
      for (size_t g = 0; g < coding.groups(); ++g) {
        lines[first + g] = {static_cast<float>(codes.d) * static_cast<float>(codes.scale[g]),
                            static_cast<float>(codes.dmin) * static_cast<float>(codes.minimum[g])};
      }
    }
  }

  static void set_levels(std::span<const int8_t> levels, std::byte* stored) {
    for (size_t first = 0; first < levels.size(); first += coding.block) {
      Codes<coding> codes = read(stored, first / coding.block);
      for (size_t i = 0; i < coding.block; ++i) codes.code[i] = static_cast<uint8_t>(levels[first + i] + coding.zero);
      write(codes, stored, first / coding.block);
    }
  }

  static constexpr Grid grid{coding.group, std::max(coding.lowest(), -127), coding.highest(), encode, read_lines,
                             set_levels};
};

/// Makes importances relative to their median, and keeps them where sums of floats can still tell the lesser apart.
inline void bound_importance(std::span<float> importance) {
  std::vector<float> sorted(importance.begin(), importance.end());
  const auto middle = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, middle);
  const float usual = std::max(*middle, 1e-6F * std::ranges::max(sorted));
  for (float& value : importance) value = usual > 0 ? std::clamp(value / usual, 1e-2F, 1e4F) : 1;
}

/// Returns null unless the format is quantised, and tfx writes it.
inline const Grid* grid_of(Format format) {
  const Grid* found = nullptr;
  boost::mp11::mp_for_each<Blocks>([&]<class Block>(const Block& /*block*/) {
    if constexpr (requires { &Block::pack; }) {
      if (Block::id == format.gguf_id()) found = &GridOf<Block>::grid;
    }
  });
  return found;
}

}  // namespace tfx::detail
