#pragma once

#include <memory>
#include <optional>
#include <string>

namespace cli {

/// A reader of a user's messages from stdin. A backslash at the end of a line continues the message. On a terminal,
/// lines can be edited and recalled, and pasted lines are one message.
class MessageReader {
 public:
  MessageReader();
  MessageReader(const MessageReader&) = delete;
  MessageReader& operator=(const MessageReader&) = delete;
  ~MessageReader();

  bool is_interactive() const { return editor_ != nullptr; }
  /// Returns nothing at the end of the input.
  std::optional<std::string> read();

 private:
  class Editor;

  std::optional<std::string> read_line(bool is_first);

  std::unique_ptr<Editor> editor_;
};

}  // namespace cli
