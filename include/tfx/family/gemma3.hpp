#pragma once

#include "tfx/family/gemma.hpp"
#include "tfx/family/import_layers.hpp"
#include "tfx/policy/local_global_rope.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Gemma 3.
struct Gemma3Mapping {
  static void import(Checkpoint& checkpoint) {
    const bool has_encoder = checkpoint.config<std::string>("model_type") == "gemma3";
    hf::keep_text_model(checkpoint);
    // Published configs leave out most of these.
    hf::supply_defaults(checkpoint, {{"vocab_size", 262208},
                                     {"num_attention_heads", 8},
                                     {"num_key_value_heads", 4},
                                     {"max_position_embeddings", 131072},
                                     {"query_pre_attn_scalar", 256},
                                     {"sliding_window", 4096},
                                     {"rope_theta", 1e6}});
    hf::set_config(checkpoint, "hidden_act",
                   checkpoint.config<std::string>("hidden_activation").value_or("gelu_pytorch_tanh"));
    hf::split_local_rope(checkpoint, checkpoint.config<double>("rope_local_base_freq").value_or(10000));
    hf::import_sandwich_norms(checkpoint);
    GemmaMapping::import_weights(checkpoint);
    hf::import_window_pattern(checkpoint, hf::size(checkpoint, "sliding_window_pattern", 6));
    checkpoint.import_keys({{"query_pre_attn_scalar", "attention.query_scalar"}});
    // Only transformers' class without an encoder caps the logits.
    if (!has_encoder) checkpoint.import_keys({{"final_logit_softcapping", "final_logit_softcapping"}});
  }

  static void to_gguf(auto& out) {
    out.imply("attention.sliding_window_pattern", hf::all_but_every(6));
    // Any other query scale goes into the queries' norm.
    const auto usual = static_cast<double>(out.count("block_count") == 62 ? out.width_per_head() : out.head_size());
    out.scale("blk.#.attn_q_norm", std::sqrt(usual / out.number("attention.query_scalar", usual)));
    out.erase("attention.query_scalar");
  }
};

/// An option of attention: the query scale of Gemma 3 27B, known by its 62 layers, is not 1/sqrt(head size).
struct Gemma3Scale {
  static void configure(const Loader& loader, AttentionShape& shape) {
    const size_t usual = loader.layer_count() == 62 ? loader.width() / shape.heads : shape.key_size;
    shape.scale = 1 / std::sqrt(loader.positive("attention.query_scalar", static_cast<float>(usual)));
  }
};

/// Attention with local layers between the global ones, and a rotary base for each kind.
using Gemma3Attention =
    Attention<LocalGlobalRope<Halves, WindowPattern<6>>, QkNorm<RmsNorm>, WindowPattern<6>, Gemma3Scale>;

/// The language model of Gemma 3.
using Gemma3 = Family<"gemma3", Block<RmsNorm, Gemma3Attention, GatedFfn<GeluTanh>, Sandwich>, Embed<ScaledEmbedding>,
                      Head<CappedHead>, Default<"rope.freq_base_swa", 10000>,
                      HuggingFace<Gemma3Mapping, "gemma3", "gemma3_text">, HiddenAct<GeluTanh>>;

}  // namespace tfx
