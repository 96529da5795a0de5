// What holds for any input, tried on seeded random ones. TFX_TEST_SEED picks other inputs.

#include <catch2/generators/catch_generators_range.hpp>
#include <regex>

#include "fuzz/all.hpp"
#include "support/common.hpp"

using namespace test;
using fuzz::pick;
using fuzz::Random;
using tfx::Token;

namespace {

Random seeded() {
  const char* seed = std::getenv("TFX_TEST_SEED");
  return Random(seed != nullptr ? std::stoull(seed) : 1);
}

template <size_t count>
std::string text_from(const std::array<const char*, count>& parts, size_t most, Random& random) {
  std::string text;
  for (size_t left = random() % (most + 1); left > 0; --left) text += pick(parts, random);
  return text;
}

void damage(std::string& input, Random& random) {
  const size_t at = random() % input.size(), length = 1 + random() % 16;
  switch (random() % 3) {
    case 0: input[at] = static_cast<char>(random()); break;
    case 1: input.erase(at, length); break;
    default: input.insert(at, input.substr(random() % input.size(), length));
  }
}

/// In the syntax that schemas and ECMAScript share.
std::string random_pattern(Random& random, size_t depth = 0) {
  std::string pattern;
  for (size_t items = 1 + random() % 3; items > 0; --items) {
    const bool group = depth < 2 && random() % 3 == 0;
    pattern += group ? '(' + random_pattern(random, depth + 1) + '|' + random_pattern(random, depth + 1) + ')'
                     : pick(std::array{"a", "b", "1", ".", "[ab]", "[^a]", "\\d"}, random);
    pattern +=
        group ? pick(std::array{"", "?", "{2}"}, random) : pick(std::array{"", "", "?", "*", "+", "{1,2}"}, random);
  }
  return pattern;
}

}  // namespace

TEST_CASE("A damaged input gives an Error or a result") {
  const fuzz::Target& target = fuzz::targets[GENERATE(range(size_t{0}, fuzz::targets.size()))];
  const fuzz::Seeds seeds = target.seeds();
  Random random = seeded();
  constexpr size_t rounds = 400;
  size_t refused = 0;
  for (size_t round = 0; round < rounds; ++round) {
    std::string input = pick(seeds, random);
    round % 2 == 0 ? target.mutate(input, random) : damage(input, random);
    CAPTURE(target.name, round);
    try {
      target.run(input);
    } catch (const tfx::Error&) {
      ++refused;
    }
  }
  CAPTURE(target.name);
  CHECK(refused > rounds / 40);
  CHECK(refused < rounds - rounds / 40);
}

TEST_CASE("Any text survives tokenising, streaming and escaping") {
  const tfx::Tokenizer tokenizer(
      tfx::open_checkpoint(data_path(GENERATE("models/llama.gguf", "models/qwen3.gguf", "hf/gemma2"))).metadata);
  constexpr std::array parts{" ",  "  ", "the",        "t",     "\n",   "\r\n", "é",     "🙂",
                             "12", "'s", "<|im_end|>", "<|im_", "</s>", "<s>",  "<eos>", "\xEF\xB7\x90"};
  Random random = seeded();
  for (int round = 0; round < 500; ++round) {
    const std::string first = text_from(parts, 8, random), second = text_from(parts, 8, random), text = first + second;
    CAPTURE(text);
    const std::vector<Token> tokens = tokenizer.encode(text);
    REQUIRE(tokenizer.decode(tokens) == text);
    tfx::TextStream stream(tokenizer, true);
    std::string streamed;
    for (const Token token : tokens) streamed += stream.push(token);
    REQUIRE(streamed == text);
    REQUIRE(tokenizer.encode(tokenizer.escape(first) + tokenizer.escape(second),
                             {.control = tfx::ControlTokens::parse_unescaped}) == tokens);
  }
}

TEST_CASE("A schema's pattern matches what std::regex matches") {
  Random random = seeded();
  size_t matches = 0;
  for (int round = 0; round < 200; ++round) {
    const std::string pattern = random_pattern(random);
    const std::regex expected(pattern);
    const auto grammar =
        tfx::Grammar::from_json_schema(nlohmann::json{{"type", "string"}, {"pattern", pattern}}.dump());
    for (int attempt = 0; attempt < 20; ++attempt) {
      const std::string text = text_from(std::array{"a", "b", "1"}, 5, random);
      CAPTURE(pattern, text);
      REQUIRE(grammar.matches('"' + text + '"') == std::regex_search(text, expected));
      matches += std::regex_search(text, expected) ? 1U : 0U;
    }
  }
  CHECK(matches > 200);
}

TEST_CASE("After any calls, a session gives the logits of a fresh one with its tokens") {
  const tfx::Model model =
      tfx::load(data_path(GENERATE("odd/gemma2", "odd/qwen3next", "odd/lfm2moe", "odd/deepseek3")));
  const TemporaryFolder folder;
  Random random = seeded();
  tfx::Session session(model, {.threads = 2, .batch = 16});
  std::vector<Token> tokens, saved;
  session.save(folder / "saved");
  for (int round = 0; round < 150; ++round) {
    const size_t call = random() % 6;
    if (call == 0 || tokens.size() > 80) tokens.resize(random() % std::min<size_t>(80, tokens.size() + 1));
    session.rewind(tokens.size());
    if (call == 1) session.checkpoint();
    if (call == 2) session = session.fork();
    if (call == 3) session.save(folder / "saved"), saved = tokens;
    if (call == 4) session.restore(folder / "saved"), tokens = saved;
    const size_t fresh = 1 + random() % 40;
    for (size_t i = 0; i < fresh; ++i) tokens.push_back(static_cast<Token>(random() % model.info().vocabulary));
    const std::span<const float> logits =
        call == 5 ? session.assign(tokens) : session.feed(std::span(tokens).last(fresh));
    CAPTURE(round, call);
    REQUIRE(std::ranges::equal(logits, tfx::Session(model, {.threads = 1}).feed(tokens)));
  }
}

TEST_CASE("A value that is not finite spoils only its own sequence") {
  const fs::path path = data_path(GENERATE("quants/llama-Q4_0.gguf", "quants/llama-Q4_K_M.gguf"));
  for (const std::string& simd : tfx::simd_targets()) {
    const tfx::Model model = tfx::load(path, {.simd = simd});
    tfx::Engine engine(model, std::make_shared<tfx::ThreadPool>(1));
    const std::array tokens{1, 2, 3};
    Random random = seeded();
    for (const float wild : {HUGE_VALF, -HUGE_VALF, NAN}) {
      std::vector<float> row(model.info().width, 1);
      row[random() % row.size()] = wild;
      tfx::Sequence spoilt(model), sound(model);
      const std::array batch{tfx::Work{&spoilt, {}, row}, tfx::Work{&sound, tokens}};
      CHECK(std::ranges::equal(engine.step(batch)[1], tfx::Session(model, {.threads = 1}).feed(tokens)));
    }
  }
}
