// Speculation. Draft lengths are tested on simulated steps, and all else with fixed lengths or on what no length
// changes.

#include <random>
#include <tfx/runtime/decoding/draft_length.hpp>
#include <tfx/runtime/scheduler.hpp>
#include <tfx/text/grammar.hpp>

#include "support/allocations.hpp"
#include "support/common.hpp"
#include "support/mock_device.hpp"

using namespace test;
using tfx::Session;
using tfx::Token;

namespace {

/// A generation of 1000 tokens, whose steps and drafter take the times that it is told.
struct SimulatedGeneration {
  double row_cost = 0.15;  ///< Each row after the first adds this much to a step's time of 1.
  double guess_cost = 0;
  size_t sequences = 1, most = 32;
  std::function<bool(size_t position)> is_right;

  struct Outcome {
    double speedup;
    size_t longest, guesses;
  };

  Outcome run() const {
    using tfx::detail::Seconds;
    const auto step_time = [&](size_t rows) { return 1 + row_cost * static_cast<double>(rows - 1); };
    tfx::detail::StepCosts costs;
    tfx::detail::DrafterRecord record(0.7);
    tfx::detail::DraftLength lengths;
    size_t position = 0, tokens = 0, longest = 0, guesses = 0;
    double time = 0;
    for (costs.record(sequences, sequences, Seconds(step_time(sequences))); position < 1000;) {
      const tfx::detail::StepForecast step{&costs, sequences, static_cast<double>(sequences)};
      const size_t length = lengths.choose({&record, 0, most}, step);
      const Seconds drafting(guess_cost * static_cast<double>(length));
      if (length > 0) record.record_time(length, drafting);
      lengths.charge(step, length, drafting);
      size_t accepted = 0;
      while (accepted < length && is_right(position + accepted)) ++accepted;
      for (size_t i = 0; i < std::min(accepted + 1, length); ++i) record.record_guess(i, i < accepted);
      lengths.credit(accepted);
      costs.record(sequences, sequences + length, Seconds(step_time(sequences + length)));
      time += drafting.count() + step_time(sequences + length);
      position += accepted + 1;
      tokens += accepted + sequences;
      guesses += length;
      longest = std::max(longest, length);
    }
    return {static_cast<double>(tokens) / time * step_time(sequences) / static_cast<double>(sequences), longest,
            guesses};
  }
};

/// Each token with its log-probability, which would show any change of the logits.
using ScoredTokens = std::vector<std::pair<Token, float>>;

ScoredTokens scored_tokens(const std::vector<tfx::Logprobs>& all) {
  ScoredTokens tokens(all.size());
  std::ranges::transform(all, tokens.begin(),
                         [](const auto& one) { return std::pair(one.chosen.token, one.chosen.logprob); });
  return tokens;
}

/// It samples among a few tokens, so that the text often repeats itself, and often does not.
tfx::GenerateOptions few_tokens(size_t count, float temperature = 9) {
  const tfx::SamplingStage favour = tfx::stage::bias({{70, 999}, {71, 999}, {72, 985}});
  return {.max_tokens = count, .sampling = {.stages = {favour}, .temperature = temperature, .seed = 3}, .logprobs = 0};
}

tfx::GenerateOptions without_guesses(tfx::GenerateOptions options) {
  options.max_draft = 0;
  return options;
}

/// A drafter that knows the text, and spoils its guess at irregular places.
tfx::Drafter flawed_oracle(std::span<const Token> text) {
  return [text](std::span<const Token> history, std::span<Token> draft) {
    const size_t count = std::min(draft.size(), text.size() - history.size());
    for (size_t i = 0, at = history.size(); i < count; ++i, ++at) draft[i] = text[at] ^ (at * at % 23 < 2 ? 1 : 0);
    return count;
  };
}

/// Generates with a flawed oracle, checks the tokens and the state that is left, and returns how many rows were
/// computed a second time.
size_t rows_replayed_after_rejections(const tfx::Model& model) {
  const std::vector<Token> prompt{5, 6, 7};
  tfx::GenerateOptions options = few_tokens(std::min<size_t>(150, model.info().context - 5));
  // Both sessions have the observer, as one can move an operation from a device to the host, which rounds otherwise.
  size_t rows = 0;
  const tfx::Observer counter{
      [&](const tfx::Intermediate& value) { rows += value.name == "embedding" ? value.values.count : 0; }};
  Session plain_session(model, {.threads = 1, .observer = &counter});
  tfx::Generation plain(plain_session, prompt, without_guesses(options));
  plain.text();
  const std::vector text(plain_session.tokens().begin(), plain_session.tokens().end());

  rows = 0;
  Session session(model, {.threads = 2, .observer = &counter});
  options.drafter = flawed_oracle(text);
  options.max_draft = 9;
  options.fixed_draft = true;
  tfx::Generation guessed(session, prompt, options);
  guessed.text();
  CHECK(scored_tokens(guessed.logprobs()) == scored_tokens(plain.logprobs()));
  CHECK((guessed.accepted_tokens() > 0 && guessed.accepted_tokens() < guessed.drafted_tokens()));
  Session fork = session.fork();
  const std::span<const float> next = fork.feed(9);
  const size_t replayed = rows - (text.size() + 1) - (guessed.drafted_tokens() - guessed.accepted_tokens());
  CHECK(std::ranges::equal(next, plain_session.feed(9)));
  return replayed;
}

}  // namespace

