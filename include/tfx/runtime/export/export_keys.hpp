#pragma once

// States the sizes that tfx reads off the tensors, respells the keys that only tfx reads, and warns of what remains.
// These steps run once every tensor is a recipe.

#include <fmt/ranges.h>

#include "tfx/runtime/export/exporter.hpp"

namespace tfx::detail {

/// The row length of a tensor, in each layer that has it.
inline std::map<size_t, size_t> columns_by_layer(const Exporter& out, std::string_view name) {
  std::map<size_t, size_t> columns;
  for (size_t layer = 0, layers = out.count("block_count"); layer < layers; ++layer) {
    const auto found = out.recipes.find(fmt::format("blk.{}.{}.weight", layer, name));
    if (found != out.recipes.end()) columns[layer] = found->second.shape[0];
  }
  return columns;
}

inline void state_ffn_sizes(Exporter& out) {
  const auto dense = columns_by_layer(out, "ffn_down"), routed = columns_by_layer(out, "ffn_down_exps"),
             shared = columns_by_layer(out, "ffn_down_shexp");
  const auto state = [&](std::string_view key, const std::map<size_t, size_t>& widths) {
    const auto is_first = [&](const auto& entry) { return entry.second == widths.begin()->second; };
    if (!widths.empty() && std::ranges::all_of(widths, is_first)) out.set(key, widths.begin()->second);
  };
  // Where this key has zeros, they mark the layers without an FFN.
  if (out.numbers("feed_forward_length").size() < 2 ||
      std::ranges::count(out.numbers("feed_forward_length"), 0.0) == 0) {
    state("feed_forward_length", dense);
  }
  state("expert_feed_forward_length", routed);
  state("expert_shared_feed_forward_length", shared);
  if (routed.empty()) {
    if (out.has("expert_feed_forward_length")) out.set("leading_dense_block_count", dense.size());
    return;
  }

  const auto [first_layer, width] = *routed.begin();
  out.supply("feed_forward_length", width);
  out.set("leading_dense_block_count", first_layer);
  if (const size_t common = out.count("expert_shared_feed_forward_length"); common % width == 0) {
    out.set("expert_shared_count", common / width);
  }
  const size_t only_dense = out.count("block_count") - routed.size();
  if (dense.size() > first_layer && only_dense > first_layer && !out.has("interleave_moe_layer_step")) {
    out.warn("llama.cpp cannot load a dense layer that follows a layer of experts");
  }
}

/// llama.cpp aborts on groups of experts that exclude none.
inline void drop_idle_groups(Exporter& out) {
  const size_t groups = out.count("expert_group_count");
  if (groups > 1 && out.count("expert_group_used_count") < groups) return;
  out.erase("expert_group_count");
  out.erase("expert_group_used_count");
}

inline void merge_equal_windows(Exporter& out) {
  const std::vector<double> windows = out.numbers("attention.sliding_window");
  if (windows.empty() || std::ranges::adjacent_find(windows, std::not_equal_to{}) != windows.end()) return;
  out.set("attention.sliding_window", out.count("attention.sliding_window"));
}

inline void check_rope_by_layer(const Exporter& out) {
  for (const auto& [key, value] : out.checkpoint.metadata.entries()) {
    if (!key.starts_with(out.checkpoint.key("rope.")) || !std::holds_alternative<std::vector<double>>(value)) continue;
    throw Error(ErrorCode::unsupported, "llama.cpp's files have no place for 'rope_parameters' that differ by layer");
  }
}

/// llama.cpp derives YaRN's magnitude from the factor, but multiplies it by `attn_factor` as tfx does.
inline void respell_yarn(Exporter& out) {
  if (out.checkpoint.metadata.find<std::string>(out.checkpoint.key("rope.scaling.type")) != "yarn") return;
  out.assume("rope.scaling.yarn_beta_fast", 32);
  out.assume("rope.scaling.yarn_beta_slow", 1);
  out.assume("rope.scaling.yarn_truncate", true);
  const double usual = 1 + 0.1 * std::log(std::max(out.number("rope.scaling.factor"), 1.0));
  const double excess = out.number("rope.scaling.yarn_attn_factor", usual) / usual;
  if (std::abs(excess - 1) < 1e-6) return;
  out.set("rope.scaling.yarn_attn_factor", usual);
  out.set("rope.scaling.attn_factor", out.number("rope.scaling.attn_factor", 1) * excess);
}

inline void check_assumptions(Exporter& out) {
  for (const auto& [key, assumed] : out.assumptions) {
    const double stated = out.number(key, assumed);
    if (std::abs(stated - assumed) <= 1e-6 * std::abs(assumed)) continue;
    out.warn(fmt::format("llama.cpp is right only where '{}' is {:g}, and here it is {:g}", out.checkpoint.key(key),
                         assumed, stated));
  }
}

/// Few of llama.cpp's architectures have RoPE's tables, or biases but those of queries, keys and values.
inline void check_rare_tensors(Exporter& out) {
  const std::set<std::string_view> usual{"attn_q.bias",   "attn_k.bias", "attn_v.bias",
                                         "attn_qkv.bias", "ssm_dt.bias", "exp_probs_b.bias"};
  std::set<std::string_view> refused;
  for (const auto& [name, recipe] : out.recipes) {
    const std::string_view role = std::string_view(name).substr(name.starts_with("blk.") ? name.find('.', 4) + 1 : 0);
    const bool rare = role.starts_with("rope_") || (role.ends_with(".bias") && !usual.contains(role));
    if (rare && !name.starts_with("dense_") && !out.accepted.contains(name)) refused.insert(role);
  }
  if (!refused.empty()) {
    out.warn(fmt::format("llama.cpp cannot load this architecture with {}", fmt::join(refused, ", ")));
  }
}

inline void export_keys(Exporter& out) {
  state_ffn_sizes(out);
  drop_idle_groups(out);
  merge_equal_windows(out);
  check_rope_by_layer(out);
  respell_yarn(out);
  check_assumptions(out);
  check_rare_tensors(out);
}

}  // namespace tfx::detail
