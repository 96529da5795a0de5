#pragma once

#include "tfx/family/import_layers.hpp"
#include "tfx/family/llama.hpp"
#include "tfx/policy/attention_hooks.hpp"
#include "tfx/policy/norm_variants.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `MuseGlimmer`.
struct MuseGlimmerMapping {
  static void import(Checkpoint& checkpoint) {
    hf::keep_text_model(checkpoint);
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 131072},
                                     {"rms_norm_eps", 1e-5},
                                     {"head_dim", 128},
                                     {"num_key_value_heads", 2},
                                     {"sliding_window", 2048},
                                     {"final_logit_softcapping", 20},
                                     {"post_norm_eps", 1e-8}});
    hf::set_config(checkpoint, "hidden_act", checkpoint.config<std::string>("hidden_activation").value_or("silu"));
    hf::require_whole_rotation(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "*.q_proj.bias");
    hf::import_sandwich_norms(checkpoint);
    LlamaMapping::import(checkpoint);
    hf::map_values(checkpoint, "blk.*_norm", [](float w) { return w + 1; });
    checkpoint.import_keys(
        {{"final_logit_softcapping", "final_logit_softcapping"}, {"post_norm_eps", "attention.post_norm_epsilon"}});
    hf::set(checkpoint, "logit_scale", checkpoint.config<double>("output_multiplier").value_or(1 / std::sqrt(26.0)));

    const size_t layers = hf::size(checkpoint, "num_hidden_layers"), size = hf::head_size(checkpoint);
    const auto usual = [&](size_t layer) { return (layers - 1 - layer) % 4 != 0; };
    const std::vector<int64_t> local = hf::layers_of_type(checkpoint, "sliding_attention", usual);
    hf::import_window_pattern(checkpoint, local);
    const auto constant = [&](float value) { return Tensor::from(std::vector(size, value), {size}); };
    for (size_t layer = 0; layer < layers; ++layer) {
      const auto base = checkpoint.metadata.find<double>("config.layer_rope_theta", layer);
      if ((base ? base != 0 : usual(layer)) != (local[layer] != 0)) {
        throw Error(ErrorCode::unsupported, "'layer_rope_theta' in config.json must be 0 in just the global layers");
      }
      // The heads' norms have no weights, and GGUF gives them the queries' scale as one.
      checkpoint.tensors[fmt::format("blk.{}.attn_q_norm.weight", layer)] =
          constant(checkpoint.config<float>("qk_scale_factor").value_or(3.87F));
      checkpoint.tensors[fmt::format("blk.{}.attn_k_norm.weight", layer)] = constant(1);
    }
  }

  static void to_gguf(auto& out) {
    out.untie_head();
    out.assume("attention.post_norm_epsilon", 1e-8);
  }
};

/// The norm of a branch's result, which has an epsilon of its own.
struct MuseGlimmerPostNorm : RmsNorm {
  MuseGlimmerPostNorm(const Loader& loader, const NormSite& site)
      : RmsNorm(loader, {site.name, site.width, site.heads, loader.positive("attention.post_norm_epsilon", 1e-8F)}) {}
};

/// A `CappedHead` whose logits are multiplied by `logit_scale` before the cap.
class MuseGlimmerHead {
 public:
  explicit MuseGlimmerHead(const Loader& loader) : head_(loader), scale_(loader.positive("logit_scale")) {}

  void forward(Step& step, Input in, Output logits) const {
    const Rows scaled = step.scratch(in.rows.count, in.rows.width);
    step.ops().copy(step.resolve(in), scaled, scale_);
    head_.forward(step, scaled, logits);
  }

 private:
  CappedHead head_;
  float scale_;
};

template <>
inline constexpr bool portable<MuseGlimmerPostNorm> = true;
template <>
inline constexpr bool portable<MuseGlimmerHead> = true;

/// Only the layers with a window have positions.
using MuseGlimmerAttention = Attention<OneOf<When<WindowPattern<4>, Rope<Adjacent>>, NoPosition>, WindowPattern<4>,
                                       QkNorm<RmsNorm>, SeparateOutputGate>;

/// The language model of Muse Glimmer.
using MuseGlimmer = Family<
    "muse-glimmer",
    Branches<Add<NamedNorm<"attn_norm", RmsNorm>, MuseGlimmerAttention,
                 NamedNorm<"post_attention_norm", MuseGlimmerPostNorm>>,
             Add<NamedNorm<"ffn_norm", RmsNorm>, GatedFfn<Silu>, NamedNorm<"post_ffw_norm", MuseGlimmerPostNorm>>>,
    Prologue<NamedNorm<"token_embd_norm", WeightlessRmsNorm>>, OutputNorm<RmsNorm>, Head<MuseGlimmerHead>,
    HuggingFace<MuseGlimmerMapping, "muse_glimmer", "muse_glimmer_text">, HiddenAct<Silu>>;

}  // namespace tfx
