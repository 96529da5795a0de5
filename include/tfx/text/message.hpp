#pragma once

// The parts of a conversation.

#include <memory>
#include <string>
#include <vector>

#include "tfx/text/media.hpp"
#include "tfx/text/reply_format.hpp"

namespace tfx {

/// A function that the model may ask to have called.
struct Tool {
  std::string name, description{};
  std::string parameters = R"({"type": "object", "properties": {}})";  ///< a JSON Schema
};

/// A call of a tool, as the model wrote it. Unless a constraint saw to it, the name and the arguments may fit no tool.
struct ToolCall {
  std::string id, name;
  std::string arguments;  ///< a JSON object

  bool operator==(const ToolCall&) const = default;
};

/// An image or a sound, with its place in a message.
struct Attachment {
  Media media;
  size_t offset = 0;  ///< the byte of the message's content that it comes before

  bool operator==(const Attachment&) const = default;
};

/// One turn of a conversation.
struct Message {
  std::string role;  ///< "system", "user", "assistant" or "tool"
  std::string content;
  std::string reasoning{};                ///< of an assistant
  std::vector<ToolCall> tool_calls{};     ///< of an assistant
  std::string tool_call_id{};             ///< of a tool: the call that it answers
  std::vector<Attachment> attachments{};  ///< in order
  std::string name{};                     ///< of the speaker, for the templates that read it

  /// Makes the message that answers a call.
  static Message tool_result(const ToolCall& call, std::string result) {
    return {.role = "tool", .content = std::move(result), .tool_call_id = call.id};
  }

  bool operator==(const Message&) const = default;
};

/// The tokens to continue, with what is needed to read what follows them.
struct Prompt {
  std::vector<Token> tokens;
  /// What follows is an assistant's turn, in which reasoning and calls of `tools` are told apart from the text.
  bool opens_turn = false;
  bool opens_reasoning = false;  ///< the tokens end inside the reasoning, as after `<think>`
  std::vector<Tool> tools{};
  std::vector<Inset> insets{};  ///< in order
  /// The reply's format, which a `ChatTemplate` fills in. Without one, the common notations are read.
  std::shared_ptr<const ReplyFormat> format{};
  /// A hint that other prompts will begin with this many of the tokens, such as a system message and tools. A model
  /// whose layers cannot rewind keeps a checkpoint there.
  size_t preamble = 0;

  /// Adds an encoder's tokens and rows at the end.
  void append(const Media& media) {
    for (const Inset& inset : media.insets) insets.push_back(inset.moved_by(tokens.size()));
    tokens.insert(tokens.end(), media.tokens.begin(), media.tokens.end());
  }
};

}  // namespace tfx
