#pragma once

#include "tfx/core/control.hpp"
#include "tfx/core/thread_pool.hpp"
#include "tfx/runtime/adapter.hpp"

namespace tfx {

struct Observer;
struct Profile;

/// How a `Session`, or anything else that runs a model, takes its steps.
struct SessionOptions {
  /// 0 means `default_thread_count()`. It is ignored if there is a `pool`.
  size_t threads = 0;
  std::shared_ptr<ThreadPool> pool{};
  /// The most tokens in one step; 0 means the model's `Plan::batch`.
  size_t batch = 0;
  std::vector<Adapter> adapters{};
  Log log{};
  const Observer* observer = nullptr;
  Profile* profile = nullptr;
};

}  // namespace tfx
