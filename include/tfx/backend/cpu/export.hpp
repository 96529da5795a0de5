#pragma once

// Joins the forms of a kernel that Highway has compiled for each target.

#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/kernel.hpp"

namespace tfx::detail {

template <class Run>
struct TargetForm {
  int64_t target;
  Run run;
};

template <class Run>
TargetForm<Run> target_form(int64_t target, Run run) {
  return {target, run};
}

/// Runs the best form that is no better than the engine's target, or else the plainest. Highway's better targets have
/// lower numbers, and a CPU that runs one runs the plainer ones too.
template <class K, std::invocable<const K&, Cpu&>... Runs>
void run_best_form(const K& kernel, Cpu& cpu, TargetForm<Runs>... forms) {
  int64_t best = std::max({forms.target...});
  for (const int64_t target : {forms.target...}) {
    if (target >= cpu.target()) best = std::min(best, target);
  }
  static_cast<void>(((forms.target == best && (forms.run(kernel, cpu), true)) || ...));
}

template <class K>
TFX_UNAVAILABLE("TFX_EXPORT needs `void run(const Kernel&, tfx::Cpu&)` in the nested namespace HWY_NAMESPACE",
                void run_best_form(const K&, Cpu&, ...));

}  // namespace tfx::detail

/// One target's entry in `TFX_EXPORT`.
#define TFX_TARGET_FORM(target, space)                                                                              \
  , ::tfx::detail::target_form(target, [](const auto& kernel, ::tfx::Cpu& on) -> decltype(space::run(kernel, on)) { \
    return space::run(kernel, on);                                                                                  \
  })

/// Defines `Kernel::run` from the functions `HWY_NAMESPACE::run(const Kernel&, tfx::Cpu&)`. It goes under `#if
/// HWY_ONCE`, in the namespace that holds both the kernel and `HWY_NAMESPACE`.
#define TFX_EXPORT(Kernel)                                                       \
  void Kernel::run(::tfx::Cpu& cpu) const {                                      \
    ::tfx::detail::run_best_form(*this, cpu HWY_VISIT_TARGETS(TFX_TARGET_FORM)); \
  }
