#pragma once

#include "tfx/backend/placed_ops.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/control.hpp"
#include "tfx/policy/composition.hpp"
#include "tfx/policy/declarations.hpp"
#include "tfx/policy/observer.hpp"

namespace tfx {

/// The states of a step's sequences: entry i belongs to `step.segments()[i]`.
template <class State>
using States = std::span<State* const>;

namespace detail {

class Journal;

/// Rows [first, first + rows) of a segment.
inline Segment part_of(const Segment& segment, size_t first, size_t rows) {
  return {segment.first_row + first, rows, segment.position + first, segment.is_long,
          segment.coordinates.empty() ? segment.coordinates : segment.coordinates.subspan(first, rows)};
}

/// The part of a step that the layer loop controls.
struct StepFrame {
  Ops* ops;
  Arena* scratch;
  std::span<const Segment> segments;
  std::span<const size_t> outputs;  ///< per segment, how many of its last rows the caller wants
  const Observer* observer = nullptr;
  Profile* profile = nullptr;
  PlacedOps* placed = nullptr;  ///< `ops` again, if the model has a device
  std::optional<size_t> layer{};
  bool may_narrow = false;
  std::stop_token stop{};
  Journal* journal = nullptr;  ///< null unless the step has guesses that it may have to take back

  // The lists below are in the order of the model's `Declarations`.
  std::span<Token> tokens{};  ///< null if the step has not been told them
  std::span<Rows> shared_values{};
  std::span<std::span<Token>> id_inputs{};
  std::span<const Rows> rows_inputs{};      ///< [input][segment]
  std::span<void* const> earlier_states{};  ///< [link][segment]
};

}  // namespace detail

/// One pass over a ragged batch, as policies see it.
class Step {
 public:
  explicit Step(detail::StepFrame& frame) : frame_(&frame) {}

  /// The operations, on whichever device has their operands.
  Ops& ops() const { return *frame_->ops; }

  /// Which rows belong to which sequence, in order and without gaps.
  std::span<const Segment> segments() const { return frame_->segments; }

  /// Each row's token. A row that came as an embedding has 0, and a row of an `Inset` has the token that it replaces.
  /// A policy in a layer that reads them calls `Loader::depend_on_tokens`.
  std::span<const Token> tokens() const {
    if (frame_->tokens.data() != nullptr) return frame_->tokens;
    throw Error(ErrorCode::invalid_argument,
                "a step that starts past layer 0 knows its tokens only if a policy calls loader.depend_on_tokens()");
  }

  /// The rows of a value that policies share. They start each step as zeros.
  Rows shared(SharedValue value) const { return frame_->shared_values[value.index]; }

  /// Each row's id, which is 0 where the caller gave none.
  std::span<const Token> input(IdInput ids) const { return frame_->id_inputs[ids.index]; }
  /// The rows that came with the sequence of `segments()[segment]` in this step, which may be none.
  Rows input(RowsInput rows, size_t segment) const {
    return frame_->rows_inputs[rows.index * segments().size() + segment];
  }

  /// An earlier layer's states, which already include this step's rows. They are that layer's to change.
  template <class State>
  States<State> states(EarlierState<State> earlier) const {
    const std::span<State*> typed = frame_->scratch->take<State*>(segments().size());
    for (size_t s = 0; s < typed.size(); ++s) {
      typed[s] = static_cast<State*>(frame_->earlier_states[earlier.index * typed.size() + s]);
    }
    return typed;
  }

  /// Runs a kernel that takes the state of `segments()[segment]` over that segment's rows, in such a way that wrong
  /// guesses can be undone. Its `Rows` must have those rows, and its spans must be weights. See `rolls_back`.
  template <class K>
  void recur(size_t segment, const K& kernel) const {
    if constexpr (Kernel<K>) {
      if (frame_->journal != nullptr) record(segment, detail::KernelRef::to(kernel));
    }
    ops().run(kernel);
  }

  /// The same service for a small state that a policy changes itself. Call it before the step's row `row` does so.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void save_state(size_t segment, size_t row, std::span<T> state) const {
    if (frame_->journal != nullptr) save_bytes(segment, row, std::as_writable_bytes(state));
  }

