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

namespace detail {

/// Returns options that have a pool and a batch size.
inline SessionOptions with_defaults(SessionOptions options, const Model& model) {
  if (!options.pool) options.pool = std::make_shared<ThreadPool>(options.threads, model.info().pinning);
  if (options.batch == 0) options.batch = model.info().plan.batch;
  return options;
}

}  // namespace detail
}  // namespace tfx
