#pragma once

#include "tfx/backend/cuda/launcher.cuh"
#include "tfx/backend/offload/device_arena.hpp"
#include "tfx/backend/offload/queue.hpp"

namespace tfx::detail::gpu {

struct Move {
  const uint4* from;
  uint4* to;
  size_t count;
};

__global__ void move_words(const Move move) {
  begin_kernel();
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < move.count; i += gridDim.x * blockDim.x) {
    move.to[i] = move.from[i];
  }
}

/// One engine's way to the GPU: launches, transfers and temporary memory, in one order.
///
/// Small transfers are kernels that read or write pinned memory. They start sooner than the copy engine, and stay part
/// of a graph. They move whole words, which `DeviceArena`'s alignment has room for.
class Channel final : public cuda::Queue {
 public:
  static constexpr size_t most_counters = size_t{1} << 14;

  Channel(const Gpu& gpu, const Device& device)
      : gpu_(gpu),
        staging_(gpu.make_pinned(staging_bytes + table_bytes)),
        tables_(table_bytes, device),
        counters_(gpu.experimental ? most_counters * sizeof(uint32_t) : 0, device),
        scratch_(device),
        launcher_(gpu),
        side_stream_(gpu.make_stream()),
        downloaded_(gpu.make_event()),
        handover_(gpu.make_event()) {}
  ~Channel() override { abandon(); }

  const Gpu& gpu() const { return gpu_; }
  uint32_t processors() const override { return gpu_.processors; }
  size_t shared_bytes() const override { return gpu_.shared_bytes; }
  /// What `scratch` takes from.
  DeviceArena& arena() { return scratch_; }

  /// For `is_last_block`. They are 0 before and after each kernel. Only the experimental kernels have them.
  uint32_t* counters() const { return reinterpret_cast<uint32_t*>(counters_.data()); }

  /// For work that does not go through `launch`: submits, and returns the stream. Hold a `Gpu::Scope`.
  cudaStream_t stream() {
    submit(Launcher::Replay::no);
    return launcher_.stream();
  }

  /// All the tables of a submission travel together. Null if there is no room left.
  std::byte* table(std::span<const std::byte> values) {
    const size_t bytes = round_up(values.size(), sizeof(uint4));
    if (tables_used_ + bytes > table_bytes) return nullptr;
    std::byte *staged = staging_.get() + staging_bytes + tables_used_, *copy = tables_.data() + tables_used_;
    std::memcpy(staged, values.data(), values.size());
    if (!table_move_) table_move_ = move(staged, copy, 0);
    launcher_.edit<Move>(*table_move_).count += bytes / sizeof(uint4);
    tables_used_ += bytes;
    return copy;
  }

  void upload(std::span<const std::byte> from, std::byte* to) {
    if (from.size() > largest_staged) return copy_directly(from.data(), to, from.size());
    std::byte* staged = stage(from.size());
    std::memcpy(staged, from.data(), from.size());
    move(staged, to, from.size());
  }

  void download(const std::byte* from, std::span<std::byte> to) {
    if (to.size() > largest_staged) {
      copy_directly(from, to.data(), to.size());
    } else {
      std::byte* staged = stage(to.size());
      move(from, staged, to.size());
      arrivals_.push_back({{staged, to.size()}, to.data()});
    }
    downloads_queued_ = true;
  }

  void submit(Launcher::Replay replay = Launcher::Replay::if_seen) {
    const Gpu::Scope scope(gpu_);
    table_move_.reset();
    launcher_.submit(replay);
    if (std::exchange(downloads_queued_, false)) {
      check(cudaEventRecord(downloaded_.get(), launcher_.stream()), "record an event");
    }
  }

  void receive() {
    submit();
    check(cudaEventSynchronize(downloaded_.get()), "finish its work");
    land();
  }

  void finish() {
    drain();
    scratch_.clear();
    early_launches_ = first_early_launches;
  }

  void abandon() noexcept {
    launcher_.discard();
    table_move_.reset();
    arrivals_.clear();
    scratch_.release({});
    cudaStreamSynchronize(side_stream_.get());
    cudaStreamSynchronize(launcher_.stream());
    staging_used_ = tables_used_ = 0;
  }

  void start_transfers(std::span<const Transfer> transfers) {
    const Gpu::Scope scope(gpu_);
    order(stream(), side_stream_.get());
    for (const auto& [from, to] : transfers) {
      check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDefault, side_stream_.get()), "stream weights");
    }
  }

  void await_transfers() {
    const Gpu::Scope scope(gpu_);
    order(side_stream_.get(), stream());
  }

 private:
  static constexpr size_t largest_staged = size_t{1} << 20, staging_bytes = size_t{4} << 20;
  static constexpr size_t table_bytes = size_t{256} << 10, first_early_launches = 8;

  void record(const void* function, const Grid& grid, std::span<const std::byte> argument, bool overlapped) override {
    if (grid.shared_bytes > gpu_.shared_bytes) {
      throw Error(ErrorCode::unsupported, "these sizes need {} bytes of shared memory, and the GPU has {}",
                  grid.shared_bytes, gpu_.shared_bytes);
    }
    launcher_.record(function, grid, argument, overlapped);
    if (!gpu_.experimental || launcher_.size() < early_launches_) return;
    // The GPU replays the start of a step while the host goes through the rest, which takes it far less time.
    early_launches_ *= 4;
    submit();
  }

  std::byte* take_scratch(size_t bytes) override { return scratch_.take<std::byte>(bytes); }

  size_t move(const std::byte* from, std::byte* to, size_t bytes) {
    constexpr uint32_t threads = 256;
    const Move move{reinterpret_cast<const uint4*>(from), reinterpret_cast<uint4*>(to), ceil_div(bytes, sizeof(uint4))};
    return launcher_.record(entry_point(move_words), {std::max(1U, blocks_for(move.count, threads)), threads},
                            std::as_bytes(std::span(&move, 1)), true);
  }

  void copy_directly(const std::byte* from, std::byte* to, size_t bytes) {
    const Gpu::Scope scope(gpu_);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copy rows");
  }

  std::byte* stage(size_t bytes) {
    if (staging_used_ + bytes > staging_bytes) drain();
    return staging_.get() + std::exchange(staging_used_, staging_used_ + round_up(bytes, 256));
  }

  void drain() {
    submit();
    check(cudaStreamSynchronize(launcher_.stream()), "finish its work");
    land();
    staging_used_ = tables_used_ = 0;
  }

  void land() {
    for (const auto& [from, to] : arrivals_) std::memcpy(to, from.data(), from.size());
    arrivals_.clear();
  }

  /// Makes what `later` is given next follow what `earlier` has been given.
  void order(cudaStream_t earlier, cudaStream_t later) const {
    check(cudaEventRecord(handover_.get(), earlier), "record an event");
    check(cudaStreamWaitEvent(later, handover_.get()), "order two streams");
  }

  Gpu gpu_;
  PinnedBytes staging_;  // for transfers, and then for tables
  Buffer tables_, counters_;
  DeviceArena scratch_;
  Launcher launcher_;
  Stream side_stream_;
  Event downloaded_, handover_;
  size_t staging_used_ = 0, tables_used_ = 0, early_launches_ = first_early_launches;
  std::optional<size_t> table_move_;  // the launch that brings this submission's tables
  std::vector<Transfer> arrivals_;    // from `staging_` to where they were asked for
  bool downloads_queued_ = false;
};

}  // namespace tfx::detail::gpu
