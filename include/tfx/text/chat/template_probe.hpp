#pragma once

// Templates drop what they do not expect without a word. A probe renders a request with a numbered stand-in for
// each text, to learn what is lost, and then finds another way in for that.

#include <set>

#include "tfx/text/chat/conversation.hpp"
#include "tfx/text/chat/history_repairs.hpp"

namespace tfx::detail::jinja {

/// The error for a template that takes a request, and leaves out a part of it that has no other way in.
struct DroppedText : Error {
  using Error::Error;
};

/// A trial rendering of one request, which finds what the template drops and moves that elsewhere.
class TemplateProbe {
 public:
  using Render = FunctionRef<std::string(std::span<const Message>, std::span<const Tool>, const ToolSupport&)>;

  /// `support` is the most that the template may offer.
  TemplateProbe(std::span<const Message> messages, std::span<const Tool> tools, const ToolSupport& support)
      : messages_(messages), tools_(tools), support_(support) {}

  /// Throws if tools, a result or a system message have no way in.
  void run(Render render) {
    if (tools_.empty() && std::ranges::all_of(messages_, is_plain)) return;
    while (true) {
      const std::optional<Losses> lost = losses(render);
      if (!lost || !adapt(*lost)) return;
    }
  }

  const ToolSupport& support() const { return support_; }
  std::span<const Message> messages() const { return messages_; }

 private:
  struct Losses {
    bool tools = false, calls = false, results = false;
    std::vector<size_t> system{};  ///< indices of messages
  };

  static constexpr std::string_view prefix = "tfxstandin";

  static bool is_plain(const Message& message) {
    return !is_system(message) && message.role != "tool" && message.tool_calls.empty();
  }

  static std::set<size_t> numbers_in(std::string_view text) {
    std::set<size_t> numbers;
    for (size_t at = text.find(prefix); at != std::string_view::npos; at = text.find(prefix)) {
      text.remove_prefix(at + prefix.size());
      size_t number = SIZE_MAX;
      std::from_chars(text.data(), text.data() + text.size(), number);
      numbers.insert(number);
    }
    return numbers;
  }

  /// Returns nothing if the template refuses the request, which it will then tell in the request's own words.
  std::optional<Losses> losses(Render render) const {
    size_t count = 0;
    const auto stand_in = [&] { return fmt::format("{}{}x", prefix, count++); };
    std::vector<Tool> tools(tools_.begin(), tools_.end());
    for (Tool& tool : tools) tool.name = stand_in();
    std::vector<Message> messages;
    for (const Message& message : messages_) {
      Message& copy = messages.emplace_back(Message{message.role, stand_in(), message.reasoning, message.tool_calls});
      if (message.content.empty() && message.attachments.empty() && message.role != "tool") copy.content.clear();
      for (ToolCall& call : copy.tool_calls) call.name = stand_in();
      copy.tool_call_id = message.tool_call_id;
      copy.name = message.name;
    }
    try {
      const std::string text = render(messages, tools, support_);
      const std::set<size_t> printed = numbers_in(text);
      size_t number = 0;
      const auto next_is_lost = [&] { return !printed.contains(number++); };
      Losses lost;
      while (number < tools.size()) lost.tools |= next_is_lost();
      for (size_t i = 0; i < messages.size(); ++i) {
        if (next_is_lost() && !messages[i].content.empty()) {
          lost.results |= messages[i].role == "tool";
          if (is_system(messages[i]) || std::ranges::binary_search(carriers_, i)) lost.system.push_back(i);
        }
        for (size_t call = 0; call < messages[i].tool_calls.size(); ++call) lost.calls |= next_is_lost();
      }
      // One that prints nothing it is given, and only computes something from the tools, writes no conversation.
      if (lost.tools && printed.empty() && text != render(messages, {}, support_)) lost.tools = false;
      return lost;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory) throw;
      // The system message that carries the tools is tfx's own idea, so it must not be what fails the request.
      if (support_.tools == ToolPlace::system_message) return Losses{.tools = true};
      // Nor must a template that lists no tools fail it by trying to write their calls or results.
      const bool tries = support_.tools == ToolPlace::text && (support_.writes_calls || support_.writes_results);
      return tries ? std::optional(Losses{.calls = true, .results = !support_.writes_calls}) : std::nullopt;
    }
  }

  /// Returns whether anything has changed.
  bool adapt(const Losses& lost) {
    if (lost.tools && support_.tools == ToolPlace::variable) {
      support_.tools = ToolPlace::system_message;
    } else if (lost.tools && support_.tools == ToolPlace::system_message) {
      support_ = {ToolPlace::text, false, false, support_.notation};
    } else if (lost.results && support_.writes_results) {
      support_.writes_results = false;
    } else if (lost.calls && support_.writes_calls) {
      support_.writes_calls = false;
    } else if (!lost.system.empty()) {
      fold(lost.system);
    } else if (lost.tools || lost.results) {
      throw DroppedText(ErrorCode::bad_template, "the chat template drops {}",
                        lost.tools ? "the tools" : "a tool's result");
    } else {
      return false;
    }
    return true;
  }

  /// Moves system messages to the front of the next user's message, or to the end as a user's if there is none.
  void fold(const std::vector<size_t>& indices) {
    if (!carriers_.empty()) throw DroppedText(ErrorCode::bad_template, "the chat template drops a system message");
    std::vector<Message> kept;
    Message moved{"user", ""};
    const auto is_waiting = [&] { return !moved.content.empty() || !moved.attachments.empty(); };
    for (size_t i = 0; i < messages_.size(); ++i) {
      if (std::ranges::binary_search(indices, i)) {
        append_paragraph(moved, messages_[i]);
      } else if (messages_[i].role == "user" && is_waiting()) {
        append_paragraph(moved, messages_[i]);
        moved.name = messages_[i].name;
        carriers_.push_back(kept.size());
        kept.push_back(std::exchange(moved, {"user", ""}));
      } else {
        kept.push_back(messages_[i]);
      }
    }
    if (is_waiting()) {
      carriers_.push_back(kept.size());
      kept.push_back(std::move(moved));
    }
    folded_ = std::move(kept);
    messages_ = folded_;
  }

  std::span<const Message> messages_;
  std::span<const Tool> tools_;
  ToolSupport support_;
  std::vector<Message> folded_;
  std::vector<size_t> carriers_;  // the users' messages in `folded_` that hold a system message
};

}  // namespace tfx::detail::jinja
