#include "support/common.hpp"

using namespace test;

TEST_CASE("The fast mode rounds long steps otherwise, and stays near the exact logits") {
  const std::string stem = "quants/llama-Q4_K_M";
  std::vector<tfx::Token> tokens = Reference(stem).tokens;
  for (size_t i = 0; tokens.size() < 70; ++i) tokens.push_back(tokens[i]);
  for (const std::string& simd : tfx::simd_targets()) {
    CAPTURE(simd);
    const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.simd = simd, .fast_math = true});
    const std::vector<float> exact = all_logits(tfx::load(data_path(stem + ".gguf"), {.simd = simd}), tokens);
    const std::vector<float> fast = all_logits(model, tokens);
    CHECK(model.info().simd == simd);
    // Every quantised reference model is allowed this much for rounding to 8 bits.
    CHECK(worst_error(fast, exact, tokens.size()) <= 5e-2);
    if (simd == "AMX" || simd == "AVX3_DL") CHECK((fast != exact));
    CHECK((all_logits(model, tokens, model.info().exact_rows) == exact));
  }
}

TEST_CASE("In the fast mode, guesses keep a step within its exact rows") {
  const tfx::Model model = tfx::load(data_path("quants/llama-Q4_K_M.gguf"), {.fast_math = true});
  size_t longest = 0;
  const auto drafter = [&](std::span<const tfx::Token> /*tokens*/, std::span<tfx::Token> draft) {
    longest = std::max(longest, draft.size());
    return size_t{0};
  };
  tfx::Session session(model);
  tfx::generate(session, "one",
                {.max_tokens = 40, .sampling = {.temperature = 0}, .drafter = drafter, .fixed_draft = true})
      .text();
  CHECK(longest + 1 == model.info().exact_rows);
}

TEST_CASE("Only a model with experts takes longer steps on AMX") {
  for (const std::string& simd : tfx::simd_targets()) {
    CAPTURE(simd);
    CHECK(tfx::inspect(data_path("quants/llama-Q8_0.gguf"), {.simd = simd}).plan.batch == 512);
    CHECK(tfx::inspect(data_path("current/gpt-oss.gguf"), {.simd = simd}).plan.batch == (simd == "AMX" ? 2048U : 512U));
  }
}
