#pragma once

#include <cmath>
#include <list>
#include <mutex>

#include "tfx/runtime/decoding/drafter.hpp"
#include "tfx/runtime/session.hpp"

namespace tfx {

struct DraftModel::Slot {
  Session session;
  std::string cache_salt{};
  bool borrowed = false;
};

/// The sessions of a draft model. There are as many as were ever in use at once. Any thread may call it.
class DraftModel::Slots {
 public:
  Slots(Model model, SessionOptions options) : model_(std::move(model)), options_(std::move(options)) {
    if (!options_.pool) options_.pool = std::make_shared<ThreadPool>(options_.threads, model_.info().pinning);
    add();
  }

  const Model& model() const { return model_; }

  /// Returns the free session that shares the longest prefix with `history`.
  Slot& borrow(std::span<const Token> history, const std::string& cache_salt) {
    const auto merit = [&](const Slot& slot) -> ptrdiff_t {
      if (slot.borrowed) return -1;
      if (slot.cache_salt != cache_salt) return 0;
      return std::ranges::mismatch(history, slot.session.tokens()).in1 - history.begin();
    };
    const std::scoped_lock lock(mutex_);
    Slot& best = *std::ranges::max_element(slots_, {}, merit);
    Slot& slot = best.borrowed ? add() : best;
    if (slot.cache_salt != cache_salt) slot.session.rewind(0);
    slot.cache_salt = cache_salt;
    slot.borrowed = true;
    return slot;
  }

  void give_back(Slot& slot) {
    const std::scoped_lock lock(mutex_);
    slot.borrowed = false;
  }

 private:
  Slot& add() { return slots_.emplace_back(Slot{Session(model_, options_)}); }

  Model model_;
  SessionOptions options_;
  std::mutex mutex_;
  std::list<Slot> slots_;
};

TFX_INLINE DraftModel::DraftModel(const Model& draft, const Model& target, const SessionOptions& options,
                                  float least_confidence) try
    : slots_(std::make_shared<Slots>(draft, options)), least_confidence_(least_confidence) {
  const Tokenizer &ours = draft.tokenizer(), &theirs = target.tokenizer();
  for (Token token = 0; std::cmp_less(token, std::min(ours.size(), theirs.size())); ++token) {
    // Related models add control tokens of their own, and pad differently.
    if (ours.is_control(token) || theirs.is_control(token) || ours.piece(token).empty() ||
        theirs.piece(token).empty()) {
      continue;
    }
    if (ours.piece(token) != theirs.piece(token)) {
      throw Error(ErrorCode::invalid_argument, "the draft model has another vocabulary: the token {} differs", token);
    }
  }
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE DraftModel::DraftModel(const DraftModel& other)
    : slots_(other.slots_), least_confidence_(other.least_confidence_), cache_salt_(other.cache_salt_) {}

TFX_INLINE DraftModel& DraftModel::operator=(DraftModel other) noexcept {
  std::swap(slots_, other.slots_);
  std::swap(least_confidence_, other.least_confidence_);
  std::swap(cache_salt_, other.cache_salt_);
  std::swap(borrowed_, other.borrowed_);
  return *this;
}

TFX_INLINE DraftModel::~DraftModel() {
  if (borrowed_ != nullptr) slots_->give_back(*borrowed_);
}

TFX_INLINE DraftModel DraftModel::with_cache_salt(std::string_view salt) const {
  DraftModel copy = *this;
  copy.cache_salt_ = salt;
  return copy;
}

TFX_INLINE size_t DraftModel::operator()(std::span<const Token> history, std::span<Token> draft) const {
  const ModelInfo& info = slots_->model().info();
  if (history.empty() || history.size() + draft.size() > info.context ||
      std::cmp_greater_equal(std::ranges::max(history), info.vocabulary)) {
    return 0;
  }
  if (borrowed_ == nullptr) borrowed_ = &slots_->borrow(history, cache_salt_);
  Session& session = borrowed_->session;
  std::span<const float> logits = session.assign(history);
  session.checkpoint();
  for (size_t count = 0; count < draft.size(); ++count) {
    if (count > 0) logits = session.feed(draft[count - 1]);
    const auto best = std::ranges::max_element(logits);
    float weights = 0;  // Their sum is 1 / the best token's probability.
    for (const float logit : logits) weights += logit > *best - 12 ? std::exp(logit - *best) : 0;
    if (weights * least_confidence_ > 1) return count;
    draft[count] = static_cast<Token>(best - logits.begin());
  }
  return draft.size();
}

}  // namespace tfx
