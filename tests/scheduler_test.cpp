#include <future>
#include <latch>
#include <random>
#include <tfx/runtime/scheduler.hpp>

#include "support/common.hpp"

using namespace test;
using tfx::StopReason;
using tfx::Token;

namespace {

/// An observer that holds the scheduler in its first step.
struct Gate {
  std::latch reached{1}, opened{1};
  std::atomic<size_t> steps = 0, widest = 0, most_sequences = 0;
  tfx::Observer observer{[this](const tfx::Intermediate& value) {
    if (value.name != "embedding") return;
    if (steps++ == 0) reached.count_down(), opened.wait();
    widest = std::max<size_t>(widest, value.values.count);
    most_sequences = std::max<size_t>(most_sequences, value.segments.size());
  }};
};

/// Greedy, and it never ends by itself.
tfx::GenerateOptions exactly(const tfx::Model& model, size_t tokens) {
  const tfx::SamplingStage no_end = [tokenizer = model.tokenizer()](tfx::Candidates& candidates) {
    candidates.drop_if([&](const auto& entry) { return tokenizer.is_end(entry.token); });
  };
  return {.max_tokens = tokens, .sampling = {.stages = {no_end}, .temperature = 0}};
}

}  // namespace

TEST_CASE("For every family, scheduled generations equal lone ones, while others come and are cancelled") {
  for (const fs::path& path : fs::directory_iterator(data_path("models"))) {
    if (path.extension() != ".gguf" || path.stem() == "gpt2") continue;
    CAPTURE(path);
    const tfx::Model model = tfx::load(path, {.context = 128, .threads = 1});
    tfx::Scheduler scheduler(model, {.slots = 3, .chunk = 5, .session = {.threads = 2, .batch = 16}});
    std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
    std::vector<Token> prompt;
    std::vector<std::tuple<std::vector<Token>, tfx::GenerateOptions, tfx::Job>> jobs;
    for (uint64_t seed = 0; seed < 12; ++seed) {
      prompt.resize(random() % (prompt.size() + 1));  // Each shares a prefix with the one before.
      for (size_t more = 1 + random() % 25; more > 0 && prompt.size() < 100; --more)
        prompt.push_back(static_cast<Token>(random() % 300));
      const tfx::GenerateOptions options{.max_tokens = 1 + random() % 20, .sampling = {.seed = seed}, .logprobs = 0};
      jobs.emplace_back(prompt, options, scheduler.submit({prompt}, options));
      if (seed % 3 == 0) scheduler.submit({prompt}).next();
    }
    for (auto& [tokens, options, job] : jobs) {
      tfx::Session session(model, {.threads = 1});
      tfx::Generation alone(session, tokens, options);
      const tfx::Completion together = job.result();
      CHECK(together.text == alone.text());
      CHECK(together.reason == alone.reason());
      const auto logprob = [](const tfx::Logprobs& token) { return token.chosen.logprob; };
      CHECK(std::ranges::equal(together.logprobs, alone.logprobs(), {}, logprob, logprob));
    }
  }
}

