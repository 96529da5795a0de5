#pragma once

#include "tfx/runtime/session/session_file.hpp"
#include "tfx/runtime/session/track.hpp"

namespace tfx {

struct SessionOptions {
  /// 0 means `default_thread_count()`. Unused if there is a `pool`.
  size_t threads = 0;
  std::shared_ptr<ThreadPool> pool{};
  /// The most tokens in one step; 0 means the model's `Plan::batch`.
  size_t batch = 0;
  std::vector<Adapter> adapters{};
  Log log{};
  const Observer* observer = nullptr;
  Profile* profile = nullptr;
};

namespace detail {

/// With a pool and a batch size.
inline SessionOptions completed(SessionOptions options, const Model& model) {
  if (!options.pool) options.pool = std::make_shared<ThreadPool>(options.threads);
  if (options.batch == 0) options.batch = model.info().plan.batch;
  return options;
}

}  // namespace detail

/// One sequence of tokens and the means to extend it. One thread at a time may use it.
///
/// The model's state always belongs to a prefix of `tokens()`, and catches up when logits are next needed. So a call
/// that throws or is cancelled, and a rewind that a layer cannot follow, cost time but never correctness.
class Session {
 public:
  explicit Session(const Model& model, const SessionOptions& options = {}) try
      : options_(detail::completed(options, model)), engine_(model, options_.pool, options_.adapters), track_(model) {}
  TFX_CATCH_OUT_OF_MEMORY

  /// An independent copy, on the same pool.
  Session fork() const try {
    Session copy(model(), options_);
    copy.track_ = track_;
    return copy;
  }
  TFX_CATCH_OUT_OF_MEMORY

  const Model& model() const { return engine_.model(); }
  std::span<const Token> tokens() const { return track_.tokens; }
  /// How many of its tokens the latest `feed` or `assign` did not have to compute.
  size_t reused_tokens() const { return reused_; }

  /// Appends tokens, and returns the logits of the token to follow them; valid until the next call that feeds.
  /// If it throws, none is appended.
  std::span<const float> feed(std::span<const Token> tokens) { return feed(tokens, 1)[0]; }
  std::span<const float> feed(Token token) { return feed({&token, 1}); }

  /// The same for each of the last `outputs` tokens.
  Rows feed(std::span<const Token> tokens, size_t outputs, const Control& control = {}) {
    return append(tokens, track_.insets, {outputs}, control);
  }

  /// The same for tokens with an encoder's rows among them, and one row of output. With `hidden_state`, that is the
  /// final norm's in place of logits.
  Rows feed_media(const Media& media, bool hidden_state = false, const Control& control = {}) {
    detail::check_insets(model().info(), media.tokens.size(), media.insets);
    std::vector<Inset> insets = track_.insets;
    for (const Inset& inset : media.insets)
      insets.push_back({tokens().size() + inset.position, inset.count, inset.rows});
    return append(media.tokens, insets, {1, hidden_state}, control);
  }

  /// Makes these the session's tokens. Only what follows the part that they share with the old ones is computed.
  /// If it is cancelled, the session keeps as many of them as it has computed.
  std::span<const float> assign(std::span<const Token> tokens) { return assign(tokens, 1)[0]; }
  Rows assign(std::span<const Token> tokens, size_t outputs, const Control& control = {}) {
    const size_t shared = track_.shared_with(tokens, {});
    return extend(shared, tokens.subspan(shared), {}, {outputs}, control);
  }
  /// The same for tokens with an encoder's rows among them.
  Rows assign(const Prompt& prompt, size_t outputs = 1, const Control& control = {}) {
    detail::check_insets(model().info(), prompt.tokens.size(), prompt.insets);
    const size_t shared = track_.shared_with(prompt.tokens, prompt.insets);
    return extend(shared, std::span(prompt.tokens).subspan(shared), prompt.insets, {outputs}, control);
  }

  /// Keeps the first `size` tokens.
  void rewind(size_t size) { track_.rewind(size); }

