#pragma once

#include "tfx/runtime/session.hpp"
#include "tfx/runtime/session/session_file.hpp"
#include "tfx/runtime/session/session_state.hpp"

namespace tfx {
namespace detail {

/// A request of a single round, which computes a session's pending tokens and keeps the rows for the caller.
class FeedRequest final : public Request {
 public:
  FeedRequest(SessionState& session, size_t output_count, const Control& control)
      : session_(&session), control_(&control) {
    history = &session.history;
    outputs = output_count;
    stop = control.stop;
  }

  /// Computes the tokens that the session has.
  Rows catch_up() {
    session_->loop.run_round(*this);
    if (outputs > 0) session_->reused_tokens = reused_tokens;
    return rows_;
  }

  /// Keeps `kept` tokens, appends `more` and computes them. `insets` are those of the result. After a failure, the
  /// session has only those of the new tokens that were computed.
  Rows replace_from(size_t kept, std::span<const Token> more, const std::vector<Inset>& insets) {
    check_tokens(history->info(), kept, more);
    if (outputs == 0 || outputs > kept + more.size()) {
      throw Error(ErrorCode::invalid_argument, "there are not {} tokens to give logits for", outputs);
    }
    history->computed = std::min(history->computed, kept);
    try {
      session_->incoming.assign(more.begin(), more.end());
      history->tokens.resize(kept);
      history->tokens.insert(history->tokens.end(), session_->incoming.begin(), session_->incoming.end());
      history->insets = insets;
      return catch_up();
    } catch (...) {
      history->rewind(std::max(kept, history->computed));
      throw;
    }
  }

  /// After a failure, the session has none of the new tokens.
  Rows append(std::span<const Token> more, const std::vector<Inset>& insets) {
    const size_t before = history->tokens.size();
    try {
      return replace_from(before, more, insets);
    } catch (...) {
      history->rewind(before);
      throw;
    }
  }

  void report_progress(size_t done, size_t total) override { report(*control_, done, total); }
  void consume(Rows rows) override { rows_ = rows; }

 private:
  SessionState* session_;
  const Control* control_;
  Rows rows_;
};

}  // namespace detail

TFX_INLINE Session::Session(const Model& model, const SessionOptions& options) try
    : state_(std::make_unique<detail::SessionState>(model, options)) {}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Session::Session(Session&&) noexcept = default;
TFX_INLINE Session& Session::operator=(Session&&) noexcept = default;
TFX_INLINE Session::~Session() = default;

TFX_INLINE Session Session::fork() const try {
  Session copy(model(), state_->loop.options());
  copy.state_->history = state_->history;
  return copy;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE const Model& Session::model() const { return state_->loop.model(); }
TFX_INLINE std::span<const Token> Session::tokens() const { return state_->history.tokens; }
TFX_INLINE size_t Session::reused_tokens() const { return state_->reused_tokens; }

TFX_INLINE Rows Session::feed(std::span<const Token> tokens, size_t outputs, const Control& control) try {
  return detail::FeedRequest(*state_, outputs, control).append(tokens, state_->history.insets);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Rows Session::feed_media(const Media& media, bool hidden_state, const Control& control) try {
  detail::check_insets(model().info(), media.tokens.size(), media.insets);
  std::vector<Inset> insets = state_->history.insets;
  for (const Inset& inset : media.insets) insets.push_back(inset.moved_by(tokens().size()));
  detail::FeedRequest request(*state_, 1, control);
  request.hidden_states = hidden_state;
  return request.append(media.tokens, insets);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Rows Session::assign(std::span<const Token> tokens, size_t outputs, const Control& control) try {
  const size_t shared = state_->history.shared_with(tokens, {});
  return detail::FeedRequest(*state_, outputs, control).replace_from(shared, tokens.subspan(shared), {});
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Rows Session::assign(const Prompt& prompt, size_t outputs, const Control& control) try {
  detail::check_insets(model().info(), prompt.tokens.size(), prompt.insets);
  const size_t shared = state_->history.shared_with(prompt.tokens, prompt.insets);
  return detail::FeedRequest(*state_, outputs, control)
      .replace_from(shared, std::span(prompt.tokens).subspan(shared), prompt.insets);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE void Session::rewind(size_t size) { state_->history.rewind(size); }

TFX_INLINE void Session::checkpoint(const Control& control) try {
  detail::FeedRequest(*state_, 0, control).catch_up();
  state_->history.sequence.checkpoint();
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE void Session::set_adapters(std::vector<Adapter> adapters) try {
  SessionOptions options = state_->loop.options();
  options.adapters = std::move(adapters);
  state_->loop = detail::DecodeLoop(model(), std::move(options));
  state_->history.computed = 0;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE void Session::save(const std::filesystem::path& path) try {
  detail::FeedRequest(*state_, 0, {}).catch_up();
  const detail::TokenHistory& history = state_->history;
  detail::SessionFile::save(path, history.tokens, history.insets, history.sequence, state_->loop.engine().settings_);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE void Session::restore(const std::filesystem::path& path) try {
  detail::SessionFile file = detail::SessionFile::open(path, model(), state_->loop.engine().settings_);
  if (file.sequence.size() < file.tokens.size()) {
    detail::note(state_->loop.options().log, LogLevel::info, "{}: the state of its {} tokens has to be computed again",
                 path.string(), file.tokens.size());
  }
  detail::TokenHistory& history = state_->history;
  history.tokens.assign(file.tokens.begin(), file.tokens.end());
  history.insets = std::move(file.insets);
  history.sequence = std::move(file.sequence);
  history.predictor.reset();
  history.computed = history.sequence.size();
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
