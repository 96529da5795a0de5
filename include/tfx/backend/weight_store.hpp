#pragma once

#include <deque>
#include <vector>

#include "tfx/backend/buffer.hpp"
#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/backend/expert_cache.hpp"
#include "tfx/backend/spread.hpp"
#include "tfx/core/arena.hpp"
#include "tfx/core/control.hpp"
#include "tfx/core/numa.hpp"
#include "tfx/core/thread_pool.hpp"
#include "tfx/io/weight_digest.hpp"

namespace tfx::detail {

/// The owner of a model's weights, in the form that its kernels read. Adding a matrix only reserves its place, so a
/// whole model is checked before `pack` does any heavy work.
class WeightStore {
 public:
  static constexpr size_t alignment = 256;  ///< of the matrices and vectors that share a device buffer

  /// Without `repack`, the host's matrices stay in their mapping and take no memory of their own.
  /// Steps of `stream_threshold` rows or more copy them to the first device, a layer at a time.
  WeightStore(const Kernels& kernels, bool repack, std::vector<Device> devices = {}, size_t stream_threshold = SIZE_MAX)
      : kernels_(&kernels), repack_(repack), devices_(std::move(devices)), stream_threshold_(stream_threshold) {}

  // These come before any matrix is added.

  /// Slices the host's matrices by rows, and keeps each slice in the memory of one of these nodes.
  void slice_among(const NodeShares& nodes) { nodes_ = nodes; }
  /// For a store without `repack` whose matrices exceed memory. It packs as many as fit in `bytes` after all.
  /// Experts stay in their mapping, where the page cache keeps those that are used most.
  void overflow_to_disk(size_t bytes) { room_ = bytes; }

  const Kernels& kernels() const { return *kernels_; }
  /// The CPU is not among them.
  const std::vector<Device>& devices() const { return devices_; }
  /// Whether any matrix is split among several devices.
  bool has_shards() const { return has_shards_; }
  /// It changes while the model runs, and guards itself.
  ExpertCache& expert_cache() const { return *expert_cache_; }
  size_t stream_threshold() const { return stream_threshold_; }

  /// Vectors are small, so the host and every device get each.
  Vector add(std::vector<float> values);
  /// Adds a stack of tensors of one shape, to be held in `format`.
  Matrix add(std::vector<Tensor> stack, Format format, const Spread& spread = {}, std::optional<size_t> layer = {});

  /// Returns a view of `stored` by which `pack` can tell whether a policy has kept it.
  Tensor lend(const Tensor& stored);
  /// Returns a view that has no bytes, but can decode its rows.
  Tensor add_table(const Tensor& stored);

  /// Fills the matrices. Each part of `source` leaves resident memory once it has been copied and added to `digest`.
  /// With `repack`, nothing reads the files afterwards: the tensors that policies have kept are copied too.
  void pack(ThreadPool& pool, const Checkpoint& source, const Control& control = {}, WeightDigest* digest = nullptr);

  /// The bytes of the tables that need memory of their own.
  size_t table_bytes() const;
  const std::deque<std::vector<float>>& vectors() const { return vectors_; }
  size_t vector_bytes() const { return vector_bytes_; }
  /// A device's copy of some values of a vector from `add`; null for any others.
  const std::byte* find_on_device(size_t device, Vector values) const;

  /// Lists the packed matrices of a layer that can stream to the device.
  std::span<const std::span<std::byte>> host_matrices(size_t layer) const {
    return layer < host_layers_.size() ? host_layers_[layer] : std::span<const std::span<std::byte>>{};
  }
  size_t largest_host_layer() const;

 private:
  struct Entry {
    std::vector<Tensor> stack;
    Matrix matrix;
    std::byte* packed;
    std::vector<Shard> shards{};
    std::vector<Buffer> resident{};  ///< by shard
  };

  struct Twin {
    Vector host;
    size_t offset;
  };

  struct Table {
    Tensor stored;
    Tensor::RowDecoder decoder{};
    std::optional<Matrix> tied{};  ///< a matrix on the host with the same rows, as a tied head has
  };

  /// Some strips of one matrix, which a thread packs in one go.
  struct Batch {
    const Tensor* tensor;
    const Matrix* matrix;
    size_t lanes, first_strip, strips;
    std::byte* out;
    Accelerator* device;  ///< that `out` is on, or null
  };

  void add_shards(Entry& entry, const Spread& spread);
  bool make_room(const Tensor& first, size_t bytes);
  void list_batches(size_t node, std::vector<Batch>& batches) const;
  void let_go_of(const Checkpoint& source, ThreadPool& pool);
  void copy_vectors();
  void pin_host_layers();

  const Kernels* kernels_;
  bool repack_;
  std::optional<size_t> room_;  // the bytes that may still be packed, if the rest overflows to disk
  NodeShares nodes_;
  std::vector<Device> devices_;
  bool has_shards_ = false;
  size_t stream_threshold_, vector_bytes_ = 0;
  std::deque<std::vector<float>> vectors_;
  std::deque<Entry> matrices_;
  std::deque<Table> tables_;
  std::map<std::string, std::weak_ptr<const Tensor>> loans_;
  Arena memory_{size_t{256} << 20};
  std::vector<Buffer> device_vectors_;
  std::unique_ptr<ExpertCache> expert_cache_ = std::make_unique<ExpertCache>();
  std::vector<Twin> twins_;  // by address
  std::vector<std::vector<std::span<std::byte>>> host_layers_;
  std::vector<size_t> unstreamed_layers_;    // Each has a matrix that the device cannot read.
  std::vector<std::shared_ptr<void>> pins_;  // after `memory_`, so that they end first
};

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/backend/weight_store-inl.hpp"
#endif
