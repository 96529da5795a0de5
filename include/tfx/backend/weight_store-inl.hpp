#pragma once

#include <atomic>

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/weight_store.hpp"

namespace tfx::detail {

TFX_INLINE Vector WeightStore::add(std::vector<float> values) {
  vector_bytes_ += round_up(values.size() * sizeof(float), alignment);
  return vectors_.emplace_back(std::move(values));
}

TFX_INLINE Matrix WeightStore::add(std::vector<Tensor> stack, Format format, const Spread& spread,
                                   std::optional<size_t> layer) {
  Matrix matrix{format, stack.at(0).columns(), stack[0].rows(), stack.size()};
  if (format == stack[0].format()) matrix.scale_columns = stack[0].scale_columns();
  if (!devices_.empty() && !devices_[0].accelerator()->reads(matrix) && layer) unstreamed_layers_.push_back(*layer);
  const size_t on_device = spread.matrices();
  const size_t host_bytes = (stack.size() - on_device) * packed_bytes(kernels_->lanes, matrix);
  std::byte* packed =
      host_bytes > 0 && make_room(stack[0], host_bytes) ? memory_.take<std::byte>(host_bytes).data() : nullptr;
  matrix.host = {packed, kernels_->lanes, on_device, stack.size() - on_device};
  const bool streams = packed != nullptr && layer && stream_threshold_ != SIZE_MAX;
  // Slicing reorders the strips of a stack, which a device could then not read.
  if (packed != nullptr && nodes_.size() > 1 && (!streams || matrix.host.count == 1)) {
    matrix.host.nodes = &nodes_;
    const size_t strips = strip_count(kernels_->lanes, matrix.rows), step = host_bytes / strips;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      const Slice slice = slice_of(matrix.host, strips, node);
      prefer_node({packed + slice.first * step, packed + slice.end * step}, nodes_.id(node));
    }
  }
  matrix.source.id = matrices_.size() + 1;
  if (streams) {
    host_layers_.resize(std::max(host_layers_.size(), *layer + 1));
    host_layers_[*layer].emplace_back(packed, host_bytes);
  }
  for (Table& table : tables_) {
    const Tensor &own = stack[0], &other = table.stored;
    const bool same_rows = own.row(0) == other.row(0) && own.order_ == other.order_ && own.shape() == other.shape();
    if (same_rows && format == other.format() && other.scale_columns() == 0 && on_device == 0) table.tied = matrix;
  }
  Entry& entry = matrices_.emplace_back(Entry{std::move(stack), matrix, packed});
  add_shards(entry, spread);
  if (!repack_ && packed == nullptr) entry.matrix.source.stored = entry.stack.data();
  if (spread.cache_slots > 0)
    expert_cache_->add(entry.matrix, *layer, devices_[spread.cache_device], spread.cache_slots);
  return entry.matrix;
}

TFX_INLINE void WeightStore::add_shards(Entry& entry, const Spread& spread) {
  for (size_t i = 0, first = 0; i < spread.counts.size(); first += spread.counts[i++]) {
    if (spread.counts[i] == 0) continue;
    const Accelerator* device = devices_.at(i).accelerator();
    Matrix part = entry.matrix;
    if (!device->reads(part)) {
      throw Error(ErrorCode::unsupported, "the matrix '{}' is in {}, which {} cannot read", entry.stack[0].name(),
                  part.format.name(), device->name());
    }
    (spread.by_rows ? part.rows : part.count) = spread.counts[i];
    const Buffer& memory = entry.resident.emplace_back(part.count * packed_bytes(device->lanes(), part), devices_[i]);
    entry.shards.push_back({{memory.data(), device->lanes(), spread.by_rows ? 0 : first, part.count, device},
                            spread.by_rows ? first : 0,
                            part.rows});
  }
  if (!entry.shards.empty()) entry.matrix.device = entry.shards[0].panels;
  if (entry.shards.size() > 1) entry.matrix.shards = entry.shards;
  has_shards_ |= entry.shards.size() > 1;
}

