#include <thread>

#include "support/allocations.hpp"
#include "support/edited_model.hpp"

using namespace test;
using tfx::Session;
using tfx::Token;
using enum tfx::ErrorCode;

namespace {

std::vector<float> copy_of(std::span<const float> logits) { return {logits.begin(), logits.end()}; }

}  // namespace

TEST_CASE("Steady decoding allocates nothing") {
  const tfx::Model model = model_named(GENERATE("llama", "gemma2", "deepseek3", "qwen3next", "lfm2moe"));
  Session session(model);
  tfx::Sampler sampler({.repeat_penalty = 1.1F, .seed = 1});
  tfx::TextStream stream(model.tokenizer());
  Token token = sampler.sample(session.feed(std::array{5, 6, 7}), session.tokens());
  const size_t before = allocations();
  for (int i = 0; i < 300; ++i) stream.push(token = sampler.sample(session.feed(token), session.tokens()));
  CHECK(allocations() == before);

  Session other(model);
  const tfx::Sampling ordinary{.stages = {[](tfx::Candidates& candidates) {
                                 candidates.drop_if(
                                     [](const auto& entry) { return entry.token < 10 || entry.token > 250; });
                               }}};
  tfx::Generation generation = tfx::generate(other, "one", {.sampling = ordinary, .max_draft = 0});
  for (int i = 0; i < 3; ++i) generation.next();
  const size_t warm = allocations();
  for (int i = 0; i < 40; ++i) generation.next();
  CHECK(allocations() == warm);
}

TEST_CASE("Bad tokens and long prompts are refused, and the session goes on") {
  const tfx::Model model = model_named("lfm2", {.context = 8});
  Session session(model, {.batch = 2});
  session.feed(std::array{1, 2});
  check_fails(invalid_argument, {"304", "out of range"}, [&] { session.feed(std::array{3, 4, 5, 304}); });
  check_fails(invalid_argument, {"-1"}, [&] { session.feed(-1); });
  check_fails(context_full, {"9", "8"}, [&] { session.feed(std::vector<Token>(7)); });
  check_fails(invalid_argument, {"empty"}, [&] { tfx::generate(session, ""); });
  CHECK(copy_of(session.feed(9)) == copy_of(Session(model).feed(std::array{1, 2, 9})));
}

TEST_CASE("A session computes only what it has not seen") {
  const auto [name, replayed] = GENERATE(table<const char*, size_t>({{"llama", 0}, {"qwen3next", 2}}));
  const tfx::Model model = model_named(name);
  size_t rows = 0;
  const tfx::Observer counter{
      [&](const tfx::Intermediate& value) { rows += value.name == "embedding" ? value.values.count : 0; }};
  Session session(model, {.observer = &counter});
  session.feed(std::array{1, 2, 3});
  session.checkpoint();
  session.feed(std::array{4, 5, 6, 7});
  rows = 0;
  const std::array changed{1, 2, 3, 4, 5, 9};
  CHECK(copy_of(session.assign(changed)) == copy_of(Session(model).feed(changed)));
  CHECK(rows == 1 + replayed);
}

TEST_CASE("A step that throws midway costs nothing but time") {
  const tfx::Model model = model_named("qwen3next");
  bool failing = false;
  const tfx::Observer saboteur{[&](const tfx::Intermediate& value) {
    if (failing && value.layer == 2U) throw std::range_error("thrown");
  }};
  Session session(model, {.observer = &saboteur});
  session.feed(std::array{1, 2, 3});
  failing = true;
  CHECK_THROWS_AS(session.feed(4), std::range_error);
  failing = false;
  CHECK(copy_of(session.feed(5)) == copy_of(Session(model).feed(std::array{1, 2, 3, 5})));
}

