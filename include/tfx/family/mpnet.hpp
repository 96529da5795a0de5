#pragma once

#include "tfx/family/bert.hpp"
#include "tfx/policy/encoder_modifiers.hpp"

namespace tfx {

/// Reads the Hugging Face folders of MPNet.
struct MpNetMapping {
  static void import(Checkpoint& checkpoint) {
    // transformers computes with these two values, whatever the config says.
    hf::require_values(checkpoint, {{"relative_attention_num_buckets", 32}, {"pad_token_id", 1}});
    checkpoint.rename({{"mpnet.*", "*"},
                       {"encoder.relative_attention_bias", "attn_rel_b"},
                       {"encoder.layer.#.attention.attn.o", "blk.#.attn_output"},
                       {"encoder.layer.#.attention.attn.*", "blk.#.attn_*"},
                       {"encoder.layer.#.attention.LayerNorm", "blk.#.attn_output_norm"}});
    BertMapping::import_weights(checkpoint);
    hf::skip_padding_positions(checkpoint, 1);
  }

  static void to_gguf(auto& out) {
    out.accept("*.bias");
    out.warn("llama.cpp lacks MPNet, so only tfx runs this file");
  }
};

/// MPNet, an encoder with a relative bias.
using MpNet = Family<"mpnet", PostNormLayer<Attention<NoPosition, Bidirectional, RelativeBias>, Mlp<Gelu>>,
                     InputPosition<AbsolutePosition>, BertPrologue, OutputNorm<None>, BertHead,
                     HuggingFace<MpNetMapping, "mpnet">, HiddenAct<Gelu>>;

}  // namespace tfx
