#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx::hf {

TFX_INLINE void import_standard_names(Checkpoint& checkpoint) {
  checkpoint.import_keys({{"num_hidden_layers", "block_count"},
                          {"max_position_embeddings", "context_length"},
                          {"hidden_size", "embedding_length"},
                          {"vocab_size", "vocab_size"},
                          {"intermediate_size", "feed_forward_length"},
                          {"num_attention_heads", "attention.head_count"},
                          {"num_key_value_heads", "attention.head_count_kv"},
                          {"head_dim", "attention.key_length"},
                          {"head_dim", "attention.value_length"},
                          {"layer_norm_eps", "attention.layer_norm_epsilon"},
                          {"rms_norm_eps", "attention.layer_norm_rms_epsilon"}});
  checkpoint.rename({{"model.embed_tokens", "token_embd"},
                     {"model.norm", "output_norm"},
                     {"lm_head", "output"},
                     {"model.layers.*", "blk.*"},
                     {"blk.#.input_layernorm", "blk.#.attn_norm"},
                     {"blk.#.post_attention_layernorm", "blk.#.ffn_norm"},
                     {"blk.#.self_attn.o_proj", "blk.#.attn_output"},
                     {"blk.#.self_attn.*_proj", "blk.#.attn_*"},
                     {"blk.#.self_attn.*_norm", "blk.#.attn_*_norm"},
                     {"blk.#.mlp.gate_proj", "blk.#.ffn_gate"},
                     {"blk.#.mlp.up_proj", "blk.#.ffn_up"},
                     {"blk.#.mlp.down_proj", "blk.#.ffn_down"}});
  // The forms of GELU are one family's, so a converted file has to say which it needs.
  if (checkpoint.config<std::string>("hidden_act").value_or("").starts_with("gelu")) {
    checkpoint.import_keys({{"hidden_act", "hidden_act"}});
  }
  const auto tied = checkpoint.config<bool>("tie_word_embeddings");
  if (tied == false && !checkpoint.tensors.contains("output.weight")) {
    checkpoint.refuse(
        Error(ErrorCode::bad_model, "the tensor 'lm_head.weight' is missing, and tie_word_embeddings is false"));
  }
}

TFX_INLINE void import_standard_experts(Checkpoint& checkpoint) {
  checkpoint.import_keys({{"num_experts", "expert_count"},
                          {"num_local_experts", "expert_count"},
                          {"n_routed_experts", "expert_count"},
                          {"num_experts_per_tok", "expert_used_count"},
                          {"moe_intermediate_size", "expert_feed_forward_length"},
                          {"norm_topk_prob", "expert_weights_norm"},
                          {"routed_scaling_factor", "expert_weights_scale"},
                          {"n_group", "expert_group_count"},
                          {"topk_group", "expert_group_used_count"}});
  checkpoint.rename({{"blk.#.mlp.gate", "blk.#.ffn_gate_inp"},
                     {"blk.#.mlp.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias"},
                     {"blk.#.mlp.experts.#.w1", "blk.#.ffn_gate.#"},
                     {"blk.#.mlp.experts.#.w2", "blk.#.ffn_down.#"},
                     {"blk.#.mlp.experts.#.w3", "blk.#.ffn_up.#"},
                     {"blk.#.mlp.experts.#.gate_proj", "blk.#.ffn_gate.#"},
                     {"blk.#.mlp.experts.#.down_proj", "blk.#.ffn_down.#"},
                     {"blk.#.mlp.experts.#.up_proj", "blk.#.ffn_up.#"},
                     {"blk.#.mlp.experts.*_proj", "blk.#.ffn_*_exps"},
                     {"blk.#.mlp.shared_expert.*_proj", "blk.#.ffn_*_shexp"},
                     {"blk.#.mlp.shared_experts.*_proj", "blk.#.ffn_*_shexp"},
                     {"blk.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp"}});
  // Prediction blocks follow the layers that `num_hidden_layers` counts. Nothing has asked for these.
  for (size_t layer = size(checkpoint, "num_hidden_layers");
       !checkpoint.names(fmt::format("blk.{}.eh_proj", layer)).empty(); ++layer) {
    checkpoint.erase(fmt::format("blk.{}.*", layer));
  }
}

TFX_INLINE void import_prediction_layer(Checkpoint& checkpoint) {
  const size_t first = size(checkpoint, "num_hidden_layers");
  const auto in_layer = [](size_t layer, std::string_view name) {
    return fmt::format("model.layers.{}.{}", layer, name);
  };
  const auto is_predictor = [&](size_t layer) {
    return checkpoint.tensors.contains(in_layer(layer, "eh_proj.weight"));
  };
  if (checkpoint.tensors.contains("mtp.fc.weight") && checkpoint.names(in_layer(first, "*")).empty()) {
    checkpoint.rename({{"mtp.layers.0.*", in_layer(first, "*")},
                       {"mtp.fc", in_layer(first, "eh_proj")},
                       {"mtp.pre_fc_norm_embedding", in_layer(first, "enorm")},
                       {"mtp.pre_fc_norm_hidden", in_layer(first, "hnorm")},
                       {"mtp.norm", in_layer(first, "shared_head.norm")}});
  }
  checkpoint.erase("mtp.*");
  if (!is_predictor(first)) return;
  for (size_t layer = first + 1; is_predictor(layer); ++layer) checkpoint.erase(in_layer(layer, "*"));
  for (const std::string name : {"eh_proj", "enorm", "hnorm", "embed_tokens"}) {
    checkpoint.rename({{in_layer(first, name), in_layer(first, "nextn." + name)}});
  }
  checkpoint.rename({{in_layer(first, "shared_head.*"), in_layer(first, "nextn.shared_head_*")}});
}

}  // namespace tfx::hf
