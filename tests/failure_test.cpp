// Memory that runs out, callbacks that throw, and memory over a long life.

#include <tfx/core/paths.hpp>
#include <tfx/runtime/convert.hpp>
#include <tfx/runtime/lora.hpp>
#include <tfx/runtime/scheduler.hpp>
#include <tfx/text/grammar.hpp>

#include "support/edited_model.hpp"
#include "support/trials.hpp"

using namespace test;
using tfx::Session;
using tfx::Token;

namespace {

std::vector<float> copy_of(std::span<const float> logits) { return {logits.begin(), logits.end()}; }

/// The logits after one more token show whether a session's state belongs to its tokens.
void check_sound(Session& session) {
  const std::vector<float> logits = copy_of(session.feed(7));
  REQUIRE(logits == copy_of(Session(session.model(), {.threads = 1}).feed(session.tokens())));
}

size_t files_in(const TemporaryFolder& folder) {
  return static_cast<size_t>(std::distance(fs::directory_iterator(folder.path()), {}));
}

struct Thrown {};

/// Calls `action` with a callback that throws at its first call, then at its second, and so on; and `after` each time.
void at_each_call(const std::function<void(const Action&)>& action, const Action& after) {
  for (size_t fatal = 0;; fatal += 1 + fatal / 4) {
    size_t calls = 0;
    bool thrown = false;
    try {
      action([&] { calls++ == fatal ? throw Thrown{} : void(); });
    } catch (const Thrown&) {
      thrown = true;
    }
    REQUIRE(thrown == (calls > fatal));
    after();
    if (thrown) continue;
    REQUIRE(fatal > 0);
    return;
  }
}

size_t resident_bytes() {
  size_t pages = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return resident * static_cast<size_t>(::sysconf(_SC_PAGESIZE));
}

}  // namespace

TEST_CASE("A load that runs out of memory throws an Error and leaks nothing") {
  const fs::path path = data_path(GENERATE("models/qwen3moe.gguf", "hf/llama/", "hf/lfm2", "odd/qwen3",
                                           "quants/split/llama-Q4_K_M-00002-of-00003.gguf"));
  const tfx::LoadOptions options{.threads = 1};
  const std::vector<float> expected = all_logits(tfx::load(path), std::array{1, 2, 3}, 3, 1);
  CAPTURE(path);
  at_each_allocation([&](Trial& trial) {
    std::optional<tfx::Model> model;
    if (trial.fails([&] { model = tfx::load(path, options); })) return;
    REQUIRE(all_logits(*model, std::array{1, 2, 3}, 3, 1) == expected);
    if (path.parent_path().stem() != "odd") model->tokenizer();
  });
}

TEST_CASE("Joining paths survives any failed allocation") {
  const fs::path folder = GENERATE("", "/", "models", "models/", "/models/llama/");
  const fs::path name = GENERATE("a name too long for a short string", "../config.json", "/absolute/path");
  const fs::path expected = folder / name;
  at_each_allocation([&](Trial& trial) {
    fs::path joined;
    const auto join = [&] { joined = tfx::detail::inside(folder, name); };
    if (!trial.fails([&] { tfx::detail::naming("joining", join); })) REQUIRE(joined.native() == expected.native());
  });
}

TEST_CASE("Copying a model's keys survives any failed allocation") {
  tfx::Metadata keys;
  keys.set("text", std::string(99, 'x'));
  keys.set("texts", std::vector<std::string>(2, std::string(99, 'y')));
  at_each_allocation([&](Trial& trial) {
    tfx::Metadata copy;
    const bool failed = trial.fails([&] { tfx::detail::naming("copying", [&] { copy = keys; }); });
    REQUIRE((failed || copy.entries() == keys.entries()));
  });
}

TEST_CASE("Other ways to start run out of memory in the same way") {
  const fs::path path = data_path("models/llama.gguf"), adapter = data_path("adapted/llama-lora.gguf");
  const std::string bytes = read_file(path);
  const tfx::Model model = tfx::load(path);
  const tfx::LoadOptions quantized{.quantize = tfx::Format::named("Q8_0"), .threads = 2};
  const tfx::SessionOptions adapted{.threads = 3, .adapters = {tfx::load_adapter(model, adapter)}};
  const std::vector<std::string> texts{"Some text", "More"};
  const std::array<Action, 5> actions{
      [&] { tfx::load_from_memory(std::as_bytes(std::span(bytes)), quantized); },
      [&] { tfx::load_adapter(model, adapter); }, [&] { Session(model, adapted).fork().feed(1); },
      [&] { tfx::Embedder(model, adapted).embed_batch(texts); },
      [&] { tfx::Grammar::from_json_schema(R"({"enum": ["a", {"b": 1}]})").matches("\"a\""); }};
  for (const Action& action : actions) at_each_allocation([&](Trial& trial) { trial.fails(action); });
}

