// A host's hold on the library: stopping it, hearing from it, and giving it memory in place of a file.

#include <tfx/text/grammar.hpp>

#include "support/common.hpp"

using namespace test;
using tfx::Session;
using tfx::StopReason;
using tfx::Token;
using enum tfx::ErrorCode;

TEST_CASE("Loading reports its progress, logs, and stops when told") {
  const fs::path path = data_path("models/qwen3.gguf");
  std::vector<size_t> marks;
  size_t total = 0;
  std::string heard;
  tfx::load(path, {.threads = 1,
                   .control = {.progress = [&](size_t done, size_t all) { marks.push_back(done), total = all; }},
                   .log = [&](tfx::LogLevel /*level*/, std::string_view line) { heard += line; }});
  CHECK(marks.size() > 5);
  CHECK(std::ranges::is_sorted(marks));
  CHECK(marks.back() == total);
  CHECK(heard.find("qwen3") != std::string::npos);

  std::stop_source stop;
  size_t reports = 0;
  const tfx::Control control{stop.get_token(),
                             [&](size_t /*done*/, size_t /*total*/) { ++reports, stop.request_stop(); }};
  check_fails(cancelled, {"qwen3.gguf"}, [&] { tfx::load(path, {.threads = 1, .control = control}); });
  CHECK(reports == 1);
}

TEST_CASE("A model loads from memory at any alignment, and holds its owner") {
  const std::string stem = GENERATE("models/deepseek3", "quants/llama-Q4_K_M");
  auto owner = std::make_shared<std::string>('-' + read_file(data_path(stem + ".gguf")));
  const auto bytes = std::as_bytes(std::span(*owner)).subspan(1);
  check_fails(bad_file, {"in memory", "cut"}, [&] { tfx::load_from_memory(bytes.first(bytes.size() - 99)); });
  check_fails(bad_file, {"empty"}, [] { tfx::load_from_memory({}); });
  const tfx::Model model = tfx::load_from_memory(bytes, {.repack = GENERATE(true, false)}, std::exchange(owner, {}));
  const Reference reference(stem);
  CHECK(all_logits(model, reference.tokens) == all_logits(tfx::load(data_path(stem + ".gguf")), reference.tokens));
}

TEST_CASE("A model holds its owner for the embedding table alone") {
  const auto owner = std::make_shared<std::string>(read_file(data_path("models/qwen3moe.gguf")));
  const tfx::Model model = tfx::load_from_memory(std::as_bytes(std::span(*owner)), {}, owner);
  CHECK(owner.use_count() == 2);
}

TEST_CASE("A stop takes effect after the running layer, and the generation can be taken up again") {
  const tfx::Model model = tfx::load(data_path(GENERATE("models/gemma2.gguf", "models/qwen3next.gguf")));
  const std::vector<Token> prompt = Reference("models/gemma2").tokens;
  const size_t stopping_step = GENERATE(3U, 7U);  // The prompt takes five.
  std::stop_source stop;
  size_t steps = 0, late_layers = 0;
  const tfx::Observer stopper{[&](const tfx::Intermediate& value) {
    steps += value.name == "embedding";
    if (value.name == "hidden" && steps >= stopping_step && !stop.request_stop()) ++late_layers;
  }};
  Session session(model, {.batch = 8, .observer = &stopper}), fresh(model);
  tfx::Generation stopped(session, prompt, {.sampling = {.seed = 1}, .control = {stop.get_token()}});
  stopped.text();
  CHECK(stopped.reason() == StopReason::cancelled);
  CHECK(late_layers == 0);
  CHECK(session.tokens().size() == (stopping_step == 3 ? 16 : 41));

  const tfx::GenerateOptions options{20, tfx::Sampling::greedy()};
  tfx::Generation resumed(session, prompt, options);
  CHECK(resumed.reused_tokens() >= 16);
  CHECK(resumed.text() == tfx::Generation(fresh, prompt, options).text());
}

TEST_CASE("Text ends before a stop string, however tokens cut it") {
  Session session(tfx::load(data_path("models/qwen3.gguf")));
  const auto write = [&](std::vector<std::string> stops) {
    tfx::Generation generation = tfx::generate(
        session, "x",
        {.stop_strings = std::move(stops), .constraint = tfx::Grammar::from_gbnf(R"(root ::= "then the thé end")")});
    const std::string text = generation.text();
    return std::pair(text, generation.reason());
  };
  using Result = std::pair<std::string, StopReason>;
  CHECK(write({"end", "he thé"}) == Result{"then t", StopReason::stop_string});
  CHECK(write({"th"}) == Result{"", StopReason::stop_string});
  CHECK(write({"ending"}) == Result{"then the thé end", StopReason::end_token});
  check_fails(invalid_argument, {"empty"}, [&] { write({""}); });
}

TEST_CASE("A chat forks, and drops whole old turns only when asked to") {
  const tfx::Model model = tfx::load(data_path("models/lfm2.gguf"), {.context = 120});
  const tfx::GenerateOptions options{4, tfx::Sampling::greedy()};
  const std::string source = "{% for m in messages %}{{ m.content }};{% endfor %}";
  tfx::Chat strict(model, {.system = "S", .chat_template = source}),
      forgetful(model, {.system = "S", .chat_template = source, .drop_turns_for = 10});
  const auto say = [&](tfx::Chat& chat, char letter, size_t count = 35) {
    return chat.reply(std::string(count, letter), options).text();
  };
  for (const char letter : {'#', '$'}) CHECK(say(strict, letter) == say(forgetful, letter));
  check_fails(context_full, {"120"}, [&] { say(strict, '%', 45); });
  check_fails(context_full, {"120"}, [&] { say(forgetful, '%', 200); });
  CHECK(forgetful.messages() == strict.messages());

  tfx::Chat fork = forgetful.fork();
  strict.messages().erase(strict.messages().begin() + 1, strict.messages().begin() + 3);
  CHECK(say(fork, '%', 45) == say(strict, '%', 45));
  CHECK(fork.messages() == strict.messages());
  CHECK(forgetful.messages().at(1).content[0] == '#');
}