TEST_CASE("The cost of rows is learned in spite of a growing context and of interruptions") {
  using tfx::detail::Seconds;
  const double row_cost = GENERATE(0.02, 0.15, 0.9);
  tfx::detail::StepCosts costs;
  for (size_t step = 0; step < 1000; ++step) {
    const size_t rows = size_t{1} << step * step % 11 % 6;
    const double level = (1 + static_cast<double>(step) / 300) * (step % 97 == 50 ? 30 : 1);
    costs.record(1, rows, Seconds(level * (1 + row_cost * static_cast<double>(rows - 1))));
  }
  for (const size_t rows : {2U, 8U, 16U}) {
    const double ratio = costs.of(rows) / costs.of(1) / (1 + row_cost * static_cast<double>(rows - 1));
    CAPTURE(row_cost, rows, ratio);
    CHECK(std::abs(ratio - 1) < 0.1);
  }
}

TEST_CASE("Guessing costs at most 3%, however the guesses fall") {
  const double row_cost = GENERATE(0.02, 0.15, 1.0), guess_cost = GENERATE(0.0, 0.1, 2.0);
  const size_t sequences = GENERATE(1U, 8U), period = GENERATE(SIZE_MAX, 2U, 5U, 40U);
  CAPTURE(row_cost, guess_cost, sequences, period);
  const auto is_right = [period](size_t position) { return position % period == period - 1; };
  CHECK(SimulatedGeneration{row_cost, guess_cost, sequences, 32, is_right}.run().speedup > 0.97);
}

TEST_CASE("Drafts grow while a text is copied, and follow the cost of rows") {
  const auto edits = [](size_t position) { return position % 100 != 99; };
  const auto copying = SimulatedGeneration{.is_right = edits}.run();
  CHECK(copying.longest >= 16);
  CHECK(copying.speedup > 4);
  CHECK(SimulatedGeneration{.most = 5, .is_right = edits}.run().longest == 5);
  // It takes up guessing again after a long time in which none was right.
  CHECK(SimulatedGeneration{.is_right = [](size_t position) { return position > 200; }}.run().speedup > 2);

  const auto mostly = [](size_t position) { return position * position % 101 >= 30; };
  const auto alone = SimulatedGeneration{.is_right = mostly}.run();
  CHECK(alone.speedup > 1.5);
  CHECK(SimulatedGeneration{.row_cost = 0.6, .is_right = mostly}.run().guesses < alone.guesses / 2);
  CHECK(SimulatedGeneration{.guess_cost = 0.5, .is_right = mostly}.run().guesses < alone.guesses / 2);
  CHECK(SimulatedGeneration{.sequences = 32, .is_right = mostly}.run().guesses < alone.guesses / 2);
}

