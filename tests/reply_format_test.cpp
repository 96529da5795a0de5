#include <nlohmann/json.hpp>
#include <tfx/runtime/scheduler.hpp>
#include <tfx/text/calls/call_writer.hpp>
#include <tfx/text/calls/known_formats.hpp>
#include <tfx/text/grammar.hpp>
#include <tfx/text/strict_calls.hpp>

#include "support/dialects.hpp"
#include "support/edited_model.hpp"
#include "support/replies.hpp"

using namespace test;

namespace {

const tfx::Tool tide{"tide", "Tells the tide.", R"({"type": "object", "required": ["port", "days"],
    "additionalProperties": false, "properties": {
    "port": {"type": "string", "pattern": "^[A-Z]", "maxLength": 12, "description": "Where."},
    "days": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How long."},
    "spring": {"type": "boolean", "description": "Which."},
    "more": {"type": "object", "description": "What else.", "properties": {
        "at": {"type": "array", "maxItems": 2, "items": {"type": "string", "maxLength": 3}, "description": "When."}}}}})"};
const tfx::Tool clock_tool{"clock", "Tells the time."};

tfx::Prompt prompt_showing(std::string_view signs, std::vector<tfx::Tool> tools = {tide, clock_tool}) {
  return {
      .tokens = {5}, .opens_turn = true, .tools = std::move(tools), .format = tfx::detail::format_of_template(signs)};
}

void check_calls(const std::vector<tfx::ToolCall>& found, const std::vector<tfx::ToolCall>& wanted) {
  REQUIRE(found.size() == wanted.size());
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(found[i].name == wanted[i].name);
    CHECK(nlohmann::json::parse(found[i].arguments) == nlohmann::json::parse(wanted[i].arguments));
  }
}

void check_is_a_tide(const std::vector<tfx::ToolCall>& calls) {
  REQUIRE(calls.size() == 1);
  const auto arguments = nlohmann::json::parse(calls[0].arguments);
  const auto port = arguments.at("port").get<std::string>();
  CHECK((port[0] >= 'A' && port[0] <= 'Z' && std::ranges::count(port, false, tfx::detail::is_continuation) <= 12));
  CHECK((arguments.at("days").is_number_integer() && arguments.at("days") >= 1 && arguments.at("days") <= 9));
  CHECK(arguments.value("spring", nlohmann::json(true)).is_boolean());
}

/// A tiny model whose last ordinary tokens are control tokens with these spellings.
tfx::Model with_control_tokens(const std::vector<std::string>& spellings) {
  return load_edited("models/qwen3", [&](tfx::Checkpoint& checkpoint) {
    constexpr int64_t control = 3;
    auto texts = checkpoint.metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens");
    auto types = checkpoint.metadata.get<std::vector<int64_t>>("tokenizer.ggml.token_type");
    for (size_t i = 0; i < spellings.size(); ++i) {
      texts[256 + i] = spellings[i];
      types[256 + i] = control;
    }
    checkpoint.metadata.set("tokenizer.ggml.tokens", texts);
    checkpoint.metadata.set("tokenizer.ggml.token_type", types);
    checkpoint.metadata.set("tokenizer.ggml.merges", std::vector<std::string>{});
  });
}

