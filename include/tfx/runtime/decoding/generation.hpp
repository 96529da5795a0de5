#pragma once

#include <iterator>

#include "tfx/runtime/decoding/generate_options.hpp"
#include "tfx/runtime/session.hpp"
#include "tfx/text/completion.hpp"

namespace tfx {

/// Text being generated, as a range of pieces in whole UTF-8 characters. Tokens are computed as the range is read, so
/// leaving the loop stops the work. It must not outlive its session, nor share it with another that is being read.
/// If reading throws, the generation is over and the session is still usable.
class Generation {
 public:
  /// An input iterator over the pieces of the text. Advancing it runs the model.
  class Iterator {
   public:
    /// A piece of the text.
    using value_type = std::string_view;
    /// The type of a distance between two.
    using difference_type = ptrdiff_t;

    explicit Iterator(Generation& generation) : generation_(&generation), piece_(generation.next()) {}

    /// The piece is valid until the iterator advances.
    std::string_view operator*() const { return piece_; }
    Iterator& operator++() {
      piece_ = generation_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return piece_.empty(); }

   private:
    Generation* generation_;
    std::string_view piece_;
  };

  /// Makes the prompt the session's tokens, and computes them now. `transcript`, if given, follows what is read.
  Generation(Session& session, const Prompt& prompt, const GenerateOptions& options = {},
             Message* transcript = nullptr);
  Generation(Session& session, std::span<const Token> prompt, const GenerateOptions& options = {});
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// It is a range of the pieces of the text.
  Iterator begin() { return Iterator(*this); }
  /// The end of that range.
  static std::default_sentinel_t end() { return {}; }

  /// Returns the next piece, which is empty only at the end.
  std::string_view next();
  /// Returns all the text that has not been read yet.
  std::string text();

  // These cover all that has been read so far.
  /// The reasoning so far.
  const std::string& reasoning() const { return completion().reasoning; }
  /// The calls that are whole so far.
  const std::vector<ToolCall>& tool_calls() const { return completion().tool_calls; }
  /// An entry for each token so far, if the options ask for them.
  const std::vector<Logprobs>& logprobs() const { return completion().logprobs; }

  /// Why it has ended.
  StopReason reason() const { return completion().reason; }
  /// The stop string that has ended the text, if one has.
  const std::string& stop_string() const { return completion().stop_string; }
  /// The length of the prompt.
  size_t prompt_tokens() const { return completion().prompt_tokens; }
  /// How many tokens of the prompt were not computed again.
  size_t reused_tokens() const { return completion().reused_tokens; }
  /// The end token does not count.
  size_t generated_tokens() const { return completion().generated_tokens; }
  /// Those of them that are reasoning.
  size_t reasoning_tokens() const { return completion().reasoning_tokens; }
  /// The tokens that were guessed.
  size_t drafted_tokens() const { return completion().drafted_tokens; }
  /// The guesses that were right.
  size_t accepted_tokens() const { return completion().accepted_tokens; }

 private:
  struct State;

  const Completion& completion() const;

  std::unique_ptr<State> state_;
};

/// Continues `prompt`, which is plain text: no chat template, and no control tokens but the BOS that the model expects.
Generation generate(Session& session, std::string_view prompt, const GenerateOptions& options = {});

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/decoding/generation-inl.hpp"
#endif
