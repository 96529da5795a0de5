#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// Reads the Hugging Face folders of SmallThinker.
struct SmallThinkerMapping {
  static void import(Checkpoint& checkpoint) {
    hf::import_standard_names(checkpoint);
    hf::import_rope(checkpoint);
    checkpoint.rename({{"*.block_sparse_moe.primary_router", "*.ffn_gate_inp"},
                       {"*.block_sparse_moe.experts.#.gate", "*.ffn_gate.#"},
                       {"*.block_sparse_moe.experts.#.up", "*.ffn_up.#"},
                       {"*.block_sparse_moe.experts.#.down", "*.ffn_down.#"}});
    checkpoint.import_keys({{"moe_num_primary_experts", "expert_count"},
                            {"moe_num_active_primary_experts", "expert_used_count"},
                            {"moe_ffn_hidden_size", "expert_feed_forward_length"},
                            {"sliding_window_size", "attention.sliding_window"},
                            {"sliding_window_layout", "attention.window_layers"},
                            {"rope_layout", "rope.layers"}});
    hf::set(checkpoint, "expert_gating_func",
            checkpoint.config<bool>("moe_primary_router_apply_softmax") == true ? 1 : 2);
  }

  static void to_gguf(auto& out) {
    if (out.marks("attention.window_layers", [](size_t /*layer*/) { return false; })) {
      out.erase("attention.window_layers");
      out.erase("attention.sliding_window");
    }
    const bool windowed = out.count("attention.sliding_window") != 0;
    for (const char* list : {"attention.window_layers", "rope.layers"}) {
      out.imply(list, [&](size_t layer) { return !windowed || layer % 4 != 0; });
    }
    if (windowed) out.assume("attention.sliding_window", 4096);
  }
};

/// The pattern of SmallThinker's layers. GGUF lists neither kind of layer: in a model with a window, every fourth has
/// no window and no RoPE.
template <Name list>
struct SmallThinkerLayers {
  static bool matches(const Loader& loader) {
    return loader.get<bool>(
        list, loader.get<size_t>("attention.sliding_window", 0) == 0 || loader.layer().value_or(0) % 4 != 0);
  }
};

/// SmallThinker, which routes before it attends.
using SmallThinker = Family<"smallthinker",
                            Block<RmsNorm,
                                  Attention<OneOf<When<SmallThinkerLayers<"rope.layers">, Rope<Halves>>, NoPosition>,
                                            If<SmallThinkerLayers<"attention.window_layers">, SlidingWindow>>,
                                  Moe<TopK<SoftmaxGate, Renormalize>, Relu>, RouteFirst>,
                            HuggingFace<SmallThinkerMapping, "smallthinker", "SmallThinkerForCausalLM">>;

}  // namespace tfx
