#pragma once

// What each fuzz target does with an input. A `tfx::Error` is a proper answer to one; any other exception is a finding.

#include <numeric>
#include <random>
#include <tfx/core/checksum.hpp>
#include <tfx/io/open.hpp>
#include <tfx/text/calls/known_formats.hpp>
#include <tfx/text/grammar.hpp>
#include <tfx/text/grammar/schema_validator.hpp>
#include <tfx/text/standard_reply_parser.hpp>
#include <tfx/tfx.hpp>

#include "fuzz/input.hpp"
#include "support/files.hpp"

namespace test::fuzz {

inline void expect(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

inline const tfx::Tokenizer& usual_tokenizer() {
  static const tfx::Tokenizer tokenizer(tfx::open_checkpoint(data_path("models/qwen3.gguf")).metadata);
  return tokenizer;
}

inline std::vector<tfx::Tool> usual_tools() {
  return {{"weather", "", R"({"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}})"}};
}

/// A model's input leaves out its weights, on which mutations would be wasted. A last part, if there is one, is
/// repeated in their place: so they may be infinite, not numbers, or missing.
inline std::string with_weights(std::string_view header, const Parts& parts, size_t last_part, size_t bytes) {
  static const std::string usual = [] {
    std::string small(4099, 0);  // Each byte suits the exponent of any format.
    std::mt19937 random(1);      // NOLINT(bugprone-random-generator-seed)
    for (char& byte : small) byte = static_cast<char>(0x2c + random() % 16 + random() % 2 * 0x80);
    return small;
  }();
  const std::string_view pattern = parts.size() > last_part ? parts[last_part] : usual;
  std::string file(header);
  if (pattern.empty()) return file;
  file.reserve(header.size() + 2 * bytes + pattern.size());
  for (file += pattern; file.size() < header.size() + bytes;) file.append(file, header.size());
  file.resize(header.size() + bytes);
  return file;
}

inline void use_tokenizer(const tfx::Tokenizer& tokenizer, std::string_view text) {
  for (const auto control : {tfx::ControlTokens::as_text, tfx::ControlTokens::parse_unescaped}) {
    const std::vector<tfx::Token> tokens =
        tokenizer.encode(std::string(text) + tokenizer.escape(text), {true, control});
    for (const tfx::Token token : tokens) {
      expect(token >= 0 && std::cmp_less(token, tokenizer.size()), "every token is in the vocabulary");
    }
    tokenizer.decode(tokens);
    tfx::TextStream stream(tokenizer, true);
    for (const tfx::Token token : tokens) stream.push(token);
    stream.flush();
  }
}

/// A prompt, one token and a rewind; then an answer, if the model has text.
inline void use_model(const tfx::Model& model, bool has_text) {
  tfx::Session session(model, {.threads = 1});
  const auto last = static_cast<tfx::Token>(model.info().vocabulary - 1);
  session.feed(std::array{0, last, last / 2, 0, last});
  session.checkpoint();
  session.feed(last);
  session.rewind(5);
  expect(session.feed(0).size() == model.info().vocabulary, "there is a logit for each token");
  if (!has_text) return;
  use_tokenizer(model.tokenizer(), "Hi, wörld! <s>12");
  tfx::generate(session, "Hi", {.max_tokens = 2}).text();
}

/// The input's size picks among the ways to load.
inline tfx::LoadOptions load_options(std::string_view input) {
  tfx::LoadOptions options{.quantized_cache = input.size() % 7 == 1, .threads = 1, .repack = input.size() % 7 != 2};
  if (input.size() % 7 == 3) options.quantize = tfx::Format::named("Q4_0");
  return options;
}

/// Parts: the header; the weights.
inline void run_gguf(std::string_view input) {
  const Parts parts(input);
  const std::string file = with_weights(parts[0], parts, 1, size_t{420} << 10);
  use_model(tfx::load_from_memory(std::as_bytes(std::span(file)), load_options(input)),
            input.find("tokenizer.") != std::string_view::npos);
}

/// A folder with the files that are not empty. The next call replaces them.
inline fs::path folder_of(std::initializer_list<std::pair<const char*, std::string_view>> files) {
  static const TemporaryFolder folder;
  for (const fs::path& old : fs::directory_iterator(folder.path())) fs::remove(old);
  for (const auto& [name, bytes] : files) {
    if (!bytes.empty()) write_file(folder / name, bytes);
  }
  return folder.path();
}

/// A header that is JSON gets its length put before it. Any other is taken to have one.
inline std::string safetensors_header(std::string_view header) {
  const size_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), header.starts_with('{') ? sizeof length : 0)
      .append(header);
}