/// Returns whether a stack that starts with `first` is to be packed.
TFX_INLINE bool WeightStore::make_room(const Tensor& first, size_t bytes) {
  if (repack_) return true;
  if (bytes > room_.value_or(0) || first.name().ends_with("_exps.weight")) return false;
  *room_ -= bytes;
  return true;
}

TFX_INLINE Tensor WeightStore::lend(const Tensor& stored) {
  std::weak_ptr<const Tensor>& loan = loans_[stored.name()];
  std::shared_ptr<const Tensor> owner = loan.lock();
  if (!owner) loan = owner = std::make_shared<const Tensor>(stored);
  Tensor view = stored;
  view.bytes_ = {owner, stored.bytes_.get()};
  return view;
}

TFX_INLINE Tensor WeightStore::add_table(const Tensor& stored) {
  Table& table = tables_.emplace_back(Table{stored});
  table.decoder = [&table](size_t row, std::span<float> out) { table.stored.decode_row(row, out); };
  Tensor view = Tensor(stored.format(), stored.shape(), nullptr).named(stored.name());
  view.decoder_ = &table.decoder;
  return view;
}

TFX_INLINE size_t WeightStore::table_bytes() const {
  size_t bytes = 0;
  for (const Table& table : tables_) bytes += table.tied ? 0 : table.stored.bytes();
  return bytes;
}

/// Adds the work of packing one node's slices. What is not sliced counts as the first node's.
TFX_INLINE void WeightStore::list_batches(size_t node, std::vector<Batch>& batches) const {
  constexpr size_t batch_bytes = size_t{4} << 20;  // what a thread holds twice, mapped and packed
  for (const Entry& entry : matrices_) {
    const auto add = [&](const Panels& side, Slice slice, size_t first_strip, Accelerator* device) {
      const size_t size = strip_bytes(side.lanes, entry.matrix), step = ceil_div(batch_bytes, size);
      for (size_t i = side.first; i < side.first + side.count; ++i) {
        for (size_t s = slice.first; s < slice.end; s += step) {
          std::byte* out = const_cast<std::byte*>(side.data) + slice.place_of(side, i, s) * size;
          batches.push_back({&entry.stack[i], &entry.matrix, side.lanes, first_strip + s, std::min(step, slice.end - s),
                             out, device});
        }
      }
    };
    for (size_t i = 0; i < entry.shards.size(); ++i) {
      const auto& [side, first_row, rows] = entry.shards[i];
      add(side, slice_of(side, strip_count(side.lanes, rows), node), strip_count(side.lanes, first_row),
          entry.resident[i].device().accelerator());
    }
    const Panels& host = entry.matrix.host;
    if (entry.packed != nullptr)
      add(host, slice_of(host, strip_count(host.lanes, entry.matrix.rows), node), 0, nullptr);
  }
}

TFX_INLINE void WeightStore::pack(ThreadPool& pool, const Checkpoint& source, const Control& control,
                                  WeightDigest* digest) {
  if (room_) source.files.read_in_huge_pages();
  // A node's own threads write its slices, which places most of the pages even where `prefer_node` was refused.
  std::vector<Batch> batches;
  std::vector<size_t> node_ends(std::max<size_t>(nodes_.size(), 1));
  for (size_t node = 0; node < node_ends.size(); node_ends[node++] = batches.size()) list_batches(node, batches);
  size_t total = 0;
  for (const Batch& batch : batches) total += batch.strips * strip_bytes(batch.lanes, *batch.matrix);

  std::atomic<size_t> done = 0;
  pool.run_by_node(node_ends, [&](size_t begin, size_t end, size_t worker) {
    Arena scratch;
    for (const Batch& batch : std::span(batches).subspan(begin, end - begin)) {
      throw_if_stopped(control.stop);
      const Arena::Scope scope(scratch);
      const Tensor& tensor = *batch.tensor;
      const size_t size = strip_bytes(batch.lanes, *batch.matrix), rows = strip_panels * batch.lanes;
      std::byte* out = batch.device != nullptr ? scratch.take<std::byte>(batch.strips * size).data() : batch.out;
      const std::byte* read_to = nullptr;
      for (size_t s = 0, strip = batch.first_strip; s < batch.strips; ++s, ++strip) {
        read_to = tensor.row(std::min(tensor.rows(), (strip + 1) * rows) - 1) + tensor.row_bytes();
        // The digest goes first, because its steady reading brings the rows into cache faster than packing does.
        if (digest != nullptr) read_to = digest->add(tensor.row(strip * rows), read_to);
        pack_strip(batch.lanes, tensor, batch.matrix->format, strip, out + s * size, scratch);
      }
      if (batch.device != nullptr) batch.device->copy(out, batch.out, batch.strips * size);
      source.files.evict(tensor.row(batch.first_strip * rows), read_to);
      if (const size_t sum = done += batch.strips * size; worker == 0 && sum < total) report(control, sum, total);
    }
  });
  report(control, total, total);
  if (repack_) let_go_of(source, pool);
  if (devices_.empty()) return;
  copy_vectors();
  expert_cache_->fill(pool);
  for (const size_t layer : unstreamed_layers_) {
    if (layer < host_layers_.size()) host_layers_[layer].clear();
  }
  pin_host_layers();
}

