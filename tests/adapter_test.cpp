#include <tfx/runtime/lora.hpp>

#include "support/random_adapter.hpp"

using namespace test;
using tfx::Session;
using enum tfx::ErrorCode;

TEST_CASE("An adapter from llama.cpp's converter gives PEFT's logits, in its own session only") {
  const tfx::Model model = tfx::load(data_path(GENERATE("models/llama.gguf", "hf/llama")));
  const tfx::Adapter adapter = tfx::load_adapter(model, data_path("adapted/llama-lora.gguf"));
  const Reference adapted("adapted/llama"), plain("models/llama");
  REQUIRE(worst_error(adapted.logits, plain.logits, 40) > 0.2);
  const auto error = [&](const Reference& reference, const std::vector<tfx::Adapter>& adapters) {
    return worst_error(adapted_logits(model, adapters, reference.tokens, 7), reference.logits, 40);
  };
  CHECK(error(adapted, {adapter}) < 1e-2);
  CHECK(error(adapted, {adapter.scaled(0.25F), adapter.scaled(0.75F)}) < 1e-2);
  CHECK(error(plain, {adapter.scaled(0)}) < 1e-2);
  CHECK(error(plain, {}) < 1e-2);
}

TEST_CASE("In every family, an adapter equals its merged weights") {
  for (const fs::path& path : fs::directory_iterator(data_path("models"))) {
    if (path.extension() != ".gguf" || path.stem() == "gpt2") continue;
    CAPTURE(path);
    const RandomAdapter made("models/" + path.stem().string());
    const tfx::Model model = tfx::load(path);
    REQUIRE(worst_error(all_logits(model, made.tokens), made.merged_logits, made.tokens.size()) > 0.05);
    CHECK(made.error(model, 1) < 1e-2);
    CHECK(made.error(model, 40) < 1e-2);
  }
}

TEST_CASE("A session's state follows its adapters, also through a file") {
  const tfx::Model model = tfx::load(data_path("models/llama.gguf"));
  const tfx::Adapter adapter = tfx::load_adapter(model, data_path("adapted/llama-lora.gguf"));
  const TemporaryFolder folder;
  Session session(model), adapted(model, {.adapters = {adapter}});
  session.feed(std::array{1, 2, 3});
  session.save(folder / "plain");
  session.set_adapters({adapter});
  adapted.restore(folder / "plain");
  const std::vector<float> expected = adapted_logits(model, {adapter}, std::array{1, 2, 3, 4}, 4);
  CHECK(std::ranges::equal(session.feed(4), std::span(expected).last(304)));
  CHECK(std::ranges::equal(adapted.feed(4), std::span(expected).last(304)));
  session.save(folder / "adapted");
  adapted.restore(folder / "adapted");
  adapted.feed(5);
  CHECK(adapted.reused_tokens() == 4);
}

TEST_CASE("An adapter that does not fit is refused") {
  const fs::path path = data_path("adapted/llama-lora.gguf");
  const tfx::Model model = tfx::load(data_path("models/llama.gguf"));
  const auto refuses = [&](tfx::ErrorCode code, std::string_view words,
                           const std::function<void(tfx::Checkpoint&)>& edit) {
    tfx::Checkpoint checkpoint = tfx::open_checkpoint(path);
    edit(checkpoint);
    const TemporaryFolder folder;
    write_file(folder / "edited.gguf", gguf_bytes(checkpoint));
    check_fails(code, {"edited.gguf", words}, [&] { tfx::load_adapter(model, folder / "edited.gguf"); });
  };
  refuses(bad_model, "'qwen2'", [](auto& file) { file.metadata.set("general.architecture", "qwen2"); });
  refuses(bad_model, "adapter.type", [](auto& file) { file.metadata.erase("adapter.type"); });
  refuses(bad_model, "output.weight.lora_b", [](auto& file) { file.erase("output.weight.lora_b"); });
  refuses(unsupported, "output.weight.lora_b", [](auto& file) { file.erase("output.weight.lora_a"); });
  refuses(bad_model, "blk.9.", [](auto& file) { file.rename({{"blk.0.*", "blk.9.*"}}); });
  refuses(bad_model, "shapes",
          [](auto& file) { file.edit("*_q.weight.lora_b", [](auto& b) { return b.slice(0, 5); }); });
  check_fails(bad_model, {"an adapter"}, [&] { tfx::load(path); });
  check_fails(invalid_argument, {"another model"}, [&] {
    Session other(tfx::load(data_path("models/llama.gguf")), {.adapters = {tfx::load_adapter(model, path)}});
  });
}