TEST_CASE("A scheduler speculates, with the tokens of plain generations in fewer steps") {
  const tfx::Model model = model_named(GENERATE("qwen3", "qwen3next", "smallthinker"));
  const auto options_of = [&](Token first) {
    tfx::GenerateOptions options = exactly(model, 41);
    options.sampling.temperature = first % 2 == 0 ? 0.0F : 0.7F;
    options.sampling.seed = 5;
    options.logprobs = 0;
    options.max_draft = 3;
    options.fixed_draft = true;
    return options;
  };
  const auto chosen = [](const std::vector<tfx::Logprobs>& all) {
    std::vector<std::pair<Token, float>> tokens(all.size());
    std::ranges::transform(all, tokens.begin(),
                           [](const auto& one) { return std::pair(one.chosen.token, one.chosen.logprob); });
    return tokens;
  };
  std::vector<std::vector<std::pair<Token, float>>> plain;
  for (Token first = 0; first < 4; ++first) {
    tfx::Session session(model, {.threads = 1});
    tfx::Generation alone(session, std::array{first, 8, 9}, options_of(first));
    alone.text();
    plain.push_back(chosen(alone.logprobs()));
  }
  // It knows each text, and spoils its guess at every `period`th position.
  const auto oracle = [&](size_t period) -> tfx::Drafter {
    return [&plain, period](std::span<const Token> history, std::span<Token> draft) {
      for (size_t i = 0, at = history.size() - 3; i < draft.size(); ++i, ++at) {
        draft[i] = plain[static_cast<size_t>(history[0])].at(at).first ^ (at % period == 0 ? 1 : 0);
      }
      return draft.size();
    };
  };

  const auto run = [&](const std::array<tfx::Drafter, 4>& drafters) {
    Gate gate;
    tfx::Scheduler scheduler(model, {.chunk = 16, .session = {.threads = 1, .observer = &gate.observer}});
    std::vector<tfx::Job> jobs;
    for (Token first = 0; const tfx::Drafter& drafter : drafters) {
      tfx::GenerateOptions options = options_of(first);
      options.drafter = drafter;
      jobs.push_back(scheduler.submit({{first++, 8, 9}}, options));
      gate.reached.wait();
    }
    gate.opened.count_down();
    std::vector<tfx::Completion> results;
    for (tfx::Job& job : jobs) {
      const auto& expected = plain[results.size()];
      CHECK(chosen(results.emplace_back(job.result()).logprobs) == expected);
    }
    CHECK(gate.most_sequences == 4);
    return std::pair(results, gate.steps.load());
  };
  const auto [perfect, steps] = run({oracle(99), oracle(99), oracle(99), oracle(99)});
  CHECK(steps == 12);  // A prompt's step gives one token and ten more give four each. Three jobs start a step late.
  for (const tfx::Completion& result : perfect) CHECK((result.drafted_tokens == 30 && result.accepted_tokens == 30));

  const auto mixed = run({tfx::DraftModel(model, model, {.threads = 1}, 0), oracle(3), oracle(1), {}}).first;
  CHECK(mixed[0].accepted_tokens > 0);
  CHECK((mixed[1].accepted_tokens > 0 && mixed[1].accepted_tokens < mixed[1].drafted_tokens));
  CHECK((mixed[2].accepted_tokens == 0 && mixed[2].drafted_tokens > 0));
  CHECK(mixed[3].drafted_tokens == 0);
}

TEST_CASE("A draft model keeps a state for each running job, and reuses it only under the same cache salt") {
  const tfx::Model model = model_named("qwen3");
  std::atomic<size_t> prefills = 0;
  const tfx::Observer counter{
      [&](const tfx::Intermediate& value) { prefills += value.name == "embedding" && value.values.count >= 50; }};
  tfx::GenerateOptions options = exactly(model, 20);
  options.drafter = tfx::DraftModel(model, model, {.threads = 1, .observer = &counter}, 0);
  options.fixed_draft = true;  // Otherwise timing decides whether the drafter is called.
  Gate gate;
  tfx::Scheduler scheduler(model, {.session = {.threads = 1, .observer = &gate.observer}});
  const tfx::Prompt one{std::vector<Token>(50, 5)}, other{std::vector<Token>(50, 6)};
  tfx::Job first = scheduler.submit(one, options), second = scheduler.submit(other, options);
  gate.opened.count_down();
  first.result();
  second.result();
  CHECK(gate.most_sequences == 2);
  CHECK(prefills == 2);
  scheduler.submit(other, options).result();
  CHECK(prefills == 2);
  scheduler.submit(other, options, "secret").result();
  CHECK(prefills == 3);
}