TEST_CASE("Lookup continues the latest of the longest matches") {
  std::array<Token, 3> draft{};
  CHECK(tfx::PromptLookup{}(std::array{1, 2, 3, 4, 5, 6, 9, 2, 3, 4, 7, 1, 2, 3, 4}, draft) == 3);
  CHECK(draft == std::array{5, 6, 9});
  CHECK(tfx::PromptLookup{.shortest = 3}(std::array{1, 2, 3, 2, 3}, draft) == 0);
  CHECK(tfx::PromptLookup{}(std::array{1, 2, 3, 2, 3}, draft) == 3);
  CHECK(draft == std::array{2, 3, 2});

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (std::vector<Token> history; history.size() < 300; history.push_back(static_cast<Token>(random() % 3))) {
    const tfx::PromptLookup lookup{1 + history.size() % 3, 3 + history.size() % 5};
    std::pair<size_t, size_t> expected;
    for (size_t length = lookup.shortest; length <= lookup.longest; ++length) {
      for (size_t end = length; end < history.size(); ++end) {
        const std::span all(history);
        if (std::ranges::equal(all.first(end).last(length), all.last(length))) expected = {end, length};
      }
    }
    const auto [end, length] = lookup.find(history);
    CHECK(std::pair(end, length) == expected);
  }
}

TEST_CASE("A rejection computes no token again, in any recurrent family") {
  for (const char* name : {"models/lfm2", "models/lfm2moe", "models/qwen3next", "models/smallthinker", "current/qwen35",
                           "current/qwen35moe", "current/granitehybrid", "current/nemotron_h", "current/nemotron_h_moe",
                           "current/kimi-linear", "current/glm5-next", "current/deepseek4", "current/qwen4exp"}) {
    CAPTURE(name);
    CHECK(rows_replayed_after_rejections(tfx::load(data_path(fmt::format("{}.gguf", name)))) == 0);
  }
}

TEST_CASE("With a device, nothing is guessed unasked, and recurrent layers go back to a checkpoint") {
  const tfx::Model model =
      model_named("qwen3next", {.placement = {.device = tfx::Device(std::make_shared<MockAccelerator>())}});
  Session session(model);
  tfx::GenerateOptions options = few_tokens(30);
  options.fixed_draft = true;
  tfx::Generation unasked = tfx::generate(session, "one", options);
  unasked.text();
  CHECK(unasked.drafted_tokens() == 0);
  CHECK(rows_replayed_after_rejections(model) > 0);
}

TEST_CASE("An engine rolls back only the guesses of its last step") {
  const tfx::Model model = model_named("qwen3next");
  const std::vector<Token> tokens{1, 2, 3, 4, 5};
  tfx::Engine engine(model);
  tfx::Sequence sequence(model), other(model);
  const tfx::Work work{.sequence = &sequence, .tokens = tokens, .outputs = 3, .guesses = 2};
  check_fails(tfx::ErrorCode::invalid_argument, {"guesses"},
              [&] { engine.step({.sequence = &sequence, .tokens = tokens, .guesses = 1}); });
  engine.step(work);
  tfx::Sequence copy = sequence;
  CHECK_FALSE(engine.roll_back(copy, 4));
  CHECK_FALSE(engine.roll_back(sequence, 2));
  CHECK_FALSE(engine.roll_back(sequence, 6));
  CHECK(engine.roll_back(sequence, 4));
  CHECK_FALSE(engine.roll_back(sequence, 3));
  CHECK(std::ranges::equal(engine.step({&sequence, std::span(tokens).last(1)})[0], Session(model).assign(tokens)));
  engine.step(work);
  engine.step({&other, tokens});
  CHECK_FALSE(engine.roll_back(sequence, 9));
  CHECK(sequence.size() == 10);
}

TEST_CASE("Speculating allocates nothing, once a step of its size has run") {
  Session session(model_named(GENERATE("llama", "qwen3next", "lfm2")), {.threads = 1});
  tfx::GenerateOptions options = few_tokens(400);
  options.logprobs.reset();
  options.max_draft = 4;
  options.fixed_draft = true;
  tfx::Generation generation = tfx::generate(session, "one", options);
  for (int i = 0; i < 20; ++i) generation.next();
  const size_t warm = allocations(), accepted = generation.accepted_tokens();
  for (int i = 0; i < 40; ++i) generation.next();
  const size_t added = allocations() - warm;
  CHECK(added == 0);
  CHECK(generation.accepted_tokens() > accepted);
}

