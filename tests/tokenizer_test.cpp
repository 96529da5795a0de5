#include <random>
#include <tfx/io/hugging_face/tokenizer_files.hpp>
#include <tfx/runtime/export/tokenizer_export.hpp>

#include "support/common.hpp"

using namespace test;
using tfx::ControlTokens;
using tfx::Token;
using tfx::Tokenizer;
using enum tfx::ErrorCode;
using Strings = std::vector<std::string>;

namespace {

Tokenizer tokenizer_of(const fs::path& path) { return Tokenizer(tfx::open_checkpoint(path).metadata); }
Tokenizer shared_tokenizer(std::string_view name) {
  return tokenizer_of(shared_data(fmt::format("tokenizers/ggml-vocab-{}.gguf", name)));
}

tfx::Metadata metadata_of(std::string_view name) { return tfx::open_checkpoint(data_path(name)).metadata; }

tfx::Metadata folder_keys(const fs::path& folder) {
  tfx::Metadata metadata;
  tfx::detail::HfTokenizerReader(folder, metadata).read();
  return metadata;
}

tfx::Metadata with_last_token(tfx::Metadata metadata, const char* text, int64_t type) {
  auto texts = metadata.get<Strings>("tokenizer.ggml.tokens");
  auto types = metadata.get<std::vector<int64_t>>("tokenizer.ggml.token_type");
  texts.back() = text;
  types.back() = type;
  metadata.set("tokenizer.ggml.tokens", texts);
  metadata.set("tokenizer.ggml.token_type", types);
  return metadata;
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
  for (const auto& [names, expected] : fixture.at("words").items()) {
    std::istringstream list(names);
    for (std::string name; list >> name;) {
      const tfx::detail::Splitter splitter(tfx::detail::split_rule(name).patterns);
      for (size_t i = 0; i < expected.size(); ++i) {
        Strings words;
        splitter.split(fixture.at("texts")[i].get<std::string>(),
                       [&](std::string_view word) { words.emplace_back(word); });
        CAPTURE(name);
        CHECK(words == expected[i].get<Strings>());
      }
    }
  }
  for (const auto& entry : tfx::detail::splitting::entries)
    CHECK_NOTHROW(tfx::detail::Splitter(rule_of(entry).patterns));
  check_fails(unsupported, {"novel", "kimi-k2"}, [] { tfx::detail::split_rule("novel"); });
}

TEST_CASE("A splitting rule is never guessed") {
  tfx::Metadata metadata = metadata_of("models/qwen3.gguf");
  for (const char* name : {"default", ""}) {
    metadata.set("tokenizer.ggml.pre", name);
    if (*name == 0) metadata.erase("tokenizer.ggml.pre");
    check_fails(unsupported, {"'tokenizer.ggml.pre'", "--override-kv", "qwen2"}, [&] { return Tokenizer(metadata); });
  }
}

TEST_CASE("A published vocabulary tells its splitting rule") {
  for (const char* name : {"gpt-2", "deepseek-coder", "deepseek-llm"}) {
    tfx::Metadata metadata =
        tfx::open_checkpoint(shared_data(fmt::format("tokenizers/ggml-vocab-{}.gguf", name))).metadata;
    metadata.erase("tokenizer.ggml.pre");
    CHECK(tfx::detail::load_split_rule(metadata).patterns == tfx::detail::split_rule(name).patterns);
  }
}

TEST_CASE("Text is composed where the model's own tokenizer composes it") {
  tfx::Metadata metadata = metadata_of("models/qwen3.gguf");
  const auto read_by = [&](const char* rule, const std::string& text) {
    metadata.set("tokenizer.ggml.pre", rule);
    const Tokenizer tokenizer(metadata);
    return tokenizer.decode(tokenizer.encode(text));
  };
  // The composed form is that of Python's unicodedata.
  const std::string loose = "e\u0301\xFF\u1112\u1161\u11AB s\u0307\u0323\u212A\u0958",
                    composed = "\u00E9\xFF\uD55C \u1E69K\u0915\u093C";
  for (const char* rule : {"qwen2", "deepseek-r1-qwen", "olmo"}) CHECK(read_by(rule, loose) == composed);
  CHECK(read_by("llama-bpe", loose) == loose);
  metadata.set("tokenizer.ggml.normalizer.nfc", true);
  CHECK(read_by("llama-bpe", loose) == composed);
  metadata.set("tokenizer.tfx.nfc", false);
  CHECK(read_by("qwen2", loose) == loose);
}

TEST_CASE("A step of tokenizer.json that tfx lacks is refused by name") {
  const auto [base, patch, name] = GENERATE(table<const char*, const char*, const char*>({
      {"nfc", R"({"normalizer": {"type": "Novel"}})", "Novel"},
      {"nfc", R"({"normalizer": {"type": "Prepend", "prepend": "▁"}})", "Prepend"},
      {"nfc", R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {"nfc", R"({"post_processor": {"type": "NovelProcessing"}})", "NovelProcessing"},
      {"nfc", R"({"model": {"type": "WordLevel"}})", "WordLevel"},
      {"prepend", R"({"pre_tokenizer": {"type": "Digits"}})", "Digits"},
      {"metaspace", R"({"pre_tokenizer": {"replacement": "_"}})", "Metaspace"},
  }));
  const TemporaryFolder folder;
  auto json = nlohmann::json::parse(read_file(data_path("text") / base / "tokenizer.json"));
  json.merge_patch(nlohmann::json::parse(patch));
  write_file(folder / "tokenizer.json", json.dump());
  check_fails(unsupported, {name}, [&] { return Tokenizer(folder_keys(folder.path())); });
}

TEST_CASE("The files beside tokenizer.json add tokens as in transformers") {
  const auto fixture = nlohmann::json::parse(read_file(data_path("text/chats.json"))).at("added");
  const auto ids = fixture.at("ids").get<std::vector<Token>>();
  const Tokenizer tokenizer(folder_keys(data_path("text/chat")));
  CHECK(tokenizer.encode(fixture.at("text").get<std::string>(), {.control = ControlTokens::parse}) == ids);
  CHECK((tokenizer.is_control(ids[0]) && tokenizer.is_control(ids[1]) && !tokenizer.is_control(ids[3])));

  const TemporaryFolder folder;
  fs::copy(data_path("text/chat/tokenizer.json"), folder / "tokenizer.json");
  const auto next = static_cast<Token>(Tokenizer(folder_keys(folder.path())).size());
  write_file(folder / "added_tokens.json", fmt::format(R"({{"<z>": {}, "<a>": {}}})", next, next + 1));
  write_file(folder / "special_tokens_map.json", R"({"eos_token": {"content": "<a>"}})");
  const Tokenizer older(folder_keys(folder.path()));
  CHECK(older.encode("<z><a>", {.control = ControlTokens::parse}) == std::vector{next, next + 1});
  CHECK((!older.is_control(next) && older.is_control(next + 1) && older.eos() == next + 1));
}

TEST_CASE("A folder's templates are read where transformers saves them") {
  const TemporaryFolder folder;
  fs::copy(data_path("text/chat/tokenizer.json"), folder / "tokenizer.json");
  const auto templates = [&] {
    const tfx::Metadata keys = folder_keys(folder.path());
    return keys.get<std::string>("tokenizer.chat_template") + '|' +
           keys.find<std::string>("tokenizer.chat_template.tool_use").value_or("");
  };
  write_file(folder / "chat_template.json", R"({"chat_template": "processor"})");
  CHECK(templates() == "processor|");
  write_file(folder / "tokenizer_config.json",
             R"({"chat_template": [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]})");
  CHECK(templates() == "a|b");
  write_file(folder / "chat_template.jinja", "\uFEFFc\r\n");
  CHECK(templates() == "c\n|");
  fs::create_directory(folder / "additional_chat_templates");
  write_file(folder / "additional_chat_templates/tool_use.jinja", "d");
  CHECK(templates() == "c\n|d");
}

TEST_CASE("End tokens are told by their spellings, and HTML is none") {
  constexpr int normal = 1, control = 3, user_defined = 4;
  const auto ends = [](const char* model, const char* text, int64_t type) {
    return Tokenizer(with_last_token(metadata_of(model), text, type)).is_end(303);
  };
  for (const char* text : {"<|file_sep|>", "<|fim_pad|>", "<|repo_name|>", "<EOT>", "▁<EOT>", "[EOT]", "<|end|>"}) {
    CHECK(ends("models/qwen3.gguf", text, control));
  }
  CHECK(ends("models/qwen3.gguf", "<end_of_turn>", normal));
  CHECK(ends("models/qwen3.gguf", "</s>", control));
  CHECK(!ends("models/qwen3.gguf", "</s>", normal));
  CHECK(!ends("models/qwen3.gguf", "<|fim_middle|>", control));
  CHECK(!ends("hf/gemma2", "</s>", user_defined));
}

TEST_CASE("An export respells added spaces for llama.cpp, and keeps the ids") {
  tfx::Metadata metadata = with_last_token(metadata_of("hf/gemma2"), "▁▁▁▁", 4);
  const Tokenizer before(metadata);
  Strings warnings;
  tfx::detail::TokenizerExport(metadata, warnings).run(304);
  CHECK(metadata.get<std::string>("tokenizer.ggml.tokens", 303) == "    ");
  const Tokenizer after(metadata);
  CHECK(after.encode("a     b▁▁▁▁") == before.encode("a     b▁▁▁▁"));
  CHECK(after.piece(303) == "    ");
}

TEST_CASE("An export composes no text that its folder does not") {
  tfx::Metadata metadata = folder_keys(data_path("text/nfc"));
  metadata.erase("tokenizer.tfx.nfc");
  const Tokenizer before(metadata);
  Strings warnings;
  tfx::detail::TokenizerExport(metadata, warnings).run(before.size());
  CHECK(metadata.get<std::string>("tokenizer.ggml.pre") == "qwen2");
  CHECK(Tokenizer(metadata).encode("e\u0301") == before.encode("e\u0301"));
}

TEST_CASE("tokenizer.json gives Hugging Face's ids") {
  const std::string name = GENERATE("whole-words", "prepend", "metaspace", "nfc", "letters");
  const auto fixture = nlohmann::json::parse(read_file(data_path("text/ids.json")));
  const Tokenizer tokenizer(folder_keys(data_path("text") / name));
  for (size_t i = 0; i < fixture.at("texts").size(); ++i) {
    const auto text = fixture.at("texts")[i].get<std::string>();
    CAPTURE(name, text);
    CHECK(tokenizer.encode(text, {.control = ControlTokens::parse}) ==
          fixture.at("ids").at(name)[i].get<std::vector<Token>>());
  }
  CHECK(tokenizer.decode(tokenizer.encode("", {.add_bos = true})) == "<s>");
}

TEST_CASE("tiktoken.model gives tiktoken's ids, and a damaged one names its line") {
  const TemporaryFolder folder;
  const fs::path model = folder / "model", file = model / "tiktoken.model";
  fs::copy(data_path("text/tiktoken"), model);
  const auto keys = [&](const char* type = "kimi_linear") {
    tfx::Metadata metadata;
    metadata.set("config.model_type", type);
    tfx::detail::HfTokenizerReader(model, metadata).read();
    return metadata;
  };
  const auto cases = nlohmann::json::parse(read_file(model / "ids.json"));
  const std::string clean = read_file(file);
  for (const std::string& saved : {clean, "\xEF\xBB\xBF" + tfx::detail::replace_all(clean, "\n", "\r\n") + "\r\n"}) {
    write_file(file, saved);
    const Tokenizer tokenizer(keys());
    for (const auto& [text, ids] : cases.items()) {
      CAPTURE(text);
      CHECK(tokenizer.encode(text, {.control = ControlTokens::parse}) == ids.get<std::vector<Token>>());
      CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
    }
  }
  check_fails(unsupported, {"tokenizer.ggml.pre"}, [&] { Tokenizer guessed(keys("llama")); });

  for (const auto& [saved, cause] : {std::pair{"YQ== 0\nYg==", "line 2"},
                                     {"YQ== 0\n? 1\n", "line 2"},
                                     {"YQ== 0\nYg== 7\n", "id 7"},
                                     {"YQ== 0\nYQ== 1\n", "repeats"},
                                     {"\n", "no tokens"}}) {
    write_file(file, saved);
    check_fails(bad_file, {"tiktoken.model", cause}, keys);
  }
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
