// `compare`, against recordings of transformers.

#include <tfx/runtime/compare.hpp>

#include "support/common.hpp"

namespace comparing {
namespace {

using namespace test;
using tfx::Checkpoint;
using tfx::Gemma2;
using tfx::Tensor;

template <class F>
tfx::Comparison compare_gemma(const tfx::CompareOptions& options = {}, const std::string& recording = "gemma2") {
  return tfx::compare(tfx::load<F>(data_path("hf/gemma2")), data_path("recordings/" + recording + ".safetensors"),
                      options);
}

template <void (*edit)(Checkpoint&)>
struct Mistake {
  static void prepare(Checkpoint& view) { edit(view); }
};

template <void (*edit)(Checkpoint&)>
using GemmaWith = tfx::Extend<Gemma2, Mistake<edit>>;

void forget_plus_one(Checkpoint& view) {
  tfx::hf::map_values(view, "blk.1.ffn_norm", [](float w) { return w - 1; });
}
void transpose_last_ffn(Checkpoint& view) { view.edit("blk.2.ffn_down", &Tensor::transposed); }
void raise_epsilon(Checkpoint& view) { tfx::hf::set(view, "attention.layer_norm_rms_epsilon", 1e-4); }
void widen_last_window(Checkpoint& view) {
  tfx::hf::set(view, "attention.sliding_window", std::vector<int64_t>{8, 0, 9});
}
void spoil_final_norm(Checkpoint& view) {
  tfx::hf::map_values(view, "output_norm", [](float w) { return w - 1; });
}
void spoil_embedding(Checkpoint& view) {
  tfx::hf::map_values(view, "token_embd", [](float w) { return w * 1.01F; });
}
void hasten_decay(Checkpoint& view) {
  tfx::hf::map_values(view, "blk.0.ssm_a", [](float a) { return a * 1.002F; });
}
void poison_ffn(Checkpoint& view) {
  tfx::hf::map_values(view, "blk.0.ffn_up", [](float /*w*/) { return NAN; });
}

void check_blames(const tfx::Comparison& comparison, std::optional<size_t> layer, std::optional<size_t> ordinal,
                  std::string_view policy) {
  const tfx::Comparison::Entry* first = comparison.first_divergence();
  REQUIRE(first != nullptr);
  CHECK(first->layer == layer);
  CHECK(first->ordinal == ordinal);
  CHECK(first->policy.substr(0, policy.size()) == policy);
}

TEST_CASE("A right model has a counterpart for every policy, and no divergence") {
  for (const bool feed : {true, false}) {
    const tfx::Comparison sandwich = compare_gemma<Gemma2>({.feed = feed});
    const tfx::Comparison parallel =
        tfx::compare(tfx::load(data_path("odd/gptneox")), data_path("recordings/gptneox.safetensors"), {.feed = feed});
    CHECK(sandwich.entries.size() == 1 + 3 * 7 + 3);
    for (const tfx::Comparison* comparison : {&sandwich, &parallel}) {
      CHECK(comparison->first_divergence() == nullptr);
      for (const auto& entry : comparison->entries) CHECK(!entry.counterpart.empty());
    }
  }
}

TEST_CASE("Each planted mistake is found in its layer and policy") {
  check_blames(compare_gemma<tfx::Replace<Gemma2, tfx::Halves, tfx::Adjacent>>(), 0, 2, "Attention<Rope<Adjacent>");
  check_blames(compare_gemma<GemmaWith<forget_plus_one>>(), 1, 4, "RmsNorm");
  check_blames(compare_gemma<GemmaWith<transpose_last_ffn>>(), 2, 5, "GatedFfn");
  check_blames(compare_gemma<GemmaWith<raise_epsilon>>(), 0, 1, "RmsNorm");
  check_blames(compare_gemma<GemmaWith<widen_last_window>>(), 2, 2, "Attention");
  check_blames(compare_gemma<GemmaWith<spoil_final_norm>>(), {}, 1, "NamedNorm<\"output_norm\"");
  check_blames(compare_gemma<GemmaWith<spoil_embedding>>(), {}, {}, "ScaledEmbedding");
  check_blames(compare_gemma<GemmaWith<poison_ffn>>(), 0, 5, "GatedFfn");
}

TEST_CASE("A mixer that does not attend is held to the precision of floats") {
  const fs::path recording = data_path("recordings/qwen3next.safetensors");
  using Hasty = tfx::Extend<tfx::Qwen3Next, Mistake<hasten_decay>>;
  CHECK(tfx::compare(tfx::load(data_path("odd/qwen3next")), recording).first_divergence() == nullptr);
  const tfx::Comparison wrong = tfx::compare(tfx::load<Hasty>(data_path("odd/qwen3next")), recording);
  check_blames(wrong, 0, 2, "GatedDeltaNet");
  CHECK(wrong.first_divergence()->error < 1e-2);
}

TEST_CASE("With the reference's inputs, a mistake does not reach the later layers") {
  const auto later_divergences = [](bool feed) {
    return std::ranges::count_if(compare_gemma<GemmaWith<forget_plus_one>>({.feed = feed}).entries,
                                 [](const auto& entry) { return entry.diverges && entry.layer != 1U; });
  };
  CHECK(later_divergences(true) == 0);
  CHECK(later_divergences(false) > 0);
}

TEST_CASE("The last of transformers' hidden states is compared after the final norm") {
  const std::string states = "gemma2-hidden-states";
  const tfx::Comparison right = compare_gemma<Gemma2>({}, states);
  CHECK(right.first_divergence() == nullptr);
  CHECK(right.entries.end()[-2].counterpart == "after.final_norm");
  check_blames(compare_gemma<GemmaWith<forget_plus_one>>({}, states), 1, {}, "Block");
  check_blames(compare_gemma<GemmaWith<transpose_last_ffn>>({}, states), 2, {}, "Block");
}

TEST_CASE("A file that is no recording of the model is refused") {
  const tfx::Model llama = tfx::load(data_path("hf/llama"));
  const auto refuses = [&](const char* file, std::string_view words) {
    check_fails(tfx::ErrorCode::bad_file, {file, words}, [&] { tfx::compare(llama, data_path(file)); });
  };
  refuses("hf/llama/model.safetensors", "not a recording");
  refuses("recordings/gemma2.safetensors", "it has 3 layers");
  refuses("models/llama.gguf", "not a safetensors file");
}

TEST_CASE("Showing each policy's output changes the logits by no more than rounding") {
  for (const char* name : {"models/gemma2", "models/qwen2moe", "current/gemma4-moe", "current/granitehybrid"}) {
    const Reference reference(name);
    const tfx::Model model = tfx::load(data_path(name + std::string(".gguf")));
    size_t mixers = 0;
    const tfx::Observer observer{.receive = [&](const auto& value) { mixers += value.name == "mixer"; },
                                 .policies = true};
    const std::vector<float> shown = all_logits(tfx::Session(model, {.observer = &observer}), reference.tokens, 512);
    CHECK(worst_error(shown, all_logits(model, reference.tokens), reference.tokens.size()) < 1e-3);
    CHECK(mixers == model.info().layers.size());
  }
}

}  // namespace
}  // namespace comparing
