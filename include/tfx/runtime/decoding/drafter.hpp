#pragma once

#include "tfx/runtime/session/session_options.hpp"

namespace tfx {

/// A function that guesses how `history` goes on. It fills the front of `draft` and returns how many tokens that is.
/// Each generation calls a copy of its own.
using Drafter = std::function<size_t(std::span<const Token> history, std::span<Token> draft)>;

/// A drafter that guesses with a smaller model's best tokens, for as long as that is confident.
///
/// Copies share a set of sessions. Each borrows one from its first call to its end, so that generations that run
/// together keep their own state, and a later one finds what an earlier one has computed.
class DraftModel {
 public:
  /// Throws unless the two models' tokens have the same spellings.
  DraftModel(const Model& draft, const Model& target, const SessionOptions& options = {},
             float least_confidence = 0.6F);
  DraftModel(const DraftModel& other);
  DraftModel& operator=(DraftModel other) noexcept;
  ~DraftModel();

  /// A copy that reuses only what was computed under the same salt. A `Scheduler` applies each job's.
  DraftModel with_cache_salt(std::string_view salt) const;

  size_t operator()(std::span<const Token> history, std::span<Token> draft) const;

 private:
  struct Slot;
  class Slots;

  std::shared_ptr<Slots> slots_;
  float least_confidence_;
  std::string cache_salt_;
  mutable Slot* borrowed_ = nullptr;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/decoding/drafter-inl.hpp"
#endif
