#pragma once

// How ModernBERT's folders spell what family/modern_bert.hpp composes.

#include "tfx/family/import_encoder.hpp"

namespace tfx {

/// Reads the Hugging Face folders of ModernBERT.
struct ModernBertMapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 8192}, {"global_rope_theta", 160000}});
    hf::set_config(checkpoint, "layer_norm_eps", checkpoint.config<double>("norm_eps").value_or(1e-5));
    hf::alias_config(checkpoint, {{"global_rope_theta", "rope_theta"}});
    hf::import_classifier(checkpoint, {{"head.dense", "cls"}, {"head.norm", "cls.norm"}, {"classifier", "cls.output"}});
    checkpoint.rename({{"model.*", "*"},
                       {"embeddings.tok_embeddings", "token_embd"},
                       {"embeddings.norm", "token_embd_norm"},
                       {"final_norm", "output_norm"},
                       {"layers.*", "blk.*"},
                       {"blk.#.attn.Wqkv", "blk.#.attn_qkv"},
                       {"blk.#.attn.Wo", "blk.#.attn_output"},
                       {"blk.#.mlp_norm", "blk.#.ffn_norm"},
                       {"blk.#.mlp.Wi", "blk.#.ffn_up"},
                       {"blk.#.mlp.Wo", "blk.#.ffn_down"}});
    hf::ignore(checkpoint, {"hidden_act"});
    hf::import_encoder_names(checkpoint);
    hf::set(checkpoint, "hidden_activation", checkpoint.config<std::string>("hidden_activation").value_or("gelu"));
    import_layers(checkpoint);
    if (!checkpoint.tensors.contains("cls.output.weight")) return;
    hf::set(checkpoint, "classifier.pooling_type",
            checkpoint.config<std::string>("classifier_pooling") == "mean" ? 1 : 2);
    checkpoint.import_keys({{"classifier_activation", "classifier.activation"}});
  }

  /// Imports the windows and rotary bases of the local and the global layers.
  static void import_layers(Checkpoint& checkpoint) {
    const bool scales = checkpoint.metadata.contains_prefix("config.rope_scaling.");
    if (scales) throw Error(ErrorCode::unsupported, "'rope_scaling' in config.json is not supported in this family");
    hf::split_local_rope(checkpoint, checkpoint.config<double>("local_rope_theta").value_or(10000));
    hf::import_rope(checkpoint);
    hf::set(checkpoint, "attention.sliding_window", hf::size(checkpoint, "local_attention", 128));
    const size_t period = hf::size(checkpoint, "global_attn_every_n_layers", 3);
    std::vector<int64_t> local =
        hf::layers_of_type(checkpoint, "sliding_attention", [&](size_t i) { return i % period != 0; });
    local.resize(std::max<size_t>(local.size(), 2));  // A single number would be a period.
    hf::set(checkpoint, "attention.sliding_window_pattern", std::move(local));
  }

  static void to_gguf(auto& out) {
    out.imply("attention.sliding_window_pattern", [](size_t layer) { return layer % 3 != 0; });
    out.accept("cls.output.bias");
  }
};

}  // namespace tfx
