#pragma once

#include <map>
#include <mutex>

#include "tfx/backend/buffer.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/thread_pool.hpp"

namespace tfx::detail {

/// Copies, on a device, of the host's experts that are used most. All of a model's engines share it.
///
/// Each layer has a fixed number of slots. They change hands only while no step is running, so a step reads them
/// without a lock.
class ExpertCache {
 public:
  /// The stacks of one layer must have the same experts on the host.
  void add(const Matrix& stack, size_t layer, const Device& device, size_t slots);
  /// Gives the slots to the first experts, once the host's panels have been packed.
  void fill(ThreadPool& pool);

  void begin_step();
  void end_step() noexcept;

  /// Returns the stack with the cache in the place of its device part, and with `Panels::slots` in its host part.
  std::optional<Linear> find(Linear stack) const;
  std::optional<Experts> find(const Experts& experts) const;
  /// Notes the choices of a step, which must be on the host.
  void count(const Matrix& stack, const Routing& routing);

  /// Lets a few experts replace ones that are used much less. It does nothing while any step is running.
  void rebalance();

 private:
  struct Stack {
    Matrix matrix;
    Buffer memory;
  };

  struct Layer {
    std::vector<Stack> stacks;
    std::vector<uint32_t> slots;    ///< by expert
    std::vector<uint32_t> experts;  ///< by slot
    std::vector<uint32_t> uses;     ///< by expert; they are halved now and then, so that old ones fade
    size_t choices = 0;             ///< since they last were
  };

  static void load(Layer& layer, size_t slot, uint32_t expert, Arena& scratch);
  bool improve(Layer& layer);

  std::map<size_t, Layer> layers_;
  std::map<size_t, std::pair<Layer*, size_t>> stacks_;  // by `MatrixSource::id`, each with its place in its layer
  std::mutex mutex_;
  size_t running_steps_ = 0, next_layer_ = 0;
  Arena scratch_;
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/expert_cache-inl.hpp"
#endif
