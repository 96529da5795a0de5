// Tokens, templates, sampling and generating.

#include <tfx/runtime/scheduler.hpp>
#include <tfx/text/grammar.hpp>

#include "check.hpp"

namespace {

using Reason = tfx::StopReason;

[[maybe_unused]] constexpr std::array reasons{Reason::none,   Reason::end_token,    Reason::stop_string,
                                              Reason::length, Reason::context_full, Reason::cancelled};

struct Silence : tfx::Guide {
  tfx::TokenMask allowed() override { return {}; }
  void accept(tfx::Token /*token*/) override {}
};

void check_tokens(const tfx::Model& model) {
  const tfx::Tokenizer tokenizer(tfx::open_checkpoint(data / "models/qwen3.gguf").metadata);
  const std::string text = "é<|im_end|>";
  const std::vector<tfx::Token> plain = tokenizer.encode(text, {.control = tfx::ControlTokens::as_text});
  const tfx::EncodeOptions parsing{.add_bos = false, .control = tfx::ControlTokens::parse, .add_eos = false};
  const tfx::Token end = tokenizer.encode(text, parsing).back();
  check(tokenizer.decode(plain) == text && tokenizer.is_control(end) && tokenizer.is_end(end));
  check(tokenizer.escape("plain") == "plain");
  check(tokenizer.piece(end) == "<|im_end|>" && tokenizer.size() == model.tokenizer().size());
  check(tokenizer.eos() && tokenizer.bos() == model.tokenizer().bos());
  tfx::TextStream stream(tokenizer, true);
  std::string streamed;
  for (const tfx::Token token : plain) streamed += stream.push(token);
  check(streamed == text && stream.flush().empty());

  check(tfx::ChatTemplate("{{ a + 1 }}", "").render(R"({"a": 1})", std::tm{}) == "2" && model.has_chat_template());
  const tfx::Tool tool{.name = "f", .description = "Does.", .parameters = R"({"type": "object"})"};
  const tfx::ToolCall call{.id = "1", .name = "f", .arguments = "{}"};
  const std::vector<tfx::Message> messages{{"user", "Hi"},
                                           {.role = "assistant",
                                            .content = "",
                                            .reasoning = "Hm",
                                            .tool_calls = {call},
                                            .tool_call_id = "",
                                            .attachments = {}},
                                           tfx::Message::tool_result(call, "7")};
  const tfx::PromptOptions options{.add_generation_prompt = true, .variables = "{}", .tools = {tool}};
  const tfx::Prompt prompt = model.chat_template().prompt(tokenizer, messages, options);
  check(!prompt.tokens.empty());
  check(tokenizer.decode(prompt.tokens).find("Hi") != std::string::npos && messages[0] != messages[1]);
  check(tfx::Grammar::from_json_schema(R"({"enum": [1]})").matches("1"));
  check(!tfx::Grammar::for_tool_call(options.tools, "").matches("text"));
}

void check_sampling() {
  const std::vector<float> logits{1, 4, 3, 2};
  const std::vector<tfx::Token> history{1};
  const tfx::SamplingStage own = [](tfx::Candidates& candidates) {
    *candidates.find(candidates.history()[0]) = -HUGE_VALF;
    candidates.drop_if([](const tfx::Candidates::Entry& entry) { return entry.token == 2 && entry.logit == 3; });
    check(!candidates.all().empty() && candidates.keep_best(2)[0].token == 3);
  };
  namespace stage = tfx::stage;
  tfx::Sampler staged(tfx::Sampling::only({own, stage::bias({{0, 0.5F}}), stage::penalties(4, 1, 0, 0), stage::top_k(2),
                                           stage::top_p(1), stage::min_p(0), stage::temperature(0)}));
  check(staged.sample(logits, history) == 3);
  const tfx::Sampling settings{.stages = {},
                               .penalty_window = 4,
                               .repeat_penalty = 1,
                               .frequency_penalty = 0,
                               .presence_penalty = 9,
                               .top_k = 1,
                               .top_p = 1,
                               .min_p = 0,
                               .temperature = 1,
                               .seed = 1};
  const std::array<uint64_t, 1> first_two{0b11};
  check(tfx::Sampler(settings).sample(logits, history, first_two) == 0);
  const tfx::Logprobs odds = tfx::Logprobs::of(logits, 2, 1);
  const tfx::Logprobs::Entry best = odds.best.at(0);
  check(best.token == 1 && std::abs(best.logprob - odds.chosen.logprob - 1) < 1e-5F);
}

void check_generating(const tfx::Model& model) {
  tfx::GenerateOptions options{.max_tokens = 20,
                               .sampling = tfx::Sampling::greedy(),
                               .stop_strings = {"!"},
                               .constraint = tfx::Grammar::from_gbnf(R"(root ::= "yes!no")"),
                               .logprobs = 1,
                               .control = {},
                               .on_reasoning = [](std::string_view) {},
                               .drafter = {},
                               .max_draft = 2};
  tfx::Scheduler scheduler(model, tfx::SchedulerOptions{.slots = 2, .max_waiting = 2, .chunk = 4, .session = {}});
  tfx::Job job = scheduler.submit({{1, 2, 3}}, options);
  const tfx::Completion result = job.result();
  job.cancel();
  check(result.text == "yes" && result.reason == Reason::stop_string && result.reasoning.empty() &&
        result.tool_calls.empty());
  check(result.prompt_tokens == 3 && result.reused_tokens == 0 && result.generated_tokens == result.logprobs.size());
  check(job.next(std::chrono::milliseconds(1)).empty());

  tfx::Chat chat(model, tfx::ChatOptions{.system = "Be brief.",
                                         .chat_template = "",
                                         .variables = "{}",
                                         .tools = {},
                                         .drop_turns_for = 9,
                                         .session = {}});
  options.drafter = tfx::PromptLookup{.shortest = 1, .longest = 4};
  std::string text;
  for (const std::string_view piece : chat.reply("Hi", options)) text += piece;
  check(text == "yes" && chat.messages().back().content == text);
  options.drafter = tfx::Drafter(tfx::DraftModel(model, model, {}, 0.5F));
  tfx::Chat fork = chat.fork();
  tfx::Generation answer = fork.reply_to({{"user", "So?"}}, options);
  text = answer.next();
  check(text + answer.text() == "yes" && answer.reason() == Reason::stop_string && answer.reasoning().empty());
  check(answer.tool_calls().empty() && answer.logprobs().size() == answer.generated_tokens());
  check(answer.reused_tokens() < answer.prompt_tokens() && answer.accepted_tokens() <= answer.drafted_tokens());

  const tfx::Constraint silence = [](const tfx::Tokenizer&) { return std::make_unique<Silence>(); };
  check(tfx::generate(chat.session(), "Hi", {.constraint = silence}).text().empty());
  check(tfx::Generation(chat.session(), std::array{1, 2}, options).text() == "yes");
  tfx::Message transcript{"assistant", ""};
  tfx::Generation(chat.session(), tfx::Prompt{{1, 2}}, options, &transcript).text();
  check(transcript.content == "yes");
}

}  // namespace

void check_text() {
  const tfx::Model model = tfx::load(data / "models/qwen3.gguf");
  check_tokens(model);
  check_sampling();
  check_generating(model);
}
