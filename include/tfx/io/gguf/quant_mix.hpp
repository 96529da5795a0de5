#pragma once

// Which format each tensor of a new file gets. The choices are llama-quantize's, so that a name such as Q4_K_M means
// the same size and quality whichever program wrote the file.

#include <algorithm>
#include <array>
#include <cctype>

#include "tfx/io/checkpoint.hpp"
#include "tfx/io/gguf/tensor_recipe.hpp"
#include "tfx/io/layers.hpp"

namespace tfx::detail {

/// A named choice of formats for a whole model, such as Q4_K_M.
struct QuantMix {
  std::string_view name, usual;
  uint32_t file_type;  ///< `general.file_type`

  /// Whether some layers get more bits than the rest.
  bool is_medium() const { return name != usual; }
};

inline constexpr std::array<QuantMix, 8> quant_mixes{{{"F32", "F32", 0},
                                                      {"F16", "F16", 1},
                                                      {"BF16", "BF16", 32},
                                                      {"Q8_0", "Q8_0", 7},
                                                      {"Q6_K", "Q6_K", 18},
                                                      {"Q5_K_M", "Q5_K", 17},
                                                      {"Q4_K_M", "Q4_K", 15},
                                                      {"Q4_0", "Q4_0", 2}}};

/// Ignores case. Null if no mix has this name.
inline const QuantMix* find_mix(std::string_view name) {
  const auto same_letter = [](unsigned char given, unsigned char upper) { return std::toupper(given) == upper; };
  for (const QuantMix& mix : quant_mixes) {
    if (std::ranges::equal(name, mix.name, same_letter)) return &mix;
  }
  return nullptr;
}

/// A chooser of each tensor's format under one mix.
class FormatChooser {
 public:
  /// Without a `mix`, matrices keep their formats.
  FormatChooser(const QuantMix* mix, const Checkpoint& checkpoint, const NamedRecipes& tensors) : mix_(mix) {
    const auto count = [&](std::string_view key) { return checkpoint.metadata.find<size_t>(checkpoint.key(key), 0); };
    layers_ = count("block_count").value_or(0);
    eight_experts_ = count("expert_count") == 8U;
    like_70b_ = layers_ == 80 && count("attention.head_count_kv").value_or(SIZE_MAX) < count("attention.head_count");
    for (const auto& [name, tensor] : tensors) {
      if (projects_values(name)) ++value_matrices_;
      if (name == "output.weight") head_ = "output.weight";
    }
  }

  /// Chooses the next format. It must be called for each tensor, in the order of the layers.
  Format next(std::string_view name, const TensorRecipe& tensor) {
    if (name.ends_with("_tid2eid.weight")) return tensor.parts[0].format();  // It holds the indices of experts.
    if (tensor.shape.empty() || tensor.size() == tensor.shape[0] || needs_floats(name)) return {};
    if (mix_ == nullptr) return kept(tensor);
    const Format usual = Format::named(mix_->usual);
    return usual.is_quantized() ? fitted(wanted(name), tensor.shape[0]) : usual;
  }

 private:
  static bool projects_values(std::string_view name) {
    return name.ends_with(".attn_v.weight") || name.ends_with(".attn_qkv.weight");
  }

  static bool needs_floats(std::string_view name) {
    const auto is = [&](std::string_view ending) { return name.ends_with(ending); };
    return !is(".weight") || is("_norm.weight") || is(".ffn_gate_inp.weight") || is(".conv.weight") ||
           name.find("_conv1d") != std::string_view::npos || is(".indexer.proj.weight") || is("_ape.weight") ||
           is("_fn.weight") || name == "position_embd.weight" || name == "token_types.weight" ||
           name == "attn_rel_b.weight" || name.starts_with("cls.");
  }

  /// The first and last eighth of the layers, and every third between them.
  static bool is_sensitive(size_t i, size_t count) {
    return i < count / 8 || i >= 7 * count / 8 || (i - count / 8) % 3 == 2;
  }

  static Format kept(const TensorRecipe& tensor) {
    const Format first = tensor.parts[0].format();
    const bool alike = std::ranges::all_of(
        tensor.parts, [&](const Tensor& part) { return part.format() == first && part.scale_columns() == 0; });
    if (alike && first.holds_weights() && !(tensor.change && first.is_quantized())) return first;
    return first.is_quantized() ? fitted("Q8_0", tensor.shape[0]) : Format{};
  }

  /// Rows that are not whole blocks take a format with smaller blocks and more bits, or F16.
  static Format fitted(std::string_view wanted, size_t columns) {
    const std::string_view spare = wanted == "Q4_K" ? "Q5_0" : wanted == "Q5_K" ? "Q5_1" : "Q8_0";
    for (const Format format : {Format::named(wanted), Format::named(spare)}) {
      if (columns % format.block_size() == 0) return format;
    }
    return Format::named("F16");
  }

  std::string_view wanted(std::string_view name) {
    const std::string_view usual = mix_->usual;
    if (name == head_) return usual == "Q8_0" ? usual : "Q6_K";
    if (eight_experts_ && (projects_values(name) || name.ends_with(".attn_k.weight"))) return "Q8_0";
    if (!mix_->is_medium()) return usual;
    if (projects_values(name)) {
      return is_sensitive(values_seen_++, value_matrices_) ? "Q6_K" : like_70b_ ? "Q5_K" : usual;
    }
    if (name.find(".ffn_down") != std::string_view::npos) {
      return is_sensitive(layer_of(name).value_or(0), layers_) ? "Q6_K" : usual;
    }
    return eight_experts_ && name.ends_with(".attn_output.weight") ? "Q5_K" : usual;
  }

  const QuantMix* mix_;
  std::string_view head_ = "token_embd.weight";
  size_t layers_ = 0, value_matrices_ = 0, values_seen_ = 0;
  // In these models attention is so small a part that more bits for it cost next to nothing.
  bool eight_experts_ = false, like_70b_ = false;
};

}  // namespace tfx::detail
