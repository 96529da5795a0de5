#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tfx/core/format.hpp"
#include "tfx/core/thread_pool.hpp"
#include "tfx/model/placement.hpp"
#include "tfx/policy/observer.hpp"

namespace tfx {

/// Options of the networks that run beside a language model.
struct ModalityOptions {
  /// Quantises the matrices that the file holds in floats.
  std::optional<Format> quantize{};
  /// Without one, the network starts `default_thread_count()` threads of its own.
  std::shared_ptr<ThreadPool> pool{};
  /// It gets each stage's values, and must outlive the network.
  const Observer* observer = nullptr;
  /// Where the network's own weights go. The default is the CPU, wherever the language model is.
  Placement placement{};
  /// As in `LoadOptions`. Empty means the language model's target, or the best for a network that has no such model.
  std::string simd{};
  /// As in `LoadOptions`.
  bool fast_math = false;
};

}  // namespace tfx
