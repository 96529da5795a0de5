#pragma once

#include "tfx/family/import_layers.hpp"
#include "tfx/policy/local_global_rope.hpp"
#include "tfx/policy/norm_variants.hpp"

namespace tfx {

/// Reads the Hugging Face folders of OLMo 2.
struct Olmo2Mapping {
  static void import(Checkpoint& checkpoint) {
    const bool has_windows = checkpoint.config<std::string>("model_type") == "olmo3";
    hf::supply_defaults(checkpoint,
                        {{"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-5}, {"sliding_window", 4096}});
    if (has_windows) {
      hf::import_window_pattern(checkpoint, 4);
      hf::split_local_rope(checkpoint, 500000);
    }
    hf::import_sandwich_norms(checkpoint);
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
    hf::require_whole_rotation(checkpoint);
    hf::import_rope(checkpoint, has_windows ? 500000 : 10000);
  }

  static void to_gguf(auto& out) {
    out.untie_head();
    out.assume("rope.freq_base_swa", out.number("rope.freq_base"));
    out.imply("attention.sliding_window_pattern", hf::all_but_every(4));
  }
};

/// Attention whose queries and keys are normalised across the heads.
using Olmo2Attention =
    Attention<LocalGlobalRope<Halves, WindowPattern<4>>, QkNorm<AcrossHeads<RmsNorm>>, WindowPattern<4>>;

/// OLMo 2 normalises each branch's result, not its input. OLMo 3 adds a window to three layers in four.
using Olmo2 =
    Family<"olmo2",
           Branches<Add<Olmo2Attention, NamedNorm<"post_attention_norm", RmsNorm>>,
                    Add<GatedFfn<Silu>, NamedNorm<"post_ffw_norm", RmsNorm>>>,
           OutputNorm<RmsNorm>, TrustYarnMagnitude, HuggingFace<Olmo2Mapping, "olmo2", "olmo3">, HiddenAct<Silu>>;

}  // namespace tfx