TFX_INLINE void WeightStore::let_go_of(const Checkpoint& source, ThreadPool& pool) {
  for (Entry& entry : matrices_) entry.stack = std::vector<Tensor>();
  for (Table& table : tables_) {
    if (!table.tied) continue;
    table.decoder = [&table](size_t row, std::span<float> out) { decode_packed_row(*table.tied, row, out); };
    table.stored = {};
  }
  for (const auto& [name, loan] : std::exchange(loans_, {})) {
    const std::shared_ptr<const Tensor> kept = loan.lock();
    if (!kept || kept->rows() == 0) continue;
    const size_t rows = kept->order_ ? std::ranges::max(*kept->order_) + 1 : kept->rows();
    source.files.detach(kept->bytes_.get(), kept->bytes_.get() + rows * kept->row_bytes(), pool);
  }
}

TFX_INLINE void WeightStore::copy_vectors() {
  std::vector<std::byte> all(vector_bytes_);
  for (size_t offset = 0; const Vector values : vectors_) {
    if (!values.empty()) twins_.push_back({values, offset});
    std::ranges::copy(std::as_bytes(values), all.data() + offset);
    offset += round_up(values.size_bytes(), alignment);
  }
  std::ranges::sort(twins_, {}, [](const Twin& twin) { return twin.host.data(); });
  for (const Device& device : devices_) {
    copy_bytes({}, all.data(), device, device_vectors_.emplace_back(all.size(), device).data(), all.size());
  }
}

TFX_INLINE const std::byte* WeightStore::find_on_device(size_t device, Vector values) const {
  const auto after = std::ranges::upper_bound(twins_, values.data(), {}, [](const Twin& t) { return t.host.data(); });
  if (after == twins_.begin()) return nullptr;
  const auto& [host, offset] = after[-1];
  if (std::less{}(host.data() + host.size(), values.data() + values.size())) return nullptr;
  return device_vectors_[device].data() + offset + static_cast<size_t>(values.data() - host.data()) * sizeof(float);
}

/// Neighbours are pinned as one, because no page may be pinned twice.
TFX_INLINE void WeightStore::pin_host_layers() {
  std::vector<std::span<std::byte>> runs;
  for (const auto& layer : host_layers_) {
    for (const std::span<std::byte> matrix : layer) {
      const size_t gapless = runs.empty() ? 0 : round_up(runs.back().size(), Arena::alignment);
      if (gapless == 0 || runs.back().data() + gapless != matrix.data()) {
        runs.push_back(matrix);
      } else {
        runs.back() = {runs.back().data(), gapless + matrix.size()};
      }
    }
  }
  for (const std::span<std::byte> run : runs) pins_.push_back(devices_[0].accelerator()->pin(run));
}

TFX_INLINE size_t WeightStore::largest_host_layer() const {
  size_t largest = 0;
  for (const auto& layer : host_layers_) {
    size_t bytes = 0;
    for (const std::span<std::byte> matrix : layer) bytes += round_up(matrix.size(), alignment);
    largest = std::max(largest, bytes);
  }
  return largest;
}

}  // namespace tfx::detail
