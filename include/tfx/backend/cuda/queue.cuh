#pragma once

#include "tfx/backend/cuda/nccl.cuh"
#include "tfx/backend/cuda/products.cuh"

namespace tfx::detail::gpu {

class CudaQueue final : public DeviceQueue {
 public:
  CudaQueue(const Gpu& gpu, const Device& device) : channel_(gpu, device), products_(channel_) {}

  void upload(std::span<const std::byte> from, std::byte* to) override { channel_.upload(from, to); }
  void download(const std::byte* from, std::span<std::byte> to) override { channel_.download(from, to); }
  void submit() override { channel_.submit(); }
  void receive() override { channel_.receive(); }
  void finish() override { channel_.finish(); }
  void abandon() noexcept override { channel_.abandon(); }
  void start_transfers(std::span<const Transfer> transfers) override { channel_.start_transfers(transfers); }
  void await_transfers() override { channel_.await_transfers(); }
  std::byte* table(std::span<const std::byte> values) override { return channel_.table(values); }

  void launch(KernelRef kernel) override {
    const DeviceArena::Scope scope(channel_.arena());
    kernel.type->launch(kernel.object, channel_);
  }

  void project(Input in, std::span<const DeviceProduct> products, const std::optional<Selection>& selection) override {
    const DeviceArena::Scope scope(channel_.arena());
    products_.project(in, products, selection);
  }

  bool can_link() override { return Nccl::find() != nullptr; }
  PeerLink::Name name_link() override { return Nccl::find()->unique_id(); }
  std::unique_ptr<PeerLink> open_link(const PeerLink::Name& name, size_t end) override {
    return std::make_unique<NcclLink>(channel_, name, static_cast<int>(end));
  }
  void together(FunctionRef<void()> calls) override { Nccl::find()->group(calls); }

 private:
  Channel channel_;
  Products products_;
};

}  // namespace tfx::detail::gpu
