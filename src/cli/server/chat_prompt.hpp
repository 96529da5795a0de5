#pragma once

#include "cli/server/requests.hpp"

namespace cli {

/// The prompt of a chat request. A template passes over what it does not know, so for each field that is meant for the
/// model, this finds out whether the prompt depends on it.
class ChatPrompt {
 public:
  ChatPrompt(const Served& served, std::vector<tfx::Message> messages, std::vector<tfx::Tool> tools)
      : served_(&served), messages_(std::move(messages)), tools_(std::move(tools)) {}

  tfx::Prompt render(const Field& body) {
    const Field effort = body["reasoning_effort"], verbosity = body["verbosity"], own = body["chat_template_kwargs"];
    own.require(!own || own.json().is_object(), "must be an object");
    continues_ = body["continue_final_message"].flag();
    opens_turn_ = body["add_generation_prompt"].flag(!continues_);
    body["add_generation_prompt"].require(!opens_turn_ || !continues_, "cannot be used with 'continue_final_message'");
    Json variables = served_->variables;
    if (effort) variables.update(for_effort(effort.text()));
    if (verbosity) variables["verbosity"] = verbosity.text();
    if (own) variables.update(own.json());

    tfx::Prompt prompt = with_names(variables);
    const auto heeds = [&](const Json& changes) {
      Json others = variables;
      others.update(changes);
      return differs(prompt, messages_, others);
    };
    if (effort) {
      const bool none = effort.view() == "none";
      effort.require((none && !prompt.opens_reasoning) || heeds(for_effort(none ? "high" : "none")),
                     "is not supported by this model's chat template");
    }
    if (verbosity && verbosity.view() != "medium") {
      verbosity.require(heeds({{"verbosity", "medium"}}), "is not supported by this model's chat template");
    }
    prompt.preamble = preamble_of(prompt, variables);
    return prompt;
  }

 private:
  /// Returns how many tokens the prompt shares with one in which the first user says something else.
  size_t preamble_of(const tfx::Prompt& prompt, const Json& variables) const try {
    constexpr size_t least_worth_keeping = 128;
    std::vector<tfx::Message> other(messages_.begin(), std::ranges::find(messages_, "user", &tfx::Message::role));
    if (prompt.tokens.size() < least_worth_keeping || (other.empty() && tools_.empty())) return 0;
    other.push_back({"user", "\u00a7"});
    const std::vector<tfx::Token> tokens = prompt_of(other, variables).tokens;
    // What the user says may share a token with the text before it.
    const auto shared = static_cast<size_t>(std::ranges::mismatch(prompt.tokens, tokens).in1 - prompt.tokens.begin());
    return shared < least_worth_keeping ? 0 : shared - 1;
  } catch (const tfx::Error& error) {
    if (error.code() != tfx::ErrorCode::bad_template) throw;
    return 0;
  }

  /// Most templates know no levels, but only a switch, under one of two names.
  static Json for_effort(const std::string& effort) {
    return {{"reasoning_effort", effort}, {"enable_thinking", effort != "none"}, {"thinking", effort != "none"}};
  }

  tfx::Prompt prompt_of(std::span<const tfx::Message> messages, const Json& variables) const {
    const tfx::ChatTemplate& source = served_->chat_template ? *served_->chat_template : served_->model.chat_template();
    return source.prompt(served_->model.tokenizer(), messages,
                         {.add_generation_prompt = opens_turn_,
                          .variables = to_text(variables),
                          .tools = tools_,
                          .continue_final_message = continues_});
  }

  bool differs(const tfx::Prompt& prompt, std::span<const tfx::Message> messages, const Json& variables) const {
    try {
      return prompt_of(messages, variables).tokens != prompt.tokens;
    } catch (const tfx::Error& error) {
      if (error.code() != tfx::ErrorCode::bad_template) throw;
      return true;  // A template that objects to a change has noticed it.
    }
  }

  /// If the template shows no speaker's name, each goes before what was said. A tool's result is known by its call.
  tfx::Prompt with_names(const Json& variables) {
    const auto has_speaker = [](const tfx::Message& message) {
      return !message.name.empty() && message.role != "tool";
    };
    tfx::Prompt prompt = prompt_of(messages_, variables);
    if (std::ranges::none_of(messages_, has_speaker)) return prompt;
    std::vector<tfx::Message> nameless = messages_;
    for (tfx::Message& message : nameless) {
      if (has_speaker(message)) message.name.clear();
    }
    if (differs(prompt, nameless, variables)) return prompt;

    for (tfx::Message& message : messages_) {
      if (!has_speaker(message) || (message.content.empty() && message.attachments.empty())) continue;
      const std::string label = message.name + ": ";
      message.content.insert(0, label);
      for (tfx::Attachment& attachment : message.attachments) attachment.offset += label.size();
    }
    return prompt_of(messages_, variables);
  }

  const Served* served_;
  std::vector<tfx::Message> messages_;
  std::vector<tfx::Tool> tools_;
  bool opens_turn_ = true, continues_ = false;
};

}  // namespace cli
