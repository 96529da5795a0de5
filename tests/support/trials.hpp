#pragma once

// Runs an action with each of its allocations failing in turn.

#include "support/allocations.hpp"
#include "support/common.hpp"

namespace test {

using Action = std::function<void()>;

/// One run of an action, in which one allocation fails, or all from that one on.
class Trial {
 public:
  Trial(size_t spared, bool lasting) : spared_(spared), lasting_(lasting) {}

  /// Whether the action threw. All that it may throw is an `out_of_memory`, and only if an allocation did fail.
  bool fails(const Action& action) {
    std::optional<tfx::Error> thrown;
    try {
      const Shortage shortage(spared_, lasting_);
      try {
        action();
      } catch (const tfx::Error& error) {
        thrown = error;
      }
      struck_ = shortage.struck();
    } catch (const std::exception& error) {
      FAIL("allocation " << spared_ << " gave " << error.what());
    }
    if (thrown && (!struck_ || thrown->code() != tfx::ErrorCode::out_of_memory)) {
      FAIL("allocation " << spared_ << " gave " << thrown->what());
    }
    return thrown.has_value();
  }

  bool struck() const { return struck_; }

 private:
  size_t spared_;
  bool lasting_, struck_ = false;
};

/// Runs `scene` with each allocation of its trial failing in turn, and checks that no run leaks. Past the first 400,
/// they are sampled ever more thinly, unless TFX_TEST_THOROUGH is set.
inline void at_each_allocation(const std::function<void(Trial&)>& scene) {
  const bool thorough = std::getenv("TFX_TEST_THOROUGH") != nullptr;
  Trial warm_up(PTRDIFF_MAX, false);
  scene(warm_up);
  for (size_t spared = 0;; spared += thorough || spared < 400 ? 1 : 1 + spared / 40) {
    for (const bool lasting : {false, true}) {
      Trial trial(spared, lasting);
      const MemoryInUse before = memory_in_use();
      scene(trial);
      if (memory_in_use() != before) FAIL("a failure of allocation " << spared << " leaks");
      if (trial.struck()) continue;
      if (thorough) WARN(spared << " allocations");
      REQUIRE(spared > 0);
      return;
    }
  }
}

}  // namespace test
