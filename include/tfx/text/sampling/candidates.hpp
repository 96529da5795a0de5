#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tfx/core/config.hpp"

namespace tfx {
namespace detail {
struct Ranking;
}

/// A set of tokens: token t is bit t % 64 of word t / 64. Those past the last word are not in it.
using TokenMask = std::span<const uint64_t>;

/// The tokens that are still in the running for one position. Narrowing them with `keep_best` before anything else is
/// the fastest, because it never copies the whole vocabulary.
class Candidates {
 public:
  /// A token that may be sampled.
  struct Entry {
    Token token;
    float logit;  ///< -infinity or NaN takes the token out
  };

  /// The tokens before this position.
  std::span<const Token> history() const { return history_; }

  /// Returns them all, in no particular order.
  std::span<Entry> all();
  /// Returns a token's logit, or null if the token is out.
  float* find(Token token);
  /// Returns those that are left, best first.
  std::span<Entry> keep_best(size_t count);
  /// Takes out the entries for which `unwanted` holds.
  template <class Predicate>
  void drop_if(const Predicate& unwanted) {
    all();
    std::erase_if(entries_, unwanted);
  }

 private:
  friend class Sampler;
  friend struct Logprobs;
  friend struct detail::Ranking;

  /// Returns room for `count` entries. It grows at once to all that a sampler can ask for later.
  std::span<Entry> spare(size_t count);

  bool allowed(size_t token) const { return mask_.empty() || (mask_[token / 64] >> token % 64 & 1) != 0; }

  std::span<const float> unread_;  // the model's logits, until `entries_` takes over
  TokenMask mask_;
  std::span<const Token> history_;
  std::vector<Entry> entries_, spare_;
};

/// One step of sampling: it changes logits or drops candidates. Each `Sampler` has its own copy, so it may keep state.
using SamplingStage = std::function<void(Candidates&)>;

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/sampling/candidates-inl.hpp"
#endif