TEST_CASE("A session that runs out of memory goes on") {
  const tfx::Model model =
      tfx::load(data_path(GENERATE("odd/gemma2", "odd/qwen3next", "odd/lfm2moe", "odd/deepseek3")));
  const auto pool = std::make_shared<tfx::ThreadPool>(GENERATE(1U, 2U));
  const std::vector<Token> many(135, 5);  // enough for a cache to grow
  const tfx::Prompt other{.tokens = {1, 2, 9, 9},
                          .insets = {{2, 1, std::make_shared<std::vector<float>>(model.info().width, 1)}}};
  const tfx::Model roomy = tfx::load(data_path("odd/llama"), {.context = 200});
  at_each_allocation([&](Trial& trial) {
    Session session(model, {.pool = pool, .batch = 50});
    if (trial.fails([&] { session.feed(std::span(many).first(70)); })) REQUIRE(session.tokens().empty());
    check_sound(session);
  });
  at_each_allocation([&](Trial& trial) {
    Session session(model, {.pool = pool});
    session.feed(std::array{1, 2});
    trial.fails([&] {
      session.checkpoint();
      session.feed(std::array{3, 4, 5});
      session.assign(other);
    });
    session.rewind(2);
    check_sound(session);
  });
  at_each_allocation([&](Trial& trial) {
    Session session(roomy, {.pool = pool});
    session.feed(3);
    if (trial.fails([&] { session.feed(many); })) REQUIRE(session.tokens().size() == 1);
    check_sound(session);
  });
}

TEST_CASE("A bare step that runs out of memory can be taken again") {
  const tfx::Model model = tfx::load(data_path("odd/qwen3next"));
  const std::array tokens{1, 2, 3};
  const std::vector<float> expected = copy_of(Session(model).feed(tokens));
  at_each_allocation([&](Trial& trial) {
    tfx::Engine engine(model, std::make_shared<tfx::ThreadPool>(1));
    tfx::Sequence sequence(model);
    trial.fails([&] { engine.step({&sequence, tokens}); });
    sequence.rewind(0);
    REQUIRE(copy_of(engine.step({&sequence, tokens})[0]) == expected);
  });
}

TEST_CASE("A chat or a job that runs out of memory leaves the next one unharmed") {
  const tfx::Model model = tfx::load(data_path("models/lfm2.gguf"));
  const tfx::GenerateOptions options{
      .max_tokens = 4,
      .sampling = tfx::Sampling::greedy(),
      .stop_strings = {"a stop string of some length"},
      .constraint = tfx::Grammar::from_gbnf("root ::= [a-z]+"),
      .logprobs = 2,
      .drafter = [](auto /*history*/, std::span<Token> draft) { return draft[0] = 9, 1U; },
      .fixed_draft = true};
  const std::string expected = tfx::Chat(model).reply("Hello", options).text();
  at_each_allocation([&](Trial& trial) {
    tfx::Chat chat(model, {.session = {.threads = 1}});
    std::string text;
    if (!trial.fails([&] { text = chat.reply("Hello", options).text(); })) REQUIRE(text == expected);
    chat.messages().clear();
    REQUIRE(chat.reply("Hello", options).text() == expected);
  });

  const tfx::Prompt prompt = model.chat_template().prompt(model.tokenizer(), {{{"user", "Hello"}}});
  at_each_allocation([&](Trial& trial) {
    tfx::Scheduler scheduler(model, {.slots = 1, .session = {.threads = 1}});
    tfx::Prompt copy = prompt;
    tfx::Completion result;
    if (!trial.fails([&] { result = scheduler.submit(std::move(copy), options).result(); })) {
      REQUIRE(result.text == expected);
    }
    REQUIRE(scheduler.submit(prompt, options).result().text == expected);
  });
}

TEST_CASE("Running out of memory while saving, restoring or converting loses nothing") {
  const TemporaryFolder folder;
  const fs::path path = folder / "file", source = data_path("odd/lfm2");
  const tfx::Model model = tfx::load(source);
  const auto holding = [&](std::vector<Token> tokens) {
    Session session(model, {.threads = 1});
    session.feed(tokens);
    session.checkpoint();
    return session;
  };
  at_each_allocation([&](Trial& trial) {
    write_file(path, "old");
    Session session = holding({1, 2, 3});
    const bool failed = trial.fails([&] { session.save(path); });
    REQUIRE(failed == (read_file(path) == "old"));
    REQUIRE(files_in(folder) == 1);
    check_sound(session);
  });
  at_each_allocation([&](Trial& trial) {
    Session session = holding({4});
    const bool failed = trial.fails([&] { session.restore(path); });
    REQUIRE(session.tokens().size() == (failed ? 1 : 3));
    check_sound(session);
  });
  const tfx::ConvertOptions options{.quant = "F16", .threads = 1};
  tfx::convert(source, path, options);
  const std::string converted = read_file(path);
  at_each_allocation([&](Trial& trial) {
    write_file(path, "old");
    const bool failed = trial.fails([&] { tfx::convert(source, path, options); });
    REQUIRE((read_file(path) == (failed ? "old" : converted)));
    REQUIRE(files_in(folder) == 1);
  });
}

