// What the reference logits of gpt-oss, Gemma 3 and 4, Mistral 3, SmolLM3, OLMo, MiniMax-M2, Llama 4 and Muse Glimmer
// leave untested.

#include <tfx/runtime/convert.hpp>

#include "support/allocations.hpp"
#include "support/current.hpp"
#include "support/edited_model.hpp"
#include "support/reconfigured.hpp"

using namespace test;

namespace {

std::vector<CurrentCase> dense_cases() {
  std::vector<CurrentCase> cases = current_cases();
  std::erase_if(cases, [](const CurrentCase& each) {
    return std::ranges::none_of(
        std::array{"gpt-oss", "gemma", "mistral3", "smollm3", "olmo", "minimax-m2", "llama4", "muse-glimmer"},
        [&](const char* family) { return each.stem.starts_with(fmt::format("current/{}", family)); });
  });
  return cases;
}

tfx::Checkpoint converted_to_gguf(const std::string& folder, const TemporaryFolder& out) {
  tfx::convert(data_path(folder), out / "model.gguf");
  return tfx::open_checkpoint(out / "model.gguf");
}

}  // namespace

TEST_CASE("The newer dense families keep their logits through a conversion") {
  for (const CurrentCase& each : dense_cases()) {
    const TemporaryFolder out;
    CAPTURE(each.path);
    tfx::convert(each.path, out / "model.gguf");
    CHECK(Reference(each.stem).error(tfx::load(out / "model.gguf")) < each.bound);
  }
}

TEST_CASE("Their converted folders have the tensors that llama.cpp's converter gives them") {
  for (const std::string name : {"gemma3", "gemma4", "gemma4-moe", "mistral3"}) {
    const TemporaryFolder out;
    const tfx::Checkpoint ours = converted_to_gguf("current/hf/" + name, out);
    for (const auto& [tensor, theirs] : tfx::open_checkpoint(data_path("current/" + name + ".gguf")).tensors) {
      if (tensor.ends_with("ffn_gate_up_exps.weight")) continue;  // tfx writes the halves, which llama.cpp reads too.
      CAPTURE(name, tensor);
      REQUIRE(ours.tensors.contains(tensor));
      CHECK(ours.tensors.at(tensor).shape() == theirs.shape());
      CHECK(worst_error(ours.tensors.at(tensor).values(), theirs.values(), 1) < 1e-6);
    }
  }
}

TEST_CASE("They ignore threads and batches, and allocate nothing in decoding") {
  for (const CurrentCase& each : dense_cases()) {
    if (!each.stem.ends_with("-odd")) continue;
    CAPTURE(each.path);
    const tfx::Model model = tfx::load(each.path);
    const std::vector<tfx::Token> tokens = Reference(each.stem).tokens;
    CHECK((all_logits(model, tokens, 512, 1) == all_logits(model, tokens, 3, 3)));

    tfx::Engine engine(model);
    tfx::Sequence sequence(model);
    engine.step({&sequence, tokens});
    engine.step({&sequence, std::span(tokens).first(1)});
    const size_t before = allocations();
    for (size_t i = 0; i < 30; ++i) engine.step({&sequence, std::span(tokens).subspan(i, 1)});
    const size_t added = allocations() - before;
    CHECK(added == 0);
  }
}

TEST_CASE("A Gemma 3 of 62 layers has the 27B's query scale, though its GGUF file does not state it") {
  const TemporaryFolder out;
  const tfx::Checkpoint file = converted_to_gguf("current/gemma3-62", out);
  CHECK_FALSE(file.metadata.contains("gemma3.attention.query_scalar"));
  const tfx::Checkpoint folder = tfx::open_checkpoint(data_path("current/gemma3-62"));
  CHECK(file.tensors.at("blk.0.attn_q_norm.weight").values()[0] ==
        1 + folder.tensors.at("model.layers.0.self_attn.q_norm.weight").values()[0]);

  const Reference reference("current/gemma3-62");
  CHECK(reference.error(tfx::load(out / "model.gguf")) < 1e-2);
  tfx::LoadOptions usual;
  usual.overrides.set("gemma3.attention.query_scalar", 10);  // This is the head size.
  CHECK(reference.error(tfx::load(out / "model.gguf", usual)) > 0.1);
}

