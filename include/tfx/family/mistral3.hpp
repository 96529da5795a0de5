#pragma once

#include "tfx/family/import_layers.hpp"
#include "tfx/family/llama.hpp"
#include "tfx/policy/attention_hooks.hpp"

namespace tfx {

/// Reads the Hugging Face folders of Mistral 3.
struct Mistral3Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::keep_text_model(checkpoint);
    if (const auto type = checkpoint.config<std::string>("model_type"); type != "mistral") {
      hf::require_text(checkpoint, "model_type", "ministral3");
      hf::supply_defaults(checkpoint, {{"max_position_embeddings", 262144}, {"rms_norm_eps", 1e-5}, {"head_dim", 128}});
      hf::supply_yarn(checkpoint, {{"rope_theta", 1e6},
                                   {"factor", 16},
                                   {"original_max_position_embeddings", 16384},
                                   {"mscale", 1},
                                   {"mscale_all_dim", 1},
                                   {"llama_4_scaling_beta", 0.1}});
      hf::require_whole_rotation(checkpoint);
      hf::ignore(checkpoint, {"layer_types", "use_sliding_window"});
      for (const char* object : {"rope_parameters", "rope_scaling"}) {
        const auto scale = checkpoint.config<double>(fmt::format("{}.llama_4_scaling_beta", object));
        if (!scale) continue;
        hf::set(checkpoint, "attention.temperature_scale", *scale);
        hf::set(checkpoint, "rope.scaling.original_context_length",
                hf::size(checkpoint, fmt::format("{}.original_max_position_embeddings", object)));
      }
    }
    LlamaMapping::import(checkpoint);
  }

  static void to_gguf(auto& out) {
    LlamaMapping::to_gguf(out);
    if (out.has("rope.scaling.yarn_attn_factor")) out.set("rope.scaling.yarn_log_multiplier", 0.0);  // It is in there.
  }
};

/// An option of the family: where a file states no magnitude of YaRN, `yarn_log_multiplier` is its `mscale_all_dim`.
struct Mistral3Yarn {
  static void prepare(Checkpoint& checkpoint) {
    const auto setting = [&](std::string_view name) {
      return checkpoint.metadata.find<double>(checkpoint.key(fmt::format("rope.scaling.{}", name)));
    };
    if (setting("yarn_attn_factor")) return;
    const double growth = 0.1 * std::log(std::max(setting("factor").value_or(1), 1.0));
    hf::set(checkpoint, "rope.scaling.yarn_attn_factor",
            (1 + growth) / (1 + setting("yarn_log_multiplier").value_or(0) * growth));
  }
};

/// Ministral 3, Devstral 2, and the language model of Mistral Small 3.1 and 3.2.
using Mistral3 =
    Family<"mistral3",
           Block<RmsNorm, Attention<Rope<Adjacent>, SlidingWindow, QueryTemperature<0>>, GatedFfn<Silu>, Sequential>,
           Mistral3Yarn, HuggingFace<Mistral3Mapping, "mistral3", "ministral3">, HiddenAct<Silu>>;

}  // namespace tfx
