#pragma once

#include "tfx/family/deepseek32.hpp"

namespace tfx {

/// Reads the Hugging Face folders of `GlmDsa`.
struct GlmDsaMapping : DeepSeek32Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 202752},
                                     {"rms_norm_eps", 1e-5},
                                     {"q_lora_rank", 2048},
                                     {"index_n_heads", 32},
                                     {"n_group", 1},
                                     {"topk_group", 1}});
    hf::require_values(checkpoint, {{"indexer_rope_interleave", true}});
    DeepSeek32Mapping::import(checkpoint);
    import_indexer_types(checkpoint);
  }

  /// A config says which layers have an indexer by a list, by a string such as "FSSF", or by a period.
  static void import_indexer_types(Checkpoint& checkpoint) {
    auto listed = checkpoint.config<std::vector<std::string>>("indexer_types");
    if (!listed) listed = checkpoint.config<std::vector<std::string>>("index_topk_pattern");
    const size_t period = std::max<size_t>(checkpoint.config<size_t>("index_topk_freq").value_or(1), 1);
    const size_t offset = checkpoint.config<size_t>("index_skip_topk_offset").value_or(2);
    std::string pattern;
    for (const std::string& type : listed.value_or(std::vector<std::string>{})) {
      pattern += type == "full" ? "F" : type == "shared" ? "S" : type;
    }
    std::vector<int64_t> has_own(hf::size(checkpoint, "num_hidden_layers"));
    if (listed && (pattern.size() < has_own.size() || pattern.find_first_not_of("FS") != std::string::npos)) {
      throw Error(ErrorCode::bad_model, "'indexer_types' in config.json must say 'full' or 'shared' for each layer");
    }
    for (size_t i = 0; i < has_own.size(); ++i) {
      const bool full = listed ? pattern[i] == 'F' : i < offset || (i + 1 - offset) % period == 0;
      has_own[i] = full ? 1 : 0;
    }
    hf::set(checkpoint, "attention.indexer.types", std::move(has_own));
  }
};

/// Early files of GLM-5.2, known by their context, do not say which layers share an indexer. Some files also hold a
/// copy of it in those layers.
struct GlmSharedIndexers {
  static void prepare(Checkpoint& checkpoint) {
    const auto count = [&](const char* name) { return checkpoint.metadata.find<size_t>(checkpoint.key(name)); };
    const std::string key = checkpoint.key("attention.indexer.types");
    auto has_own = checkpoint.metadata.find<std::vector<int64_t>>(key).value_or(std::vector<int64_t>{});
    if (has_own.empty() && count("context_length") >= size_t{1} << 20) {
      for (size_t i = 0; i < 78; ++i) has_own.push_back(i < 2 || i % 4 == 2 ? 1 : 0);
      checkpoint.metadata.set(key, has_own);
    }
    for (size_t i = 0; i < std::min(has_own.size(), checkpoint.tensors.size()); ++i) {
      if (has_own[i] == 0) checkpoint.erase(fmt::format("blk.{}.indexer*", i));
    }
  }
};

/// GLM-5, 5.1 and 5.2. Layers may use an earlier layer's selection of keys.
using GlmDsa = Family<
    "glm-dsa",
    Block<RmsNorm, SparseLatentAttention<Rope<Adjacent>, RmsNorm, SharedIndexer<LightningIndexer<Rope<Adjacent>>>>,
          OneOf<Moe<TopK<SigmoidGate>, Silu, SharedExpert<Silu>>, GatedFfn<Silu>>, Sequential>,
    Default<"rope.scaling.yarn_attn_factor", 1>, DeepSeekLatentNorms, GlmSharedIndexers,
    MultiTokenPrediction<Ignore<"attention.indexer.types">>, HuggingFace<GlmDsaMapping, "glm_moe_dsa">,
    HiddenAct<Silu>>;

}  // namespace tfx
