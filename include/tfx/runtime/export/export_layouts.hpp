#pragma once

// The built-in policies read several layouts of their tensors. These steps give each the one that llama.cpp reads.

#include "tfx/runtime/export/exporter.hpp"

namespace tfx::detail {

/// Returns "blk.N." for each layer that has a tensor of this name.
inline std::vector<std::string> layers_with(const Exporter& out, std::string_view name) {
  std::vector<std::string> prefixes = out.checkpoint.names(fmt::format("blk.#.{}.weight", name));
  for (std::string& prefix : prefixes) prefix.resize(prefix.rfind(name));
  return prefixes;
}

/// Makes one tensor each for all gates, all ups and all downs.
inline void stack_experts(Exporter& out) {
  for (const std::string& name : out.checkpoint.names("blk.#.ffn_*_exps")) {
    if (name.ends_with("_exps")) out.checkpoint.tensors[name + ".weight"] = out.take(name);
  }
  const size_t experts = out.count("expert_count");
  for (const std::string role : {"ffn_gate", "ffn_up", "ffn_down"}) {
    for (const std::string& layer : layers_with(out, role + ".0")) {
      TensorRecipe& stack = out.recipes[fmt::format("{}{}_exps.weight", layer, role)];
      for (size_t e = 0; e < experts; ++e) {
        stack.parts.push_back(out.take(fmt::format("{}{}.{}.weight", layer, role, e)));
      }
      stack.shape = {stack.parts[0].columns(), stack.parts[0].rows(), experts};
    }
  }
  for (const std::string& layer : layers_with(out, "ffn_gate_up_exps")) {
    const Tensor both = out.take(layer + "ffn_gate_up_exps.weight");
    const size_t hidden = both.rows() / experts / 2;
    const Shape shape{both.columns(), hidden, experts};
    out.recipes[layer + "ffn_gate_exps.weight"] = {shape, stripes(both, 0, hidden, 2 * hidden)};
    out.recipes[layer + "ffn_up_exps.weight"] = {shape, stripes(both, hidden, hidden, 2 * hidden)};
  }
}

/// Writes latent attention as one key head, with `attn_kv_b` cut into a map for keys and one for values.
inline void split_latent_maps(Exporter& out) {
  if (!out.has("attention.kv_lora_rank")) return;
  const size_t heads = out.count("attention.head_count"), rank = out.count("attention.kv_lora_rank");
  const size_t key = out.count("attention.key_length_mla", out.count("attention.key_length"));
  const size_t value = out.count("attention.value_length_mla", out.count("attention.value_length"));
  const size_t rotated = out.count("rope.dimension_count"), plain = key - rotated;
  // In a hybrid, this key has an entry for each layer, and marks the recurrent ones.
  if (std::ranges::count(out.numbers("attention.head_count_kv"), 0.0) == 0) out.set("attention.head_count_kv", 1);
  out.set("attention.key_length", rank + rotated);
  out.set("attention.value_length", rank);
  out.set("attention.key_length_mla", key);
  out.set("attention.value_length_mla", value);

  const auto transpose = [](const Tensor& part) { return Tensor::from(part.values(), part.shape()).transposed(); };
  for (const std::string& layer : layers_with(out, "attn_kv_b")) {
    const Tensor both = out.take(layer + "attn_kv_b.weight");
    out.recipes[layer + "attn_k_b.weight"] = {{plain, rank, heads}, stripes(both, 0, plain, plain + value), transpose};
    out.recipes[layer + "attn_v_b.weight"] = {{rank, value, heads}, stripes(both, plain, value, plain + value)};
  }
  // Where a file has both forms, the split one is what runs.
  for (const std::string& layer : layers_with(out, "attn_k_b")) {
    out.recipes[layer + "attn_k_b.weight"] = {{plain, rank, heads}, {out.take(layer + "attn_k_b.weight")}};
    out.recipes[layer + "attn_v_b.weight"] = {{rank, value, heads}, {out.take(layer + "attn_v_b.weight")}};
  }
}

/// DeltaNet's `ssm_in` has [q | k | v | z] for each key head. It becomes all q, all k and all v, and all z apart.
inline void split_delta_inputs(Exporter& out) {
  for (const std::string& layer : layers_with(out, "ssm_in")) {
    if (!out.checkpoint.tensors.contains(layer + "ssm_ba.weight")) continue;  // Mamba has a tensor of that name too.
    const Tensor all = out.take(layer + "ssm_in.weight");
    const size_t values = out.count("ssm.inner_size");
    const size_t key = out.count("ssm.state_size"), value = values / out.count("ssm.group_count", 1);
    const size_t stride = 2 * (key + value);
    TensorRecipe& qkv = out.recipes[layer + "attn_qkv.weight"];
    qkv.shape = {all.columns(), all.rows() - values};
    for (const auto& [first, count] : {std::pair{size_t{0}, key}, {key, key}, {2 * key, value}}) {
      std::ranges::move(stripes(all, first, count, stride), std::back_inserter(qkv.parts));
    }
    out.recipes[layer + "attn_gate.weight"] = {{all.columns(), values}, stripes(all, 2 * key + value, value, stride)};
  }
}

/// PyTorch gives a depthwise kernel a middle dimension of 1.
inline void squeeze_convolutions(Exporter& out) {
  for (const char* name : {"blk.#.shortconv.conv.weight", "blk.#.ssm_conv1d.weight"}) {
    out.checkpoint.edit(name, [](const Tensor& taps) { return taps.slice(0, taps.rows()); });
  }
}

/// Returns the one scale of each matrix of an NVFP4 tensor, or nothing if it cannot be written with such scales.
inline std::vector<float> scale_of_each_matrix(const TensorRecipe& recipe) {
  std::vector<float> scales;
  for (size_t row = 0; const Tensor& part : recipe.parts) {
    if (recipe.change || part.format().name() != "NVFP4" || part.scale_columns() != part.columns()) return {};
    for (size_t i = 0; i < part.rows(); ++i, ++row) {
      if (row % recipe.shape[1] == 0) scales.push_back(part.scales(i)[0]);
      if (scales.back() != part.scales(i)[0]) return {};
    }
  }
  return scales;
}

/// Lets NVFP4 keep its blocks, with a tensor `NAME.scale` for a matrix or for a stack of experts.
inline void split_scales(Exporter& out) {
  for (auto& [name, recipe] : out.recipes) {
    if (!name.ends_with(".weight") || (recipe.shape.size() != 2 && !name.ends_with("_exps.weight"))) continue;
    const std::vector<float> scales = scale_of_each_matrix(recipe);
    if (scales.empty()) continue;
    for (Tensor& part : recipe.parts) part = part.unscaled();
    const Tensor vector = Tensor::from(scales, {scales.size()});
    const std::string own_name = name.substr(0, name.rfind('.')) + ".scale";
    if (!out.recipes.emplace(own_name, TensorRecipe{vector.shape(), {vector}}).second) {
      throw Error(ErrorCode::unsupported, "the tensor '{}' has two sets of scales", name);
    }
  }
}

inline void export_layouts(Exporter& out) {
  stack_experts(out);
  split_latent_maps(out);
  split_delta_inputs(out);
  squeeze_convolutions(out);
}

}  // namespace tfx::detail
