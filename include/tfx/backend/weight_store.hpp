#pragma once

#include <deque>
#include <vector>

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/thread_pool.hpp"
#include "tfx/io/checkpoint.hpp"

namespace tfx::detail {

/// Owns a model's weights in the form that its kernels read. Adding a matrix only reserves its place, so a whole model
/// is checked before `pack` does any heavy work.
class WeightStore {
 public:
  /// Without `repack`, matrices stay in their mapping and take no memory of their own.
  WeightStore(const Kernels& kernels, bool repack) : kernels_(&kernels), repack_(repack) {}

  const Kernels& kernels() const { return *kernels_; }

  Vector add(std::vector<float> values);
  /// A stack of tensors of one shape, to be held in `format`.
  Matrix add(std::vector<Tensor> stack, Format format);

  /// Fills the matrices. Each part of `source` leaves resident memory once it has been copied.
  void pack(ThreadPool& pool, const Checkpoint& source);

  /// The memory that all weights take once packed.
  size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    std::vector<Tensor> stack;
    Format format;
    std::byte* packed;
  };

  const Kernels* kernels_;
  bool repack_;
  size_t bytes_ = 0;
  std::deque<std::vector<float>> vectors_;
  std::deque<Entry> matrices_;
  Arena memory_{size_t{256} << 20};
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/weight_store-inl.hpp"
#endif
