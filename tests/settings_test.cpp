// A model's own settings decide what is computed, or it is refused by the setting's name.

#include <nlohmann/json.hpp>
#include <tfx/runtime/convert.hpp>

#include "support/edited_model.hpp"
#include "support/reconfigured.hpp"

using namespace test;
using enum tfx::ErrorCode;

namespace {

/// Whether `message` names something in the change that tfx is known not to run.
bool is_fair_refusal(const nlohmann::json& change, const std::string& message) {
  const std::string changed = change.dump();
  if (message.find("not whole pairs") != std::string::npos)
    return changed.find("rope_") != std::string::npos || changed.find("rotary") != std::string::npos;
  if (message.find("replaces 'rope_parameters'") != std::string::npos)
    return changed.find("rope_theta") == std::string::npos;
  return std::ranges::any_of(
      std::array{"hidden_act", "is_causal", "use_bidirectional_attention", "partial_rotary_factor", "proportional",
                 "rope_interleave", "attention_bias", "mlp_bias", "qkv_bias", "use_expert_bias", "qk_layernorm",
                 "use_parallel_residual", "norm_topk_prob", "routed_scaling_factor", "scoring_func", "topk_method"},
      [&](const char* name) {
        return changed.find(name) != std::string::npos && message.find(name) != std::string::npos;
      });
}

struct Gemma3Mapping {
  static void import(tfx::Checkpoint& checkpoint) {
    tfx::hf::lift_config(checkpoint, "text_config");
    checkpoint.erase("vision_tower.*");
    checkpoint.erase("multi_modal_projector.*");
    checkpoint.rename({{"language_model.*", "*"}});
    tfx::Gemma2Mapping::import(checkpoint);
  }
};

/// The built-in Gemma 3 has a position policy of its own. This one reads an entry of each key for every layer.
using Gemma3 = tfx::Family<
    "gemma3",
    tfx::Block<tfx::RmsNorm, tfx::Attention<tfx::Rope<tfx::Halves>, tfx::QkNorm<tfx::RmsNorm>, tfx::Gemma2Attention>,
               tfx::GatedFfn<tfx::GeluTanh>, tfx::Sandwich>,
    tfx::Embed<tfx::ScaledEmbedding>, tfx::HuggingFace<Gemma3Mapping, "gemma3">>;

}  // namespace

TEST_CASE("Each change to a config gives transformers' logits, or is refused by name") {
  size_t cases = 0, refused = 0;
  const nlohmann::json bounds = nlohmann::json::parse(read_file(data_path("odd/bounds.json")));
  for (const fs::path& path : fs::directory_iterator(data_path("settings"))) {
    if (path.extension() != ".jsonl") continue;
    const std::string name = path.stem();
    const Reconfigured folder("odd/" + name);
    const std::vector<tfx::Token> tokens = Reference("odd/" + name).tokens;
    const std::vector<float> rows = read_floats(fs::path(path).replace_extension(".logits"));
    std::istringstream lines(read_file(path));
    for (std::string line; std::getline(lines, line); ++cases) {
      INFO(name << ": " << line);
      const auto [row, change] = nlohmann::json::parse(line).get<std::pair<size_t, nlohmann::json>>();
      try {
        tfx::Session session(tfx::load(folder.with(change), {.threads = 1}), {.threads = 1});
        const std::span<const float> logits = session.feed(std::span(tokens).first(24));
        CHECK(worst_error(logits, std::span(rows).subspan(row * logits.size(), logits.size()), 1) <
              2 * bounds.at(name).get<double>());
      } catch (const tfx::Error& error) {
        INFO(error.what());
        CHECK(is_fair_refusal(change, error.what()));
        ++refused;
      }
    }
  }
  CHECK(cases == 1517);
  CHECK(refused == 211);
}

TEST_CASE("The two forms of GELU are told apart, also in a converted file") {
  const Reconfigured folder("odd/gptneox");
  const TemporaryFolder out;
  const std::vector<tfx::Token> tokens = Reference("odd/gptneox").tokens;
  const std::vector<float> exact = all_logits(tfx::load(folder.with({{"hidden_act", "gelu"}})), tokens);
  const fs::path& changed = folder.with({{"hidden_act", "gelu_fast"}});
  const std::vector<float> approximate = all_logits(tfx::load(changed), tokens);
  CHECK((approximate != exact));
  tfx::convert(changed, out / "model.gguf");
  CHECK((all_logits(tfx::load(out / "model.gguf"), tokens) == approximate));
}

