#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "tfx/text/sampling/candidates.hpp"
#include "tfx/text/sampling/ranking.hpp"

namespace tfx {

TFX_INLINE std::span<Candidates::Entry> Candidates::all() {
  const std::span<const float> logits = std::exchange(unread_, {});
  if (logits.empty()) return entries_;
  entries_.resize(logits.size());
  Entry* const entries = entries_.data();
  size_t i = 0;
  for (detail::Integers4 tokens{0, 1, 2, 3}; mask_.empty() && i + 4 <= logits.size(); i += 4, tokens += 4) {
    const auto four = std::bit_cast<detail::Integers4>(detail::load_logits(&logits[i]));
    const detail::Integers4 low = __builtin_shufflevector(tokens, four, 0, 4, 1, 5);
    const detail::Integers4 high = __builtin_shufflevector(tokens, four, 2, 6, 3, 7);
    std::memcpy(entries + i, &low, sizeof low);
    std::memcpy(entries + i + 2, &high, sizeof high);
  }
  for (; i < logits.size(); ++i) entries[i] = {static_cast<Token>(i), allowed(i) ? logits[i] : -HUGE_VALF};
  return entries_;
}

TFX_INLINE std::span<Candidates::Entry> Candidates::spare(size_t count) {
  spare_.reserve(2 * entries_.capacity());
  if (spare_.size() < count) spare_.resize(count);
  return {spare_.data(), count};
}

TFX_INLINE float* Candidates::find(Token token) {
  const std::span<Entry> entries = all();
  const bool in_place = static_cast<size_t>(token) < entries.size() && entries.begin()[token].token == token;
  const auto found = in_place ? entries.begin() + token : std::ranges::find(entries, token, &Entry::token);
  return found != entries.end() && found->logit > -HUGE_VALF ? &found->logit : nullptr;
}

/// One pass keeps those above a bar, which rises whenever they overflow.
TFX_INLINE std::span<Candidates::Entry> Candidates::keep_best(size_t count) {
  const std::span<const float> logits = std::exchange(unread_, {});
  const size_t total = logits.empty() ? entries_.size() : logits.size();
  count = std::min(count, total);
  if (!logits.empty()) entries_.resize(std::min(2 * count, total));

  size_t kept = 0;
  float bar = count == 0 ? HUGE_VALF : -HUGE_VALF;
  const auto trim = [&] {
    std::nth_element(entries_.data(), &entries_[count - 1], entries_.data() + kept, detail::Ranking::better);
    kept = count;
    bar = entries_[count - 1].logit;
  };
  const auto admit = [&](Entry entry) {
    entries_[kept++] = entry;
    if (kept == 2 * count) trim();
  };
  // A mask that allows few tokens never raises the bar, so its empty words are passed over.
  const size_t run = mask_.empty() ? logits.size() : 64;
  for (size_t first = 0; first < logits.size(); first += run) {
    if (!mask_.empty() && mask_[first / 64] == 0) continue;
    detail::for_each_above(logits.subspan(first, std::min(run, logits.size() - first)), bar, [&](size_t i) {
      if (i += first; logits[i] > bar && allowed(i)) admit({static_cast<Token>(i), logits[i]});
    });
  }
  detail::for_each_above(std::span(entries_).first(logits.empty() ? total : 0), bar, [&](size_t i) {
    if (entries_[i].logit > bar) admit(entries_[i]);
  });
  if (kept > count) trim();
  entries_.resize(kept);
  detail::Ranking::sort(entries_, spare(kept));
  return entries_;
}

}  // namespace tfx
