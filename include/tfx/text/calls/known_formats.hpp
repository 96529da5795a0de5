#pragma once

// Finds a model's reply format from its chat template.

#include <algorithm>
#include <memory>
#include <span>

#include "tfx/core/strings.hpp"
#include "tfx/text/call_notations.hpp"

namespace tfx::detail {

/// Models stray into other notations, and prompts may ask for them. So any model's reply is read in all of these.
inline std::vector<CallNotation> common_notations() {
  using namespace notation;
  CallNotation unopened = qwen_coder();
  unopened.open = {};
  unopened.close = {Part::optional("\n</tool_call>")};
  unopened.only_offered = true;
  CallNotation bare_name = glm();
  bare_name.only_offered = true;
  CallNotation unmarked_list = llama();
  unmarked_list.open = {"["};
  unmarked_list.separator = {", "};
  unmarked_list.close = {"]"};
  CallNotation built_in = python({"<|python_tag|>"}, {});
  built_in.call[1] = Part::any_of({".call(", "("});
  return {hermes(),
          qwen_coder(),
          bare_name,
          unopened,
          deepseek(),
          deepseek_fenced(),
          dsml("function_calls"),
          dsml("tool_calls"),
          minimax(),
          mistral(),
          mistral_with_id(),
          mistral_list(),
          phi4(),
          lfm2(),
          gemma(),
          kimi(),
          llama(),
          unmarked_list,
          python_list(),
          built_in,
          object_list("<tool_call>", "</tool_call>"),
          {.open = {"<|python_tag|>"}, .call = {object}, .separator = {"; "}},
          {.call = {"<function=", name, ">", arguments, "</function>"}, .only_offered = true}};
}

/// Returns the format of a model that writes calls in the first of `own`, and has the usual markers of reasoning.
inline ReplyFormat format_with(std::vector<CallNotation> own) {
  std::ranges::move(common_notations(), std::back_inserter(own));
  return {.reasoning = {{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>thought", "<channel|>"}},
          .calls = std::move(own)};
}

inline const std::shared_ptr<const ReplyFormat>& standard_format() {
  static const auto format = std::make_shared<const ReplyFormat>(format_with({}));
  return format;
}

inline ReplyFormat harmony_format() {
  return {.reasoning = {{"<|channel|>analysis<|message|>", "<|end|>"}},
          .calls = {notation::harmony(), notation::hermes()},
          .boundaries = {"<|end|>", "<|start|>assistant", "<|channel|>final<|message|>",
                         "<|channel|>final <|constrain|>json<|message|>",
                         "<|channel|>final <|constrain|>JSON<|message|>", "<|channel|>commentary<|message|>"},
          .next_message = "<|start|>assistant",
          .answer = "<|channel|>final<|message|>"};
}

inline ReplyFormat muse_format() {
  return {.reasoning = {{" to=self<|message|>", "<|eom|>"}},
          .calls = {notation::muse(), notation::hermes()},
          .boundaries = {"<|eom|>", "<|start|>assistant", "to=user<|message|>", "<|message|>"},
          .next_message = "<|start|>assistant",
          .answer = " to=user<|message|>"};
}

/// Llama 4 may put its calls between two markers, or behind them.
inline ReplyFormat llama4_format(CallNotation own) {
  CallNotation enclosed = notation::llama();
  enclosed.close = {"<|python_end|>"};
  ReplyFormat format = format_with({std::move(own), std::move(enclosed)});
  format.boundaries = {"<|python_start|>", "<|python_end|>"};
  return format;
}

/// Returns the format that a template teaches or writes, by the markers in its source. It is null if there are none.
inline std::shared_ptr<const ReplyFormat> format_of_template(std::string_view source) {
  using namespace notation;
  const auto has = [&](std::string_view sign) { return find_text(source, sign) != std::string_view::npos; };
  const auto share = [](ReplyFormat format) { return std::make_shared<const ReplyFormat>(std::move(format)); };
  if (has("<|channel|>") && has("<|message|>")) return share(harmony_format());
  if (has("<atem:invoke")) return share(muse_format());
  if (has("<|header_start|>")) return share(llama4_format(has(R"("parameters")") ? llama() : python_list()));

  const std::pair<bool, std::vector<CallNotation>> signs[]{
      {has("<arg_key>"), {glm()}},
      {has("<function=") && has("<parameter="), {qwen_coder()}},
      {has("｜DSML｜"), {dsml(has("function_calls>") ? "function_calls" : "tool_calls")}},
      {has("<｜tool▁sep｜>"), {has("```json") ? deepseek_fenced() : deepseek()}},
      {has("<minimax:tool_call>"), {minimax()}},
      {has("[TOOL_CALLS]"),
       {has("[CALL_ID]") ? mistral_with_id()
        : has("[ARGS]")  ? mistral()
                         : mistral_list()}},
      {has("<|tool_calls_section_begin|>"), {kimi()}},
      {has("<|tool_call>"), {gemma()}},
      {has("<start_function_call>"), {function_gemma()}},
      {has("<|tool_call_start|>") || has("List of tools: "), {lfm2()}},
      {has("<TOOLCALL>"), {object_list("<TOOLCALL>", "</TOOLCALL>")}},
      {has("<function_calls>"), {olmo()}},
      {has("<|tool|>") && has("<|/tool|>"), {phi4(), object_list("functools", "")}},
      {has("<|tool_call|>"), {object_list("<|tool_call|>", "")}},
      {has("<|start_header_id|>") && has(R"("parameters")") && !has("<tool_call>"), {llama()}}};
  const auto* found = std::ranges::find_if(signs, [](const auto& sign) { return sign.first; });
  return found != std::end(signs) ? share(format_with(found->second)) : nullptr;
}

}  // namespace tfx::detail
