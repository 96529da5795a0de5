#pragma once

#include <tfx/backend/kernel.hpp>

namespace neo {

/// x = gelu(x), in place.
struct GeluKernel {
  tfx::Rows x;

  void operands(tfx::Operands& operands) { operands.update(x); }
  tfx::Workload workload() const { return {.bytes = 0, .products = 12 * x.count * x.width}; }
  void run(tfx::Cpu& cpu) const;
};

}  // namespace neo
