#pragma once

// How a checkpoint numbers its layers.

#include <charconv>
#include <optional>
#include <string>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// This bounds the tables that are made for each layer before any tensor has confirmed the count.
inline constexpr size_t max_layers = 4096;

/// Returns N for a tensor named "blk.N.x".
inline std::optional<size_t> layer_of(std::string_view name) {
  size_t layer = 0;
  const bool numbered =
      name.starts_with("blk.") && std::from_chars(name.data() + 4, name.data() + name.size(), layer).ec == std::errc{};
  return numbered ? std::optional(layer) : std::nullopt;
}

/// The tensor that marks a block as a prediction layer.
inline std::string prediction_mark(size_t block) { return "blk." + std::to_string(block) + ".nextn.eh_proj.weight"; }

}  // namespace tfx::detail