TEST_CASE("RoPE settings by layer type reach their layers") {
  CHECK(Reference("layer_types/gemma3").error(tfx::load<Gemma3>(data_path("layer_types/gemma3"))) < 3e-3);
  const auto by_type = nlohmann::json::parse(R"({"rope_parameters": {"full_attention": {"rope_theta": 9}}})");
  check_fails(unsupported, {"rope_parameters", "layer_types"},
              [&] { tfx::load(Reconfigured("odd/llama").with(by_type)); });
  const auto scaled = nlohmann::json::parse(R"({"rope_scaling": {"rope_type": "linear", "factor": 2}})");
  check_fails(unsupported, {"rope_parameters", "by layer type", "rope_scaling"},
              [&] { tfx::load<Gemma3>(Reconfigured("layer_types/gemma3").with(scaled)); });
}

TEST_CASE("Dynamic RoPE scaling is refused where it would begin") {
  const Reconfigured folder("odd/mistral");
  const fs::path& path = folder.with(nlohmann::json::parse(R"({"rope_scaling": {"type": "dynamic", "factor": 2}})"));
  CHECK(Reference("odd/mistral").error(tfx::load(path, {.context = 128})) < 5e-3);
  check_fails(unsupported, {"dynamic", "128"}, [&] { tfx::load(path, {.context = 129}); });
}

TEST_CASE("A GGUF file's yarn_attn_factor is ignored, as llama.cpp ignores it") {
  const auto logits = [](std::optional<double> stated) {
    const auto add_yarn = [&](tfx::Checkpoint& file) {
      tfx::hf::set(file, "rope.scaling.type", "yarn");
      tfx::hf::set(file, "rope.scaling.factor", 4.0);
      if (stated) tfx::hf::set(file, "rope.scaling.yarn_attn_factor", *stated);
    };
    return all_logits(load_edited("models/qwen3", add_yarn), Reference("models/qwen3").tokens);
  };
  CHECK((logits(0.878) == logits({})));
}

TEST_CASE("Overrides replace the keys of a file and of a folder") {
  tfx::LoadOptions options;
  options.overrides.set("llama.rope.freq_base", 99.0);
  options.overrides.set("general.sampling.top_k", 3);
  const tfx::Model file = tfx::load(data_path("models/llama.gguf"), options);
  const std::vector<tfx::Token> tokens = Reference("models/llama").tokens;
  CHECK(Reference("models/llama").error(file) > 0.1);
  CHECK(worst_error(all_logits(tfx::load(data_path("hf/llama"), options), tokens), all_logits(file, tokens),
                    tokens.size()) < 3e-3);
  CHECK(file.info().sampling.top_k == 3U);
}

TEST_CASE("A publisher's sampling lies under the caller's, and is converted") {
  const TemporaryFolder folder, out;
  fs::copy(data_path("hf/qwen3moe"), folder.path());
  const auto text = [](const fs::path& path, tfx::Sampling sampling) {
    sampling.seed = 3;
    tfx::Session session(tfx::load(path));
    return tfx::generate(session, "the", {.max_tokens = 90, .sampling = sampling}).text();
  };
  const fs::path plain = data_path("hf/qwen3moe");
  const auto [config, stated] = GENERATE(table<const char*, tfx::Sampling>(
      {{R"({"do_sample": true, "temperature": 1.7, "top_k": 5, "top_p": 0.9, "min_p": 0})",
        {.top_k = 5, .top_p = 0.9F, .min_p = 0, .temperature = 1.7F}},
       {R"({"do_sample": false, "temperature": 1.7, "top_k": -1})", {.top_k = 0, .temperature = 0}},
       {R"({"repetition_penalty": 3, "temperature": null})", {.penalty_window = SIZE_MAX, .repeat_penalty = 3}}}));
  INFO(config);
  write_file(folder / "generation_config.json", config);
  tfx::convert(folder.path(), out / "model.gguf");
  for (const fs::path& path : {folder.path(), out / "model.gguf"}) {
    CHECK(text(path, {}) == text(plain, stated));
    CHECK(text(path, {}) != text(plain, {}));
    CHECK(text(path, {.temperature = 0.8F}) == text(plain, tfx::Sampling{.temperature = 0.8F}.or_else(stated)));
    CHECK(text(path, tfx::Sampling::greedy()) == text(plain, tfx::Sampling::greedy()));
  }
  write_file(folder / "generation_config.json", R"({"top_p": 7})");
  check_fails(bad_model, {"generation_config.json", "top-p", "7"}, [&] { tfx::load(folder.path()); });
}
