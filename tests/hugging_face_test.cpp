#include <tfx/runtime/convert.hpp>

#include "support/edited_model.hpp"

using namespace test;
using enum tfx::ErrorCode;

namespace {

/// A copy of a folder in which one file has been changed.
tfx::Model load_changed(const char* model, const char* file, const std::function<std::string(std::string)>& change) {
  const TemporaryFolder folder;
  fs::copy(data_path(model), folder.path());
  write_file(folder / file, change(read_file(folder / file)));
  return tfx::load(folder.path());
}

auto replacing(const char* file, const char* from, const char* to) {
  return [=] {
    load_changed("hf/llama", file, [&](const std::string& text) { return tfx::detail::replace_all(text, from, to); });
  };
}

/// A safetensors file with a further tensor of three I64 values.
std::string with_integers(const std::string& file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const size_t end = file.size() - sizeof length - length;
  const std::string entry =
      fmt::format(R"("position_ids":{{"dtype":"I64","shape":[3],"data_offsets":[{},{}]}},)", end, end + 24);
  const auto bytes_of = [](const auto& value) {
    return std::string(reinterpret_cast<const char*>(&value), sizeof value);
  };
  return bytes_of(length + entry.size()) + "{" + entry + file.substr(sizeof length + 1) +
         bytes_of(std::array<int64_t, 3>{-1, 0, 70000});
}

struct ReadsPositionIds {
  static void prepare(tfx::Checkpoint& checkpoint) {
    CHECK(checkpoint.tensors.at("position_ids").values() == std::vector<float>{-1, 0, 70000});
    checkpoint.erase("position_ids");
  }
};

}  // namespace

TEST_CASE("A tensor of integers reaches the family, and fails a load only if nothing deals with it") {
  const TemporaryFolder folder;
  fs::copy(data_path("hf/llama"), folder.path());
  const std::string weights = read_file(folder / "model.safetensors");
  write_file(folder / "model.safetensors", with_integers(weights));
  CHECK(Reference("models/llama").error(tfx::load<tfx::Extend<tfx::Llama, ReadsPositionIds>>(folder.path())) < 1e-2);
  check_fails(bad_model, {"no policy", "position_ids"}, [&] { tfx::load(folder.path()); });

  write_file(folder / "model.safetensors", tfx::detail::replace_all(weights, R"("BF16")", R"("I16" )"));
  check_fails(unsupported, {"blk.0.", "I16", "matrix"}, [&] { tfx::load(folder.path()); });
}

TEST_CASE("A tokenizer of another kind fails only what needs it") {
  const TemporaryFolder folder, out;
  fs::copy(data_path("hf/qwen3moe"), folder.path());
  write_file(folder / "tokenizer.json", R"({"model": {"type": "WordLevel", "vocab": {"a": 0}}})");
  const tfx::Model model = tfx::load(folder.path());
  CHECK(Reference("models/qwen3moe").error(model) < 1e-2);
  check_fails(unsupported, {"tokenizer.json", "WordLevel"}, [&] { model.tokenizer(); });
  check_fails(unsupported, {"tokenizer.json", "WordLevel"}, [&] { tfx::convert(folder.path(), out / "model.gguf"); });
}

TEST_CASE("A broken folder names the cause") {
  check_fails(io, {"config.json"}, [] { tfx::load(data_path("quants")); });
  check_fails(bad_file, {"config.json", "line"}, replacing("config.json", ",", ";"));
  check_fails(unsupported, {"t5"}, replacing("config.json", "\"llama\"", "\"t5\""));
  check_fails(unsupported, {"hidden_act", "gelu"}, replacing("config.json", "silu", "gelu"));
  check_fails(unsupported, {"spiral"}, replacing("config.json", "default", "spiral"));
  check_fails(bad_model, {"hidden_size"}, replacing("config.json", "hidden_size", "size"));
  check_fails(bad_model, {"lm_head"}, replacing("model.safetensors", "lm_head", "lm_tail"));
  check_fails(unsupported, {"F8E5"}, replacing("model.safetensors", "BF16", "F8E5"));
  check_fails(bad_file, {"contradicts"}, replacing("model.safetensors", "[304,64]", "[304,65]"));
  check_fails(bad_file, {"model.safetensors", "cut", "100000"}, [] {
    load_changed("hf/llama", "model.safetensors", [](const std::string& bytes) { return bytes.substr(0, 100'000); });
  });
  check_fails(bad_file, {"outside"}, [] {
    load_changed("odd/qwen3", "model.safetensors.index.json",
                 [](const std::string& text) { return tfx::detail::replace_all(text, "\"model-", "\"../model-"); });
  });
}

TEST_CASE("Quantising at load shrinks a model, at a cost that follows the bits") {
  const Reference reference("models/llama");
  const size_t stored = tfx::inspect(data_path("hf/llama")).weight_bytes;
  // The reference's README gives llama.cpp's cost on a like model: 1.4e-2 for Q8_0 and 1.9e-1 for Q4_0.
  const auto [name, limit] = GENERATE(table<const char*, double>({{"Q8_0", 5e-2}, {"Q4_0", 0.4}, {"Q4_K", 0.4}}));
  const tfx::Model model = tfx::load(data_path("hf/llama"), {.quantize = tfx::Format::named(name)});
  CAPTURE(name);
  CHECK(model.info().weight_bytes < stored * 6 / 10);
  CHECK(reference.error(model) < limit);
}

TEST_CASE("Rows of whole super-blocks quantise to the format asked for") {
  const tfx::Model exact = tfx::load(data_path("quants/llama-Q8_0.gguf"));
  const tfx::Model kept = tfx::load(data_path("quants/llama-Q8_0.gguf"), {.quantize = tfx::Format::named("Q4_K")});
  CHECK(kept.info().weight_bytes == exact.info().weight_bytes);  // What is quantised already is left alone.

  const tfx::Model model = load_edited("quants/llama-Q8_0",
                                       [](tfx::Checkpoint& checkpoint) {
                                         checkpoint.edit("*", [](const tfx::Tensor& tensor) {
                                           return tfx::Tensor::from(tensor.values(), tensor.shape());
                                         });
                                       },
                                       {.quantize = tfx::Format::named("Q4_K")});
  CHECK(model.info().weight_bytes < exact.info().weight_bytes * 6 / 10);
  CHECK(Reference("quants/llama-Q8_0").error(model) < 0.25);  // llama.cpp's Q4_K_M, which has more bits: 0.16
}

TEST_CASE("A folder's tokenizer equals its GGUF file's") {
  for (const std::string name : {"llama", "qwen3moe", "gemma2", "lfm2"}) {
    const tfx::Model folder = tfx::load(data_path("hf/" + name)),
                     file = tfx::load(data_path("models/" + name + ".gguf"));
    const std::string text = "the other  thing, 123 é🙂\n</s><|im_end|> a";
    const tfx::EncodeOptions options{.add_bos = true, .control = tfx::ControlTokens::parse};
    CAPTURE(name);
    CHECK(folder.tokenizer().encode(text, options) == file.tokenizer().encode(text, options));
    CHECK(folder.tokenizer().eos() == file.tokenizer().eos());
    CHECK(folder.has_chat_template() == file.has_chat_template());
  }
}

TEST_CASE("A model without a tokenizer runs on ids, and says what it lacks") {
  const tfx::Model model = tfx::load(data_path("odd/llama"));
  check_fails(bad_model, {"no tokenizer"}, [&] { model.tokenizer(); });
  check_fails(bad_model, {"no chat template"}, [&] { tfx::Chat chat(model); });
}
