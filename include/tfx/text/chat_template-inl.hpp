#pragma once

#include "tfx/core/function_ref.hpp"
#include "tfx/io/json_file.hpp"
#include "tfx/text/chat_template.hpp"
#include "tfx/text/jinja/interpreter.hpp"

namespace tfx {
namespace detail::jinja {

using TextFilter = FunctionRef<std::string(std::string_view)>;

inline Value from_json(const nlohmann::ordered_json& json, const TextFilter& filter) {
  if (json.is_string()) return filter(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_null()) return Null{};
  List items;
  Pairs pairs;
  for (const auto& [key, value] : json.items()) {
    if (json.is_array()) {
      items.push_back(from_json(value, filter));
    } else {
      pairs.emplace_back(filter(key), from_json(value, filter));
    }
  }
  return json.is_array() ? Value(std::move(items)) : Value(std::move(pairs));
}

inline Pairs parse_variables(std::string_view text, const TextFilter& filter) {
  return with_json<nlohmann::ordered_json>(text, ErrorCode::invalid_argument, [&](const nlohmann::ordered_json& json) {
    if (!json.is_object()) throw Error(ErrorCode::invalid_argument, "a template's variables must be a JSON object");
    const Value variables = from_json(json, filter);
    return *variables.as<Pairs>();
  });
}

inline std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return local;
}

}  // namespace detail::jinja

TFX_INLINE ChatTemplate::ChatTemplate(std::string_view source)
    : root_(detail::naming("the chat template", [&] {
        return std::make_shared<detail::jinja::Node>(detail::jinja::Parser(source).run());
      })) {}

TFX_INLINE std::string ChatTemplate::render(std::string_view context_json, std::optional<std::tm> now) const {
  namespace jinja = detail::jinja;
  const jinja::Pairs variables =
      jinja::parse_variables(context_json, [](std::string_view text) { return std::string(text); });
  return jinja::Interpreter(variables, now ? *now : jinja::local_time()).render(*root_);
}

TFX_INLINE std::vector<Token> ChatTemplate::prompt(const Tokenizer& tokenizer, std::span<const Message> messages,
                                                   const PromptOptions& options) const {
  namespace jinja = detail::jinja;
  const auto escape = [&](std::string_view text) { return tokenizer.escape(text); };
  const auto name = [](std::string_view text) { return jinja::Value(text); };
  jinja::List turns;
  for (const Message& message : messages) {
    turns.emplace_back(jinja::Pairs{{name("role"), escape(message.role)}, {name("content"), escape(message.content)}});
  }
  jinja::Pairs variables{{name("messages"), std::move(turns)},
                         {name("add_generation_prompt"), options.add_generation_prompt},
                         {name("tools"), jinja::Null{}},
                         {name("documents"), jinja::Null{}}};
  if (const auto bos = tokenizer.bos()) variables.emplace_back(name("bos_token"), tokenizer.piece(*bos));
  if (const auto eos = tokenizer.eos()) variables.emplace_back(name("eos_token"), tokenizer.piece(*eos));
  std::ranges::copy(jinja::parse_variables(options.variables, escape), std::back_inserter(variables));

  const std::string text = detail::naming(
      "the chat template", [&] { return jinja::Interpreter(variables, jinja::local_time()).render(*root_); });
  return tokenizer.encode(text, {.add_bos = true, .control = ControlTokens::parse_unescaped});
}

}  // namespace tfx
