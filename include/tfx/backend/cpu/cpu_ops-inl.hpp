#pragma once

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/backend/cpu/products.hpp"
#include "tfx/backend/cpu/turn_table.hpp"

namespace tfx::detail {

class CpuOps final : public Ops {
 public:
  CpuOps(const Kernels& kernels, std::shared_ptr<ThreadPool> pool)
      : cpu_(kernels, kernels.target_number, turns_, std::move(pool)) {}

  void project(Input in, std::span<const Projection> projections) override { Products(cpu_).project(in, projections); }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) override {
    Products(cpu_).project_gated(in, gate, up, activation, out);
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override { Products(cpu_).project_heads(in, stack, out); }

  void project_experts(Rows in, const Routing& routing, const Linear& stack, Rows out) override {
    Products(cpu_).project_experts(in, routing, stack, out);
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    Products(cpu_).mix_experts(in, routing, experts, out);
  }

  Workload take_workload() override { return cpu_.take_workload(); }

 private:
  void execute(KernelRef kernel) override {
    const Workload workload = kernel.type->workload(kernel.object);
    cpu_.count(workload.bytes, workload.products);
    const Scratch::Scope scope(cpu_.scratch());
    kernel.type->run(kernel.object, cpu_);
  }

  TurnTable turns_;
  Cpu cpu_;
};

TFX_INLINE const Kernels& find_kernels(std::string_view target) {
  std::string names;
  for (const Kernels* kernels : offered_kernels()) {
    names += fmt::format(" {}", kernels->target);
    if (!target.empty() && target != kernels->target) continue;
    if (kernels->enable == nullptr || kernels->enable()) return *kernels;
    if (target.empty()) continue;
    throw Error(ErrorCode::unsupported,
                "the system refuses this process the SIMD target '{}'; an alternate signal stack may be too small",
                target);
  }
  throw Error(ErrorCode::unsupported, "the SIMD target '{}' is not available; this machine has{}", target, names);
}

TFX_INLINE std::unique_ptr<Ops> make_cpu_ops(const Kernels& kernels, std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<CpuOps>(kernels, std::move(pool));
}

}  // namespace tfx::detail