TEST_CASE("Gemma 4 stores shared keys once, and passes over the unused tensors of sharing layers") {
  // Four of its six layers have keys and values: two with a head of 16, and two with a head of 32, in F16.
  const tfx::Model model = tfx::load(data_path("current/gemma4.gguf"));
  const size_t local =
      tfx::KvCache::bytes({.heads = 2, .kv_heads = 1, .key_size = 16, .value_size = 16, .window = 8}, 512);
  const size_t global = tfx::KvCache::bytes({.heads = 2, .kv_heads = 1, .key_size = 32, .value_size = 32}, 512);
  CHECK(model.state_bytes(512) == 2 * local + 2 * global);

  const tfx::Model padded = load_edited("current/gemma4", [](tfx::Checkpoint& file) {
    file.tensors["blk.4.attn_k.weight"] = file.tensors.at("blk.0.attn_k.weight");
  });
  CHECK(Reference("current/gemma4").error(padded) == Reference("current/gemma4").error(model));
}

TEST_CASE("Gemma 4's tokenizer gives the ids of Hugging Face's, from its merges") {
  const std::vector<tfx::Token> expected{276, 281, 298, 282, 287, 275, 300, 294, 275, 303, 271, 286, 297, 300, 296,
                                         276, 299, 268, 301, 199, 173, 302, 287, 275, 296, 294, 272, 281, 271};
  for (const char* name : {"current/gemma4.gguf", "current/hf/gemma4"}) {
    CAPTURE(name);
    CHECK(tfx::load(data_path(name)).tokenizer().encode("in the other hands there is an é.\nthe  end") == expected);
  }
}

TEST_CASE("Llama 4's chunks and temperature each count in its reference") {
  const Reference reference("current/llama4-odd");
  const Reconfigured folder("current/llama4-odd");
  CHECK(reference.error(tfx::load(folder.with(nlohmann::json::object()))) < 1e-2);
  CHECK(reference.error(tfx::load(folder.with({{"attention_chunk_size", 12}}))) > 0.05);
  CHECK(reference.error(tfx::load(folder.with({{"floor_scale", 7}}))) > 0.05);
  CHECK(reference.error(tfx::load(folder.with({{"attn_temperature_tuning", false}}))) > 0.05);
}

TEST_CASE("OLMo 3's GGUF files state YaRN's magnitude") {
  const auto with = [](const char* key, double value) {
    const auto edit = [&](tfx::Checkpoint& file) { file.metadata.set(file.key(key), value); };
    return all_logits(load_edited("current/olmo3", edit), Reference("current/olmo3").tokens);
  };
  const double stated = 1 + 0.1 * std::log(8.0);
  CHECK(worst_error(with("rope.scaling.yarn_attn_factor", 2 * stated), with("rope.scaling.attn_factor", 2), 40) < 1e-3);
}

TEST_CASE("The newer dense families refuse by name what they do not run") {
  const auto refuses = [](const std::string& model, const std::string& change, std::string_view name) {
    CAPTURE(model, change);
    check_fails(tfx::ErrorCode::unsupported, {name},
                [&] { tfx::load(Reconfigured("current/" + model).with(nlohmann::json::parse(change))); });
  };
  refuses("gpt-oss-odd", R"({"swiglu_limit": 9})", "swiglu_limit");
  refuses("gemma3-odd", R"({"hidden_activation": "relu"})", "relu");
  refuses("gemma4-odd", R"({"use_bidirectional_attention": "all"})", "use_bidirectional_attention");
  refuses("gemma4-odd", R"({"per_layer_config": {"1": {"sliding_window": 3}}})", "per_layer_config");
  refuses("olmo3-odd", R"({"rope_parameters": {"sliding_attention": {"rope_type": "yarn"}}})", "sliding_attention");
  refuses("hf/mistral3", R"({"text_config": {"model_type": "mistral4"}})", "mistral4");
  refuses("minimax-m2-odd", R"({"scoring_func": "softmax"})", "scoring_func");
  refuses("llama4-odd", R"({"no_rope_layers": [1, 1, 0]})", "layer_types");
}
