#pragma once

#include "tfx/family/deepseek2.hpp"
#include "tfx/policy/sparse_attention.hpp"

namespace tfx {

/// Reads the Hugging Face folders of DeepSeek-V3.2.
struct DeepSeek32Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 163840}, {"index_n_heads", 64}});
    hf::require_layer_types(checkpoint, {"indexed_attention", "deepseek_sparse_attention"});
    import_indexer(checkpoint);
    DeepSeekMapping::import(checkpoint);
  }

  /// This comes before the standard names, which would take the indexer's tensors for attention's.
  static void import_indexer(Checkpoint& checkpoint) {
    hf::set(checkpoint, "attention.indexer.head_count", hf::size(checkpoint, "index_n_heads", 32));
    hf::set(checkpoint, "attention.indexer.key_length", hf::size(checkpoint, "index_head_dim", 128));
    hf::set(checkpoint, "attention.indexer.top_k", hf::size(checkpoint, "index_topk", 2048));
    checkpoint.rename({{"*.self_attn.indexer.*", "*.indexer.*"},
                       {"*.indexer.wq_b", "*.indexer.attn_q_b"},
                       {"*.indexer.wk", "*.indexer.attn_k"},
                       {"*.indexer.weights_proj", "*.indexer.proj"}});
  }

  static void to_gguf(auto& out) {
    DeepSeekMapping::to_gguf(out);
    out.accept("blk.#.indexer.k_norm.bias");
  }
};

/// DeepSeek-V3.2: V3 with sparse attention. The indexer pairs its rotated dimensions otherwise than attention does.
using DeepSeek32 = Family<"deepseek32",
                          Block<RmsNorm, SparseLatentAttention<Rope<Adjacent>, RmsNorm, LightningIndexer<Rope<Halves>>>,
                                OneOf<Moe<TopK<SigmoidGate>, Silu, SharedExpert<Silu>>, GatedFfn<Silu>>, Sequential>,
                          Default<"rope.scaling.yarn_attn_factor", 1>, DeepSeekLatentNorms, MultiTokenPrediction<>,
                          HuggingFace<DeepSeek32Mapping, "deepseek_v32">, HiddenAct<Silu>>;

}  // namespace tfx
