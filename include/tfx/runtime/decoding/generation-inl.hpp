#pragma once

#include "tfx/runtime/decoding/generation.hpp"
#include "tfx/runtime/decoding/text_request.hpp"
#include "tfx/runtime/session/session_state.hpp"

namespace tfx {

struct Generation::State {
  State(detail::SessionState& session, const Prompt& prompt, const GenerateOptions& options, Message* message)
      : loop(&session.loop), request(*loop, prompt, options), transcript(message) {
    request.attach(session.history);
    request.stop = options.control.stop;
  }

  /// Adds a token to the completion, and one more for each guess that is right.
  void advance() try {
    detail::throw_if_stopped(request.stop);
    request.decoding ? loop->run_round(request) : request.consume(prompt_logits);
  } catch (...) {
    request.drop_unconfirmed();
    throw;
  }

  /// Calls `work`. A cancellation ends the generation quietly, and any other failure ends it and is passed on.
  void end_on_failure(detail::FunctionRef<void()> work) try {
    if (!detail::ran_to_end(work)) request.builder.end(StopReason::cancelled);
  } catch (...) {
    request.builder.completion.reason = StopReason::cancelled;
    throw;
  }

  void update_transcript() {
    const Completion& news = request.builder.completion;
    Message* message = request.builder.ended() ? std::exchange(transcript, nullptr) : transcript;
    if (message == nullptr) return;
    message->content += news.text;
    message->reasoning.append(news.reasoning, std::min(message->reasoning.size(), news.reasoning.size()));
    message->tool_calls = news.tool_calls;
  }

  detail::DecodeLoop* loop;
  detail::TextRequest request;
  Message* transcript;
  Rows prompt_logits;  // The first token is sampled from these only when it is read.
};

TFX_INLINE Generation::Generation(Session& session, const Prompt& prompt, const GenerateOptions& options,
                                  Message* transcript) try
    : state_(std::make_unique<State>(*session.state_, prompt, options, transcript)) {
  state_->end_on_failure([&] {
    session.state_->history.plan_checkpoints(prompt);
    state_->prompt_logits = session.assign(prompt, 1, options.control);
    state_->request.builder.completion.reused_tokens = session.reused_tokens();
    if (prompt.opens_turn) session.checkpoint();  // The next prompt may render or tokenise this turn differently.
  });
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Generation::Generation(Session& session, std::span<const Token> prompt, const GenerateOptions& options) try
    : Generation(session, Prompt{{prompt.begin(), prompt.end()}}, options) {}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Generation::Generation(Generation&&) noexcept = default;
TFX_INLINE Generation& Generation::operator=(Generation&&) noexcept = default;
TFX_INLINE Generation::~Generation() = default;

TFX_INLINE const Completion& Generation::completion() const { return state_->request.builder.completion; }

TFX_INLINE std::string_view Generation::next() try {
  detail::CompletionBuilder& builder = state_->request.builder;
  std::string& piece = builder.completion.text;
  piece.clear();
  state_->end_on_failure([&] {
    while (piece.empty() && !builder.ended()) state_->advance();
  });
  state_->end_on_failure([&] { state_->update_transcript(); });
  return piece;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::string Generation::text() try {
  std::string rest;
  for (const std::string_view piece : *this) rest += piece;
  return rest;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Generation generate(Session& session, std::string_view prompt, const GenerateOptions& options) {
  return {session, Prompt{session.model().tokenizer().encode(prompt, {.add_bos = true})}, options};
}

}  // namespace tfx
