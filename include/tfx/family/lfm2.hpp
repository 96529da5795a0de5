#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of LFM2.
struct Lfm2Mapping {
  static void import(Checkpoint& checkpoint) {
    checkpoint.rename({{"model.embedding_norm", "output_norm"},
                       {"*.operator_norm", "*.attn_norm"},
                       {"*.conv.*_proj", "*.shortconv.*_proj"},
                       {"*.conv.conv", "*.shortconv.conv"},
                       {"*.self_attn.out_proj", "*.attn_output"},
                       {"*.self_attn.*_layernorm", "*.attn_*_norm"},
                       {"*.feed_forward.w1", "*.ffn_gate"},
                       {"*.feed_forward.w2", "*.ffn_down"},
                       {"*.feed_forward.w3", "*.ffn_up"},
                       {"*.feed_forward.expert_bias", "*.exp_probs_b.bias"},
                       {"*.feed_forward.*", "*.mlp.*"}});
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 128000}, {"norm_eps", 1e-5}, {"conv_L_cache", 3}});
    hf::require_values(checkpoint, {{"conv_bias", false}, {"n_group", 1}});
    hf::require_layer_types(checkpoint, {"full_attention", "conv"});
    hf::import_standard_names(checkpoint);
    hf::import_standard_experts(checkpoint);
    hf::require_whole_rotation(checkpoint);
    hf::import_rope(checkpoint, 1000000);
    checkpoint.import_keys({{"norm_eps", "attention.layer_norm_rms_epsilon"}, {"conv_L_cache", "shortconv.l_cache"}});
    std::vector<int64_t> kv_heads(hf::size(checkpoint, "num_hidden_layers"));  // 0 marks a convolution
    for (size_t i = 0; i < kv_heads.size(); ++i) {
      if (checkpoint.tensors.contains(fmt::format("blk.{}.attn_q.weight", i))) {
        kv_heads[i] = static_cast<int64_t>(hf::size(checkpoint, "num_key_value_heads"));
      }
    }
    hf::set(checkpoint, "attention.head_count_kv", std::move(kv_heads));
  }

  static void to_gguf(auto& out) {
    out.checkpoint.rename({{"output_norm", "token_embd_norm"}});
    out.assume("attention.key_length", out.width_per_head());
  }
};

/// The language model of an LFM2-VL folder.
struct Lfm2VlMapping : Lfm2Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::lift_config(checkpoint, "text_config");
    checkpoint.erase("model.vision_tower.*");
    checkpoint.erase("model.multi_modal_projector.*");
    checkpoint.rename({{"model.language_model.*", "model.*"}});
    Lfm2Mapping::import(checkpoint);
  }
};

/// The language model of an LFM2-Audio folder.
struct Lfm2AudioMapping : Lfm2Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::lift_config(checkpoint, "lfm");
    for (const char* other : {"conformer.*", "audio_*", "depth*"}) checkpoint.erase(other);
    checkpoint.rename({{"lfm.*", "model.*"}});
    Lfm2Mapping::import(checkpoint);
  }
};

/// A short convolution or attention, by the layer.
using Lfm2Mixer = OneOf<ShortConv, Attention<Rope<Halves>, QkNorm<RmsNorm>, SlidingWindow>>;
/// One layer of LFM2.
using Lfm2Block = Block<RmsNorm, Lfm2Mixer, GatedFfn<Silu>, Sequential>;

/// Some files state the FFN's width from before its adjustment, so the tensors tell it.
using Lfm2 = Family<"lfm2", Lfm2Block, FinalNorm<"token_embd_norm">, Ignore<"feed_forward_length">,
                    HuggingFace<Lfm2Mapping, "lfm2">, HuggingFace<Lfm2VlMapping, "lfm2_vl">,
                    HuggingFace<Lfm2AudioMapping, "lfm2_audio", "Lfm2AudioForConditionalGeneration">>;

}  // namespace tfx
