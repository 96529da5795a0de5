#pragma once

#include "tfx/policy/journal.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

TFX_INLINE Rows Step::narrow(Rows x) const {
  if (!std::exchange(frame_->may_narrow, false)) return x;
  for (Rows& value : frame_->shared_values) value = wanted_rows(value);
  for (std::span<Token>& ids : frame_->id_inputs) ids = wanted_ids(ids);
  if (frame_->tokens.data() != nullptr) frame_->tokens = wanted_ids(frame_->tokens);
  x = wanted_rows(x);

  const auto kept = frame_->scratch->take<Segment>(segments().size());
  for (size_t s = 0, row = 0; s < kept.size(); row += kept[s++].rows) {
    const Segment& segment = segments()[s];
    kept[s] = detail::part_of(segment, segment.rows - frame_->outputs[s], frame_->outputs[s]);
    kept[s].first_row = row;
  }
  frame_->segments = kept;
  return x;
}

TFX_INLINE void Step::record(size_t segment, detail::KernelRef kernel) const {
  if (frame_->journal->guesses(segment) > 0) frame_->journal->record(segment, segments()[segment].rows, kernel, ops());
}

TFX_INLINE void Step::save_bytes(size_t segment, size_t row, std::span<std::byte> state) const {
  const size_t rows_left = segments()[segment].first_row + segments()[segment].rows - row;
  if (rows_left <= frame_->journal->guesses(segment)) frame_->journal->save(segment, rows_left, state, ops());
}

TFX_INLINE void Step::show(std::string_view kind, std::string (*policy)(), Rows values) const {
  run(false, [&] { observer()->receive({kind, frame_->layer, segments(), values, policy()}); });
}

TFX_INLINE void Step::book(const std::string& name, std::chrono::steady_clock::time_point start,
                           Profile::Duration earlier) const {
  ops().finish();
  const Profile::Duration time = std::chrono::steady_clock::now() - start, inner = booked() - earlier;
  frame_->profile->times[name] += time - inner;
  if (frame_->profile->traces) frame_->profile->events.push_back({name, true, frame_->layer, start, time});
}

TFX_INLINE Profile::Duration Step::booked() const {
  Profile::Duration total{};
  for (const auto& [name, time] : frame_->profile->times) total += time;
  return total;
}

TFX_INLINE Rows Step::wanted_rows(Rows x) const {
  const auto move = [&](size_t from, size_t to, size_t count) { ops().copy(x.slice(from, count), x.slice(to, count)); };
  return x.slice(0, gather_wanted(move));
}

TFX_INLINE std::span<Token> Step::wanted_ids(std::span<Token> ids) const {
  return ids.first(
      gather_wanted([&](size_t from, size_t to, size_t count) { std::copy_n(&ids[from], count, &ids[to]); }));
}

}  // namespace tfx
