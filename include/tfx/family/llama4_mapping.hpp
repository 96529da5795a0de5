#pragma once

// How Llama 4's folders and files spell what family/llama4.hpp composes.

#include "tfx/family/import_experts.hpp"
#include "tfx/family/import_layers.hpp"

namespace tfx {

/// An option of the family: the published settings, which llama.cpp's files do not state.
struct Llama4Defaults {
  static constexpr size_t no_chunks = size_t{1} << 24;  ///< a chunk that is longer than any context

  static void prepare(Checkpoint& checkpoint) {
    const auto supply = [&](std::string_view key, auto value) {
      if (!checkpoint.metadata.contains(checkpoint.key(key))) hf::set(checkpoint, key, value);
    };
    // llama.cpp marks a model whose layers all have RoPE and no chunks by a window of 0.
    if (checkpoint.metadata.find<size_t>(checkpoint.key("attention.sliding_window")) == 0U) {
      supply("attention.chunk_size", no_chunks);
      supply("rope.pattern", no_chunks);
    }
    supply("attention.chunk_size", 8192);
    supply("attention.temperature_length", 8192);
    supply("attention.temperature_scale", 0.1);
    supply("attention.qk_norm", checkpoint.metadata.find<size_t>(checkpoint.key("expert_count")) != 128U);
  }
};

/// Reads the Hugging Face folders of Llama 4.
struct Llama4Mapping {
  static void import(Checkpoint& checkpoint) {
    hf::keep_text_model(checkpoint);
    hf::supply_defaults(checkpoint, {{"max_position_embeddings", 131072},
                                     {"rms_norm_eps", 1e-5},
                                     {"head_dim", 128},
                                     {"intermediate_size_mlp", 16384},
                                     {"num_local_experts", 16},
                                     {"num_experts_per_tok", 1},
                                     {"interleave_moe_layer_step", 1},
                                     {"attention_chunk_size", 8192},
                                     {"use_qk_norm", true}});
    hf::import_standard_names(checkpoint);
    hf::forbid_unless(checkpoint, "attention_bias", "blk.#.attn_q.bias");
    checkpoint.rename({{"*.feed_forward.router", "*.ffn_gate_inp"},
                       {"*.feed_forward.*", "*.mlp.*"},
                       {"*.mlp.gate_proj", "*.ffn_gate"},
                       {"*.mlp.up_proj", "*.ffn_up"},
                       {"*.mlp.down_proj", "*.ffn_down"}});
    hf::import_transposed_experts(checkpoint, hf::GateAndUp::halves);
    hf::import_standard_experts(checkpoint);
    checkpoint.import_keys({{"intermediate_size_mlp", "feed_forward_length"},
                            {"interleave_moe_layer_step", "interleave_moe_layer_step"},
                            {"use_qk_norm", "attention.qk_norm"},
                            {"floor_scale", "attention.temperature_length"}});
    const bool tunes = checkpoint.config<double>("attn_temperature_tuning") != 0;  // Early configs give a number.
    hf::set(checkpoint, "attention.temperature_scale",
            tunes ? checkpoint.config<double>("attn_scale").value_or(0.1) : 0);
    import_positions(checkpoint);
  }

  static void to_gguf(auto& out) {
    out.accept("rope_freqs");
    out.imply("rope.pattern", hf::all_but_every(4));
    out.assume("attention.chunk_size", 8192);
    out.assume("attention.temperature_length", 8192);
    out.assume("attention.temperature_scale", 0.1);
    out.assume("attention.qk_norm", out.count("expert_count") != 128);
    const size_t step = std::max<size_t>(out.count("interleave_moe_layer_step"), 1);
    for (size_t layer = 0; layer < out.count("block_count"); ++layer) {
      if (out.checkpoint.tensors.contains(fmt::format("blk.{}.ffn_gate_inp.weight", layer)) !=
          ((layer + 1) % step == 0)) {
        return out.warn("llama.cpp cannot load layers of experts that do not follow 'interleave_moe_layer_step'");
      }
    }
  }

 private:
  static void import_positions(Checkpoint& checkpoint) {
    hf::require_whole_rotation(checkpoint);
    hf::import_rope(checkpoint, 500000);
    // The model normalises after it rotates. That is the same as before, but it cancels the rotation's magnitude.
    for (const char* key : {"rope.scaling.yarn_attn_factor", "rope.scaling.attn_factor"}) {
      if (checkpoint.config<bool>("use_qk_norm") != true) break;
      if (checkpoint.metadata.contains(checkpoint.key(key))) hf::set(checkpoint, key, 1.0);
    }

    const std::vector<int64_t> rotates = hf::import_rope_pattern(checkpoint);
    const bool has_chunks = checkpoint.config<size_t>("attention_chunk_size").has_value();
    const auto is_chunked = [&](size_t layer) { return has_chunks && rotates[layer] != 0; };
    const std::vector<int64_t> chunked = hf::layers_of_type(checkpoint, "chunked_attention", is_chunked);
    const bool any = std::ranges::count(chunked, 1) > 0;
    if (any && chunked != rotates) {
      throw Error(ErrorCode::unsupported, "'layer_types' in config.json must give chunks to just the layers with RoPE");
    }
    hf::set(checkpoint, "attention.chunk_size",
            any ? hf::size(checkpoint, "attention_chunk_size") : Llama4Defaults::no_chunks);
  }
};

}  // namespace tfx
