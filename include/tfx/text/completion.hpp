#pragma once

#include "tfx/text/message.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx {

enum class StopReason : uint8_t {
  none,       ///< It has not stopped.
  end_token,  ///< The model ended the text, or a constraint allows no more.
  stop_string,
  length,
  context_full,
  cancelled,
};

/// The output of a generation, or a stretch of that. The reason and the counts are always of the whole.
struct Completion {
  std::string text, reasoning;  ///< in whole UTF-8 characters
  std::vector<ToolCall> tool_calls;
  std::vector<Logprobs> logprobs;  ///< if asked for, of each token but the end token

  StopReason reason = StopReason::none;
  size_t prompt_tokens = 0, generated_tokens = 0;
  size_t reused_tokens = 0;                        ///< of the prompt, which were not computed again
  size_t drafted_tokens = 0, accepted_tokens = 0;  ///< the drafter's guesses, and those of them that were right
  std::string stop_string{};                       ///< the one that ended it, if any did
  /// A long call that is being written, with the part of its arguments that has not been read yet. If it comes to a
  /// good end, the whole of it follows in `tool_calls` with the same id. Otherwise it follows as text.
  ToolCall open_call{};
  size_t reasoning_tokens = 0;  ///< of the generated ones, with the marker that closes the reasoning

  /// Whether it has nothing to show.
  bool empty() const {
    return text.empty() && reasoning.empty() && tool_calls.empty() && logprobs.empty() && open_call.arguments.empty();
  }
};

}  // namespace tfx