  /// Marks the present as a likely place to rewind to, which is then cheap for recurrent layers too.
  void checkpoint(const Control& control = {}) try {
    catch_up({0}, control);
    track_.sequence.checkpoint();
  }
  TFX_CATCH_OUT_OF_MEMORY

  /// The tokens stay, and their state is computed again when it is next needed.
  void set_adapters(std::vector<Adapter> adapters) try {
    engine_ = Engine(model(), options_.pool, adapters);
    options_.adapters = std::move(adapters);
    track_.valid = 0;
  }
  TFX_CATCH_OUT_OF_MEMORY

  /// Writes the tokens and the model's state for them. An older file is replaced only by a complete one.
  void save(const std::filesystem::path& path) try {
    catch_up({0}, {});
    detail::SessionFile::save(path, tokens(), track_.insets, track_.sequence, engine_.settings_);
  }
  TFX_CATCH_OUT_OF_MEMORY

  /// Takes the place of this session's tokens and state; if it throws, nothing has changed. The file must come from the
  /// same weights, on any placement. With other options or adapters, the state is computed again when needed.
  void restore(const std::filesystem::path& path) try {
    detail::SessionFile file = detail::SessionFile::open(path, model(), engine_.settings_);
    if (file.sequence.size() < file.tokens.size()) {
      detail::note(options_.log, LogLevel::info, "{}: the state of its {} tokens has to be computed again",
                   path.string(), file.tokens.size());
    }
    track_.tokens.assign(file.tokens.begin(), file.tokens.end());
    track_.insets = std::move(file.insets);
    track_.sequence = std::move(file.sequence);
    track_.valid = track_.sequence.size();
  }
  TFX_CATCH_OUT_OF_MEMORY

 private:
  struct Outputs {
    size_t count;
    bool hidden_states = false;
  };

  Rows append(std::span<const Token> more, const std::vector<Inset>& insets, Outputs outputs, const Control& control) {
    const size_t before = track_.tokens.size();
    try {
      return extend(before, more, insets, outputs, control);
    } catch (...) {
      rewind(before);
      throw;
    }
  }

  /// Keeps `kept` tokens, and appends `more`, which may be some of those. `insets` are those of the result.
  Rows extend(size_t kept, std::span<const Token> more, const std::vector<Inset>& insets, Outputs outputs,
              const Control& control) {
    detail::check_tokens(model().info(), kept, more);
    if (outputs.count == 0 || outputs.count > kept + more.size()) {
      throw Error(ErrorCode::invalid_argument, "there are not {} tokens to give logits for", outputs.count);
    }
    track_.valid = std::min(track_.valid, kept);
    try {
      incoming_.assign(more.begin(), more.end());
      track_.tokens.resize(kept);
      track_.tokens.insert(track_.tokens.end(), incoming_.begin(), incoming_.end());
      track_.insets = insets;
      return catch_up(outputs, control);
    } catch (...) {
      rewind(std::max(kept, track_.valid));
      detail::rethrow();
    }
  }

  Rows catch_up(Outputs wanted, const Control& control) {
    const size_t outputs = wanted.count;
    if (const size_t replayed = track_.resume(outputs); replayed > 0) {
      detail::note(options_.log, LogLevel::info, "computing {} tokens again, as their state cannot be kept", replayed);
    }
    if (outputs > 0) reused_ = track_.valid;
    const StepOptions step{.hidden_states = wanted.hidden_states,
                           .observer = options_.observer,
                           .profile = options_.profile,
                           .stop = control.stop};
    Rows logits;
    for (const size_t total = track_.pending(); track_.pending() > 0;) {
      const Work work = track_.next(options_.batch, outputs);
      logits = engine_.step(work, step);
      track_.valid += work.tokens.size();
      // A step that is stopped midway spoils the state of recurrent layers.
      if (track_.pending() > 0 && control.stop.stop_possible()) track_.sequence.checkpoint();
      detail::report(control, total - track_.pending(), total);
    }
    return logits;
  }

  SessionOptions options_;
  Engine engine_;
  detail::Track track_;
  std::vector<Token> incoming_;
  size_t reused_ = 0;
};

}  // namespace tfx
