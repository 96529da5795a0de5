#pragma once

#include "tfx/family/llama.hpp"
#include "tfx/policy/eagle.hpp"

namespace tfx {

/// Reads the folders of EAGLE's authors and of SpecForge, whose layer is `midlayer`, and those of Speculators.
struct Eagle3Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::lift_config(checkpoint, "transformer_layer_config");
    hf::lift_config(checkpoint, "eagle_config");
    hf::require_values(
        checkpoint,
        {{"num_hidden_layers", 1}, {"use_aux_hidden_state", true}, {"norm_output", false}, {"fc_norm", false}});
    hf::ignore(checkpoint, {"tie_word_embeddings"});  // A head without `lm_head` uses its target's.
    checkpoint.erase("t2d");
    checkpoint.rename({{"midlayer.*", "layers.0.*"},
                       {"layers.0.hidden_norm", "blk.0.attn_norm_2"},
                       {"layers.*", "model.layers.*"},
                       {"embed_tokens", "token_embd"},
                       {"input_norm", "enc.output_norm"},
                       {"norm", "output_norm"}});
    LlamaMapping::import(checkpoint);
    checkpoint.import_keys({{"eagle_aux_hidden_state_layer_ids", "target_layers"},
                            {"target_hidden_size", "target_hidden_size"},
                            {"norm_before_residual", "norm_before_residual"},
                            {"norm_before_fc", "norm_before_fc"}});
    // A folder has each token's distance from its output's index, and GGUF has the token.
    checkpoint.edit("d2t", [](const Tensor& offsets) {
      std::vector<float> tokens = offsets.values();  // Floats are exact up to 2^24, the largest vocabulary.
      for (size_t i = 0; i < tokens.size(); ++i) tokens[i] += static_cast<float>(i);
      return Tensor::from(tokens, offsets.shape());
    });
  }
};

/// EAGLE-3: a draft head in a file of its own, which `LoadOptions::draft_head` loads beside its target.
using Eagle3 =
    Family<"eagle3",
           Block<RmsNorm, Attention<Rope<Adjacent>, DoubledInput>, GatedFfn<Silu>, BesideEmbedding<"embedding">>,
           Prologue<Keep<"embedding">, FuseTargetStates<RmsNorm>>, Head<ReducedHead>,
           HuggingFace<Eagle3Mapping, "eagle3">, HiddenAct<Silu>>;

}  // namespace tfx
