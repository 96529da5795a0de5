#include <nlohmann/json.hpp>
#include <tfx/text/grammar.hpp>
#include <tfx/text/standard_reply_parser.hpp>
#include <tfx/text/strict_calls.hpp>

#include "support/edited_model.hpp"
#include "support/replies.hpp"

using namespace test;
using tfx::Message;

namespace {

const tfx::Tool weather{"weather", "Gives the weather.", R"({"type": "object", "required": ["city"], "properties": {
    "city": {"type": "string", "maxLength": 9}, "days": {"type": "integer"}}})"};

std::string parsed(std::string_view reply, const tfx::Prompt& prompt = {{1}, true, false, {weather}}) {
  return summary_of(read_reply(reply, prompt));
}

/// A constraint that makes any model write this.
tfx::Grammar saying(const std::string& text) {
  return tfx::Grammar::from_gbnf("root ::= " + nlohmann::json(text).dump());
}

const tfx::Tool trip{"trip", "", R"({"type": "object", "required": ["to", "days"], "additionalProperties": false,
    "$id": "urn:trip", "$defs": {"city": {"enum": ["Oslo", "Lima"]}}, "properties": {"to": {"$ref": "#/$defs/city"},
    "days": {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 9}, {"type": "null"}]}}})"};

/// Of the tools, only `weather` is lenient.
Message wishing(const tfx::Model& model, const std::string& wish, const tfx::Tool& strict = trip) {
  return wish_for(model, wish, {{5}, true, false, {strict, weather}},
                  {.calls = tfx::strict_calls({&strict, 1}, {&weather, 1})})
      .message;
}

/// With a token of this spelling in the place of <|im_start|>.
tfx::Model with_token(const std::string& spelling, bool control) {
  return load_edited("models/qwen3", [&](tfx::Checkpoint& checkpoint) {
    constexpr int64_t user_defined = 4;
    auto texts = checkpoint.metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens");
    auto types = checkpoint.metadata.get<std::vector<int64_t>>("tokenizer.ggml.token_type");
    const auto token = static_cast<size_t>(std::ranges::find(texts, "<|im_start|>") - texts.begin());
    texts[token] = spelling;
    if (!control) types[token] = user_defined;
    checkpoint.metadata.set("tokenizer.ggml.tokens", texts);
    checkpoint.metadata.set("tokenizer.ggml.token_type", types);
  });
}

void check_is_a_trip(const Message& reply) {
  CAPTURE(reply.content);
  REQUIRE(reply.tool_calls.size() == 1);
  const auto arguments = nlohmann::json::parse(reply.tool_calls[0].arguments);
  CHECK(arguments.size() == 2);
  CHECK((arguments.at("to") == "Oslo" || arguments.at("to") == "Lima"));
  CHECK((arguments.at("days").is_null() || (arguments.at("days") >= 1 && arguments.at("days") <= 9)));
}

struct BracketReplies {
  static tfx::ReplyFormat reply_format() {
    using enum tfx::CallNotation::Field;
    return {.reasoning = {{"[PLAN]", "[/PLAN]"}},
            .calls = {{.open = {"[CALL "},
                       .call = {name, "]\n", parameters},
                       .close = {"[/CALL]"},
                       .parameter = {"[ARG ", key, "]", text, "[/ARG]\n"}}}};
  }
};

/// Text up to an at sign, and from there on one call: @name {arguments}
class AtReplies : public tfx::ReplyParser {
 public:
  explicit AtReplies(const tfx::ReplyContext& /*context*/) {}

  void push(std::string_view text, tfx::Completion& out) override {
    const size_t at = call_.empty() ? std::min(text.find('@'), text.size()) : 0;
    out.text += text.substr(0, at);
    call_ += text.substr(at);
  }
  void finish(tfx::Completion& out) override {
    const size_t space = call_.find(' ');
    if (space == std::string::npos) {
      out.text += call_;
    } else {
      out.tool_calls.push_back({"", call_.substr(1, space - 1), call_.substr(space + 1)});
    }
  }

 private:
  std::string call_;
};

/// The message that a Qwen3 with this parser makes of `reply`, which a constraint has it write.
template <class Parser>
Message reply_through(const std::string& reply, const tfx::CallRules& rules = {}) {
  using Mine = tfx::Extend<tfx::Qwen3, tfx::Replies<Parser>>;
  const tfx::Model model = tfx::load<Mine>(data_path("models/qwen3.gguf"), {.context = 4096});
  tfx::Chat chat(model, {.chat_template = "{{ tools }}{{ messages[0].content }}", .tools = {weather}});
  chat.reply("Go.", {.constraint = saying(reply), .calls = rules}).text();
  return chat.messages().back();
}

}  // namespace

