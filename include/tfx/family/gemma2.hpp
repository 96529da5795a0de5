#pragma once

#include "tfx/family/gemma.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Gemma 2.
struct Gemma2Mapping {
  static void import(Checkpoint& checkpoint) {
    checkpoint.rename({{"*.post_attention_layernorm", "*.post_attention_norm"},
                       {"*.pre_feedforward_layernorm", "*.ffn_norm"},
                       {"*.post_feedforward_layernorm", "*.post_ffw_norm"}});
    hf::supply_defaults(
        checkpoint, {{"query_pre_attn_scalar", 256}, {"attn_logit_softcapping", 50}, {"final_logit_softcapping", 30}});
    hf::require_layer_types(checkpoint, {"full_attention", "sliding_attention"});
    checkpoint.metadata.set("config.hidden_act",
                            checkpoint.config<std::string>("hidden_activation").value_or("gelu_pytorch_tanh"));
    GemmaMapping::import_weights(checkpoint);
    checkpoint.import_keys(
        {{"sliding_window", "attention.sliding_window"}, {"query_pre_attn_scalar", "attention.query_scalar"}});
    for (const char* cap : {"attn_logit_softcapping", "final_logit_softcapping"}) {
      hf::set(checkpoint, cap, checkpoint.config<double>(cap).value_or(0));
    }
    hf::import_layer_types(checkpoint, "attention.sliding_window_pattern", "sliding_attention");
  }

  static void to_gguf(auto& out) {
    out.tie_head();
    out.imply("attention.sliding_window_pattern", [](size_t layer) { return layer % 2 == 0; });
    // Any other query scale goes into the weights.
    const auto usual = static_cast<double>(out.count("block_count") == 46 ? out.width_per_head() : out.head_size());
    out.scale("blk.#.attn_q", std::sqrt(usual / out.number("attention.query_scalar", usual)));
    out.erase("attention.query_scalar");
    if (out.number("attn_logit_softcapping", 1) == 0 || out.number("final_logit_softcapping", 1) == 0) {
      out.warn("llama.cpp cannot run this architecture without its soft caps");
    }
  }
};

/// An option of attention for Gemma 2. Every other layer has a window, and the query scale of the 27B, known by its 46
/// layers, is not 1/sqrt(head size).
struct Gemma2Attention {
  static void configure(const Loader& loader, AttentionShape& shape) {
    if (loader.in_pattern("attention.sliding_window_pattern", 2)) SlidingWindow::configure(loader, shape);
    const size_t usual = loader.layer_count() == 46 ? loader.width() / shape.heads : shape.key_size;
    shape.scale = 1 / std::sqrt(loader.positive("attention.query_scalar", static_cast<float>(usual)));
  }
};

/// Gemma 2, with its capped scores and logits.
using Gemma2 =
    Family<"gemma2", Block<RmsNorm, Attention<Rope<Halves>, ScoreCap, Gemma2Attention>, GatedFfn<GeluTanh>, Sandwich>,
           Embed<ScaledEmbedding>, Head<CappedHead>, Default<"attention.sliding_window", 4096>,
           Default<"attn_logit_softcapping", 50>, Default<"final_logit_softcapping", 30>,
           HuggingFace<Gemma2Mapping, "gemma2">, HiddenAct<GeluTanh>>;

}  // namespace tfx