/// Returns what a template writes for an assistant's calls, up to the end of that turn.
std::string written_calls(const tfx::ChatTemplate& source, const std::vector<tfx::ToolCall>& calls,
                          tfx::Prompt& prompt) {
  static const tfx::Tokenizer tokenizer = model_named("qwen3").tokenizer();
  const std::vector<tfx::Message> history{{"user", "Go."}, {"assistant", "", "", calls}};
  const std::vector tools{tide, clock_tool};
  prompt = source.prompt(tokenizer, std::span(history).first(1), {.tools = tools});
  const std::string before = tokenizer.decode(prompt.tokens);
  std::string all =
      tokenizer.decode(source.prompt(tokenizer, history, {.add_generation_prompt = false, .tools = tools}).tokens);
  // The two may differ in the empty reasoning that they put before the reply.
  auto shared = static_cast<size_t>(std::ranges::mismatch(before, all).in2 - all.begin());
  if (const size_t tag = all.rfind('<', shared - 1); tag != std::string::npos && all.find('>', tag) >= shared)
    shared = tag;
  all.erase(0, shared);
  prompt.opens_reasoning = all.find("</think>") < all.find("<think>");
  for (const char* end : {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|call|>"})
    all.resize(std::min(all.find(end), all.size()));
  return all;
}

}  // namespace

TEST_CASE("Each family's call is read, whole and in pieces, and can be forced in its own notation") {
  const tfx::Model model = tfx::load(data_path("models/qwen3.gguf"), {.context = 2000});
  const tfx::Grammar forced = tfx::Grammar::for_tool_call({&tide, 1});
  for (const auto& [signs, call] : dialects) {
    CAPTURE(call);
    const tfx::Prompt prompt = prompt_showing(signs);
    const tfx::Completion read = read_reply(call, prompt);
    CHECK(read.text.empty());
    check_calls(read.tool_calls, {{"", "tide", tide_arguments}});

    const Wished kept = wish_for(model, call, prompt, {.constraint = forced});
    CHECK(kept.written == call);
    check_calls(kept.message.tool_calls, read.tool_calls);
    const tfx::CallRules strict = tfx::strict_calls({&tide, 1});
    CHECK(wish_for(model, call, prompt, {.calls = strict}).written == call);
    for (const auto& [good, bad] : {std::pair{"B", "b"}, {"days", "cost"}}) {
      check_is_a_tide(
          wish_for(model, tfx::detail::replace_all(call, good, bad), prompt, {.calls = strict}).message.tool_calls);
    }
    for (uint64_t seed = 0; seed < 4; ++seed) {
      tfx::Session session(model, {.threads = 1});
      tfx::Generation random(session, prompt, {.sampling = {.temperature = 2, .seed = seed}, .constraint = forced});
      CHECK(random.text().empty());
      check_is_a_tide(random.tool_calls());
    }
  }
}

TEST_CASE("What a notation writes is read back, and a long argument is passed on while it comes") {
  std::string essay = "Say </parameter> or </arg_value>, it's \"<b>\" \\n.\n";
  while (essay.size() < 2000) essay += "  潮 and so on,\n";
  const std::string arguments =
      nlohmann::ordered_json{{"port", essay}, {"spring", true}, {"more", {{"at", {"7", ""}}}}}.dump();
  for (const auto& [signs, call] : dialects) {
    CAPTURE(call);
    const tfx::Prompt prompt = prompt_showing(signs);
    const tfx::CallNotation& own = (prompt.format ? prompt.format : tfx::detail::standard_format())->calls[0];
    const std::vector<tfx::detail::WrittenCall> written{
        {"tide", "0", *tfx::detail::jinja::parse_json(arguments).as<tfx::detail::jinja::Pairs>()}, {"clock", "1", {}}};
    const std::string reply = tfx::detail::CallWriter(own).write(written);
    const tfx::Completion read = read_reply(reply, prompt);
    check_calls(read.tool_calls, {{"", "tide", arguments}, {"", "clock", "{}"}});

    tfx::StandardReplyParser parser({prompt});
    tfx::Completion cut;
    parser.push(reply.substr(0, 1500), cut);
    CHECK(cut.open_call.name == "tide");
    CHECK(cut.open_call.arguments.size() > 1000);
    CHECK(read.tool_calls[0].arguments.starts_with(cut.open_call.arguments));
    parser.finish(cut);
    CHECK((cut.tool_calls.empty() && cut.open_call.name.empty() && cut.text.size() >= 1498));
  }
}

TEST_CASE("The calls that published templates write are read back") {
  std::vector<fs::path> files;
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* more = std::getenv("TFX_TEMPLATES")) {
    for (const auto& file : fs::directory_iterator(more)) files.push_back(file);
  } else {
    for (const auto& file : fs::directory_iterator(shared_data("templates"))) {
      if (file.path().extension() == ".jinja") files.push_back(file);
    }
  }
  const std::vector<tfx::ToolCall> calls{
      {"a1b2c3d4e", "tide", R"({"port": "Brest <3\n", "days": 2, "spring": false, "more": {"at": ["7", "x"]}})"},
      {"f5g6h7i8j", "clock", "{}"}};
  for (const fs::path& file : files) {
    const tfx::ChatTemplate source(read_file(file));
    // Llama 3 has one call in a turn.
    for (const auto& some : {std::vector{calls[0]},
                             file.string().find("meta-llama") == std::string::npos ? calls : std::vector{calls[1]}}) {
      tfx::Prompt prompt;
      const std::string reply = written_calls(source, some, prompt);
      CAPTURE(file, reply);
      check_calls(read_reply(reply, prompt).tool_calls, some);
      // It is the model's own notation that has read them.
      tfx::ReplyFormat own = *prompt.format;
      own.calls.resize(1);
      prompt.format = std::make_shared<const tfx::ReplyFormat>(own);
      check_calls(read_reply(reply, prompt).tool_calls, some);
    }
  }
}