TEST_CASE("What a callback of a load or a conversion throws reaches the caller, and nothing leaks") {
  const TemporaryFolder folder;
  const fs::path source = data_path("hf/llama"), output = folder / "output";
  tfx::convert(source, output);
  const std::string converted = read_file(output);
  const auto check_throwing = [&](const std::function<void(const Action&)>& action) {
    at_each_call(
        [&](const Action& call) {
          const MemoryInUse before = memory_in_use();
          try {
            action(call);
          } catch (const Thrown&) {
            if (memory_in_use() != before) FAIL("it leaks");
            throw;
          }
        },
        [&] { REQUIRE((files_in(folder) == 1 && read_file(output) == converted)); });
  };
  check_throwing([&](const Action& call) { tfx::load(source, {.control = {{}, [&](auto...) { call(); }}}); });
  check_throwing([&](const Action& call) { tfx::load(source, {.log = [&](auto...) { call(); }}); });
  check_throwing(
      [&](const Action& call) { tfx::convert(source, output, {.control = {{}, [&](auto...) { call(); }}}); });
}

TEST_CASE("What a callback of a generation throws reaches the caller, and the session goes on") {
  struct Guide : tfx::Guide {
    explicit Guide(Action call) : call(std::move(call)) {}
    tfx::TokenMask allowed() override { return call(), std::span(&first_tokens, 1); }
    void accept(Token /*token*/) override { call(); }
    Action call;
    uint64_t first_tokens = ~uint64_t{0};
  };
  const tfx::Model model = tfx::load(data_path("models/qwen3next.gguf"));
  Action call;
  const auto callback = [&](const auto&...) { call ? call() : void(); };
  const tfx::Observer observer{callback};
  const size_t which = GENERATE(0U, 1U, 2U, 3U, 4U, 5U, 6U);
  CAPTURE(which);
  tfx::SessionOptions settings{.threads = 2, .batch = 2};
  tfx::GenerateOptions options{.max_tokens = 5, .sampling = {.seed = 1}, .fixed_draft = true};
  if (which == 0) options.control.progress = callback;
  if (which == 1) options.sampling.stages = {callback};
  if (which == 2) options.on_reasoning = callback;
  if (which == 3) options.constraint = [&](const auto&) { return callback(), std::make_unique<Guide>(callback); };
  if (which == 4) options.drafter = [&](auto, std::span<Token> draft) { return callback(), draft[0] = 9, 1U; };
  if (which == 5) settings.observer = &observer;
  if (which == 6) settings.log = callback;

  Session session(model, settings);
  at_each_call(
      [&](const Action& given) {
        session.assign(std::array{1, 2, 9, 9});
        call = given;
        tfx::Generation(session, {.tokens = {1, 2, 3, 4, 5}, .opens_turn = true, .opens_reasoning = true}, options)
            .text();
      },
      [&] {
        call = nullptr;
        check_sound(session);
        session.rewind(0);
      });
}

TEST_CASE("Memory stays flat over 100,000 tokens") {
  constexpr size_t tokens = 100'000, warm = 2000;
  const bool one_sequence = GENERATE(true, false);  // with a window; or else turn after turn in a short context
  const tfx::Model model = tfx::load(data_path(one_sequence ? "odd/mistral" : "odd/lfm2"), {.context = warm + tokens});
  Session session(model, {.threads = 1});
  tfx::Sampler sampler({.seed = 1});
  const auto decode = [&](size_t count) {
    for (Token token = 1; count > 0; --count) {
      token = sampler.sample(session.feed(token), session.tokens());
      if (one_sequence || count % 25 != 0) continue;
      session.checkpoint();
      if (count % 200 == 0) session.rewind(0);
    }
    if (!one_sequence) session.rewind(0), session.feed(1);
  };
  decode(warm);
  resident_bytes();
  const MemoryInUse before = memory_in_use();
  const size_t resident = resident_bytes(), calls = allocations();
  decode(tokens - 1);
  const size_t more_calls = allocations() - calls, later = resident_bytes();
  const bool same = memory_in_use() == before;
  CHECK(same);
  if (one_sequence) CHECK(more_calls == 0);
  if (!sanitized) CHECK(later <= resident + tokens * sizeof(Token) + 100'000);  // Sanitizers hold on to freed memory.
}
