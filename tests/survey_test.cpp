// `survey`, on checkpoints that do not load.

#include <tfx/runtime/survey.hpp>

#include "support/common.hpp"

namespace surveying {
namespace {

using namespace test;
using Names = std::vector<std::string>;

/// A copy of a folder, in whose files some text is replaced by other text.
struct Altered {
  explicit Altered(const char* model) { fs::copy(data_path(model), path); }

  void replace(std::string_view from, std::string_view to) const {
    size_t count = 0;
    for (const auto& file : fs::directory_iterator(path)) {
      std::string bytes = read_file(file);
      for (size_t at = 0; (at = bytes.find(from, at)) != std::string::npos; at += to.size(), ++count) {
        bytes.replace(at, from.size(), to);
      }
      write_file(file, bytes);
    }
    REQUIRE(count > 0);
  }

  TemporaryFolder folder;
  fs::path path = folder / "model";
};

Names patterns(const std::vector<tfx::Survey::Group>& groups) {
  Names names(groups.size());
  std::ranges::transform(groups, names.begin(), &tfx::Survey::Group::pattern);
  return names;
}

TEST_CASE("A survey lists all that is wrong at once") {
  const Altered model("odd/qwen3");
  model.replace("self_attn.q_norm", "self_attn.q_gain");
  model.replace("layers.1.mlp.up_proj", "layers.1.mlp.in_proj");
  model.replace(R"("silu")", R"("relu", "partial_rotary_factor": 0.5)");
  tfx::Metadata overrides;
  overrides.set("qwen3.feed_forward_length", 3);

  const tfx::Survey found = tfx::survey(model.path, overrides);
  CHECK((found.is_named && found.family == "qwen3"));
  CHECK(patterns(found.missing) == Names{"blk.#.attn_q_norm.weight", "blk.#.ffn_up.weight"});
  CHECK(found.missing.at(1).layers == std::set<size_t>{1});
  CHECK(patterns(found.left_over) == Names{"blk.#.mlp.in_proj.weight", "blk.#.self_attn.q_gain.weight"});
  CHECK(patterns(found.misshapen) == Names{"blk.#.ffn_down.weight", "blk.#.ffn_gate.weight", "blk.#.ffn_up.weight"});
  for (const char* setting : {"partial_rotary_factor", "hidden_act"}) {
    CHECK(std::ranges::any_of(found.objections,
                              [&](const auto& text) { return text.find(setting) != std::string::npos; }));
  }
  CHECK(found.keys.at("config.hidden_act") == R"("relu")");
}

TEST_CASE("A survey finds missing keys together") {
  const Altered model("odd/llama");
  for (const char* key : {"max_position_embeddings", "num_hidden_layers", "num_attention_heads"}) {
    model.replace(key, std::string("x_") + key);
  }
  const tfx::Survey found = tfx::survey(model.path);
  CHECK(std::ranges::count(found.missing_keys, "llama.block_count") == 1);
  CHECK(std::ranges::count(found.missing_keys, "llama.attention.head_count") == 1);
  CHECK(found.misshapen.empty());
}

TEST_CASE("The nearest family of a renamed model is one that reads all of it") {
  for (const auto& [folder, type] : {std::pair{"odd/llama", "llama"},
                                     {"odd/qwen3moe", "qwen3_moe"},
                                     {"odd/gptneox", "gpt_neox"},
                                     {"odd/phi2", "phi"},
                                     {"odd/qwen3next", "qwen3_next"}}) {
    const Altered model(folder);
    model.replace(fmt::format("\"{}\"", type), "\"unheard_of\"");
    const tfx::Survey found = tfx::survey(model.path);
    CHECK(!found.is_named);
    CHECK(found.family == tfx::inspect(data_path(folder)).architecture);
    CHECK(found.missing.size() + found.left_over.size() + found.missing_keys.size() + found.objections.size() == 0);
  }
  CHECK(tfx::survey(data_path("odd/gpt2")).family.empty());
  CHECK(patterns(tfx::survey(data_path("models/gpt2.gguf")).left_over).size() <= 1);
}

TEST_CASE("A survey of a model that loads finds nothing wrong") {
  for (const char* folder : {"models", "current"}) {
    for (const auto& entry : fs::directory_iterator(data_path(folder))) {
      const fs::path& path = entry.path();
      if (!fs::exists(fs::path(path).replace_extension(".logits")) || path.stem() == "gpt2") continue;
      if (path.extension() != ".gguf" && !entry.is_directory()) continue;
      INFO(path);
      const tfx::Survey found = tfx::survey(path);
      CHECK(found.objections.empty());
      CHECK(found.missing.size() + found.misshapen.size() + found.left_over.size() + found.missing_keys.size() == 0);
    }
  }
}

}  // namespace
}  // namespace surveying