TEST_CASE("A scheduler batches, prefills in chunks beside decoding, and reuses prefixes") {
  const tfx::Model model = tfx::load(data_path(GENERATE("models/qwen3.gguf", "models/lfm2.gguf")));
  Gate gate;
  tfx::Scheduler scheduler(model, {.slots = 3, .max_waiting = 1, .chunk = 10, .session = {.observer = &gate.observer}});
  tfx::Job first = scheduler.submit({{1, 2}}, exactly(model, 60));
  gate.reached.wait();
  std::vector<Token> prompt(100, 5);
  tfx::Job second = scheduler.submit({prompt}, exactly(model, 20)), third = scheduler.submit({{3}}, exactly(model, 20));
  tfx::Job waiting = scheduler.submit({{4}});
  check_fails(tfx::ErrorCode::queue_full, {"1 waiting"}, [&] { scheduler.submit({{5}}); });
  check_fails(tfx::ErrorCode::invalid_argument, {"999"}, [&] { scheduler.submit({{999}}); });
  check_fails(tfx::ErrorCode::context_full, {"600"}, [&] { scheduler.submit({std::vector<Token>(600)}); });
  CHECK(waiting.next(std::chrono::milliseconds(1)).reason == StopReason::none);
  waiting.cancel();
  CHECK(waiting.result().reason == StopReason::cancelled);
  gate.opened.count_down();

  CHECK(first.result().generated_tokens == 60);
  CHECK(second.result().reason == StopReason::length);
  CHECK(gate.steps == 60);
  CHECK(gate.widest == 11);
  CHECK(gate.most_sequences == 3);
  prompt.push_back(299);
  CHECK(scheduler.submit({prompt}, exactly(model, 1)).result().reused_tokens == 100);
}

TEST_CASE("One job's failure or stop is its own, and a scheduler's end cancels the rest") {
  const tfx::Model model = tfx::load(data_path("models/qwen3next.gguf"), {.context = 1 << 20});
  std::optional<tfx::Scheduler> scheduler(model);
  tfx::Job endless = scheduler->submit({{1}}, exactly(model, SIZE_MAX));
  const tfx::SamplingStage broken = [](tfx::Candidates&) { throw std::range_error("thrown"); };
  CHECK_THROWS_AS(scheduler->submit({{1}}, {.sampling = {.stages = {broken}}}).result(), std::range_error);

  std::stop_source stop;
  const tfx::Control control{stop.get_token(), [&](size_t /*done*/, size_t /*total*/) { stop.request_stop(); }};
  const tfx::Completion stopped = scheduler->submit({std::vector<Token>(300, 1)}, {.control = control}).result();
  CHECK(stopped.reason == StopReason::cancelled);
  CHECK(stopped.generated_tokens == 0);

  auto other = std::async([&] { return scheduler->submit({{2}}, exactly(model, 9)).result(); });
  CHECK(other.get().generated_tokens == 9);
  CHECK(endless.next().reason == StopReason::none);
  scheduler.reset();
  CHECK(endless.result().reason == StopReason::cancelled);
}

TEST_CASE("Jobs reuse only what was computed under their own cache salt") {
  const tfx::Model model = tfx::load(data_path(GENERATE("models/qwen3.gguf", "models/lfm2.gguf")));
  const size_t slots = GENERATE(1U, 4U);
  tfx::Scheduler scheduler(model, {.slots = slots, .chunk = 4});
  std::vector<Token> prompt(20, 5);
  const auto reused = [&](std::string_view salt) {
    prompt.push_back(299);
    return scheduler.submit({prompt}, exactly(model, 1), salt).result().reused_tokens;
  };
  CHECK(reused("alice") == 0);
  CHECK(reused("alice") == 21);
  CHECK(reused("bob") == 0);
  CHECK(reused("") == 0);
  CHECK(reused("alice") == (slots == 1 ? 0 : 22));
}

TEST_CASE("A full chat computes its context again at few turns") {
  const tfx::Model model = tfx::load(data_path("models/qwen3.gguf"), {.context = 200});
  tfx::Chat chat(model, {.chat_template = "{% for m in messages %}{{ m.content }};{% endfor %}", .drop_turns_for = 20});
  size_t drops = 0;
  for (int turn = 0; turn < 60; ++turn) {
    const size_t before = chat.messages().size();
    const tfx::Generation answer = chat.reply(fmt::format("{:#>8}", turn), {.max_tokens = 0});
    CHECK(answer.prompt_tokens() <= 180);
    drops += chat.messages().size() < before + 2 ? 1 : 0;
  }
  CHECK((drops > 0 && drops <= 6));
}

