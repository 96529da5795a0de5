#pragma once

#include "tfx/core/thread_pool.hpp"
#include "tfx/runtime/sequence.hpp"

namespace tfx {

/// One sequence's part in a step: tokens, or else embeddings.
struct Work {
  Sequence* sequence = nullptr;
  std::span<const Token> tokens{};
  std::span<const float> embeddings{};  ///< rows of the model's width
  size_t outputs = 1;                   ///< how many of the last rows to return
};

struct StepOptions {
  /// Runs layers [first_layer, end_layer). A step that starts past layer 0 takes, as embeddings, the rows that the
  /// layers before it returned. One that stops short returns the residual stream.
  size_t first_layer = 0, end_layer = SIZE_MAX;
  /// Returns the final norm's output in place of logits.
  bool hidden_states = false;
  const Observer* observer = nullptr;
  Profile* profile = nullptr;
};

/// Runs steps of a model: threads and scratch memory, but no sequence of its own. One thread at a time may use it.
class Engine {
 public:
  /// Without a pool, it starts `default_thread_count()` threads of its own.
  explicit Engine(Model model, std::shared_ptr<ThreadPool> pool = {});

  const Model& model() const { return model_; }

  /// Advances any number of sequences by any number of rows. Returns the rows asked for, in the order of `batch`;
  /// they are valid until the next step.
  ///
  /// A bad argument changes nothing. After any other failure, `rewind` each sequence to its `size()` before using it.
  Rows step(std::span<const Work> batch, const StepOptions& options = {});
  Rows step(const Work& work, const StepOptions& options = {}) { return step({&work, 1}, options); }

 private:
  size_t check(std::span<const Work> batch, size_t index, size_t first, size_t end) const;
  Rows enter(Step& step, std::span<const Work> batch, bool from_start) const;
  Rows run(detail::StepFrame& frame, std::span<const Work> batch, const StepOptions& options);

  Model model_;
  std::unique_ptr<Ops> ops_;
  detail::PlacedOps* placed_ = nullptr;  // `ops_` again, if the model has a device
  detail::Arena scratch_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/engine-inl.hpp"
#endif
