#pragma once

#include "tfx/core/thread_pool.hpp"
#include "tfx/runtime/adapter.hpp"
#include "tfx/runtime/engine/sequence.hpp"
#include "tfx/runtime/engine/work.hpp"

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
  explicit Engine(Model model, std::shared_ptr<ThreadPool> pool = {}, std::vector<Adapter> adapters = {});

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
  Rows finish();

 private:
  friend class Session;

  std::span<const Work> with_counted_outputs(std::span<const Work> batch, size_t first);
  size_t check(std::span<const Work> batch, size_t index, const StepOptions& options) const;
  size_t final_length(const Work& work, size_t first) const;
  void follow_lengths(std::span<const Work> batch, const StepOptions& options);
  void compute_again(Sequence& sequence, size_t length, const StepOptions& options);
  void launch(std::span<const Work> batch, const StepOptions& options);
  Rows run(std::span<const Work> batch, size_t end, const StepOptions& options);
  Rows step_here(std::span<const Work> batch, const StepOptions& options);
  void send_on(std::span<const Work> batch, const StepOptions& options);

  Model model_;
  std::vector<Adapter> adapters_;
  uint64_t settings_;  // the model's and the adapters', for saved sessions
  std::unique_ptr<detail::StepFrame> frame_ = std::make_unique<detail::StepFrame>();
  std::vector<std::unique_ptr<Ops>> ops_;  // the backend's, and around those each adapter's
  detail::PlacedOps* placed_ = nullptr;    // the backend's again, if the model has a device
  detail::Arena scratch_;
  detail::Arena last_scratch_;                   // keeps the last step's result while this step reads it
  std::vector<Work> counted_;                    // the batch, with numbers in place of `all_rows`
  std::unique_ptr<detail::RemoteEngine> later_;  // on rank 0 of a pipeline
  size_t under_way_ = 0;
  Rows result_;  // without a pipeline, of the step that is under way
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/engine/engine-inl.hpp"
#endif