/// Parts: config.json; the safetensors header; an index of shards, with which the file is called "shard"; the weights.
inline void run_folder(std::string_view input) {
  const Parts parts(input);
  const std::string tensors = with_weights(safetensors_header(parts[1]), parts, 3, size_t{256} << 10);
  use_model(tfx::load(folder_of({{"config.json", parts[0]},
                                 {parts[2].empty() ? "model.safetensors" : "shard", tensors},
                                 {"model.safetensors.index.json", parts[2]}}),
                      load_options(input)),
            false);
}

/// Parts: a text; tokenizer_config.json; generation_config.json; tokenizer.json, or else tokenizer.model.
inline void run_tokenizer(std::string_view input) {
  const Parts parts(input);
  const fs::path folder = folder_of({{"config.json", "{}"},
                                     {"model.safetensors", safetensors_header("{}")},
                                     {"tokenizer_config.json", parts[1]},
                                     {"generation_config.json", parts[2]},
                                     {parts[3].starts_with('{') ? "tokenizer.json" : "tokenizer.model", parts[3]}});
  use_tokenizer(tfx::Tokenizer(tfx::open_checkpoint(folder).metadata), parts[0]);
}

inline tfx::Completion parse_reply(std::string_view reply, const tfx::Prompt& prompt) {
  const auto in_pieces_of = [&](size_t size) {
    tfx::StandardReplyParser parser({prompt});
    tfx::Completion completion;
    for (size_t at = 0; at < reply.size(); at += size) parser.push(reply.substr(at, size), completion);
    parser.finish(completion);
    return completion;
  };
  tfx::Completion whole = in_pieces_of(reply.size());
  const tfx::Completion streamed = in_pieces_of(1);
  expect(
      whole.text == streamed.text && whole.reasoning == streamed.reasoning && whole.tool_calls == streamed.tool_calls,
      "a reply reads the same in pieces of any size");
  for (const tfx::ToolCall& call : whole.tool_calls) {
    expect(nlohmann::json::parse(call.arguments, nullptr, false).is_object(), "a call's arguments are a JSON object");
  }
  return whole;
}

/// A template may write 64 MiB, and under the sanitizers tokenising that takes minutes.
inline bool writes_megabytes(const tfx::ChatTemplate& source) try {
  return source.render(R"({"messages": [{"role": "user", "content": "Hi"}]})", std::tm{}).size() > size_t{1} << 18;
} catch (const tfx::Error&) {
  return false;
}

/// Parts: a Jinja template; its variables, or else a model's reply, which is parsed and becomes one of its messages.
inline void run_template(std::string_view input) {
  const Parts parts(input);
  if (parts.size() < 3) return static_cast<void>(tfx::ChatTemplate(parts[0]).render(parts[1], std::tm{}));
  const tfx::Completion whole = parse_reply(parts[2], {.tokens = {}, .opens_turn = true, .tools = usual_tools()});
  const std::vector<tfx::Message> messages{
      {"user", std::string(parts[1])}, {"assistant", whole.text, whole.reasoning, whole.tool_calls}, {"tool", "7"}};
  const tfx::ChatTemplate source(parts[0]);
  if (!writes_megabytes(source)) source.prompt(usual_tokenizer(), messages, {.tools = usual_tools()});
}

