#pragma once

#include "tfx/backend/cuda/attention.cuh"
#include "tfx/backend/cuda/products.cuh"
#include "tfx/backend/cuda/recurrence.cuh"
#include "tfx/backend/cuda/routing.cuh"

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

  void copy(Rows in, Output out, float scale) override { map(channel_, {in, out, scale}); }
  void multiply(Rows x, Rows factors) override { map(channel_, {.in = x, .out = x, .factors = factors}); }
  void activate(const Elementwise& function, Rows x) override {
    map(channel_, {.in = x, .out = x, .function = function});
  }
  void normalize(const Normalization& norm, Rows in, Rows out) override { gpu::normalize(channel_, norm, in, out); }

  void rotate(const Rotation& rotation, std::span<const Segment> segments, Rows x) override {
    const DeviceArena::Scope scope(channel_.scratch());
    gpu::rotate(channel_, rotation, segments, x);
  }

  void project(Input in, std::span<const DeviceProduct> products, const std::optional<Selection>& selection) override {
    const DeviceArena::Scope scope(channel_.scratch());
    products_.project(in, products, selection);
  }

  void attend(const AttentionPass& pass) override {
    const DeviceArena::Scope scope(channel_.scratch());
    segments_.clear();
    for (size_t s = 0; s < pass.segments.size(); ++s) {
      const auto [first_row, rows, position, is_long, coordinates] = pass.segments[s];
      if (rows == 0) continue;
      segments_.push_back({KvTiles::data(*pass.caches[s]), narrow(KvTiles::slots(*pass.caches[s])), narrow(first_row),
                           narrow(rows), narrow(position), is_long});
    }
    gpu::attend(channel_, pass, segments_);
  }

  void route(const RoutingRule& rule, Rows logits, Routing out) override { gpu::route(channel_, rule, logits, out); }
  void weigh(Rows by_choice, const Routing& routing, const Panels& held, Output out) override {
    gpu::weigh(channel_, by_choice, routing, held, out);
  }
  void convolve(Vector taps, std::span<float> history, Rows in, Rows out) override {
    gpu::convolve(channel_, taps, history, in, out);
  }
  void delta_rule(const DeltaRule& rule, std::span<float> state) override { gpu::delta_rule(channel_, rule, state); }

 private:
  Channel channel_;
  Products products_;
  std::vector<CachedSegment> segments_;
};

}  // namespace tfx::detail::gpu