TEST_CASE("A step takes embeddings and returns hidden states") {
  const Reference reference("models/llama3");
  const std::vector<float> table =
      tfx::open_checkpoint(data_path("models/llama3.gguf")).tensors.at("token_embd.weight").values();
  std::vector<float> rows;
  for (const Token token : reference.tokens) {
    std::copy_n(table.begin() + ptrdiff_t{64} * token, 64, std::back_inserter(rows));
  }
  tfx::Engine engine(model_named("llama3"));
  tfx::Sequence sequence(engine.model()), foreign(model_named("llama3"));
  const tfx::Rows hidden = engine.step({&sequence, {}, rows}, {.hidden_states = true});

  std::vector<float> logits(304);  // The head is tied.
  for (size_t i = 0; i < logits.size(); ++i) {
    logits[i] = std::inner_product(hidden.data, hidden.data + 64, &table[64 * i], 0.0F);
  }
  CHECK(worst_error(logits, std::span(reference.logits).last(304), 1) < 1e-2);

  const tfx::Work work{&sequence, reference.tokens};
  check_fails(invalid_argument, {"twice"}, [&] { engine.step(std::array{work, work}); });
  check_fails(invalid_argument, {"this model"}, [&] { engine.step({&foreign, reference.tokens}); });
  check_fails(invalid_argument, {"whole rows"}, [&] { engine.step({&sequence, {}, std::span(rows).first(65)}); });
  CHECK(sequence.size() == 40);
}

TEST_CASE("Sessions on many threads share a model and a pool") {
  const tfx::Model model = model_named("mixtral");
  const auto pool = std::make_shared<tfx::ThreadPool>(3);
  std::array<std::string, 4> texts;
  const auto write = [&](std::string& text) {
    Session session(model, {.pool = pool});
    text = tfx::generate(session, "the start", {.max_tokens = 60, .sampling = {.seed = 1}}).text();
  };
  write(texts[0]);
  {
    const std::jthread a(write, std::ref(texts[1])), b(write, std::ref(texts[2])), c(write, std::ref(texts[3]));
  }
  CHECK_FALSE(texts[0].empty());
  CHECK(std::ranges::count(texts, texts[0]) == 4);
}

TEST_CASE("A generation stops for a reason") {
  const Reference reference("models/qwen2");
  const auto last = std::span(reference.logits).last(304);
  const auto best = static_cast<Token>(std::ranges::max_element(last) - last.begin());
  const auto stop = [&](const tfx::Model& model, size_t max_tokens) {
    Session session(model);
    tfx::Generation generation(session, reference.tokens, {max_tokens, tfx::Sampling::greedy()});
    generation.text();
    if (generation.generated_tokens() > 1) CHECK(session.tokens()[40] == best);
    return std::pair(generation.reason(), generation.generated_tokens());
  };
  using Stop = std::pair<tfx::StopReason, size_t>;
  CHECK(stop(model_named("qwen2"), 3) == Stop{tfx::StopReason::length, 3});
  CHECK(stop(model_named("qwen2", {.context = 42}), 9) == Stop{tfx::StopReason::context_full, 2});
  const auto end_at_best = [&](tfx::Checkpoint& checkpoint) {
    checkpoint.metadata.set("tokenizer.ggml.eot_token_id", best);
  };
  CHECK(stop(load_edited("models/qwen2", end_at_best), 9) == Stop{tfx::StopReason::end_token, 0});
}

TEST_CASE("A chat's next turn equals a fresh run of the whole conversation") {
  const tfx::Model model = model_named(GENERATE("qwen3", "lfm2"));
  const tfx::GenerateOptions options{12, tfx::Sampling::greedy()};
  tfx::Chat chat(model, {.system = "Be brief."}), fresh(model);
  const std::string first = chat.reply("one", options).text();
  CHECK(chat.messages() == std::vector<tfx::Message>{{"system", "Be brief."}, {"user", "one"}, {"assistant", first}});
  check_fails(context_full, {"512"}, [&] { chat.reply(std::string(600, '#')); });
  CHECK(chat.messages().size() == 3);
  fresh.messages() = chat.messages();
  CHECK(chat.reply("two", options).text() == fresh.reply("two", options).text());
}

