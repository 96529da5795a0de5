#pragma once

// Agents send histories that one template takes and another refuses. Each repair says the same in a plainer shape.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <utility>

#include "tfx/text/message.hpp"

namespace tfx::detail {

using History = std::vector<Message>;

inline bool is_system(const Message& message) { return message.role == "system" || message.role == "developer"; }

/// Adds a message's text and attachments to another's, as a new paragraph.
inline void append_paragraph(Message& to, const Message& message) {
  if (!to.content.empty() && (!message.content.empty() || !message.attachments.empty())) to.content += "\n\n";
  for (const auto& [media, offset] : message.attachments) to.attachments.push_back({media, to.content.size() + offset});
  to.content += message.content;
}

/// Gives each call and its result the id that `make_id` makes of the tool's name and a number. The numbers stay the
/// same as a history grows.
template <class MakeId>
History with_ids(History history, const MakeId& make_id) {
  std::map<std::string, std::string> latest;  // Some clients use an id again in a later turn.
  size_t count = 0;
  for (Message& message : history) {
    for (ToolCall& call : message.tool_calls) {
      call.id = latest.insert_or_assign(call.id, make_id(call.name, count++)).first->second;
    }
    if (message.role != "tool") continue;
    const auto known = latest.find(message.tool_call_id);
    message.tool_call_id = known != latest.end() ? known->second : make_id(message.name, count++);
  }
  return history;
}

/// Mistral's templates take only ids of nine letters and digits.
inline History with_numbered_calls(History history) {
  return with_ids(std::move(history), [](std::string_view, size_t n) { return fmt::format("call{:05}", n % 100'000); });
}

/// Kimi matches results to calls by ids of this form, though its templates take any.
inline History with_kimi_ids(std::span<const Message> history) {
  return with_ids({history.begin(), history.end()},
                  [](std::string_view name, size_t n) { return fmt::format("functions.{}:{}", name, n); });
}

/// Llama 3's template takes one call in a turn, so each call gets its own, and its result behind it.
inline History with_single_calls(History history) {
  History all;
  for (auto next = history.begin(); next != history.end();) {
    Message turn = std::move(*next++);
    const std::vector<ToolCall> calls = std::exchange(turn.tool_calls, {});
    const auto end = std::find_if(next, history.end(), [](const Message& message) { return message.role != "tool"; });
    if (calls.empty()) all.push_back(turn);
    for (const ToolCall& call : calls) {
      turn.tool_calls = {call};
      all.push_back(std::exchange(turn, {"assistant", ""}));
      const auto result = std::ranges::find(next, end, call.id, &Message::tool_call_id);
      if (result == end) continue;
      std::rotate(next, result, result + 1);
      all.push_back(std::move(*next++));
    }
  }
  return all;
}

/// Many templates demand that the roles take turns.
inline History with_neighbours_joined(History history) {
  const auto role = [](const Message& message) { return is_system(message) ? "system" : message.role; };
  History all;
  for (Message& message : history) {
    if (all.empty() || message.role == "tool" || role(all.back()) != role(message) || !all.back().tool_calls.empty()) {
      all.push_back(std::move(message));
      continue;
    }
    append_paragraph(all.back(), message);
    all.back().reasoning += message.reasoning;
    all.back().tool_calls = std::move(message.tool_calls);
  }
  return all;
}

/// Makes the system messages from `first` on a user's, and joins them with that user's neighbouring words.
template <size_t first>
History with_system_as_user(History history) {
  bool changed = false;
  for (size_t i = first; i < history.size(); ++i) {
    if (!is_system(history[i])) continue;
    history[i].role = "user";
    changed = true;
  }
  return changed ? with_neighbours_joined(std::move(history)) : history;
}

/// Offers `is_taken` the history with each combination of repairs, the mildest first, until it returns true.
template <class IsTaken>
void try_repairs(std::span<const Message> messages, const IsTaken& is_taken) {
  constexpr std::array<History (*)(History), 5> repairs{with_numbered_calls, with_single_calls, with_neighbours_joined,
                                                        with_system_as_user<1>, with_system_as_user<0>};
  for (size_t chosen = 1; chosen < size_t{1} << repairs.size(); ++chosen) {
    History history(messages.begin(), messages.end());
    bool is_new = true;  // If one of the repairs changes nothing, the others have been tried without it.
    for (size_t i = 0; is_new && i < repairs.size(); ++i) {
      if ((chosen >> i & 1) == 0) continue;
      History changed = repairs[i](history);
      is_new = changed != history;
      history = std::move(changed);
    }
    if (is_new && is_taken(history)) return;
  }
}

}  // namespace tfx::detail
