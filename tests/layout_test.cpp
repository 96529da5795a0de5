// Older and newer ways in which files store the same model.

#include "support/edited_model.hpp"

using namespace test;
using tfx::Checkpoint;
using tfx::Tensor;

namespace {

void check_layout(const std::string& name, const std::function<void(Checkpoint&)>& edit) {
  CHECK(Reference("models/" + name).error(load_edited("models/" + name, edit)) < 1e-2);
}

Tensor take(Checkpoint& checkpoint, const std::string& name) {
  const auto node = checkpoint.tensors.extract(name);
  REQUIRE(node);
  return node.mapped();
}

Tensor joined(const std::vector<Tensor>& parts, tfx::Shape shape) {
  std::vector<float> values;
  for (const Tensor& part : parts) std::ranges::copy(part.values(), std::back_inserter(values));
  return Tensor::from(values, std::move(shape));
}

/// Calls `edit` with the prefix of each layer that has this tensor.
void for_layers(Checkpoint& checkpoint, const std::string& tensor,
                const std::function<void(const std::string&)>& edit) {
  const std::vector<std::string> names = checkpoint.names("blk.#." + tensor);
  REQUIRE_FALSE(names.empty());
  for (const std::string& name : names) edit(name.substr(0, name.find(tensor)));
}

/// `attn_kv_b` of the deepseek3 reference: 4 heads, each 16 key rows and 24 value rows of rank 32.
Tensor joined_latents(const Tensor& keys, const Tensor& values) {
  std::vector<Tensor> parts;
  for (size_t head = 0; head < 4; ++head) {
    parts.insert(parts.end(), {keys.slice(head * 32, 32).transposed(), values.slice(head * 24, 24)});
  }
  return joined(parts, {32, 160});
}

void use_old_latent_keys(Checkpoint& checkpoint) {
  for (const std::string key : {"deepseek2.attention.key_length", "deepseek2.attention.value_length"}) {
    checkpoint.metadata.set(key, checkpoint.metadata.get<int>(key + "_mla"));
    checkpoint.metadata.erase(key + "_mla");
  }
  checkpoint.metadata.set("deepseek2.attention.head_count_kv", 4);
}

}  // namespace

TEST_CASE("Experts load from a tensor each") {
  check_layout("mixtral", [](Checkpoint& checkpoint) {
    for (const std::string& name : checkpoint.names("*_exps")) {
      const Tensor stack = take(checkpoint, name);
      for (size_t e = 0, rows = stack.shape()[1]; e < stack.shape()[2]; ++e) {
        checkpoint.tensors[fmt::format("{}.{}.weight", name.substr(0, name.find("_exps")), e)] =
            stack.slice(e * rows, rows);
      }
    }
  });
}

TEST_CASE("Experts load with gate and up in one tensor") {
  check_layout("qwen3moe", [](Checkpoint& checkpoint) {
    for_layers(checkpoint, "ffn_up_exps", [&](const std::string& layer) {
      const Tensor gate = take(checkpoint, layer + "ffn_gate_exps.weight"),
                   up = take(checkpoint, layer + "ffn_up_exps.weight");
      const size_t rows = up.shape()[1], experts = up.shape()[2];
      std::vector<Tensor> parts;
      for (size_t e = 0; e < experts; ++e) {
        parts.insert(parts.end(), {gate.slice(e * rows, rows), up.slice(e * rows, rows)});
      }
      checkpoint.tensors[layer + "ffn_gate_up_exps.weight"] = joined(parts, {up.columns(), 2 * rows, experts});
    });
  });
}

TEST_CASE("Any family's q, k and v load from one tensor") {
  check_layout("qwen2", [](Checkpoint& checkpoint) {
    for_layers(checkpoint, "attn_output", [&](const std::string& layer) {
      for (const std::string suffix : {".weight", ".bias"}) {
        const auto name = [&](std::string_view part) { return fmt::format("{}attn_{}{}", layer, part, suffix); };
        checkpoint.tensors[name("qkv")] =
            joined({take(checkpoint, name("q")), take(checkpoint, name("k")), take(checkpoint, name("v"))},
                   suffix == ".bias" ? tfx::Shape{128} : tfx::Shape{64, 128});
      }
    });
  });
}

TEST_CASE("Latent attention loads from attn_kv_b, alone or beside flat split tensors") {
  const bool beside = GENERATE(false, true);
  check_layout("deepseek3", [&](Checkpoint& checkpoint) {
    use_old_latent_keys(checkpoint);
    for_layers(checkpoint, "attn_k_b", [&](const std::string& layer) {
      const Tensor keys = take(checkpoint, layer + "attn_k_b.weight"),
                   values = take(checkpoint, layer + "attn_v_b.weight");
      checkpoint.tensors[layer + "attn_kv_b.weight"] = joined_latents(keys, values);
      if (!beside) return;
      checkpoint.tensors[layer + "attn_k_b.weight"] = keys.slice(0, keys.rows());
      checkpoint.tensors[layer + "attn_v_b.weight"] = values.slice(0, values.rows());
    });
  });
}

