#pragma once

#include <atomic>

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/weight_store.hpp"

namespace tfx::detail {

TFX_INLINE Vector WeightStore::add(std::vector<float> values) {
  vector_bytes_ += round_up(values.size() * sizeof(float), alignment);
  return vectors_.emplace_back(std::move(values));
}

TFX_INLINE Matrix WeightStore::add(std::vector<Tensor> stack, Format format, size_t on_device,
                                   std::optional<size_t> layer) {
  Matrix matrix{format, stack.at(0).columns(), stack[0].rows(), stack.size()};
  if (format == stack[0].format()) matrix.scale_columns = stack[0].scale_columns();
  const bool device_reads = device_.is_cpu() || device_.accelerator()->reads(format);
  if (!device_reads && on_device > 0) {
    throw Error(ErrorCode::unsupported, "the matrix '{}' is in {}, which {} cannot read", stack[0].name(),
                format.name(), device_.name());
  }
  if (!device_reads && layer) unstreamed_layers_.push_back(*layer);
  const size_t host_bytes = (stack.size() - on_device) * packed_bytes(kernels_->lanes, matrix);
  std::byte* packed = repack_ && host_bytes > 0 ? memory_.take<std::byte>(host_bytes).data() : nullptr;
  matrix.host = {packed, kernels_->lanes, on_device, stack.size() - on_device};
  matrix.source.id = matrices_.size() + 1;
  Buffer resident;
  if (on_device > 0) {
    const size_t lanes = device_.accelerator()->lanes();
    resident = Buffer(on_device * packed_bytes(lanes, matrix), device_);
    matrix.device = {resident.data(), lanes, 0, on_device, device_.accelerator()};
  }
  if (packed != nullptr && layer && stream_threshold_ != SIZE_MAX) {
    host_layers_.resize(std::max(host_layers_.size(), *layer + 1));
    host_layers_[*layer].emplace_back(packed, host_bytes);
  }
  for (Table& table : tables_) {
    const Tensor &own = stack[0], &other = table.stored;
    const bool same_rows = own.row(0) == other.row(0) && own.order_ == other.order_ && own.shape() == other.shape();
    if (same_rows && format == other.format() && other.scale_columns() == 0 && on_device == 0) table.tied = matrix;
  }
  const Entry& entry = matrices_.emplace_back(Entry{std::move(stack), matrix, packed, std::move(resident)});
  matrix.source.stored = repack_ ? nullptr : entry.stack.data();
  return matrix;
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

TFX_INLINE void WeightStore::pack(ThreadPool& pool, const Checkpoint& source, const Control& control,
                                  WeightDigest* digest) {
  struct Slice {
    const Tensor* tensor;
    const Matrix* matrix;
    size_t lanes, first_strip, strips;
    std::byte* out;
    bool on_device;
  };
  constexpr size_t slice_bytes = size_t{4} << 20;  // what a thread holds twice, mapped and packed
  std::vector<Slice> slices;
  size_t total = 0;
  for (const Entry& entry : matrices_) {
    for (size_t i = 0; i < (repack_ ? entry.stack.size() : entry.matrix.device.count); ++i) {
      const bool on_device = entry.matrix.device.holds(i);
      const Panels& side = on_device ? entry.matrix.device : entry.matrix.host;
      const size_t strips = strip_count(side.lanes, entry.matrix.rows);
      const size_t size = strip_bytes(side.lanes, entry.matrix);
      std::byte* out = (on_device ? entry.resident.data() : entry.packed) + (i - side.first) * strips * size;
      total += strips * size;
      for (size_t s = 0, step = ceil_div(slice_bytes, size); s < strips; s += step) {
        slices.push_back(
            {&entry.stack[i], &entry.matrix, side.lanes, s, std::min(step, strips - s), out + s * size, on_device});
      }
    }
  }

  std::atomic<size_t> done = 0;
  pool.run(slices.size(), [&](size_t begin, size_t end, size_t worker) {
    Arena scratch;
    for (const Slice& slice : std::span(slices).subspan(begin, end - begin)) {
      throw_if_stopped(control.stop);
      const Arena::Scope scope(scratch);
      const Tensor& tensor = *slice.tensor;
      const size_t size = strip_bytes(slice.lanes, *slice.matrix), rows = strip_panels * slice.lanes;
      std::byte* out = slice.on_device ? scratch.take<std::byte>(slice.strips * size).data() : slice.out;
      const std::byte* read_to = nullptr;
      for (size_t s = 0, strip = slice.first_strip; s < slice.strips; ++s, ++strip) {
        read_to = tensor.row(std::min(tensor.rows(), (strip + 1) * rows) - 1) + tensor.row_bytes();
        // The digest goes first, because its steady reading brings the rows into cache faster than packing does.
        if (digest != nullptr) read_to = digest->add(tensor.row(strip * rows), read_to);
        pack_strip(slice.lanes, tensor, slice.matrix->format, strip, out + s * size, scratch);
      }
      if (slice.on_device) device_.accelerator()->copy(out, slice.out, slice.strips * size);
      source.files.evict(tensor.row(slice.first_strip * rows), read_to);
      if (const size_t sum = done += slice.strips * size; worker == 0 && sum < total) report(control, sum, total);
    }
  });
  report(control, total, total);
  if (repack_) let_go_of(source, pool);
  if (device_.is_cpu()) return;
  copy_vectors();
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
  device_vectors_ = Buffer(all.size(), device_);
  copy_bytes({}, all.data(), device_, device_vectors_.data(), all.size());
}

TFX_INLINE const std::byte* WeightStore::find_on_device(Vector values) const {
  const auto after = std::ranges::upper_bound(twins_, values.data(), {}, [](const Twin& t) { return t.host.data(); });
  if (after == twins_.begin()) return nullptr;
  const auto& [host, offset] = after[-1];
  if (std::less{}(host.data() + host.size(), values.data() + values.size())) return nullptr;
  return device_vectors_.data() + offset + static_cast<size_t>(values.data() - host.data()) * sizeof(float);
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
  for (const std::span<std::byte> run : runs) pins_.push_back(device_.accelerator()->pin(run));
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