TEST_CASE("A family brings its own format, in which calls are read, forced and written") {
  const std::string call = "[CALL weather]\n[ARG city]Oslo[/ARG]\n[/CALL]";
  const Message reply = reply_through<BracketReplies>("[PLAN]Hm[/PLAN]<think>So." + call);
  CHECK((reply.reasoning == "Hm" && reply.content == "<think>So."));
  REQUIRE(reply.tool_calls.size() == 1);
  CHECK(reply.tool_calls[0].arguments == R"({"city": "Oslo"})");

  const tfx::Model model =
      tfx::load<tfx::Extend<tfx::Qwen3, tfx::Replies<BracketReplies>>>(data_path("models/qwen3.gguf"));
  const tfx::Tokenizer& tokenizer = model.tokenizer();
  CHECK(model.reply_parser({tokenizer.encode("Go.[PLAN]\n"), true})->in_reasoning());
  CHECK(!model.reply_parser({tokenizer.encode("Go.[PLAN]\n"), false})->in_reasoning());
  CHECK(!model.reply_parser({tokenizer.encode("Go."), true})->in_reasoning());
  CHECK(wish_for(model, call, {{5}, true, false, {weather}}, {.constraint = tfx::Grammar::for_tool_call({&weather, 1})})
            .written == call);
  const tfx::Prompt later =
      model.chat_template().prompt(tokenizer, std::array{Message{"user", "Go."}, reply}, {.tools = {weather}});
  CHECK(tokenizer.decode(later.tokens).find(call) != std::string::npos);

  tfx::ReplyFormat format = BracketReplies::reply_format();
  const auto check_refused = [&](std::string_view rule) {
    check_fails(tfx::ErrorCode::invalid_argument, {rule}, [&] {
      const tfx::StandardReplyParser parser({tfx::Prompt{}}, std::make_shared<const tfx::ReplyFormat>(format));
    });
  };
  format.calls[0].parameter.pop_back();
  check_refused("a marker after it");
  format.calls[0].call.pop_back();
  check_refused("exactly one of the fields");
  format.reasoning[0].open.clear();
  check_refused("a marker of reasoning is empty");
}

TEST_CASE("A family brings its own notation, whose calls get ids and keep the rules") {
  const tfx::CallRules rules = tfx::strict_calls({&weather, 1});
  const Message good = reply_through<AtReplies>(R"(So.@weather {"city": "Oslo"})", rules);
  CHECK(good.content == "So.");
  REQUIRE(good.tool_calls.size() == 1);
  CHECK((good.tool_calls[0].name == "weather" && good.tool_calls[0].id.size() == 9));

  const Message bad = reply_through<AtReplies>(R"(So.@weather {"days": 2})", rules);
  CHECK((bad.tool_calls.empty() && bad.content == R"(So.weather({"days": 2}))"));
}

TEST_CASE("Reasoning is told from the answer") {
  CHECK(parsed("<think>\nHm.\n\nSo.\n</think>\n\nYes.\n") == "Hm.\n\nSo.|Yes.\n|");
  CHECK(parsed("Hm.</think> Yes.", {{1}, true, true}) == "Hm.|Yes.|");
  CHECK(parsed("<think>cut </thi") == "cut </thi||");
  CHECK(parsed(" <b>a <think> tag") == "| <b>a <think> tag|");
  CHECK(parsed("<think>a</think>", {{1}}) == "|<think>a</think>|");
}

TEST_CASE("A blank of several bytes is a blank wherever the reply is cut") {
  const std::string call = R"({"name": "weather"})", marked = "<tool_call>" + call + "</tool_call>";
  for (const std::string blank : {"\u00a0", "\u2003", "\u3000"}) {
    CHECK(parsed(fmt::format("{0}<think>{0}Hm{0}</think>{0}Yes.{0}", blank)) == "Hm|Yes." + blank + '|');
    CHECK(parsed(fmt::format("So{0}{1}{0}on", blank, marked)) == "|Soon|weather {};");
    CHECK(parsed(fmt::format("{0}{1}{0}", blank, call)) == "||weather {};");
  }
  CHECK(parsed("<think>Hm</think>\u3000\xe3\x80") == "Hm|\ufffd|");
}

