#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Llama, Mistral and Mixtral.
struct LlamaMapping {
  static void import(Checkpoint& checkpoint) {
    const auto outer = checkpoint.config<std::string>("model_type");
    if (outer == "idefics3" || outer == "smolvlm") keep_smolvlm_text(checkpoint);
    const auto type = checkpoint.config<std::string>("model_type");
    if (type == "llama" || type == "mistral" || type == "mixtral") settle_config(checkpoint, *type);
    hf::import_standard_names(checkpoint);
    checkpoint.rename({{"blk.#.block_sparse_moe.*", "blk.#.mlp.*"}});
    hf::import_standard_experts(checkpoint);
    hf::import_rope(checkpoint, type == "mixtral" ? 1000000 : 10000);
    hf::import_windows(checkpoint);
    // GGUF interleaves the halves of each head of q and k, so that RoPE's pairs are adjacent.
    const size_t size = hf::head_size(checkpoint);
    const auto source = [&](size_t i) { return i / size * size + i % 2 * (size / 2) + i % size / 2; };
    for (const char* name : {"blk.#.attn_q", "blk.#.attn_k"}) {
      checkpoint.edit(name, [&](const Tensor& tensor) { return hf::reorder_outputs(tensor, source); });
    }
  }

  /// Leaves only the language model of a SmolVLM or Idefics3 folder.
  static void keep_smolvlm_text(Checkpoint& checkpoint) {
    hf::require_text(checkpoint, "text_config.model_type", "llama");
    checkpoint.metadata.set("config.model_type", "llama");
    checkpoint.erase("model.connector.*");
    checkpoint.rename({{"model.text_model.*", "model.*"}});
    hf::keep_text_model(checkpoint);
    hf::supply_defaults(checkpoint, {{"hidden_size", 4096}, {"num_hidden_layers", 32}, {"num_attention_heads", 32}});
  }

  /// The defaults and limits of the three config classes. Other families that use this mapping have their own.
  static void settle_config(Checkpoint& checkpoint, std::string_view type) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", type == "llama" ? 2048 : 131072},
                                     {"rms_norm_eps", type == "mixtral" ? 1e-5 : 1e-6}});
    hf::require_whole_rotation(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "*.q_proj.bias");
    hf::forbid_unless(checkpoint, "mlp_bias", "*.up_proj.bias");
    hf::ignore(checkpoint, {"use_sliding_window"});
    if (type == "llama") {
      hf::ignore(checkpoint, {"sliding_window"});
    } else if (type == "mistral") {
      hf::supply_defaults(checkpoint, {{"sliding_window", 4096}});
      hf::require_layer_types(checkpoint, {"full_attention", "sliding_attention"});
    } else {
      hf::supply_defaults(checkpoint, {{"num_experts_per_tok", 2}});
      hf::require_values(checkpoint, {{"norm_topk_prob", true}});
      hf::require_plain_routing(checkpoint);
      hf::ignore(checkpoint, {"layer_types"});
    }
  }

  static void to_gguf(auto& out) {
    out.accept("blk.#.*.bias");
    out.accept("rope_*");
    if (out.checkpoint.tensors.contains("rope_factors_long.weight")) out.set("rope.scaling.type", "longrope");
    out.ignore_window();
    out.assume("rope.dimension_count", out.head_size());
    out.assume("expert_weights_norm", true);
  }
};

/// Llama 1, 2 and 3, Mistral, Mixtral, TinyLlama, SmolLM, and the language models of SmolVLM and Idefics3.
using Llama = Family<"llama",
                     Block<RmsNorm, Attention<Rope<Adjacent>, SlidingWindow>,
                           OneOf<Moe<TopK<SoftmaxGate, Renormalize>, Silu>, GatedFfn<Silu>>, Sequential>,
                     HuggingFace<LlamaMapping, "llama", "mistral", "mixtral", "idefics3", "smolvlm">, HiddenAct<Silu>>;

}  // namespace tfx
