#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "tfx/text/sampling/candidates.hpp"

namespace tfx {

TFX_INLINE std::span<Candidates::Entry> Candidates::all() {
  const std::span<const float> logits = std::exchange(unread_, {});
  if (logits.empty()) return entries_;
  entries_.resize(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) entries_[i] = {static_cast<Token>(i), allowed(i) ? logits[i] : -HUGE_VALF};
  return entries_;
}

TFX_INLINE float* Candidates::find(Token token) {
  const std::span<Entry> entries = all();
  const bool in_place = static_cast<size_t>(token) < entries.size() && entries.begin()[token].token == token;
  const auto found = in_place ? entries.begin() + token : std::ranges::find(entries, token, &Entry::token);
  return found != entries.end() && found->logit > -HUGE_VALF ? &found->logit : nullptr;
}

/// One pass keeps those above a bar, which rises whenever they overflow.
TFX_INLINE std::span<Candidates::Entry> Candidates::keep_best(size_t count) {
  const auto better = [](const Entry& a, const Entry& b) {
    return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
  };
  const std::span<const float> logits = std::exchange(unread_, {});
  const size_t total = logits.empty() ? entries_.size() : logits.size();
  count = std::min(count, total);
  if (!logits.empty()) entries_.resize(std::min(2 * count, total));

  size_t kept = 0;
  float bar = count == 0 ? HUGE_VALF : -HUGE_VALF;
  const auto trim = [&] {
    std::nth_element(entries_.data(), &entries_[count - 1], entries_.data() + kept, better);
    kept = count;
    bar = entries_[count - 1].logit;
  };
  const auto admit = [&](Entry entry) {
    entries_[kept++] = entry;
    if (kept == 2 * count) trim();
  };
  for (size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] > bar && allowed(i)) admit({static_cast<Token>(i), logits[i]});
  }
  for (size_t i = 0; logits.empty() && i < total; ++i) {
    if (entries_[i].logit > bar) admit(entries_[i]);
  }
  if (kept > count) trim();
  entries_.resize(kept);
  std::ranges::sort(entries_, better);
  return entries_;
}

}  // namespace tfx