TEST_CASE("DeltaNet loads from ssm_in") {
  check_layout("qwen3next", [](Checkpoint& checkpoint) {
    for_layers(checkpoint, "attn_gate", [&](const std::string& layer) {
      const Tensor qkv = take(checkpoint, layer + "attn_qkv.weight"), z = take(checkpoint, layer + "attn_gate.weight");
      std::vector<Tensor> parts;
      for (size_t head = 0; head < 2; ++head) {
        parts.insert(parts.end(), {qkv.slice(16 * head, 16), qkv.slice(32 + 16 * head, 16),
                                   qkv.slice(64 + 32 * head, 32), z.slice(32 * head, 32)});
      }
      checkpoint.tensors[layer + "ssm_in.weight"] = joined(parts, {64, 192});
    });
  });
}

TEST_CASE("Trailing prediction blocks are skipped, present or not") {
  const bool present = GENERATE(false, true);
  check_layout("deepseek3", [&](Checkpoint& checkpoint) {
    checkpoint.metadata.set("deepseek2.block_count", 3);
    checkpoint.metadata.set("deepseek2.nextn_predict_layers", 1);
    if (present) checkpoint.tensors["blk.2.nextn.enorm.weight"] = checkpoint.tensors.at("output_norm.weight");
  });
}

TEST_CASE("Early qwen2moe files load without the experts' widths") {
  check_layout("qwen2moe", [](Checkpoint& checkpoint) {
    checkpoint.metadata.erase("qwen2moe.expert_feed_forward_length");
    checkpoint.metadata.erase("qwen2moe.expert_shared_feed_forward_length");
    checkpoint.edit("blk.#.ffn_gate_inp_shexp",
                    [](const Tensor& gate) { return Tensor::from(gate.values(), {gate.size()}); });
  });
}

TEST_CASE("LFM2 loads under its other names, and with the unadjusted width") {
  check_layout("lfm2moe", [](Checkpoint& checkpoint) {
    checkpoint.rename({{"token_embd_norm", "output_norm"}});
    const tfx::Metadata::Entries entries = checkpoint.metadata.entries();
    for (const auto& [key, value] : entries) {
      if (key.starts_with("lfm2moe.")) checkpoint.metadata.set("lfm2_moe" + key.substr(7), value);
    }
    checkpoint.metadata.set("general.architecture", "lfm2_moe");
    checkpoint.metadata.set("lfm2_moe.feed_forward_length", 96);
  });
}

TEST_CASE("Schedules load from arrays") {
  check_layout("qwen3next", [](Checkpoint& checkpoint) {
    checkpoint.metadata.set("qwen3next.full_attention_interval", 2);
    checkpoint.metadata.set("qwen3next.attention.recurrent_layers", std::vector<int64_t>{1, 1, 1, 0});
  });
  check_layout("gemma2", [](Checkpoint& checkpoint) {
    checkpoint.metadata.set("gemma2.attention.sliding_window_pattern", std::vector<int64_t>{1, 0, 1});
  });
  check_layout("llama", [](Checkpoint& checkpoint) {
    checkpoint.metadata.set("llama.attention.head_count_kv", std::vector<int64_t>{2, 2});
  });
}

TEST_CASE("A huge bias on the keys' unrotated dimensions costs no precision") {
  check_layout("stablelm", [](Checkpoint& checkpoint) {
    checkpoint.edit("blk.#.attn_k.bias", [](const Tensor& bias) {
      std::vector<float> values = bias.values();
      for (size_t last = 15; last < values.size(); last += 16) values[last] += 5000;
      return Tensor::from(values, bias.shape());
    });
  });
}

TEST_CASE("Gemma 2 with 46 layers scales queries by width / heads") {
  const auto scale = [](int layers) {
    Checkpoint checkpoint;
    checkpoint.metadata.set("general.architecture", "gemma2");
    checkpoint.metadata.set("gemma2.block_count", layers);
    checkpoint.metadata.set("gemma2.embedding_length", 4608);
    tfx::detail::LoadContext context{&checkpoint};
    tfx::AttentionShape shape{.heads = 32, .key_size = 128};
    tfx::Gemma2Attention::configure(tfx::Loader(context, 0), shape);
    return shape.scale;
  };
  CHECK(scale(46) == 1.0F / 12);
  CHECK(scale(42) == 1 / std::sqrt(128.0F));
}
