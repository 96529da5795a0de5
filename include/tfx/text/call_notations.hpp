#pragma once

// The notations of tool calls that published models use.

#include "tfx/text/reply_format.hpp"

namespace tfx::notation {

/// Short names for writing a `CallNotation`.
using enum CallNotation::Field;
/// A piece of a pattern.
using Part = CallNotation::Part;

/// Hermes, Qwen, SmolLM3 and Granite 4. Models without a notation of their own are taught this one.
inline CallNotation hermes() { return {.open = {"<tool_call>\n"}, .call = {object}, .close = {"\n</tool_call>"}}; }

/// Qwen3-Coder, Qwen3.5 and Nemotron 3.
inline CallNotation qwen_coder() {
  return {.open = {"<tool_call>\n"},
          .call = {"<function=", name, ">\n", parameters, "</function>"},
          .close = {"\n</tool_call>"},
          .parameter = {"<parameter=", key, ">\n", text, "\n</parameter>\n"}};
}

/// GLM-4.5 and later.
inline CallNotation glm() {
  return {.open = {"<tool_call>"},
          .call = {name, "\n", parameters},
          .close = {"</tool_call>"},
          .parameter = {"<arg_key>", key, "</arg_key>\n<arg_value>", text, "</arg_value>\n"}};
}

/// DeepSeek V3.1.
inline CallNotation deepseek() {
  return {.open = {"<｜tool▁calls▁begin｜>"},
          .call = {"<｜tool▁call▁begin｜>", name, "<｜tool▁sep｜>", arguments, "<｜tool▁call▁end｜>"},
          .separator = {""},
          .close = {"<｜tool▁calls▁end｜>"}};
}

/// DeepSeek V3 and R1.
inline CallNotation deepseek_fenced() {
  return {.open = {"<｜tool▁calls▁begin｜>"},
          .call = {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>", name, "\n```json\n", arguments,
                   "\n```<｜tool▁call▁end｜>"},
          .separator = {"\n"},
          .close = {"<｜tool▁calls▁end｜>"}};
}

/// Calls as `invoke` elements inside `group`. Each tag's name begins with `prefix`.
inline CallNotation invoke_elements(const std::string& group, const std::string& prefix) {
  return {.open = {'<' + group + ">\n"},
          .call = {'<' + prefix + "invoke name=\"", name, "\">\n", parameters, "</" + prefix + "invoke>"},
          .separator = {"\n"},
          .close = {"\n</" + group + '>'},
          .parameter = {'<' + prefix + "parameter name=\"", key, "\">", text, "</" + prefix + "parameter>\n"}};
}

/// DeepSeek V3.2 calls its group "function_calls", and V4 "tool_calls".
inline CallNotation dsml(const std::string& group) {
  CallNotation made = invoke_elements("｜DSML｜" + group, "｜DSML｜");
  made.parameter.insert(made.parameter.begin() + 2, {"\" string=\"", is_string});
  return made;
}

/// MiniMax M2.
inline CallNotation minimax() { return invoke_elements("minimax:tool_call", ""); }

/// Muse Glimmer, whose message is addressed to the tool.
inline CallNotation muse() {
  CallNotation made = invoke_elements("atem:function_calls", "atem:");
  made.open.insert(made.open.begin(), {" to=", name, "<|message|>"});
  return made;
}

/// A JSON list of calls between two markers.
inline CallNotation object_list(const std::string& open, const std::string& close) {
  return {.open = {open, Part::optional("[")},
          .call = {object},
          .separator = {", "},
          .close = {Part::optional("]"), Part::optional(close)}};
}

/// Mistral Nemo, and the models before it.
inline CallNotation mistral_list() { return object_list("[TOOL_CALLS]", ""); }

/// Mistral Small 3.2.
inline CallNotation mistral_with_id() {
  return {.open = {"[TOOL_CALLS]"}, .call = {name, "[CALL_ID]", id, "[ARGS]", arguments}};
}

/// Devstral, Magistral and Ministral 3.
inline CallNotation mistral() { return {.open = {"[TOOL_CALLS]"}, .call = {name, "[ARGS]", arguments}}; }

/// Phi-4-mini.
inline CallNotation phi4() { return object_list("<|tool_call|>", "<|/tool_call|>"); }

/// Llama 3 and 4, whose calls have no marker.
inline CallNotation llama() {
  return {
      .call = {object}, .separator = {"; "}, .arguments_key = "parameters", .only_offered = true, .only_first = true};
}

/// Calls as Python writes them, f(x=1), between these patterns.
inline CallNotation python(CallNotation::Pattern open, CallNotation::Pattern close) {
  return {.open = std::move(open),
          .call = {name, "(", parameters, ")"},
          .separator = {", "},
          .close = std::move(close),
          .parameter = {key, "=", value},
          .parameter_separator = {", "}};
}

/// Llama 3.2 and 4, when they are asked for a Python list.
inline CallNotation python_list() {
  CallNotation made = python({"["}, {"]"});
  made.only_offered = made.only_first = true;
  return made;
}

/// LFM2.
inline CallNotation lfm2() {
  return python({"<|tool_call_start|>", Part::optional("[")}, {Part::optional("]"), "<|tool_call_end|>"});
}

/// OLMo 3.
inline CallNotation olmo() {
  CallNotation made = python({"<function_calls>"}, {"</function_calls>"});
  made.separator = {"\n"};
  return made;
}

/// Gemma 4.
inline CallNotation gemma() {
  return {.open = {"<|tool_call>"}, .call = {"call:", name, arguments}, .close = {"<tool_call|>"}, .quote = "<|\"|>"};
}

/// FunctionGemma.
inline CallNotation function_gemma() {
  return {.open = {"<start_function_call>"},
          .call = {"call:", name, arguments},
          .close = {"<end_function_call>"},
          .quote = "<escape>"};
}

/// Kimi K2 and Kimi Linear.
inline CallNotation kimi() {
  return {.open = {"<|tool_calls_section_begin|>"},
          .call = {"<|tool_call_begin|>", Part::optional("functions."), name, ":", id, "<|tool_call_argument_begin|>",
                   arguments, "<|tool_call_end|>"},
          .separator = {""},
          .close = {"<|tool_calls_section_end|>"}};
}

/// gpt-oss, which names the tool before or after the channel. The end token `<|call|>` follows.
inline CallNotation harmony() {
  return {.open = {Part::any_of(
                       {"<|channel|>commentary to=functions.", "<|channel|>analysis to=functions.", " to=functions."}),
                   name, Part::any_of({"", "<|channel|>commentary", "<|channel|>analysis"}),
                   Part::any_of({" <|constrain|>json", " json", " code", ""}), "<|message|>"},
          .call = {arguments}};
}

}  // namespace tfx::notation
