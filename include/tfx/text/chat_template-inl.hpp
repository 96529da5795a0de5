#pragma once

#include "tfx/text/chat_template.hpp"
#include "tfx/text/conversation.hpp"
#include "tfx/text/jinja/interpreter.hpp"

namespace tfx {
namespace detail::jinja {

struct Template {
  explicit Template(std::string_view source) : root(Parser(source).run()), support(source) {}

  Node root;
  ToolSupport support;
};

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

}  // namespace detail::jinja

TFX_INLINE ChatTemplate::ChatTemplate(std::string_view source, std::string_view source_for_tools) {
  detail::naming("the chat template", [&] {
    plain_ = std::make_shared<detail::jinja::Template>(source);
    for_tools_ = source_for_tools.empty() ? plain_ : std::make_shared<detail::jinja::Template>(source_for_tools);
  });
}

TFX_INLINE std::string ChatTemplate::render(std::string_view context_json, std::optional<std::tm> now) const try {
  namespace jinja = detail::jinja;
  const jinja::Pairs variables = jinja::as_variables(jinja::parse_json(context_json));
  return jinja::Interpreter(variables, now ? *now : jinja::local_time()).render(plain_->root);
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

TFX_INLINE Prompt ChatTemplate::prompt(const Tokenizer& tokenizer, std::span<const Message> messages,
                                       const PromptOptions& options) const try {
  namespace jinja = detail::jinja;
  const jinja::Template& chosen = options.tools.empty() ? *plain_ : *for_tools_;
  jinja::Conversation conversation(tokenizer, chosen.support);
  const jinja::Value tools = conversation.tools(options.tools);
  const auto name = [](std::string_view text) { return jinja::Value(text); };
  jinja::Pairs variables{{name("messages"), conversation.messages(messages, tools)},
                         {name("add_generation_prompt"), options.add_generation_prompt},
                         {name("tools"), tools},
                         {name("documents"), jinja::Null{}}};
  if (const auto bos = tokenizer.bos()) variables.emplace_back(name("bos_token"), tokenizer.piece(*bos));
  if (const auto eos = tokenizer.eos()) variables.emplace_back(name("eos_token"), tokenizer.piece(*eos));
  std::ranges::copy(jinja::as_variables(conversation.json(options.variables)), std::back_inserter(variables));

  const std::string text = detail::naming(
      "the chat template", [&] { return jinja::Interpreter(variables, jinja::local_time()).render(chosen.root); });
  Prompt prompt = conversation.encode(text);
  prompt.opens_turn = true;
  prompt.opens_reasoning = detail::strip_right(text).ends_with("<think>");
  prompt.tools = options.tools;
  return prompt;
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

}  // namespace tfx
