#pragma once

// What a kernel is. Built-in operations and users' own are described, routed and run in the same way.

#include <concepts>

#include "tfx/backend/operand_list.hpp"
#include "tfx/core/type_name.hpp"

/// Marks a function that both a CPU and a GPU may call.
#ifdef __CUDACC__
#define TFX_HOST_DEVICE __host__ __device__
#else
#define TFX_HOST_DEVICE
#endif

namespace tfx {

class Cpu;

namespace cuda {
class Queue;
}  // namespace cuda

namespace detail {

TFX_FAULT(KernelNotPlain,
          "a kernel must be trivially copyable: hold tfx::Rows, tfx::StateView and spans, not containers");
TFX_FAULT(KernelWithoutOperands,
          "a kernel needs `void operands(tfx::Operands&)`, which lists the memory that it touches");
TFX_FAULT(KernelWithoutRun, "a kernel needs `void run(tfx::Cpu&) const`");
TFX_FAULT(BadKernelCheck, "a kernel's check must be `void check() const`");
TFX_FAULT(BadKernelWorkload, "a kernel's workload must be `tfx::Workload workload() const`");

template <class K>
concept ListsOperands = requires(K& kernel, Operands& operands) { kernel.operands(operands); };
template <class K>
concept RunsOnCpu = requires(const K& kernel, Cpu& cpu) { kernel.run(cpu); };
template <class K>
concept HasCheck = requires(const K& kernel) { kernel.check(); };
template <class K>
concept HasWorkload = requires(const K& kernel) {
  { kernel.workload() } -> std::same_as<Workload>;
};

// An optional member with the wrong signature must not be passed over in silence.
template <class K>
concept NamesCheck = requires { &K::check; };
template <class K>
concept NamesWorkload = requires { &K::workload; };

template <class K>
struct CheckKernel
    : All<Need<std::is_trivially_copyable_v<K>, KernelNotPlain, K>, Need<ListsOperands<K>, KernelWithoutOperands, K>,
          Need<RunsOnCpu<K>, KernelWithoutRun, K>, Need<HasCheck<K> || !NamesCheck<K>, BadKernelCheck, K>,
          Need<HasWorkload<K> || !NamesWorkload<K>, BadKernelWorkload, K>> {};

}  // namespace detail

/// One call of an operation, for `Ops::run`: a plain struct of operands and sizes, with two members.
/// - `void operands(Operands&)` lists every member that points to memory, with what the kernel does to it.
/// - `void run(Cpu&) const` is the CPU form. `TFX_EXPORT` defines it from code that is written against Highway.
///
/// Two more are optional.
/// - `void check() const` throws if the operands do not fit together. It runs on the host, before any form.
/// - `Workload workload() const` gives the bytes and multiply-adds that profiles and benchmarks count.
///
/// A `cuda::Form` adds a GPU form. Without one, the kernel runs on the host in every model.
template <class K>
concept Kernel = std::is_void_v<typename detail::CheckKernel<K>::type>;

namespace detail {

/// `cuda::Form` sets this before `main` starts, and nothing changes it afterwards.
template <class K>
inline void (*cuda_form)(const K&, cuda::Queue&) = nullptr;

/// A kernel's type, erased.
struct KernelType {
  size_t size;
  const std::string& (*name)();
  void (*operands)(void* kernel, Operands& operands);
  Workload (*workload)(const void* kernel);
  void (*run)(const void* kernel, Cpu& cpu);
  bool (*has_cuda_form)();
  void (*launch)(const void* kernel, cuda::Queue& queue);
};

template <class K>
struct ErasedKernel {
  static const std::string& name() {
    static const std::string text = type_name<K>();
    return text;
  }
  static void operands(void* kernel, Operands& operands) { static_cast<K*>(kernel)->operands(operands); }
  static Workload workload([[maybe_unused]] const void* kernel) {
    if constexpr (HasWorkload<K>) {
      return static_cast<const K*>(kernel)->workload();
    } else {
      return {};
    }
  }
  static void run(const void* kernel, Cpu& cpu) { static_cast<const K*>(kernel)->run(cpu); }
  static bool has_cuda_form() { return cuda_form<K> != nullptr; }
  static void launch(const void* kernel, cuda::Queue& queue) { cuda_form<K>(*static_cast<const K*>(kernel), queue); }

  static constexpr KernelType type{sizeof(K), name, operands, workload, run, has_cuda_form, launch};
};

/// A kernel of any type. It must not outlive the kernel.
struct KernelRef {
  template <class K>
  static KernelRef to(const K& kernel) {
    return {&ErasedKernel<K>::type, &kernel};
  }

  /// Null if the kernel has another type.
  template <class K>
  const K* as() const {
    return type == &ErasedKernel<K>::type ? static_cast<const K*>(object) : nullptr;
  }

  const KernelType* type;
  const void* object;
};

}  // namespace detail

/// Whether kernels of type `K` have a form for the device.
template <Kernel K>
bool runs_on(const Device& device) {
  return device.is_cpu() || device.accelerator()->runs(detail::ErasedKernel<K>::type);
}

}  // namespace tfx
