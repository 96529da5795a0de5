// The kernel checks as a program of their own, for machines that are only emulated. See cross_test.sh.
// Its argument is the name of the target that this CPU must get.

#include "support/kernel_checks.hpp"

int main(int argc, char** argv) {
  const tfx::detail::Kernels& kernels = *tfx::detail::supported_kernels()[0];
  bool passed = argc == 2 && kernels.target == argv[1];
  if (!passed) fmt::print("FAIL  this CPU gets the target {}\n", kernels.target);
  // Large products test how work is divided, which is the same on every CPU, and they take minutes to emulate.
  for (const auto& [name, check] : test::kernel_checks(/*most_outputs=*/2000)) {
    test::Rig rig(kernels);
    check(rig);
    const bool ok = rig.worst() <= 1;
    fmt::print("{:<6}{:<12}{:<26}{:.2f} of the tolerance\n", ok ? "ok" : "FAIL", kernels.target, name, rig.worst());
    passed = passed && ok;
  }
  return passed ? 0 : 1;
}