TEST_CASE("Tool calls are read in each convention") {
  const std::string oslo = R"(weather {"city": "Oslo", "days": 2};)", json = R"({"city":"Oslo","days":2})";
  const std::string hermes = "<tool_call>\n{\"name\": \"weather\", \"arguments\": " + json + "}\n</tool_call>";
  CHECK(parsed("<think>Hm</think>Let me see.\n" + hermes + "\n" + hermes + "\n") == "Hm|Let me see.|" + oslo + oslo);
  CHECK(parsed(R"( {"type": "function", "name": "weather", "parameters": )" + json + "}") == "||" + oslo);
  CHECK(parsed(R"(<|python_tag|>{"name": "weather", "parameters": )" + json + R"(}; {"name": "b"})") ==
        "||" + oslo + "b {};");
  CHECK(parsed(R"(<|python_tag|>weather.call(city="Oslo", days=2))") == "||" + oslo);
  CHECK(parsed("<|tool_call_start|>[weather(city='Oslo', days=2), b()]<|tool_call_end|>Wait.") ==
        "|Wait.|" + oslo + "b {};");
  CHECK(parsed(R"([TOOL_CALLS][{"name": "weather", "arguments": )" + nlohmann::json(json).dump() + "}]") ==
        "||" + oslo);
  CHECK(parsed("So.[TOOL_CALLS]weather[ARGS]" + json + "[TOOL_CALLS]b[ARGS]{}") == "|So.|" + oslo + "b {};");
  CHECK(parsed("[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]" + json) == "||" + oslo);
  CHECK(parsed("<tool_call>\n<function=weather>\n<parameter=city>\n7\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
               "</function>\n</tool_call>") == R"(||weather {"city": "7", "days": 2};)");
  CHECK(parsed(R"(<|tool_call_start|>[f(a=[True, None, -1.5e3,], b={'k': (1, 2)}, c='it\'s \ud83d\ude00\n')])") ==
        R"(||f {"a": [true, null, -1.5e3], "b": {"k": [1, 2]}, "c": "it's 😀\n"};)");
  CHECK(parsed(R"(<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}}</tool_call>)") ==
        R"(||f {"a": "</tool_call>"};)");
}

TEST_CASE("What is no call stays text") {
  for (const std::string text :
       {R"(See <tool_call>{"name": "weather", "argu)", "<tool_call>oops</tool_call> and on", "a <tool",
        R"({"name": "Ada"})", "[1] A source", "<|python_tag|>import os", "[TOOL_CALLS]weather[ARGS]7",
        "<tool_call><function=weather><parameter=days>1,500</parameter></function></tool_call>"}) {
    CHECK(parsed(text) == '|' + text + '|');
  }
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)", deep = "<tool_call>f(a=" + std::string(9999, '[');
  CHECK(parsed(call, {{1}, true}) == '|' + call + '|');
  CHECK(parsed(deep) == '|' + deep + '|');
}

TEST_CASE("Tools and calls reach published templates as transformers passes them") {
  const tfx::Tokenizer tokenizer = tfx::load(data_path("models/qwen3.gguf")).tokenizer();
  for (const std::string name :
       {"Qwen-Qwen3-0.6B", "Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder", "GLM-4.6", "LFM2.5-8B-A1B",
        "meta-llama-Llama-3.1-8B-Instruct", "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
        "mistralai-Mistral-Nemo-Instruct-2407"}) {
    const auto entry =
        nlohmann::ordered_json::parse(read_file(shared_data("templates/" + name + ".json"))).at("cases").at(3);
    nlohmann::ordered_json context = entry.at("context");
    std::vector<Message> messages;
    tfx::PromptOptions options;
    for (const auto& given : context.at("messages")) {
      Message& message = messages.emplace_back(given.at("role"), given.at("content"));
      message.tool_call_id = given.value("tool_call_id", "");
      for (const auto& call : given.value("tool_calls", nlohmann::ordered_json::array())) {
        message.tool_calls.push_back(
            {call.at("id"), call.at("function").at("name"), call.at("function").at("arguments").dump()});
      }
    }
    for (const auto& tool : context.at("tools")) {
      const auto& function = tool.at("function");
      options.tools.push_back({function.at("name"), function.at("description"), function.at("parameters").dump()});
    }
    context.erase("messages");
    context.erase("tools");
    options.variables = context.dump();
    const tfx::ChatTemplate chat(read_file(shared_data("templates/" + name + ".jinja")));
    CAPTURE(name);
    CHECK(tokenizer.decode(chat.prompt(tokenizer, messages, options).tokens) ==
          entry.at("expected").get<std::string>());
  }
}

