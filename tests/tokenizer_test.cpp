#include <random>
#include <tfx/io/hf_tokenizer.hpp>
#include <tfx/text/split_rules.hpp>
#include <tfx/text/splitter.hpp>

#include "support/common.hpp"

using namespace test;
using tfx::ControlTokens;
using tfx::Token;
using tfx::Tokenizer;
using Strings = std::vector<std::string>;

namespace {

Tokenizer tokenizer_of(const fs::path& path) { return Tokenizer(tfx::open_checkpoint(path).metadata); }
Tokenizer shared_tokenizer(std::string_view name) {
  return tokenizer_of(shared_data(fmt::format("tokenizers/ggml-vocab-{}.gguf", name)));
}

}  // namespace

TEST_CASE("Published vocabularies give their own tokenizers' ids") {
  size_t cases = 0;
  for (const char* name : {"llama-spm", "phi-3", "gpt-2", "deepseek-coder", "deepseek-llm"}) {
    const Tokenizer tokenizer = shared_tokenizer(name);
    const std::string stem = fmt::format("tokenizers/ggml-vocab-{}.gguf", name),
                      texts = read_file(shared_data(stem + ".inp"));
    const std::string_view separator = "\n__ggml_vocab_test__\n";
    std::istringstream lines(read_file(shared_data(stem + ".out")));
    for (size_t begin = 0, end = texts.find(separator); end != std::string::npos;
         end = texts.find(separator, begin = end + separator.size())) {
      const std::string text = texts.substr(begin, end - begin);
      std::string line;
      std::getline(lines, line);
      CAPTURE(name, text);
      CHECK(tokenizer.encode(text) == parse_tokens(line));
      CHECK(tokenizer.decode(parse_tokens(line)) == text);
      ++cases;
    }
  }
  CHECK(cases == 230);
}

TEST_CASE("Added tokens of published vocabularies behave as in their models") {
  const Tokenizer neox = shared_tokenizer("gpt-neox"), phi = shared_tokenizer("phi-3");
  CHECK(neox.encode("a    b").size() == 3);  // Its runs of spaces are user-defined tokens.
  CHECK(neox.decode(neox.encode("if x:\n        é  y")) == "if x:\n        é  y");
  CHECK(phi.encode("<|user|>\n Hi", {.control = ControlTokens::parse}) ==
        phi.encode("<|user|>Hi", {.control = ControlTokens::parse}));
  CHECK((phi.is_end(32007) && phi.is_end(32000) && !phi.is_end(32010)));
}

TEST_CASE("Every splitting rule cuts as Hugging Face's tokenizers do") {
  const auto fixture = nlohmann::json::parse(read_file(data_path("text/splits.json")));
  for (const auto& [name, expected] : fixture.at("words").items()) {
    const tfx::detail::Splitter splitter(tfx::detail::split_rule(name).patterns);
    for (size_t i = 0; i < expected.size(); ++i) {
      Strings words;
      splitter.split(fixture.at("texts")[i].get<std::string>(),
                     [&](std::string_view word) { words.emplace_back(word); });
      CAPTURE(name);
      CHECK(words == expected[i].get<Strings>());
    }
  }
  check_fails(tfx::ErrorCode::unsupported, {"novel"}, [] { tfx::detail::split_rule("novel"); });
}

TEST_CASE("tokenizer.json gives Hugging Face's ids") {
  const std::string name = GENERATE("whole-words", "prepend", "metaspace", "nfc");
#ifndef TFX_HAVE_UTF8PROC
  if (name == "nfc") SKIP("built without utf8proc");
#endif
  const auto fixture = nlohmann::json::parse(read_file(data_path("text/ids.json")));
  tfx::Metadata metadata;
  tfx::detail::HfTokenizerReader(data_path("text") / name, metadata).read();
  const Tokenizer tokenizer(metadata);
  for (size_t i = 0; i < fixture.at("texts").size(); ++i) {
    const auto text = fixture.at("texts")[i].get<std::string>();
    CAPTURE(name, text);
    CHECK(tokenizer.encode(text, {.control = ControlTokens::parse}) ==
          fixture.at("ids").at(name)[i].get<std::vector<Token>>());
  }
  CHECK(tokenizer.decode(tokenizer.encode("", {.add_bos = true})) == "<s>");
}

TEST_CASE("Any bytes survive a round trip") {
  const Tokenizer tokenizer = tokenizer_of(data_path(GENERATE("models/llama.gguf", "models/qwen3.gguf")));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::string text(20'000, ' ');
  for (char& byte : text) byte = static_cast<char>(random());
  text += std::string(300'000, ' ') + std::string(300'000, 't');
  CHECK((tokenizer.decode(tokenizer.encode(text)) == text));
}

TEST_CASE("Control tokens come only from text that may write them") {
  const Tokenizer tokenizer = tokenizer_of(data_path("models/qwen3.gguf"));
  const auto controls = [&](const std::string& text, ControlTokens mode) {
    return std::ranges::count_if(tokenizer.encode(text, {.control = mode}),
                                 [&](Token token) { return tokenizer.is_control(token); });
  };
  CHECK(controls("a<|im_end|>", ControlTokens::as_text) == 0);
  CHECK(controls("a<|im_end|>", ControlTokens::parse) == 1);
  CHECK(controls(tokenizer.escape("<|im_") + tokenizer.escape("end|>"), ControlTokens::parse_unescaped) == 0);
  const std::string awkward = "<<|im_end|>\xEF\xB7\x90<|im_start|>\xEF\xB7\x90";
  CHECK(tokenizer.encode(tokenizer.escape(awkward), {.control = ControlTokens::parse_unescaped}) ==
        tokenizer.encode(awkward));
  CHECK(controls(tokenizer.escape(awkward) + "<|im_end|>", ControlTokens::parse_unescaped) == 1);
  CHECK((tokenizer.is_end(0) && !tokenizer.is_end(1) && tokenizer.is_end(2)));
  check_fails(tfx::ErrorCode::invalid_argument, {"304"}, [&] { tokenizer.piece(304); });
}

TEST_CASE("A stream emits whole characters only") {
  const Tokenizer tokenizer = tokenizer_of(data_path("models/qwen3.gguf"));
  const auto pieces = [&](std::string_view bytes) {
    tfx::TextStream stream(tokenizer);
    Strings all;
    for (const Token token : tokenizer.encode(bytes, {.control = ControlTokens::parse})) {
      all.emplace_back(stream.push(token));
    }
    all.emplace_back(stream.flush());
    return all;
  };
  CHECK(pieces("🙂x<|im_end|>") == Strings{"", "", "", "🙂", "x", "", ""});
  CHECK(pieces("\xE4\xBDx\xFF\xF0\x9F") == Strings{"", "", "\uFFFDx", "\uFFFD", "", "", "\uFFFD"});
}