TEST_CASE("Embeddings pool transformers' hidden states") {
  const std::vector<Token> tokens = Reference("models/llama").tokens;
  const std::vector<float> hidden = read_floats(data_path("adapted/llama.hidden"));
  const size_t width = hidden.size() / tokens.size();
  std::vector<float> mean(width);
  for (size_t i = 0; i < hidden.size(); ++i) mean[i % width] += hidden[i] / static_cast<float>(tokens.size());

  tfx::Embedder embedder(model_named("llama"), {.batch = 7});
  CHECK(worst_error(embedder.embed(tokens, {.normalize = false}), mean, 1) < 1e-2);
  CHECK(worst_error(embedder.embed(tokens, {tfx::Pooling::first, false}), std::span(hidden).first(width), 1) < 1e-2);
  const auto last_pooled = [](tfx::Checkpoint& checkpoint) { checkpoint.metadata.set("llama.pooling_type", 3); };
  tfx::Embedder by_file(load_edited("models/llama", last_pooled), {.batch = 7});
  CHECK(worst_error(by_file.embed(tokens, {.normalize = false}), std::span(hidden).last(width), 1) < 1e-2);
  const std::vector<float> unit = embedder.embed("some text");
  CHECK(std::abs(std::inner_product(unit.begin(), unit.end(), unit.begin(), 0.0) - 1) < 1e-5);
  check_fails(invalid_argument, {"no token"}, [&] { embedder.embed(std::span<const Token>()); });
}

TEST_CASE("Texts are embedded several to a step, each as if it were alone") {
  const tfx::Model model = model_named(GENERATE("llama", "qwen3next", "phi3-longrope"), {.context = 64});
  const tfx::Pooling pooling = GENERATE(tfx::Pooling::mean, tfx::Pooling::first, tfx::Pooling::last);
  std::vector<std::vector<Token>> texts;
  for (const size_t size : {5U, 1U, 34U, 60U, 7U, 3U}) {
    std::vector<Token>& text = texts.emplace_back(size);
    std::iota(text.begin(), text.end(), static_cast<Token>(size));
  }
  std::vector<size_t> texts_per_step, progress;
  const tfx::Observer counter{[&](const tfx::Intermediate& value) {
    if (value.name == "embedding") texts_per_step.push_back(value.segments.size());
  }};
  tfx::Embedder embedder(model, {.batch = 40, .observer = &counter}), alone(model, {.threads = 1, .batch = 9});
  const tfx::Control control{{}, [&](size_t done, size_t total) { progress.push_back(total - done); }};
  const auto vectors = embedder.embed_batch(texts, {pooling, false, control});
  CHECK(texts_per_step == (pooling == tfx::Pooling::first ? std::vector<size_t>{6} : std::vector<size_t>{3, 1, 1, 2}));
  CHECK(std::ranges::is_sorted(progress, std::greater{}));
  CHECK(progress.back() == 0);
  REQUIRE(vectors.size() == texts.size());
  for (size_t i = 0; i < texts.size(); ++i) CHECK(vectors[i] == alone.embed(texts[i], {pooling, false}));
}

TEST_CASE("A batch of texts is checked before any is embedded, and an embedder outlasts a stop") {
  const tfx::Model model = model_named("lfm2", {.context = 64});
  size_t steps = 0;
  const tfx::Observer counter{[&](const tfx::Intermediate& value) { steps += value.name == "embedding"; }};
  tfx::Embedder embedder(model, {.batch = 8, .observer = &counter});
  const std::vector<std::vector<Token>> too_long{{1}, std::vector<Token>(65)};
  check_fails(context_full, {"text 1", "65", "64"}, [&] { embedder.embed_batch(too_long); });
  CHECK(embedder.embed_batch(std::span<const std::string>()).empty());
  CHECK(steps == 0);

  const std::vector<std::string> texts{"a", "b", "a text that takes more than one step"};
  const std::stop_source stop;
  const tfx::Control control{stop.get_token(), [&](size_t /*done*/, size_t /*total*/) { stop.request_stop(); }};
  check_fails(cancelled, {"cancelled"}, [&] { embedder.embed_batch(texts, {.control = control}); });
  CHECK(steps == 1);
  CHECK(embedder.embed_batch(texts).back() == tfx::Embedder(model).embed(texts.back()));
}

TEST_CASE("A profile counts the time of nested policies once") {
  const tfx::Model model = tfx::load(data_path("current/gemma4.gguf"));
  tfx::Engine engine(model);
  tfx::Sequence sequence(model);
  tfx::Profile profile;
  const auto start = std::chrono::steady_clock::now();
  engine.step({&sequence, std::vector<tfx::Token>(60, 5)}, {.profile = &profile});
  std::chrono::duration<double> unbooked = std::chrono::steady_clock::now() - start;
  for (const auto& [policy, time] : profile.times) unbooked -= time;
  CHECK(std::ranges::any_of(profile.times, [](const auto& entry) { return entry.first.starts_with("Chain<"); }));
  CHECK(unbooked.count() >= 0);
}
