#pragma once

#include <cstring>

#include "tfx/family/qwen35moe.hpp"

namespace tfx {

/// Qwen3.5's mapping, after steps for all that Qwen4-Exp adds.
struct Qwen4ExpMapping {
  static void import(Checkpoint& checkpoint) {
    hf::keep_text_model(checkpoint);
    hf::supply_defaults(checkpoint, {{"num_experts", 512}, {"num_experts_per_tok", 10}});
    if (checkpoint.config<std::string>("output_gate_type") != "sigmoid") {
      throw Error(ErrorCode::unsupported, "'output_gate_type' in config.json must be 'sigmoid' for this family");
    }
    import_connections(checkpoint);
    import_indexer(checkpoint);
    import_ngrams(checkpoint);
    Qwen35MoeMapping::import(checkpoint);
  }

  static void to_gguf(auto& out) {
    Qwen35MoeMapping::to_gguf(out);
    out.supply("full_attention_interval", 4);
    if (out.numbers("attention.compress_ratios").size() == 1) {
      std::vector<int64_t> ratios(out.count("block_count"));
      for (size_t i = 0; i < ratios.size(); ++i) {
        const bool indexed = !out.checkpoint.names(fmt::format("blk.{}.indexer.k_proj", i)).empty();
        ratios[i] = indexed ? static_cast<int64_t>(out.count("attention.compress_ratios")) : 0;
      }
      out.set("attention.compress_ratios", std::move(ratios));
    }
    out.checkpoint.edit("blk.#.ple_conv1d", [](const Tensor& taps) { return taps.slice(0, taps.rows()); });
    for (size_t i = 0, shards = out.checkpoint.names("per_layer_token_embd.#").size(), rows = 0; i < shards; ++i) {
      auto& table = out.recipes["per_layer_token_embd.weight"];
      const Tensor& shard = table.parts.emplace_back(out.take(fmt::format("per_layer_token_embd.{}.weight", i)));
      table.shape = {shard.columns(), rows += shard.rows()};
    }
  }

 private:
  static void import_connections(Checkpoint& checkpoint) {
    hf::set(checkpoint, "hyper_connection.count", hf::size(checkpoint, "hc_count", 4));
    hf::set(checkpoint, "hyper_connection.low_rank", hf::size(checkpoint, "hc_lowrank", 320));
    checkpoint.rename({{"*.hc_norm", "*.norm"},
                       {"*.input_mix_weight_*", "*.*"},
                       {"*.block_inject_weight", "*.inject"},
                       {"*.attn_hyper_connection.*", "*.hc_attn_*"},
                       {"*.mlp_hyper_connection.*", "*.hc_ffn_*"},
                       {"model.hyper_connection_mixer.*", "output_hc_*"}});
  }

  static void import_indexer(Checkpoint& checkpoint) {
    if (auto types = checkpoint.config<std::vector<std::string>>("layer_types")) {
      std::ranges::replace(*types, std::string("indexed_attention"), std::string("full_attention"));
      hf::ignore(checkpoint, {"text_config.layer_types"});
      checkpoint.metadata.set("config.layer_types", *std::move(types));
    }
    hf::require_values(checkpoint, {{"indexer_kv_heads", 1}});
    const size_t size = hf::size(checkpoint, "indexer_head_dim");
    hf::set(checkpoint, "attention.indexer.head_count", hf::size(checkpoint, "indexer_n_heads"));
    hf::set(checkpoint, "attention.indexer.key_length", size);
    hf::set(checkpoint, "attention.indexer.top_k", hf::size(checkpoint, "indexer_budget"));
    hf::set(checkpoint, "attention.compress_ratios", hf::size(checkpoint, "indexer_compress_ratio"));
    checkpoint.rename({{"*.self_attn.indexer.*", "*.indexer.*"}, {"*.indexer.*_layernorm", "*.indexer.*_norm"}});
    for (const std::string& name : checkpoint.names("*.indexer.index_qk_proj.weight")) {
      const Tensor both = checkpoint.tensors.extract(name).mapped();
      const std::string module = name.substr(0, name.rfind("index_qk_proj"));
      const size_t queries = both.rows() - std::min(size, both.rows());
      checkpoint.tensors[module + "q_proj.weight"] = both.slice(0, queries);
      checkpoint.tensors[module + "k_proj.weight"] = both.slice(queries, both.rows() - queries);
    }
  }

  static void import_ngrams(Checkpoint& checkpoint) {
    const auto layers = checkpoint.config<std::vector<int64_t>>("ple_layer_ids").value_or(std::vector<int64_t>{});
    if (layers.empty()) return;
    if (layers.size() > 1 || layers[0] < 1) {
      throw Error(ErrorCode::unsupported, "'ple_layer_ids' in config.json must name one layer, counted from 1");
    }
    const size_t longest = hf::size(checkpoint, "ngram_size", 3), heads = hf::size(checkpoint, "heads_per_ngram", 8);
    const size_t width = hf::size(checkpoint, "ple_embed_dim", hf::size(checkpoint, "hidden_size"));
    hf::set(checkpoint, "ple.layers", std::vector{layers[0] - 1});
    hf::set(checkpoint, "ple.ngram_size", longest);
    hf::set(checkpoint, "ple.heads_per_ngram", heads);
    hf::set(checkpoint, "ple.conv_kernel", hf::size(checkpoint, "ple_conv_kernel_size", 4));
    hf::set(checkpoint, "ple.eos_token_id", checkpoint.metadata.get<int64_t>("config.eos_token_id", 0));
    hf::set(checkpoint, "embedding_length_per_layer_input", width / std::max<size_t>((longest - 1) * heads, 1));

    const std::string module = fmt::format("model.layers.{}.ple.ple_embedding.", layers[0] - 1);
    hf::set(checkpoint, "ple.layer_multipliers", take_integers(checkpoint, module + "layer_multipliers"));
    hf::set(checkpoint, "ple.head_offsets", take_integers(checkpoint, module + "ngram_heads_offsets"));
    hf::set(checkpoint, "ple.head_vocab_sizes", take_integers(checkpoint, module + "ngram_heads_vocab_sizes"));
    checkpoint.rename({{module + "ngram_embedding.shard_#", "per_layer_token_embd.#"},
                       {module + "ngram_embedding", "per_layer_token_embd"},
                       {"*.ple.*_proj", "*.ple_*"},
                       {"*.ple.*", "*.ple_*"}});
    hf::map_values(checkpoint, "*.ple_norm_*", [](float w) { return w + 1; });
  }

  /// The multipliers of the hashes need all their 64 bits, so these do not pass through floats.
  static std::vector<int64_t> take_integers(Checkpoint& checkpoint, const std::string& name) {
    const auto found = checkpoint.tensors.extract(name);
    if (!found || found.mapped().format() != Format::named("I64") || found.mapped().rows() != 1) {
      throw Error(ErrorCode::bad_model, "the tensor '{}' is missing, or is not a vector of I64", name);
    }
    std::vector<int64_t> values(found.mapped().size());
    std::memcpy(values.data(), found.mapped().row(0), found.mapped().bytes());
    return values;
  }
};

}  // namespace tfx
