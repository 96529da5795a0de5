#pragma once

#include "tfx/backend/placed_ops.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/policy/composition.hpp"
#include "tfx/policy/observer.hpp"

namespace tfx {
namespace detail {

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
};

}  // namespace detail

/// One pass over a ragged batch, as policies see it.
class Step {
 public:
  explicit Step(detail::StepFrame& frame) : frame_(&frame) {}

  Ops& ops() const { return *frame_->ops; }

  /// Which rows belong to which sequence, in order and without gaps.
  std::span<const Segment> segments() const { return frame_->segments; }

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

  /// For residual policies, once the mixer has run: in the last layer, drops the rows of the stream `x` that nobody
  /// asked for, and updates `segments()`. Otherwise returns `x`.
  Rows narrow(Rows x) const {
    if (!std::exchange(frame_->may_narrow, false)) return x;
    const auto kept = scratch<Segment>(segments().size());
    size_t rows = 0;
    for (size_t s = 0; s < kept.size(); ++s) {
      const Segment& segment = segments()[s];
      const size_t skipped = segment.rows - frame_->outputs[s];
      kept[s] = {rows, frame_->outputs[s], segment.position + skipped, segment.is_long};
      // Rows move up by `gap`, so at most that many can move at once.
      const size_t gap = segment.first_row + skipped - rows;
      for (size_t done = 0; gap > 0 && done < kept[s].rows; done += gap) {
        const size_t count = std::min(gap, kept[s].rows - done);
        ops().copy(x.slice(rows + done + gap, count), x.slice(rows + done, count));
      }
      rows += kept[s].rows;
    }
    frame_->segments = kept;
    return x.slice(0, rows);
  }

  /// Null when nobody watches.
  const Observer* observer() const { return frame_->observer; }

  void observe(std::string_view name, Rows values) const { observe(name, values, segments()); }
  void observe(std::string_view name, Rows values, std::span<const Segment> segments) const {
    if (observer() != nullptr) run(false, [&] { observer()->receive({name, frame_->layer, segments, values}); });
  }

  /// Calls `work`. Unless it is `portable` and nobody watches, it may touch any row itself, wherever the model runs.
  template <class Work>
  void run(bool portable, const Work& work) const {
    if (frame_->placed == nullptr) return work();
    frame_->placed->run(portable && observer() == nullptr, work);
  }

  /// Calls `work`, and books its time to `name()` if the step is being profiled.
  template <class Name, class Work>
  void timed(const Name& name, const Work& work) const {
    if (frame_->profile == nullptr) return work();
    const auto start = std::chrono::steady_clock::now();
    work();
    if (frame_->placed != nullptr) frame_->placed->finish();
    const auto elapsed = std::chrono::steady_clock::now() - start;
    frame_->profile->times[name()] += elapsed;
  }

 private:
  detail::StepFrame* frame_;
};

}  // namespace tfx
