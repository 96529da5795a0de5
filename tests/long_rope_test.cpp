// LongRoPE picks its table by the length of the whole sequence. The reference is 40 tokens, and its model's original
// length 32. settings_test.cpp has transformers' logits on both sides of such a length.

#include <tfx/runtime/conformance.hpp>
#include <tfx/runtime/scheduler.hpp>

#include "support/common.hpp"

using namespace test;

namespace {

struct LongRope {
  tfx::Model model = tfx::load(data_path("models/phi3-longrope.gguf"));
  Reference reference{"models/phi3-longrope"};
  std::span<const tfx::Token> tokens = reference.tokens;

  /// The logits after the first `size` tokens, in one step.
  std::vector<float> fresh(size_t size) const {
    tfx::Session session(model);
    const std::span<const float> logits = session.feed(tokens.first(size));
    return {logits.begin(), logits.end()};
  }
};

}  // namespace

TEST_CASE_METHOD(LongRope, "A short sequence has the short table, whatever the context") {
  CHECK(model.info().longest_short == 32);
  const tfx::Model short_only = tfx::load(data_path("models/phi3-longrope.gguf"), {.context = 32});
  CHECK(short_only.info().longest_short == SIZE_MAX);
  CHECK((all_logits(model, tokens.first(32)) == all_logits(short_only, tokens.first(32))));
  CHECK(worst_error(fresh(32), std::span(reference.logits).subspan(size_t{31} * 304, 304), 1) > 0.1);
  CHECK(worst_error(fresh(33), std::span(reference.logits).subspan(size_t{32} * 304, 304), 1) < 5e-3);
}

TEST_CASE_METHOD(LongRope, "A session that grows or shrinks across the length equals a fresh one") {
  const TemporaryFolder folder;
  tfx::Session session(model, {.batch = 7});
  for (const auto& [size, reused] :
       std::vector<std::pair<size_t, size_t>>{{30, 0}, {32, 30}, {33, 0}, {34, 33}, {31, 0}, {40, 0}, {32, 0}}) {
    CAPTURE(size);
    CHECK(std::ranges::equal(session.assign(tokens.first(size)), fresh(size)));
    CHECK(session.reused_tokens() == reused);
    session.save(folder / "saved");
    tfx::Session restored(model);
    restored.restore(folder / "saved");
    if (size < 40) CHECK(std::ranges::equal(restored.feed(tokens[size]), fresh(size + 1)));
  }
}

TEST_CASE_METHOD(LongRope, "An engine computes a sequence again by itself, from tokens and from embeddings") {
  tfx::Engine engine(model);
  tfx::Sequence growing(model), other(model);
  const std::vector<float> table =
      tfx::open_checkpoint(data_path("models/phi3-longrope.gguf")).tensors.at("token_embd.weight").values();
  const size_t width = model.info().width;
  for (size_t at = 0; at < 36; ++at) {
    const auto row = std::span(table).subspan(static_cast<size_t>(tokens[at]) * width, width);
    other.rewind(at % 5);
    const std::array batch{at % 3 == 0 ? tfx::Work{&growing, {}, row} : tfx::Work{&growing, tokens.subspan(at, 1)},
                           tfx::Work{&other, tokens.subspan(at % 5, 1)}};
    const tfx::Rows logits = engine.step(batch);
    CAPTURE(at);
    CHECK(std::ranges::equal(logits[0], fresh(at + 1)));
    CHECK(std::ranges::equal(logits[1], fresh(at % 5 + 1)));
  }
  growing.rewind(20);
  CHECK(std::ranges::equal(engine.step({&growing, tokens.subspan(20, 2)})[0], fresh(22)));
  check_fails(tfx::ErrorCode::invalid_argument, {"crosses the length 32"},
              [&] { engine.step({&growing, tokens.subspan(22)}, {.end_layer = 1}); });
  CHECK(tfx::check_conformance(model).passed());
}

TEST_CASE_METHOD(LongRope, "Generating across the length gives one text, with guesses and in a scheduler") {
  tfx::GenerateOptions options{.max_tokens = 12, .sampling = tfx::Sampling::greedy(), .logprobs = 0};
  const tfx::Prompt prompt{{tokens.begin(), tokens.begin() + 27}};
  const auto weights = [](const std::vector<tfx::Logprobs>& chosen) {
    std::vector<float> values(chosen.size());
    std::ranges::transform(chosen, values.begin(), [](const tfx::Logprobs& one) { return one.chosen.logprob; });
    return values;
  };
  tfx::Session session(model);
  tfx::Generation plain(session, prompt, options);
  plain.text();
  REQUIRE(plain.generated_tokens() == 12);

  tfx::Scheduler scheduler(model, {.chunk = 8});
  tfx::Job job = scheduler.submit(prompt, options), beside = scheduler.submit({{1, 2, 3}}, options);
  CHECK(weights(job.result().logprobs) == weights(plain.logprobs()));

  options.drafter = [](std::span<const tfx::Token> /*history*/, std::span<tfx::Token> draft) {
    std::ranges::fill(draft, 5);
    return draft.size();
  };
  options.fixed_draft = true;
  tfx::Generation guessed(session, prompt, options);
  guessed.text();
  CHECK(weights(guessed.logprobs()) == weights(plain.logprobs()));
}
