#pragma once

#include "tfx/core/thread_pool.hpp"
#include "tfx/runtime/adapter.hpp"
#include "tfx/runtime/engine/executor.hpp"
#include "tfx/runtime/engine/sequence.hpp"

namespace tfx {

namespace detail {

/// Throws unless the tokens are the model's, and fit behind `position` others.
void check_tokens(const ModelInfo& info, size_t position, std::span<const Token> tokens);
/// Throws unless the insets are in order, within `size` tokens, and of the model's width.
void check_insets(const ModelInfo& info, size_t size, std::span<const Inset> insets);

}  // namespace detail

/// The threads and scratch memory that run a model's steps. It has no sequence of its own. One thread at a time may use
/// it.
class Engine {
 public:
  /// Without a pool, it starts `default_thread_count()` threads of its own. A sequence must stay with one set of
  /// adapters.
  explicit Engine(Model model, std::shared_ptr<ThreadPool> pool = {}, const std::vector<Adapter>& adapters = {});

  /// The model that it runs.
  const Model& model() const { return model_; }

  /// Advances any number of sequences by any number of rows. Returns the rows asked for, in the order of `batch`;
  /// they are valid until the next step, which may take them as its input.
  ///
  /// A bad argument changes nothing. After any other failure, `rewind` each sequence to its `size()` before using it.
  Rows step(std::span<const Work> batch, const StepOptions& options = {});
  Rows step(const Work& work, const StepOptions& options = {}) { return step({&work, 1}, options); }

  /// `step` in two halves, to keep the ranks of a pipeline busy: a step for each of `ModelInfo::ranks` may be under
  /// way. `finish` ends the oldest, even if it throws. Its rows are valid until the next `start`.
  void start(std::span<const Work> batch, const StepOptions& options = {});
  /// The second half of `step`.
  Rows finish();

  /// Whether every layer can take guesses back without a checkpoint. It is false with a device, and in a pipeline.
  bool rolls_back() const { return executor_->rolls_back(); }
  /// Takes a sequence back to `position`, among the `Work::guesses` of the last step, and leaves that step's rows
  /// valid. It works once for each step. If it returns false, use `Sequence::rewind`.
  bool roll_back(Sequence& sequence, size_t position);

 private:
  friend class Session;

  std::span<const Work> with_counted_outputs(std::span<const Work> batch, size_t first);
  std::span<const Work> with_grid_coordinates(std::span<const Work> batch, size_t first);
  void check(std::span<const Work> batch, size_t index, const StepOptions& options) const;
  void follow_lengths(std::span<const Work> batch, const StepOptions& options);
  void compute_again(Sequence& sequence, size_t length, const StepOptions& options);

  Model model_;
  uint64_t settings_;  // This digest of the model's settings and the adapters' goes into saved sessions.
  std::unique_ptr<detail::Executor> executor_;
  std::vector<Work> counted_;  // This is the batch with numbers in place of `all_rows`, and coordinates for its grids.
  std::vector<Coordinates> coordinates_;
  size_t under_way_ = 0;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/engine/engine-inl.hpp"
#endif