/// Returns a text of random tokens that the guide allows, if it ends soon.
inline std::optional<std::string> random_walk(tfx::Guide& guide, size_t seed, size_t steps) {
  const tfx::Tokenizer& tokenizer = usual_tokenizer();
  std::minstd_rand random(seed);
  std::string text;
  for (size_t step = 0; step < steps; ++step) {
    const tfx::TokenMask mask = guide.allowed();
    std::vector<tfx::Token> allowed;
    for (size_t token = 0; token < 64 * mask.size(); ++token) {
      if ((mask[token / 64] >> token % 64 & 1) != 0) allowed.push_back(static_cast<tfx::Token>(token));
    }
    const tfx::Token token = allowed.empty() ? *tokenizer.eos() : allowed[random() % allowed.size()];
    if (tokenizer.is_end(token)) return text;
    guide.accept(token);
    text += tokenizer.piece(token);
  }
  return std::nullopt;
}

/// Parts: GBNF, or a JSON schema; a text to match. Then a random walk through the allowed tokens must match too.
inline void run_grammar(std::string_view input) {
  const Parts parts(input);
  const bool is_gbnf = parts[0].find("::=") != std::string_view::npos;
  const tfx::Grammar grammar = is_gbnf ? tfx::Grammar::from_gbnf(parts[0]) : tfx::Grammar::from_json_schema(parts[0]);
  grammar.matches(parts[1]);
  const std::optional<std::string> text = random_walk(*grammar(usual_tokenizer()), input.size(), is_gbnf ? 8 : 24);
  expect(!text || grammar.matches(*text), "a guide ends only on a text of its language");
  if (is_gbnf || !text) return;
  tfx::detail::WorkBudget work(tfx::ErrorCode::unsupported, "it");
  tfx::detail::grammar::SchemaReader reader(parts[0], work);
  expect(tfx::detail::grammar::SchemaValidator(reader).fits(tfx::detail::jinja::parse_json(*text), reader.root()),
         "what a schema's grammar allows is valid");
}

/// Parts: the signs by which a template shows its format; a reply; a tool's schema. Then a forced call is read too.
inline void run_reply(std::string_view input) {
  const Parts parts(input);
  const tfx::Tool tool{"weather", "", parts.size() > 2 ? std::string(parts[2]) : usual_tools()[0].parameters};
  const tfx::Prompt prompt{
      .tokens = {}, .opens_turn = true, .tools = {tool}, .format = tfx::detail::format_of_template(parts[0])};
  parse_reply(parts[1], prompt);
  if (parts.size() <= 2) return;
  const bool strict = input.size() % 2 == 0;
  const tfx::Grammar grammar =
      strict ? tfx::Grammar::for_tool_call(prompt.tools) : tfx::Grammar::for_tool_call({}, prompt.tools, "");
  const std::unique_ptr<tfx::Guide> guide = grammar(usual_tokenizer());
  if (prompt.format) guide->adopt(*prompt.format);
  if (const std::optional<std::string> call = random_walk(*guide, input.size(), 300)) parse_reply(*call, prompt);
}

/// One model for each kind of state: a cache, a ring, a quantised cache, a latent cache, a convolution, a delta rule.
inline const std::vector<tfx::Model>& session_models() {
  static const std::vector<tfx::Model> models{tfx::load(data_path("odd/llama")),
                                              tfx::load(data_path("odd/gemma2")),
                                              tfx::load(data_path("quants/llama-Q4_0.gguf"), {.quantized_cache = true}),
                                              tfx::load(data_path("odd/deepseek2")),
                                              tfx::load(data_path("odd/lfm2")),
                                              tfx::load(data_path("odd/qwen3next"))};
  return models;
}

/// A session file without its checksum, and then one byte that picks the model.
inline void run_session(std::string_view input) {
  static const auto pool = std::make_shared<tfx::ThreadPool>(1);
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input.back());
  std::string file(input.substr(0, input.size() - 1));
  if (choice < 128) {
    file.resize(tfx::detail::round_up(file.size(), sizeof(uint64_t)));
    tfx::detail::Checksum checksum;
    checksum.add(std::as_bytes(std::span(file)));
    const uint64_t sum = checksum.value();
    file.append(reinterpret_cast<const char*>(&sum), sizeof sum);
  }
  tfx::Session session(session_models()[choice % session_models().size()], {.pool = pool});
  session.restore(folder_of({{"session", file}}) / "session");
  session.feed(1);
  session.rewind(session.tokens().size() / 2);
  session.feed(2);
}

}  // namespace test::fuzz
