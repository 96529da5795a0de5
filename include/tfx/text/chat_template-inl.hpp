#pragma once

#include "tfx/text/calls/known_formats.hpp"
#include "tfx/text/chat/template_markers.hpp"
#include "tfx/text/chat/template_probe.hpp"
#include "tfx/text/chat_template.hpp"
#include "tfx/text/jinja/interpreter.hpp"

namespace tfx {
namespace detail::jinja {

inline Pairs as_variables(const Value& json) {
  if (!json.is<Pairs>()) throw Error(ErrorCode::invalid_argument, "a template's variables must be a JSON object");
  return *json.as<Pairs>();
}

inline std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return local;
}

/// A parsed template, with what has been learnt about it.
struct Template {
  Template(std::string_view text, const std::shared_ptr<const ReplyFormat>& given)
      : root(Parser(text).run()), source(text), format(given ? given : format_of_template(text)) {
    const auto mentions = [&](std::string_view word) { return text.find(word) != std::string_view::npos; };
    // One that lists no tools may still write calls and results, and is trusted with that if its notation is known.
    if (!mentions("tools")) support = {ToolPlace::text, format != nullptr, format != nullptr};
    support.writes_calls &= mentions("tool_calls");
    if (!format) format = standard_format();
    check_format(*format);
    support.notation = format->calls.data();
    if (mentions("image")) parts = probe_parts();
  }

  /// Returns the rendering of one user's message whose content is this JSON, or nothing if the template refuses it.
  std::string try_content(std::string_view content) const try {
    const std::string context = fmt::format(
        R"({{"messages": [{{"role": "user", "content": {}}}], "bos_token": "", "eos_token": ""}})", content);
    return Interpreter(as_variables(parse_json(context)), local_time()).render(root);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory) throw;
    return {};
  }

  /// The placeholder is what comes between two texts that have an image between them.
  PartSupport probe_parts() const {
    constexpr std::string_view before = "tfxbefore", after = "tfxafter";
    const std::string text = try_content(fmt::format(
        R"([{{"type": "text", "text": "{}"}}, {{"type": "image"}}, {{"type": "text", "text": "{}"}}])", before, after));
    const size_t begin = text.find(before), end = text.find(after, begin);
    if (end == std::string::npos) return {};
    const std::string placeholder = text.substr(begin + before.size(), end - begin - before.size());
    // Whitespace may belong to a template's way of joining parts, and quotes show that it has printed the list itself.
    if (placeholder.find_first_of(" \n'\"") != std::string::npos) return {};
    return {placeholder, try_content(fmt::format(R"("{}")", before)).find(before) == std::string::npos};
  }

  std::string render(Conversation& conversation, std::span<const Message> messages, std::span<const Tool> tools,
                     bool add_generation_prompt, const Pairs& further) const {
    const Value listed = conversation.tools(tools);
    const auto name = [](std::string_view text) { return Value(text); };
    Pairs variables{{name("messages"), conversation.messages(messages, listed)},
                    {name("add_generation_prompt"), add_generation_prompt},
                    {name("tools"), listed},
                    {name("documents"), Null{}}};
    variables.insert(variables.end(), further.begin(), further.end());
    return naming("the chat template", [&] { return Interpreter(variables, local_time()).render(root); });
  }

  Prompt prompt(const Tokenizer& tokenizer, const Markers& markers, std::span<const Message> messages,
                const PromptOptions& options, const Pairs& variables) const {
    const bool continues = options.continue_final_message, opens_turn = options.add_generation_prompt && !continues;
    // The word shows where the content ends, and keeps the template from trimming it.
    constexpr std::string_view cut = "tfxcontinueshere";
    History marked;
    if (continues) {
      if (messages.empty()) throw Error(ErrorCode::invalid_argument, "there is no message to continue");
      marked.assign(messages.begin(), messages.end());
      marked.back().content += cut;
      messages = marked;
    }
    if (source.find("<|tool_calls_section_begin|>") != std::string::npos) messages = marked = with_kimi_ids(messages);
    TemplateProbe probe(messages, options.tools, support);
    probe.run([&](std::span<const Message> stand_ins, std::span<const Tool> tools, const ToolSupport& offered) {
      Conversation conversation(tokenizer, markers, offered, parts);
      return render(conversation, stand_ins, tools, opens_turn, variables);
    });
    Conversation conversation(tokenizer, markers, probe.support(), parts);
    std::string text = render(conversation, probe.messages(), options.tools, opens_turn, variables);
    if (continues) {
      if (text.rfind(cut) == std::string::npos) {
        throw Error(ErrorCode::bad_template, "the chat template drops the message that is to be continued");
      }
      text.resize(text.rfind(cut));
    }
    Prompt made = conversation.encode(text);
    made.opens_reasoning = reasoning_opened_by(text, *format) != nullptr;
    // The start of a turn loses its leading space, which a continuation needs.
    made.opens_turn = !continues || made.opens_reasoning || !options.tools.empty();
    made.tools = options.tools;
    made.format = format;
    return made;
  }

