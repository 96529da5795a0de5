// Logits against independent implementations. tests/data/README.md says where each set comes from.

#include <nlohmann/json.hpp>
#include <tfx/runtime/conformance.hpp>

#include "gpt2/gpt2.hpp"
#include "support/current.hpp"

using namespace test;

namespace {

void check_model(const fs::path& path, const std::string& stem) {
  const fs::path table = data_path(stem).replace_filename("bounds.json");
  const double bound = nlohmann::json::parse(read_file(table)).at(fs::path(stem).filename());
  const Reference reference(stem);
  for (const std::string& simd : tfx::simd_targets()) {
    const tfx::Model model =
        stem.ends_with("gpt2") ? tfx::load<Gpt2>(path, {.simd = simd}) : tfx::load(path, {.simd = simd});
    for (const size_t chunk : {512U, 7U, 1U}) {
      CAPTURE(path, simd, chunk);
      CHECK(reference.error(model, chunk) < bound);
    }
  }
}

/// Returns the number of models.
size_t check_folder(const std::string& folder) {
  size_t count = 0;
  for (fs::path path : fs::directory_iterator(data_path(folder))) {
    if (path.extension() != ".logits") continue;
    path.replace_extension();
    check_model(fs::is_directory(path) ? path : fs::path(path).concat(".gguf"),
                folder + "/" + path.filename().string());
    ++count;
  }
  return count;
}

}  // namespace

TEST_CASE("Every family matches its reference") { CHECK(check_folder("models") == 27); }
TEST_CASE("Every family matches at odd sizes, from a Hugging Face folder") { CHECK(check_folder("odd") == 24); }
TEST_CASE("Quantised models match their dequantised weights") { CHECK(check_folder("quants") == 7); }
TEST_CASE("Quantised experts and latent attention match") { CHECK(check_folder("quantized") == 3); }

TEST_CASE("Every current model matches its reference, from GGUF and from a folder") {
  for (const CurrentCase& each : current_cases()) {
    for (const std::string& simd : tfx::simd_targets()) {
      CAPTURE(simd);
      each.check(tfx::load(each.path, {.simd = simd}));
    }
  }
}

TEST_CASE("Every current model conforms") {
  for (const CurrentCase& each : current_cases()) {
    const tfx::Conformance result = tfx::check_conformance(tfx::load(each.path));
    INFO(each.path << "\n" << result.report());
    CHECK(result.passed());
  }
}

TEST_CASE("A list with Builtin has every built-in family, and of two with one name the later wins") {
  using Changed = tfx::Replace<tfx::Qwen2, tfx::Silu, tfx::Relu>;
  const fs::path path = data_path("models/qwen2.gguf");
  CHECK(Reference("models/qwen2").error(tfx::load<tfx::With<Changed, tfx::Builtin>>(path)) < 1e-2);
  CHECK(Reference("models/qwen2").error(tfx::load<tfx::With<tfx::Builtin, Changed>>(path)) > 1e-2);
  CHECK(tfx::inspect<tfx::With<tfx::Builtin, Changed>>(data_path("current/gpt-oss.gguf")).architecture == "gpt-oss");
}

TEST_CASE("The checkpoints behind the reference files match them") {
  for (const std::string name : {"llama", "qwen3moe", "gemma2", "lfm2"}) {
    check_model(data_path("hf/" + name), "models/" + name);
  }
}

TEST_CASE("A split model opens from any part") {
  for (const int part : {1, 2, 3}) {
    check_model(data_path(fmt::format("quants/split/llama-Q4_K_M-0000{}-of-00003.gguf", part)), "quants/llama-Q4_K_M");
  }
}

TEST_CASE("A Q8_0 cache stays close, in less memory") {
  for (const std::string stem : {"models/qwen3", "models/gemma2", "models/deepseek2-lite"}) {
    const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.quantized_cache = true});
    CAPTURE(stem);
    CHECK(Reference(stem).error(model, 7) < 5e-2);
    CHECK(model.state_bytes(64) < tfx::load(data_path(stem + ".gguf")).state_bytes(64) * 6 / 10);
  }
}

TEST_CASE("Logits do not depend on the thread count, nor on repacking") {
  const std::string stem = GENERATE("quants/llama-Q4_K_M", "models/deepseek3", "models/qwen3next");
  std::vector<tfx::Token> tokens(700);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<tfx::Token>(i * i % 300);
  const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.context = 700});
  const std::vector<float> alone = all_logits(model, tokens, 99, 1);
  for (const size_t threads : {2U, 7U}) CHECK((all_logits(model, tokens, 99, threads) == alone));
  CHECK((all_logits(tfx::load(data_path(stem + ".gguf"), {.context = 700, .repack = false}), tokens, 99) == alone));
}

TEST_CASE("Logits do not depend on the batch size") {
  const std::string stem = GENERATE("quants/llama-Q4_K_M", "quantized/deepseek2", "models/qwen3next", "models/gemma2");
  std::vector<tfx::Token> tokens(1100);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<tfx::Token>(i * i % 53);
  const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.context = 1100});
  const std::vector<float> whole = all_logits(model, tokens);
  for (const size_t chunk : {1U, 7U, 200U}) {
    CAPTURE(stem, chunk);
    CHECK((all_logits(model, tokens, chunk) == whole));
  }
}
