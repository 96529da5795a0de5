// Checks a family with a kernel and a modifier of its own, without a model file.

#include <tfx/runtime/conformance.hpp>

#include "own_kernels/family.hpp"

int main() {
  const tfx::Conformance result = tfx::check_conformance<own::Hybrid>();
  fmt::print("{}", result.report());
  return result.passed() ? 0 : 1;
}
