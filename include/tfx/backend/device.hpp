#pragma once

#include <memory>
#include <span>
#include <string>

#include "tfx/core/format.hpp"
#include "tfx/core/non_copyable.hpp"

namespace tfx {

class Device;
struct Matrix;

namespace detail {

class DeviceQueue;
struct KernelType;

/// The most of one matrix that a device may hold in F16 while it multiplies.
inline constexpr size_t widened_slice_bytes = size_t{128} << 20;

/// A processor with memory of its own. Any thread may call it, and each call is complete when it returns.
class Accelerator : public NonCopyable {
 public:
  virtual std::string name() const = 0;
  virtual size_t free_bytes() const = 0;
  /// The rows in a panel of the matrices that it holds.
  virtual size_t lanes() const = 0;
  /// Whether its kernels can read such a matrix. The others stay on the host, and their layers do not stream.
  virtual bool reads(const Matrix& matrix) const = 0;
  /// Whether it belongs to another process. Such a device holds only weights, and is never the first of a model's.
  virtual bool is_remote() const { return false; }
  /// Whether it should pick the best logits of a step, so that only those come to the host.
  virtual bool shortlists() const { return false; }

  /// Zeroed. Throws `ErrorCode::out_of_memory`.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void release(std::byte* memory) noexcept = 0;
  /// Each end may be in its memory or in the host's.
  virtual void copy(const std::byte* from, std::byte* to, size_t bytes) = 0;
  /// Reads a range of its memory as fast as it can, and does nothing else.
  virtual void read_only(const std::byte* memory, size_t bytes) = 0;
  /// Makes host memory quick to copy from, for as long as the result lives.
  virtual std::shared_ptr<void> pin(std::span<std::byte> memory) = 0;

  /// Whether it has a form of the kernel.
  virtual bool runs(const KernelType& kernel) const = 0;
  /// Makes the queue for one engine. `self` names this accelerator.
  virtual std::unique_ptr<DeviceQueue> make_queue(const Device& self) = 0;
};

}  // namespace detail

/// Where weights and state can live. The default is the CPU; `cuda::open` gives a GPU. Copies name the same device.
class Device {
 public:
  Device() = default;
  explicit Device(std::shared_ptr<detail::Accelerator> accelerator) : accelerator_(std::move(accelerator)) {}

  /// A default `Device` is the CPU.
  bool is_cpu() const { return !accelerator_; }
  /// "CPU", or the name that its driver gives.
  std::string name() const { return is_cpu() ? "CPU" : accelerator_->name(); }

  /// For backends. Null for the CPU.
  detail::Accelerator* accelerator() const { return accelerator_.get(); }

  bool operator==(const Device&) const = default;

 private:
  std::shared_ptr<detail::Accelerator> accelerator_;
};

}  // namespace tfx
