#pragma once

#include <memory>
#include <optional>

#include "tfx/core/format.hpp"
#include "tfx/core/thread_pool.hpp"
#include "tfx/policy/observer.hpp"

namespace tfx {

/// For the networks that run beside a language model, always on the CPU.
struct ModalityOptions {
  /// Quantises the matrices that the file holds in floats.
  std::optional<Format> quantize{};
  /// Without one, the network starts `default_thread_count()` threads of its own.
  std::shared_ptr<ThreadPool> pool{};
  /// Gets each stage's values. It must outlive the network.
  const Observer* observer = nullptr;
};

}  // namespace tfx