  /// The markers are found at the first prompt. They do not depend on its tokenizer, which has nothing to escape in the
  /// samples.
  const TemplateMarkers& markers(const Tokenizer& tokenizer) const {
    const std::scoped_lock lock(mutex);
    if (!found_markers) found_markers.emplace(source, samples(tokenizer));
    return *found_markers;
  }

  TemplateSamples samples(const Tokenizer& tokenizer) const {
    const Pairs no_ends = as_variables(parse_json(R"({"bos_token": "", "eos_token": ""})"));
    const auto sample = [&](std::span<const Message> messages, std::span<const Tool> tools, bool opens_turn) {
      try {
        Conversation conversation(tokenizer, {}, {}, parts);
        return render(conversation, messages, tools, opens_turn, no_ends);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::out_of_memory) throw;
        return std::string();
      }
    };
    const std::string text(sample_text);
    const Message user{"user", text}, assistant{"assistant", text};
    const ToolCall call{text, text, fmt::format(R"({{"{0}": "{0}"}})", text)};
    const std::array tools{
        Tool{text, text,
             fmt::format(R"({{"type": "object", "properties": {{"{0}": {{"type": "string", "description": "{0}"}}}}}})",
                         text)}};
    const std::array turns{Message{"system", text}, user, assistant, user};
    const Message result = Message::tool_result(call, std::string(TemplateMarkers::answer));
    const std::array round_trip{Message{"user", std::string(TemplateMarkers::question)},
                                Message{"assistant", "", text, {call}}, result, result, assistant};
    TemplateSamples all{sample(turns, {}, true), sample(std::span(round_trip).first(2), tools, false),
                        sample(round_trip, tools, true)};
    if (all.turns.empty()) all.turns = sample(std::span(turns).subspan(1), {}, true);
    if (all.turns.empty()) all.turns = sample(std::span(turns).last(1), {}, true);
    if (all.turns.empty()) all.turns = sample(turns, std::array{Tool{"f"}}, true);
    if (all.result.empty()) all.result = sample(std::span(round_trip).first(3), tools, true);
    return all;
  }

  Node root;
  std::string source;
  std::shared_ptr<const ReplyFormat> format;
  ToolSupport support;
  PartSupport parts;
  mutable std::mutex mutex;
  mutable std::optional<TemplateMarkers> found_markers;
};

}  // namespace detail::jinja

TFX_INLINE ChatTemplate::ChatTemplate(std::string_view source, std::string_view source_for_tools,
                                      const std::shared_ptr<const ReplyFormat>& format) {
  detail::naming("the chat template", [&] {
    plain_ = std::make_shared<detail::jinja::Template>(source, format);
    for_tools_ =
        source_for_tools.empty() ? plain_ : std::make_shared<detail::jinja::Template>(source_for_tools, format);
  });
}

TFX_INLINE std::string ChatTemplate::render(std::string_view context_json, std::optional<std::tm> now) const try {
  namespace jinja = detail::jinja;
  const jinja::Pairs variables = jinja::as_variables(jinja::parse_json(context_json));
  return jinja::Interpreter(variables, now ? *now : jinja::local_time()).render(plain_->root);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Prompt ChatTemplate::prompt(const Tokenizer& tokenizer, std::span<const Message> messages,
                                       const PromptOptions& options) const try {
  namespace jinja = detail::jinja;
  const jinja::Template& chosen = options.tools.empty() ? *plain_ : *for_tools_;
  const detail::Markers markers = chosen.markers(tokenizer).for_tokenizer(detail::TokenizerAccess::of(tokenizer));
  jinja::Pairs variables;
  if (const auto bos = tokenizer.bos()) variables.emplace_back(std::string("bos_token"), tokenizer.piece(*bos));
  if (const auto eos = tokenizer.eos()) variables.emplace_back(std::string("eos_token"), tokenizer.piece(*eos));
  std::ranges::copy(jinja::as_variables(jinja::Conversation(tokenizer, markers, {}).json(options.variables)),
                    std::back_inserter(variables));

  const auto prompt_of = [&](std::span<const Message> history) {
    return chosen.prompt(tokenizer, markers, history, options, variables);
  };
  try {
    return prompt_of(messages);
  } catch (const jinja::DroppedText&) {
    throw;  // A repair would only hide the loss.
  } catch (const Error& refusal) {
    if (refusal.code() != ErrorCode::bad_template) throw;
    std::optional<Prompt> prompt;
    detail::try_repairs(messages, [&](const detail::History& history) {
      try {
        prompt = prompt_of(history);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::bad_template) throw;
      }
      return prompt.has_value();
    });
    if (!prompt) throw;
    return *std::move(prompt);
  }
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
