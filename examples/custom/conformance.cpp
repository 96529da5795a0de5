// Checks a family with a new stateful mixer, without a model file.

#include <tfx/runtime/conformance.hpp>

#include "custom/moving_average.hpp"

int main() {
  const tfx::Conformance result = tfx::check_conformance<Averaging>();
  fmt::print("{}", result.report());
  return result.passed() ? 0 : 1;
}
