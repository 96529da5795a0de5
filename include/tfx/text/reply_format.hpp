#pragma once

// How a model marks its reasoning and writes its tool calls. One description serves to read replies as they stream, to
// constrain calls, and to write earlier calls into a prompt.

#include <cstdint>
#include <string>
#include <vector>

namespace tfx {

/// A notation of tool calls, as patterns of fixed text and fields. A group of calls is `open`, then each `call` with a
/// `separator` between, and then `close`. Without a `separator`, each call has a group of its own. A blank in a pattern
/// stands for any run of blanks, or for none.
struct CallNotation {
  enum class Field : uint8_t {
    none,        ///< The part is fixed text.
    name,        ///< the tool's name
    id,          ///< one word, which is not kept
    object,      ///< the whole call, as {"name": "f", "arguments": {"x": 1}}
    arguments,   ///< all arguments, as {"x": 1}
    parameters,  ///< all arguments, each as the pattern `parameter` has it
    key,         ///< a parameter's name
    value,       ///< a parameter's value, as a literal of JSON or Python
    text,        ///< a parameter's value, without quotes if it is a string. The schema tells which it is.
    is_string,   ///< `true` or `false`. It tells what `text` is, in the place of the schema.
  };

  /// One part of a pattern.
  struct Part {
    Part(const char* text) : texts{text} {}
    Part(std::string text) : texts{std::move(text)} {}
    Part(Field which) : field(which) {}

    /// Any of these texts may stand here, and the first is the usual one. An empty one that is not first may be read,
    /// but a constraint does not allow it.
    static Part any_of(std::vector<std::string> options) {
      Part part(Field::none);
      part.texts = std::move(options);
      return part;
    }
    /// A text that belongs here, but that a call is also read without.
    static Part optional(std::string text) { return any_of({std::move(text), ""}); }

    bool operator==(const Part&) const = default;

    Field field = Field::none;
    std::vector<std::string> texts{};
  };
  /// Parts that follow one another.
  using Pattern = std::vector<Part>;

  Pattern open{}, call{}, separator{}, close{};
  Pattern parameter{}, parameter_separator{};
  std::string arguments_key = "arguments";  ///< of an `object`. Both this and "parameters" are read.
  /// If it is not empty, strings stand between two of these without escapes, and keys are bare and sorted.
  std::string quote{};
  /// The notation may also be ordinary text, so it is a call only if it names an offered tool.
  bool only_offered = false;
  /// It is a call only at the start of a message and, unless `close` follows, only at the end of the reply.
  bool only_first = false;

  bool operator==(const CallNotation&) const = default;
};

/// The conventions of a model's replies.
struct ReplyFormat {
  /// Two markers that enclose something.
  struct Markers {
    std::string open, close;
  };

  /// Any of these may enclose reasoning at the start of a message.
  std::vector<Markers> reasoning{{"<think>", "</think>"}};
  /// All are read, in this order. The first is the model's own, in which calls are forced and written.
  std::vector<CallNotation> calls{};

  // These are for replies that consist of several messages, as in gpt-oss's channels.

  /// Markers that end or begin a message. They are left out of the text.
  std::vector<std::string> boundaries{};
  std::string next_message{};  ///< what follows reasoning, and ends the prompt
  std::string answer{};        ///< what stands before the text of an answer
};

}  // namespace tfx