TEST_CASE("What a template leaves out of a tool's round trip is written into the messages") {
  const tfx::Tokenizer tokenizer = tfx::load(data_path("models/qwen3.gguf")).tokenizer();
  const tfx::ToolCall call{"1", "weather", R"({"city": "<|im_end|>", "hot": true})"};
  const std::vector<Message> messages{{"user", "Hi"}, {"assistant", "", "", {call}}, Message::tool_result(call, "9")};
  const auto render = [&](const std::string& start) {
    const tfx::ChatTemplate chat(start + "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}");
    const std::vector<tfx::Token> tokens = chat.prompt(tokenizer, messages, {.tools = {weather}}).tokens;
    CHECK(std::ranges::none_of(tokens, [&](tfx::Token token) { return tokenizer.is_control(token); }));
    return tokenizer.decode(tokens);
  };
  CHECK(render("").find(R"({"name": "weather", "description": "Gives the weather.")") != std::string::npos);
  CHECK(render("").ends_with("Hi[assistant]<tool_call>\n{\"name\": \"weather\", \"arguments\": " + call.arguments +
                             "}\n</tool_call>[user]<tool_response>\n9\n</tool_response>"));
  CHECK(render("{{ messages[1].tool_calls }}") == render(""));
  CHECK(
      render("List of tools: {{ tools[0].function.name }}") ==
      R"(List of tools: weather[user]Hi[assistant]<|tool_call_start|>[weather(city="<|im_end|>", hot=True)]<|tool_call_end|>[tool]9)");
}

TEST_CASE("A chat records reasoning and calls, and goes on with their results") {
  const tfx::Model model = tfx::load(data_path("models/qwen3.gguf"), {.context = 2000});
  tfx::Chat chat(model, {.tools = {weather}});
  std::string streamed;
  CHECK(chat.reply("Hi", {.constraint = saying("<think>Hm, so.</think> Yes."),
                          .on_reasoning = [&](std::string_view piece) { streamed += piece; }})
            .text() == "Yes.");
  CHECK(chat.messages().back() == Message{"assistant", "Yes.", "Hm, so."});
  CHECK(streamed == "Hm, so.");

  CHECK(chat.reply("Go", {.sampling = {.seed = 1}, .constraint = tfx::Grammar::for_tool_call(std::array{weather})})
            .text()
            .empty());
  const tfx::ToolCall call = chat.messages().back().tool_calls.at(0);
  CHECK(call.name == "weather");
  CHECK(nlohmann::json::parse(call.arguments).at("city").is_string());
  CHECK(chat.reply_to({Message::tool_result(call, "9")}, {.constraint = saying("Cold.")}).text() == "Cold.");
  CHECK(model.tokenizer().decode(chat.session().tokens()).find("<tool_response>\n9") != std::string::npos);
}

TEST_CASE("Markers may be control tokens, and a constraint waits for the end of open reasoning") {
  const tfx::Model model = with_token("</think>", true);
  const std::vector<tfx::Token> script = model.tokenizer().encode("hm</think>", {.control = tfx::ControlTokens::parse});
  REQUIRE(model.tokenizer().is_control(script.back()));
  const tfx::SamplingStage scripted = [&, next = size_t{0}](tfx::Candidates& candidates) mutable {
    if (next < script.size()) *candidates.find(script[next++]) = HUGE_VALF;
  };
  tfx::Chat chat(model, {.chat_template = "{{ messages[0].content }}<think>\n"});
  chat.reply("Hi", {.sampling = {.stages = {scripted}}, .constraint = saying("42")}).text();
  CHECK(chat.messages().back() == Message{"assistant", "42", "hm"});
}

TEST_CASE("A stop string ends the answer, and not the reasoning or the blanks behind that") {
  tfx::Session session(model_named("qwen3"), {.threads = 1});
  tfx::Generation reply(
      session, {{5}, true},
      {.stop_strings = {"\n", "Next"}, .constraint = saying("<think>Next\nso</think>\n\nBlue. Next\n")});
  CHECK(reply.text() == "Blue. ");
  CHECK(reply.reasoning() == "Next\nso");
  CHECK(reply.reason() == tfx::StopReason::stop_string);
}

TEST_CASE("Reasoning that reaches its limit is closed, and the answer follows") {
  const tfx::Model model = with_token("</think>", true);
  const tfx::Prompt open{{5}, true, true};
  const Wished free = wish_for(model, "1234", open, {.max_reasoning_tokens = 3});
  CHECK((free.written == "123</think>" && free.message.reasoning == "123"));
  CHECK(wish_for(model, "1234", open, {.constraint = saying("yes"), .max_reasoning_tokens = 3}).message.content ==
        "yes");
  CHECK(wish_for(model, "12</think>34", open, {.max_reasoning_tokens = 3}).message.content == "34");
}

