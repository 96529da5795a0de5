// The kernel checks as a program of their own, for machines that are only emulated. See cross_test.sh.

#include "support/kernel_checks.hpp"

int main() {
  size_t passed = 0, failed = 0;
  test::check_kernels([&](std::string_view target, std::string_view kernel, double worst) {
    ++(worst <= 1 ? passed : failed);
    fmt::print("{:<6}{:<18}{:<16}{:.2f} of the tolerance\n", worst <= 1 ? "ok" : "FAIL", target, kernel, worst);
  });
  return passed > 0 && failed == 0 ? 0 : 1;
}
