#pragma once

#include <ctime>

#include "tfx/text/message.hpp"
#include "tfx/text/tokenizer.hpp"

namespace tfx {
namespace detail::jinja {
struct Template;
}

/// The settings of `ChatTemplate::prompt`.
struct PromptOptions {
  /// Ends with the opening of an assistant's turn.
  bool add_generation_prompt = true;
  /// A JSON object of further variables for the template, such as {"enable_thinking": false}.
  std::string variables = "{}";
  /// If the template does not list them, the first message describes them.
  std::vector<Tool> tools{};
  /// Ends inside the last message, whose content the model then continues. `add_generation_prompt` is ignored.
  bool continue_final_message = false;
};

/// A Jinja chat template, run as transformers runs it. It is immutable, and cheap to copy.
class ChatTemplate {
 public:
  /// Some models have a second template, for prompts with tools. Without a `format`, that of the replies is found from
  /// the markers in the source.
  explicit ChatTemplate(std::string_view source, std::string_view source_for_tools = {},
                        const std::shared_ptr<const ReplyFormat>& format = {});

  /// Renders with the members of a JSON object as variables. `now` is the local time that `strftime_now` reports.
  /// If the template calls `raise_exception`, the error's message is exactly the template's.
  std::string render(std::string_view context_json, std::optional<std::tm> now = {}) const;

  /// The tokens of a conversation, with one BOS if the model takes any. What the messages and variables say stays text:
  /// only the template itself can write turns and tool results. Tools, results and system messages that the template
  /// drops are written into other messages, and if those are dropped too, it throws. A history that it
  /// refuses is given to it again in plainer shapes, such as with one system message or one call in a turn.
  Prompt prompt(const Tokenizer& tokenizer, std::span<const Message> messages, const PromptOptions& options = {}) const;

 private:
  std::shared_ptr<const detail::jinja::Template> plain_, for_tools_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/chat_template-inl.hpp"
#endif