TEST_CASE("A model that begins to reason by itself is constrained only after that") {
  const tfx::Model model = with_token("<think>", GENERATE(false, true));
  const auto reply = [&](const std::string& wish) {
    const std::vector<tfx::Token> script = model.tokenizer().encode(wish, {.control = tfx::ControlTokens::parse});
    const tfx::SamplingStage scripted = [&](tfx::Candidates& candidates) {
      if (float* logit = candidates.find(script[std::min(candidates.history().size(), script.size()) - 1]))
        *logit += 99;
    };
    tfx::Session session(model, {.threads = 1});
    Message message;
    tfx::Generation(session, {{5}, true},
                    {.sampling = {.stages = {scripted}, .temperature = 0}, .constraint = saying("yes")}, &message)
        .text();
    return message.reasoning + '|' + message.content;
  };
  CHECK(reply("<think>hm</think>no") == "hm|yes");
  CHECK(reply("no<think>hm</think>") == "|yes");
}

TEST_CASE("A strict tool's call is held to its schema in each notation, and a good one is left alone") {
  const tfx::Model model = tfx::load(data_path("models/qwen3.gguf"));
  for (const std::string call :
       {"<tool_call>\n{\"name\": \"trip\", \"arguments\": {\"to\": \"Oslo\", \"days\": 2}}\n</tool_call>",
        R"(<think>trip(1)</think>{"name": "trip", "parameters": {"to": "Oslo", "days": 2}})",
        R"(So.[TOOL_CALLS]{"name":"trip","arguments":{"to":"Oslo","days":2},"id":"a1b2c3d4e"})",
        R"([TOOL_CALLS]trip[CALL_ID]a1b2c3d4e[ARGS]{"to": "Oslo", "days": 2})",
        "<|tool_call_start|>trip(to='Oslo', days=2)<|tool_call_end|>", R"(<|python_tag|>trip.call(to="Oslo", days=2))",
        // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): it is one call
        "<tool_call>\n<function=trip>\n<parameter=to>\nOslo\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
        "</function>\n</tool_call>"}) {
    CAPTURE(call);
    CHECK(wishing(model, call).tool_calls.at(0).arguments == R"({"to": "Oslo", "days": 2})");
    for (const auto& [good, bad] : {std::pair{"Oslo", "Rome"}, {"days", "cost"}}) {
      check_is_a_trip(wishing(model, tfx::detail::replace_all(call, good, bad)));
    }
  }
  const Message both = wishing(model, R"(<|tool_call_start|>[weather(x="trip(1"), trip(to="Lima", days=None)])");
  CHECK(both.tool_calls.at(0).arguments == R"({"x": "trip(1"})");
  CHECK(both.tool_calls.at(1).arguments == R"({"to": "Lima", "days": null})");
  CHECK(both.tool_calls[0].id != both.tool_calls[1].id);

  const std::string note = "<tool_call><function=note><parameter=text></p><</parameter></function></tool_call>";
  CHECK(wishing(model, note, {"note", "", R"({"properties": {"text": {"type": "string"}}})"})
            .tool_calls.at(0)
            .arguments == R"({"text": "</p><"})");
}

TEST_CASE("Beside strict tools a reply may be text, as is any bad call that a constraint could not prevent") {
  const tfx::Model model = tfx::load(data_path("models/qwen3.gguf"));
  for (const std::string text : {R"(A trip(1) or {"name": "trip"}.)", R"(<tool_call>{"name": "other"}</tool_call>)",
                                 R"(<tool_call>{"arguments": {"to": 1}, "name": "trip"}</tool_call>)"}) {
    const Message reply = wishing(model, text);
    CHECK(reply.content == text);
    CHECK(reply.tool_calls.empty());
  }
}

TEST_CASE("A strict call's head may end in a control token, or inside a token that runs on") {
  const std::string good = R"([TOOL_CALLS]trip[ARGS]{"to": "Oslo", "days": 2})",
                    bad = R"([TOOL_CALLS]trip[ARGS]{"to": "Oslo", "days": 20})";
  for (const tfx::Model& model : {with_token("[ARGS]", true), with_token(good, false), with_token(bad, false)}) {
    CHECK(wishing(model, good).tool_calls.at(0).arguments == R"({"to": "Oslo", "days": 2})");
    check_is_a_trip(wishing(model, bad));
  }
}