TEST_CASE("No drafter changes the text") {
  const tfx::Model model = model_named(GENERATE("qwen3", "qwen3next", "smallthinker"));
  const tfx::Sampling sampling{.temperature = GENERATE(0.0F, 0.4F), .seed = 2};
  const auto write = [&](tfx::Drafter drafter, size_t most = 3, bool fixed = true) {
    Session session(model);
    tfx::Generation generation = tfx::generate(session, "one two three one two",
                                               {.max_tokens = 150,
                                                .sampling = sampling,
                                                .drafter = std::move(drafter),
                                                .max_draft = most,
                                                .fixed_draft = fixed});
    const std::string text = generation.text();
    return std::pair(text, generation.accepted_tokens());
  };
  const std::string plain = write({}, 0).first;
  const auto [by_itself, accepted] = write(tfx::DraftModel(model, model, {}, 0));
  CHECK(by_itself == plain);
  CHECK(accepted > 0);
  CHECK(write(tfx::DraftModel(model_named("lfm2"), model, {}, 0), 32, false).first == plain);
  CHECK(write(tfx::PromptLookup{.shortest = 1}).first == plain);
  CHECK(write([](auto /*history*/, std::span<Token> draft) {
          return std::ranges::fill(draft, 999), size_t{99};
        }).first == plain);
}

TEST_CASE("A draft model must share the vocabulary") {
  check_fails(tfx::ErrorCode::invalid_argument, {"vocabulary"},
              [] { tfx::DraftModel drafter(model_named("llama"), model_named("qwen3")); });
}

TEST_CASE("Jobs guess by default, and their answers are those of plain generations") {
  const tfx::Model model = model_named(GENERATE("qwen3", "qwen3next", "lfm2"));
  const bool fixed = GENERATE(false, true);
  std::vector<tfx::GenerateOptions> all{few_tokens(90, 0), few_tokens(90, 0.8F), few_tokens(90), few_tokens(90),
                                        few_tokens(90)};
  all[2].sampling.repeat_penalty = 1.01F;
  all[2].sampling.frequency_penalty = 0.3F;
  all[3].constraint = tfx::Grammar::from_gbnf(R"(root ::= ("#$%&" [0-2]){9} "#$%!&#$%&")");
  all[3].stop_strings = {"%!"};
  all[4].logprobs = 2;

  tfx::Scheduler scheduler(model, {.slots = 6, .session = {.threads = 2}});
  std::stop_source stop;
  tfx::GenerateOptions stopped = few_tokens(90, 0);
  stopped.control.stop = stop.get_token();
  stopped.sampling.stages.emplace_back(
      [&stop, calls = 0](tfx::Candidates&) mutable { ++calls == 30 && stop.request_stop(); });
  all.push_back(stopped);
  std::vector<tfx::Job> jobs;
  for (tfx::GenerateOptions& options : all) {
    options.fixed_draft = fixed;
    jobs.push_back(scheduler.submit({{7, 8, 9}}, options));
  }
  const tfx::Completion cancelled = jobs.back().result();
  CHECK(cancelled.reason == tfx::StopReason::cancelled);
  CHECK(cancelled.generated_tokens == 30);

  for (size_t i = 0; i + 1 < all.size(); ++i) {
    CAPTURE(i);
    Session session(model, {.threads = 1});
    tfx::Generation plain(session, std::array{7, 8, 9}, without_guesses(all[i]));
    const tfx::Completion result = jobs[i].result();
    CHECK(result.text == plain.text());
    CHECK(result.reason == plain.reason());
    CHECK(scored_tokens(result.logprobs) == scored_tokens(plain.logprobs()));
    CHECK(plain.drafted_tokens() == 0);
    if (fixed) CHECK(result.accepted_tokens > 0);
  }
}
