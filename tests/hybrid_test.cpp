// The families with recurrent layers, beyond the logits and the conformance that reference_test.cpp checks.

#include <nlohmann/json.hpp>
#include <tfx/runtime/convert.hpp>

#include "support/allocations.hpp"
#include "support/current.hpp"
#include "support/edited_model.hpp"
#include "support/random_adapter.hpp"

using namespace test;

namespace {

constexpr std::array hybrid_files{
    "qwen35",     "qwen35-joined",         "qwen35moe",  "granitehybrid", "granitehybrid-dense",
    "nemotron_h", "nemotron_h_moe-latent", "kimi-linear"};

fs::path hybrid_file(std::string_view name) { return data_path(fmt::format("current/{}.gguf", name)); }

/// Loads a folder of data/current after a JSON merge patch to its config.
tfx::Model load_patched_hybrid(std::string_view name, std::string_view patch) {
  const TemporaryFolder folder;
  fs::copy(data_path(fmt::format("current/{}", name)), folder.path());
  std::string text = read_file(folder / "config.json");
  if (const size_t word = text.find(" Infinity"); word != std::string::npos) text.replace(word, 9, "\"Infinity\"");
  auto config = nlohmann::json::parse(text);
  config.merge_patch(nlohmann::json::parse(patch));
  write_file(folder / "config.json", config.dump());
  return tfx::load(folder.path());
}

/// The names of the layers' tensors without their layers, each with a mark if its rows have one value.
std::set<std::string> tensor_roles(const tfx::Checkpoint& checkpoint) {
  std::set<std::string> roles;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.starts_with("blk."))
      roles.insert(name.substr(name.find('.', 4) + 1) + (tensor.columns() == 1 ? " 1" : ""));
  }
  return roles;
}

}  // namespace

TEST_CASE("A hybrid's logits depend neither on threads nor on the batch size") {
  std::vector<tfx::Token> tokens(90);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<tfx::Token>(i * i % 53);
  for (const char* name : hybrid_files) {
    CAPTURE(name);
    const tfx::Model model = tfx::load(hybrid_file(name));
    const std::vector<float> whole = all_logits(model, tokens, 512, 1);
    CHECK((all_logits(model, tokens, 1, 1) == whole));
    CHECK((all_logits(model, tokens, 13, 3) == whole));
  }
}

TEST_CASE("A hybrid decodes without allocating") {
  for (const char* name : hybrid_files) {
    const tfx::Model model = tfx::load(hybrid_file(name));
    tfx::Engine engine(model, std::make_shared<tfx::ThreadPool>(2));
    tfx::Sequence sequence(model);
    const std::array<tfx::Token, 1> token{5};
    size_t before = 0;
    for (size_t step = 0; step < 20; ++step) {
      if (step == 4) before = allocations();
      engine.step({&sequence, token, {}, 1});
    }
    const size_t after = allocations();
    CAPTURE(name);
    CHECK(after == before);
  }
}

TEST_CASE("In a hybrid, an adapter equals its merged weights") {
  for (const std::string name :
       {"qwen35-joined", "qwen35moe", "granitehybrid", "nemotron_h_moe-latent", "kimi-linear"}) {
    CAPTURE(name);
    const RandomAdapter made("current/" + name);
    const tfx::Model model = tfx::load(hybrid_file(name));
    REQUIRE(worst_error(all_logits(model, made.tokens), made.merged_logits, made.tokens.size()) > 0.05);
    CHECK(made.error(model, 40) < 1e-2);
  }
}

TEST_CASE("A hybrid converts from a folder and from a file, and computes what it did") {
  const TemporaryFolder folder;
  size_t count = 0;
  for (const CurrentCase& each : current_cases()) {
    const auto is_of = [&](std::string_view family) { return each.stem.find(family) != std::string::npos; };
    if (std::ranges::none_of(std::array{"qwen35", "granitehybrid", "nemotron_h", "kimi-linear"}, is_of)) continue;
    tfx::convert(each.path, folder / "out.gguf", {.threads = 1, .force = true});
    CAPTURE(each.path);
    CHECK(Reference(each.stem).error(tfx::load(folder / "out.gguf")) < each.bound);
    ++count;
  }
  CHECK(count == 17);
}