TEST_CASE("A text without quotes takes its type from the schema") {
  const auto value_of = [](std::string_view schema, std::string_view text) {
    const tfx::Tool tool{
        "f", "", fmt::format(R"({{"$defs": {{"n": {{"type": "number"}}}}, "properties": {{"x": {}}}}})", schema)};
    const std::string reply =
        fmt::format("<tool_call>f\n<arg_key>x</arg_key>\n<arg_value>{}</arg_value>\n</tool_call>", text);
    const tfx::Completion read = read_reply(reply, prompt_showing("", {tool}));
    return read.text == reply ? "text" : read.tool_calls.at(0).arguments;
  };
  CHECK(value_of(R"({"type": "string"})", "007") == R"({"x": "007"})");
  CHECK(value_of(R"({"type": "string"})", " null\n") == R"({"x": " null\n"})");
  CHECK(value_of(R"({"$ref": "#/$defs/n"})", "1.50") == R"({"x": 1.50})");
  CHECK(value_of(R"({"anyOf": [{"type": "string"}, {"type": "null"}]})", "None") == R"({"x": null})");
  CHECK(value_of(R"({"anyOf": [{"type": "string"}, {"type": "null"}]})", "12") == R"({"x": "12"})");
  CHECK(value_of(R"({"type": ["array", "string"]})", "[1] A source") == R"({"x": "[1] A source"})");
  CHECK(value_of(R"({"type": ["array", "string"]})", "['a', True]") == R"({"x": ["a", true]})");
  CHECK(value_of(R"({"enum": ["1", 2]})", "1") == R"({"x": "1"})");
  CHECK(value_of(R"({"enum": ["1", 2]})", "2") == R"({"x": 2})");
  CHECK(value_of(R"({"type": "integer"})", "1,500") == "text");
  CHECK(value_of(R"({"type": "array"})", "[1] and more") == "text");
}

TEST_CASE("Calls that stray from their notation are still read") {
  const tfx::Tool odd{"files/read:v2", "", "{}"};
  const auto summary = [&](std::string_view reply, std::string_view signs = "") {
    return summary_of(read_reply(reply, prompt_showing(signs, {tide, odd})));
  };
  CHECK(summary("I will check.\n<function=tide>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>") ==
        R"(|I will check.|tide {"days": 2};)");
  CHECK(summary("See <function=other>\n</function>") == "|See <function=other>\n</function>|");
  CHECK(summary(R"(<function=tide>{"days": 2}</function>)") == R"(||tide {"days": 2};)");
  CHECK(summary("[TOOL_CALLS]files/read:v2[ARGS]{}Done.") == "|Done.|files/read:v2 {};");
  CHECK(summary("<|tool_call_start|>[tide(port='it's', a='''x\ny''')]<|tool_call_end|>") ==
        R"(||tide {"port": "it's", "a": "x\ny"};)");
  CHECK(summary("<|python_start|>[tide(days=2)]<|python_end|>", "<|header_start|>") == R"(||tide {"days": 2};)");
  CHECK(summary(R"(functools[{"name": "tide", "arguments": {}}])", "<|tool|> <|/tool|>") == "||tide {};");
  // A whole call counts, though the next is cut off. One inside a broken call does not.
  CHECK(summary("<|tool_call_start|>[tide(), tide(days=") == "|, tide(days=|tide {};");
  const std::string quoting = R"(<tool_call>{"name": "tide", "arguments": {"port": "[TOOL_CALLS]tide[ARGS]{})";
  CHECK(summary(quoting) == '|' + quoting + '|');
}

TEST_CASE("Reasoning is read between each family's markers, and channels part a reply") {
  const auto summary = [](std::string_view reply, std::string_view signs) {
    return summary_of(read_reply(reply, prompt_showing(signs)));
  };
  CHECK(summary("[THINK]Hm[/THINK]Yes.", "") == "Hm|Yes.|");
  CHECK(summary("<|channel>thought\nHm\n<channel|>Yes.", "<|tool_call>") == "Hm|Yes.|");
  CHECK(summary(" to=self<|message|>Hm<|eom|><|start|>assistant to=user<|message|>Yes.", "<atem:invoke") == "Hm|Yes.|");
  const std::string harmony = "<|channel|> <|message|>",
                    thought = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant";
  CHECK(summary(thought + "<|channel|>final<|message|>Yes.", harmony) == "Hm|Yes.|");
  CHECK(summary(thought + "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>commentary "
                          "to=functions.clock<|message|>{}",
                harmony) == "Hm|Wait.|clock {};");
}

TEST_CASE("Under a constraint, a model with channels reasons and writes its markers as control tokens") {
  const tfx::Model model =
      with_control_tokens({"<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>", "<|call|>"});
  const tfx::Prompt prompt = prompt_showing("<|channel|> <|message|>");
  const std::string thought = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant",
                    final = "<|channel|>final<|message|>";
  const tfx::Grammar schema = tfx::Grammar::from_json_schema(R"({"const": 7})");
  CHECK(wish_for(model, thought + final + "seven", prompt, {.constraint = schema}).written == thought + final + '7');
  const Wished hasty = wish_for(model, "seven", prompt, {.constraint = schema});
  CHECK((hasty.written == final + '7' && hasty.message.content == "7"));

  const std::string call = "<|channel|>commentary to=functions.clock <|constrain|>json<|message|>{}";
  const tfx::Grammar either = tfx::Grammar::for_tool_call({&clock_tool, 1}, R"({"const": 7})");
  const Wished calling = wish_for(model, thought + call, prompt, {.constraint = either});
  CHECK((calling.written == thought + call && calling.control_tokens == 7));
  CHECK(
      (calling.message.reasoning == "Hm" && calling.message.content.empty() && calling.message.tool_calls.size() == 1));
  CHECK(wish_for(model, thought + final + '7', prompt, {.constraint = either}).message.content == "7");
}

TEST_CASE("A lenient tool's schema holds as far as it can, and fails no request") {
  const tfx::Tool odd{"odd", "", R"({"required": ["n", "s"], "unevaluatedProperties": false, "properties": {
      "n": {"const": 1}, "s": {"type": "string", "pattern": "(a)\\1"}, "t": {"$ref": "https://example.org/t"}}})"};
  const tfx::Tool broken{"broken", "", R"({"required": 7})"};
  check_fails(tfx::ErrorCode::unsupported, {"'odd'", "unevaluatedProperties"},
              [&] { tfx::Grammar::for_tool_call({&odd, 1}); });
  const tfx::Grammar grammar = tfx::Grammar::for_tool_call({&clock_tool, 1}, std::array{odd, broken}, "");
  const auto takes = [&](std::string_view name, std::string_view arguments) {
    return grammar.matches(
        fmt::format("<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>", name, arguments));
  };
  CHECK((takes("odd", R"({"n": 1, "s": "x", "t": [2]})") && takes("broken", R"({"a": 1})") && takes("clock", "{}")));
  CHECK((!takes("odd", R"({"n": 2, "s": "x"})") && !takes("odd", R"({"n": 1, "s": 5})")));
}

TEST_CASE("Long and broken replies are read in time that is linear in their size") {
  const tfx::Prompt prompt = prompt_showing("");
  for (const auto& [start, unit] :
       std::initializer_list<std::pair<std::string, std::string>>{{"", "<tool_call>"},
                                                                  {"", " "},
                                                                  {"<tool_call>", " "},
                                                                  {"", "<function=tide><parameter=port>"},
                                                                  {"<function=tide><parameter=port>", "</parameter> "},
                                                                  {"<function=tide><parameter=x>", "["},
                                                                  {"[tide(port='", "' "},
                                                                  {R"({"name": "tide", "arguments": {"a": [)", "1,"},
                                                                  {"<think>", "\n"}}) {
    std::string reply = start;
    while (reply.size() < 200'000) reply += unit;
    CAPTURE(start, unit);
    const tfx::Completion read = read_reply(reply, prompt);
    CHECK((read.tool_calls.empty() && (start == "<think>" || read.text == reply)));
  }
}