TEST_CASE("A scored prompt gets the log-probabilities of transformers' logits, also when its text is cached") {
  const std::string name = GENERATE("llama", "lfm2");
  const Reference reference("models/" + name);
  const size_t size = reference.tokens.size(), width = reference.logits.size() / size;
  tfx::Scheduler scheduler(model_named(name), {.slots = 1, .session = {.batch = 7}});
  for (const size_t more : {0U, 3U}) {
    const tfx::GenerateOptions options{.max_tokens = more, .sampling = tfx::Sampling::greedy(), .logprobs = 1};
    const tfx::Completion scored = scheduler.score({reference.tokens}, options).result();
    REQUIRE(scored.logprobs.size() == size - 1 + scored.generated_tokens);
    for (size_t i = 1; i < size; ++i) {
      const auto row = std::span(reference.logits).subspan((i - 1) * width, width);
      CHECK(std::abs(scored.logprobs[i - 1].chosen.logprob -
                     tfx::Logprobs::of(row, reference.tokens[i], 0).chosen.logprob) < 0.05);
    }
    CHECK(scored.text == scheduler.submit({reference.tokens}, options).result().text);
  }
}

TEST_CASE("Jobs that share a long prompt compute it once, whether they come together or one after another") {
  const std::string name = GENERATE("qwen3", "lfm2", "qwen3next", "gemma2");
  const bool together = GENERATE(true, false);
  CAPTURE(name, together);
  const tfx::Model model = tfx::load(data_path("models/" + name + ".gguf"), {.context = 4000});
  const auto prompt_of = [](Token client) {
    tfx::Prompt prompt{std::vector<Token>(3000), /*opens_turn=*/true};
    for (size_t i = 0; i < prompt.tokens.size(); ++i) prompt.tokens[i] = static_cast<Token>(i * i % 251);
    prompt.tokens.resize(3100, client);
    return prompt;
  };
  Gate gate;
  tfx::Scheduler scheduler(model, {.session = {.threads = 1, .observer = &gate.observer}});
  if (!together) gate.opened.count_down();
  std::vector<tfx::Job> jobs;
  std::vector<tfx::Completion> results;
  for (Token client = 0; client < 8; ++client) {
    tfx::Prompt prompt = prompt_of(client);
    prompt.preamble = together ? 0 : 3000;
    jobs.push_back(scheduler.submit(prompt, exactly(model, 4)));
    if (!together) results.push_back(jobs.back().result());
  }
  if (together) {
    gate.opened.count_down();
    for (tfx::Job& job : jobs) results.push_back(job.result());
  }
  for (Token client = 0; const tfx::Completion& result : results) {
    CHECK(result.reused_tokens == (client == 0 ? 0U : 3000U));
    if (client++ % 4 != 3) continue;
    tfx::Session alone(model, {.threads = 1});
    CHECK(result.text == tfx::Generation(alone, prompt_of(client - 1), exactly(model, 4)).text());
  }
}

TEST_CASE("A hybrid model goes on from near the end of a prompt whose last tokens the next one changes") {
  const tfx::Model model = tfx::load(data_path("models/qwen3next.gguf"), {.context = 4000});
  tfx::Session session(model, {.threads = 1});
  tfx::Scheduler scheduler(model, {.session = {.threads = 1}});
  tfx::Prompt prompt{std::vector<Token>(1500, 7), /*opens_turn=*/true};
  for (size_t turn = 0; turn < 20; ++turn) {
    const size_t reused = turn == 0 ? 0 : prompt.tokens.size() - 24;
    prompt.tokens.back() = 8;
    prompt.tokens.resize(prompt.tokens.size() + 40 + turn * 7 % 50, 9);
    CHECK(scheduler.submit(prompt, exactly(model, 3)).result().reused_tokens == reused);
    tfx::Generation reply(session, prompt, exactly(model, 3));
    reply.text();
    CHECK(reply.reused_tokens() == reused);
  }
}