  /// Fails the step if it has been cancelled. The engine asks after each layer, so only long loops need this.
  void throw_if_stopped() const { detail::throw_if_stopped(frame_->stop); }

  /// Uninitialised memory that lasts until the layer ends. Once a step of this size has run, taking it allocates
  /// nothing.
  template <class T>
  std::span<T> scratch(size_t count) const {
    const std::span<T> memory = frame_->scratch->take<T>(count);
    if (frame_->placed != nullptr) frame_->placed->track(std::as_writable_bytes(memory));
    return memory;
  }
  Rows scratch(size_t count, size_t width) const { return {scratch<float>(count * width).data(), count, width, width}; }

  /// The values of `in`, with its pending norm applied.
  Rows resolve(Input in) const {
    if (in.norm == nullptr) return in.rows;
    const Rows normed = scratch(in.rows.count, in.rows.width);
    ops().normalize(*in.norm, in.rows, normed);
    return normed;
  }

  /// For residual policies, once the mixer has run: in the last layer that needs them, drops the rows of the stream `x`
  /// that nobody asked for. The segments, tokens, ids and shared values follow, so ask for them again. Otherwise
  /// returns `x`.
  Rows narrow(Rows x) const;

  /// The step's observer, which is null when nobody watches.
  const Observer* observer() const { return frame_->observer; }

  /// Shows values to the observer, if there is one. By default they have the step's rows.
  void observe(std::string_view name, Rows values) const { observe(name, values, segments()); }
  void observe(std::string_view name, Rows values, std::span<const Segment> segments) const {
    if (observer() != nullptr) run(false, [&] { observer()->receive({name, frame_->layer, segments, values}); });
  }

  /// Whether the observer wants each policy's output.
  bool shows_policies() const { return observer() != nullptr && observer()->policies; }
  /// Shows such an observer the output of the policy `P`. `kind` is its `Intermediate::name`.
  template <class P>
  void observe_policy(std::string_view kind, Rows values) const {
    if (shows_policies()) show(kind, detail::type_name<P>, values);
  }

  /// Counts work that a policy does in loops of its own, for profiles and benchmarks. Operations count theirs.
  void declare_work(const Workload& work) const {
    if (frame_->profile != nullptr) frame_->profile->workload += work;
  }

  /// Calls `work`. Unless it is `portable` and nobody watches, it may touch any row itself, wherever the model runs.
  template <class Work>
  void run(bool portable, const Work& work) const {
    if (frame_->placed == nullptr) return work();
    frame_->placed->run_policy(portable && observer() == nullptr, work);
  }

  /// Calls `work`, and books its time to `name()` if the step is being profiled. What `work` books itself is left out.
  template <class Name, class Work>
  void timed(const Name& name, const Work& work) const {
    if (frame_->profile == nullptr) return work();
    const auto earlier = booked();
    const auto start = std::chrono::steady_clock::now();
    work();
    book(name(), start, earlier);
  }

 private:
  void record(size_t segment, detail::KernelRef kernel) const;
  void save_bytes(size_t segment, size_t row, std::span<std::byte> state) const;
  void show(std::string_view kind, std::string (*policy)(), Rows values) const;
  /// `earlier` is what had been booked at the start.
  void book(const std::string& name, std::chrono::steady_clock::time_point start, Profile::Duration earlier) const;
  Profile::Duration booked() const;

  /// Calls `move(from, to, count)` until the rows that were asked for stand first, and returns their number. No call's
  /// source overlaps its target.
  template <class Move>
  size_t gather_wanted(const Move& move) const {
    size_t rows = 0;
    for (size_t s = 0; s < segments().size(); rows += frame_->outputs[s++]) {
      const size_t wanted = frame_->outputs[s], gap = segments()[s].first_row + segments()[s].rows - wanted - rows;
      for (size_t done = 0; gap > 0 && done < wanted; done += gap) {
        move(rows + done + gap, rows + done, std::min(gap, wanted - done));
      }
    }
    return rows;
  }

  Rows wanted_rows(Rows x) const;

  std::span<Token> wanted_ids(std::span<Token> ids) const;

  detail::StepFrame* frame_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/policy/step-inl.hpp"
#endif