TEST_CASE("A Qwen3.5 folder converts to the tensors that llama.cpp's converter made of it") {
  const std::string name = GENERATE("qwen35", "qwen35moe");
  const TemporaryFolder folder;
  CHECK(tfx::convert(data_path("current/hf/" + name), folder / "out.gguf", {.quant = "F32"}).warnings.empty());
  const tfx::Checkpoint ours = tfx::open_checkpoint(folder / "out.gguf");
  const tfx::Checkpoint theirs = tfx::open_checkpoint(hybrid_file(name));
  CHECK(!ours.metadata.contains(ours.key("ssm.grouped_value_heads")));
  for (const auto& [role, tensor] : theirs.tensors) {
    if (role.starts_with("blk.4.")) continue;  // This is the prediction block, which tfx leaves out.
    CAPTURE(role);
    CHECK(worst_error(ours.tensors.at(role).values(), tensor.values(), 1) < 1e-6);
  }
}

TEST_CASE("A converted hybrid has the kinds of tensors and the marks of layers that llama.cpp reads") {
  using Marks = std::vector<int64_t>;
  for (const auto& [name, twin, kv_heads] : {std::tuple{"granitehybrid-odd", "granitehybrid", Marks{0, 1}},
                                             {"nemotron_h_moe-odd", "nemotron_h_moe-latent", Marks{0, 1, 0}},
                                             {"kimi-linear-odd", "kimi-linear", Marks{0, 1}}}) {
    const TemporaryFolder folder;
    tfx::convert(data_path(fmt::format("current/{}", name)), folder / "out.gguf");
    const tfx::Checkpoint ours = tfx::open_checkpoint(folder / "out.gguf"),
                          theirs = tfx::open_checkpoint(hybrid_file(twin));
    CHECK(ours.architecture() == theirs.architecture());
    CHECK(ours.metadata.get<Marks>(ours.key("attention.head_count_kv")) == kv_heads);
    CHECK(tensor_roles(ours) == tensor_roles(theirs));
    if (ours.architecture() != "nemotron_h_moe") continue;
    CHECK(ours.metadata.get<Marks>(ours.key("feed_forward_length")) == Marks{0, 0, 11});
  }
}

TEST_CASE("A hybrid refuses by name the settings that it does not run") {
  for (const auto& [name, setting, value] :
       {std::array{"granitehybrid-odd", "time_step_limit", "[0.001, 0.1]"},
        {"granitehybrid-odd", "time_step_limit", R"([0.001, {"__float__": "Infinity"}])"},
        {"granitehybrid-odd", "layer_types", R"(["mamba", "sliding_attention"])"},
        {"granitehybrid-odd", "hidden_act", R"("gelu")"},
        {"nemotron_h-odd", "hybrid_override_pattern", R"("M-W")"},
        {"nemotron_h-odd", "mlp_hidden_act", R"("silu")"},
        {"nemotron_h-odd", "mamba_hidden_act", R"("relu")"},
        {"kimi-linear-odd", "moe_router_activation_func", R"("softmax")"},
        {"kimi-linear-odd", "mla_use_nope", "false"},
        {"hf/qwen35moe", "norm_topk_prob", "false"}}) {
    const std::string patch = fmt::format(R"({{"{}": {}}})", setting, value);
    check_fails(tfx::ErrorCode::unsupported, {setting}, [&, folder = name] { load_patched_hybrid(folder, patch); });
  }
}

TEST_CASE("A hybrid's impossible sizes are refused by their keys") {
  for (const auto& [name, key, value] : {std::tuple{"granitehybrid", "ssm.time_step_rank", 3},
                                         {"nemotron_h_moe", "expert_used_count", 7},
                                         {"kimi-linear", "kda.gate_lower_bound", 1}}) {
    const auto edit = [key = key, value = value](tfx::Checkpoint& checkpoint) { tfx::hf::set(checkpoint, key, value); };
    const std::string stem = fmt::format("current/{}", name);
    check_fails(tfx::ErrorCode::bad_model, {key}, [&] { load_edited(stem, edit); });
  }
}
