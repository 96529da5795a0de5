#pragma once

#include "tfx/core/thread_pool.hpp"
#include "tfx/runtime/adapter.hpp"
#include "tfx/runtime/engine/sequence.hpp"

namespace tfx {

/// One sequence's part in a step: tokens, or else embeddings.
struct Work {
  Sequence* sequence = nullptr;
  std::span<const Token> tokens{};
  std::span<const float> embeddings{};  ///< rows of the model's width
  size_t outputs = 1;                   ///< how many of the last rows to return
  /// By their positions in the sequence. Those outside these tokens are ignored.
  std::span<const Inset> insets{};
  /// The length that the sequence will have once all that is known of it has been fed; 0 means at the end of this step.
  /// It matters only beside a `ModelInfo::longest_short`: a step computes a sequence again if this has crossed that.
  size_t length = 0;
};

struct StepOptions {
  /// Runs layers [first_layer, end_layer). A step that starts past layer 0 takes, as embeddings, the rows that the
  /// layers before it returned. One that stops short returns the residual stream. A pipeline runs them all.
  size_t first_layer = 0, end_layer = SIZE_MAX;
  /// Returns the final norm's output in place of logits.
  bool hidden_states = false;
  const Observer* observer = nullptr;
  Profile* profile = nullptr;
  /// Fails the step with `ErrorCode::cancelled`, after the layer that is running.
  std::stop_token stop{};
};

namespace detail {

/// Throws unless the tokens are the model's, and fit behind `position` others.
void check_tokens(const ModelInfo& info, size_t position, std::span<const Token> tokens);
/// Throws unless the insets are in order, within `size` tokens, and of the model's width.
void check_insets(const ModelInfo& info, size_t size, std::span<const Inset> insets);

}  // namespace detail

/// Runs steps of a model: threads and scratch memory, but no sequence of its own. One thread at a time may use it.
class Engine {
 public:
  /// Without a pool, it starts `default_thread_count()` threads of its own. A sequence must stay with one set of
  /// adapters.
  explicit Engine(Model model, std::shared_ptr<ThreadPool> pool = {}, std::vector<Adapter> adapters = {});

  const Model& model() const { return model_; }

  /// Advances any number of sequences by any number of rows. Returns the rows asked for, in the order of `batch`;
  /// they are valid until the next step.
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

  size_t check(std::span<const Work> batch, size_t index, size_t first, size_t end) const;
  size_t final_length(const Work& work, size_t first) const;
  void follow_lengths(std::span<const Work> batch, const StepOptions& options);
  void compute_again(Sequence& sequence, size_t length, const StepOptions& options);
  void launch(std::span<const Work> batch, const StepOptions& options);
  Rows enter(Step& step, std::span<const Work> batch, bool from_start) const;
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
  std::unique_ptr<detail::RemoteEngine> later_;  // on rank 0 of a pipeline
  size_t under_way_ = 0;
  Rows result_;  // without a pipeline, of the step that is under way
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/engine/engine-inl.hpp"
#endif
