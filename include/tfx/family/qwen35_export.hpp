#pragma once

#include "tfx/family/import.hpp"

namespace tfx::detail {

/// A Qwen3.5 checkpoint keeps together the value heads that share a key head, and llama.cpp needs them tiled, as
/// `GatedDeltaNet` describes. This reorders every tensor that has a part for each value head.
void tile_value_heads(auto& out) {
  const bool grouped = out.count("ssm.grouped_value_heads") != 0;
  out.erase("ssm.grouped_value_heads");
  const size_t key_heads = out.count("ssm.group_count"), heads = out.count("ssm.time_step_rank");
  if (!grouped || heads == key_heads) return;

  // This maps a tiled index to a grouped one, where the heads start at `first` and each has `size` entries.
  const auto order = [=](size_t first, size_t size) {
    return [=](size_t i) {
      if (i < first) return i;
      const size_t head = (i - first) / size;
      return first + (head % key_heads * (heads / key_heads) + head / key_heads) * size + (i - first) % size;
    };
  };
  const auto reorder = [&](std::initializer_list<std::string_view> names, const auto& source) {
    for (const std::string_view name : names) {
      out.checkpoint.edit(fmt::format("blk.#.{}", name),
                          [&](const Tensor& tensor) { return hf::reorder_outputs(tensor, source); });
    }
  };
  const size_t size = out.count("ssm.inner_size") / heads, keys = key_heads * out.count("ssm.state_size");
  reorder({"attn_qkv", "ssm_conv1d"}, order(2 * keys, size));
  reorder({"attn_gate"}, order(0, size));
  reorder({"ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt.bias"}, order(0, 1));

  const auto reorder_inputs = [source = order(0, size)](const Tensor& tensor) {
    std::vector<float> row(tensor.columns()), values(tensor.size());
    for (size_t r = 0; r < tensor.rows(); ++r) {
      tensor.decode_row(r, row);
      for (size_t i = 0; i < row.size(); ++i) values[r * row.size() + i] = row[source(i)];
    }
    return Tensor::from(values, tensor.shape());
  };
  for (const std::string& name : out.checkpoint.names("blk.#.ssm_out.weight")) {
    const Tensor whole = out.take(name);
    out.recipes[name] = {whole.shape(), {whole}, reorder_inputs};
  }
}

}  // namespace tfx::detail
