#pragma once

#include "tfx/family/qwen35_export.hpp"
#include "tfx/family/qwen3next.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Qwen3.5.
struct Qwen35Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::keep_text_model(checkpoint);
    checkpoint.rename({{"*.linear_attn.in_proj_qkv", "*.attn_qkv"},
                       {"*.linear_attn.in_proj_z", "*.attn_gate"},
                       {"*.linear_attn.in_proj_a", "*.ssm_alpha"},
                       {"*.linear_attn.in_proj_b", "*.ssm_beta"}});
    Qwen3NextMapping::import_mixers(checkpoint);
    hf::set(checkpoint, "ssm.grouped_value_heads", true);
    const auto older = checkpoint.config<std::vector<int64_t>>("rope_scaling.mrope_section");
    auto sections = checkpoint.config<std::vector<int64_t>>("rope_parameters.mrope_section")
                        .value_or(std::vector<int64_t>{11, 11, 10});
    if (older) sections = *older;
    sections.resize(max_axes);
    hf::set(checkpoint, "rope.dimension_sections", std::move(sections));
  }

  static void to_gguf(auto& out) {
    out.checkpoint.rename({{"blk.#.ffn_norm", "blk.#.post_attention_norm"}});
    out.assume("ssm.inner_size", out.count("ssm.state_size") * out.count("ssm.time_step_rank"));
    detail::tile_value_heads(out);
  }
};

/// The gated delta rule or gated attention, by the layer.
using Qwen35Mixer =
    OneOf<GatedDeltaNet<RmsNorm>, Attention<MultiAxisRope<Halves, InterleavedAxes>, QkNorm<RmsNorm>, OutputGate>>;

/// The dense Qwen3.5 models, without their vision encoder.
using Qwen35 = Family<"qwen35", Block<RmsNorm, Qwen35Mixer, GatedFfn<Silu>, Sequential>,
                      Rename<"blk.#.post_attention_norm", "blk.#.ffn_norm">, Default<"rope.dimension_sections", 1>,
                      QwenPrediction, HuggingFace<Qwen35Mapping, "qwen3_5", "qwen3_5_text">, HiddenAct<Silu>>;

}  // namespace tfx
