#include "support/edited_model.hpp"

using namespace test;
using tfx::Checkpoint;
using enum tfx::ErrorCode;

namespace {

tfx::Model load_bytes(std::string_view bytes) {
  const TemporaryFolder folder;
  write_file(folder / "model.gguf", bytes);
  return tfx::load(folder / "model.gguf", {.threads = 1});
}

}  // namespace

TEST_CASE("What is not a GGUF model is named for what it is") {
  using namespace std::string_view_literals;
  check_fails(io, {"nowhere.gguf", "No such file"}, [] { tfx::load("nowhere.gguf"); });
  check_fails(bad_file, {"model.gguf", "empty"}, [] { load_bytes(""); });
  check_fails(bad_file, {"not a GGUF"}, [] { load_bytes("PK\3\4 and more"); });
  check_fails(bad_file, {"Git LFS"}, [] { load_bytes("version https://git-lfs.github.com/spec/v1\n"); });
  check_fails(bad_file, {"web page"}, [] { load_bytes("\n<!DOCTYPE html>"); });
  check_fails(bad_file, {"safetensors"}, [] { tfx::load(data_path("hf/llama/model.safetensors")); });
  check_fails(unsupported, {"predates"}, [] { load_bytes("tjgg...."); });
  check_fails(unsupported, {"big-endian"}, [] { load_bytes("GGUF\0\0\0\3"sv); });
  check_fails(unsupported, {"version 1"}, [] { load_bytes("GGUF\1\0\0\0"sv); });
}

TEST_CASE("A file that is cut anywhere says so") {
  const std::string whole = read_file(data_path("models/llama.gguf"));
  for (size_t size = 4; size < whole.size(); size += size < 10'000 ? 97 : 50'000) {
    check_fails(bad_file, {"cut"}, [&] { load_bytes(whole.substr(0, size)); });
  }
  check_fails(bad_file, {std::to_string(whole.size()), "100000"}, [&] { load_bytes(whole.substr(0, 100'000)); });
}

TEST_CASE("A missing part is named") {
  const TemporaryFolder folder;
  fs::copy(data_path("quants/split"), folder.path());
  fs::remove(folder / "llama-Q4_K_M-00003-of-00003.gguf");
  check_fails(io, {"part 3 of 3", "00003-of-00003.gguf"},
              [&] { tfx::load(folder / "llama-Q4_K_M-00001-of-00003.gguf"); });
}

TEST_CASE("An unknown format is named with its tensor") {
  std::string bytes = read_file(data_path("models/llama.gguf"));
  const std::string_view name = "blk.0.attn_norm.weight";
  bytes[bytes.find(name) + name.size() + 4 + 8] = 99;  // past the rank and the one dimension
  check_fails(unsupported, {name, "99"}, [&] { load_bytes(bytes); });
}

TEST_CASE("A model that contradicts itself names the key or the tensor") {
  const auto with_key = [](const char* key, auto value) {
    return [=] { load_edited("models/llama", [&](Checkpoint& checkpoint) { checkpoint.metadata.set(key, value); }); };
  };
  check_fails(unsupported, {"mamba", "qwen3"}, with_key("general.architecture", "mamba"));
  check_fails(bad_model, {"ffn_gate.weight", "[64, 96]", "[64, 95]"}, with_key("llama.feed_forward_length", 95));
  check_fails(bad_model, {"llama.attention.head_count", "0"}, with_key("llama.attention.head_count", 0));
  check_fails(bad_model, {"llama.attention.head_count_kv", "divide"}, with_key("llama.attention.head_count_kv", 3));
  check_fails(bad_model, {"llama.block_count", "-1"}, with_key("llama.block_count", -1));
  check_fails(bad_model, {"llama.embedding_length", "wide"}, with_key("llama.embedding_length", "wide"));
  check_fails(bad_model, {"llama.rope.dimension_count"}, with_key("llama.rope.dimension_count", 18));
  check_fails(bad_model, {"blk.2.", "missing"}, with_key("llama.block_count", 4096));
  check_fails(bad_model, {"llama.block_count", "at most 4096"}, with_key("llama.block_count", 1'000'000));
  check_fails(unsupported, {"spiral"}, with_key("llama.rope.scaling.type", "spiral"));
  check_fails(unsupported, {"encoder"}, with_key("llama.attention.causal", false));
  check_fails(bad_model, {"blk.1.attn_v.weight", "missing"},
              [] { load_edited("models/llama", [](Checkpoint& c) { c.erase("blk.1.attn_v"); }); });
}

TEST_CASE("A tensor that no policy takes is an error") {
  const std::string name = GENERATE("blk.0.attn_q.scale", "blk.0.attn_norm.bias", "blk.2.attn_norm.weight");
  check_fails(bad_model, {name}, [&] {
    load_edited("models/llama", [&](Checkpoint& checkpoint) {
      checkpoint.tensors[name] = checkpoint.tensors.at("output_norm.weight");
    });
  });
}
