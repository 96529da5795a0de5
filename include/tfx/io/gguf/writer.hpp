#pragma once

// Writes a GGUF file in batches of rows, so that memory use does not depend on the size of the model.

#include <array>
#include <cstring>

#include "tfx/core/control.hpp"
#include "tfx/core/formats/blocks.hpp"
#include "tfx/core/thread_pool.hpp"
#include "tfx/io/atomic_file.hpp"
#include "tfx/io/checkpoint.hpp"
#include "tfx/io/gguf/header.hpp"
#include "tfx/io/gguf/tensor_recipe.hpp"

namespace tfx::detail {

/// A writer of one GGUF file.
class GgufWriter {
 public:
  /// `source` holds the keys, and the files that the tensors are read from.
  GgufWriter(const Checkpoint& source, const std::filesystem::path& path, size_t threads, const Control& control,
             Rounding* rounding = nullptr)
      : source_(&source), control_(&control), rounding_(rounding), pool_(threads), file_(path) {}

  /// Replaces the file, and returns its size.
  size_t write(const NamedRecipes& tensors) {
    GgufHeader header(source_->metadata, tensors.size());
    for (const auto& [name, tensor] : tensors) {
      header.add(name, tensor.shape, tensor.format, total_);
      total_ += round_up(tensor.bytes(), GgufHeader::alignment);
    }
    total_ += round_up(header.bytes().size(), GgufHeader::alignment);
    emit(std::as_bytes(std::span(header.bytes())));
    pad();
    for (const auto& [name, tensor] : tensors) {
      if (rounding_ != nullptr) rounding_->begin(name, tensor);
      rows_done_ = 0;
      for (const Tensor& part : tensor.parts) {
        write_rows((tensor.change ? tensor.change(part) : part).named(name), tensor.format);
        if (tensor.change) evict(part, 0, part.rows());
      }
      pad();
    }
    throw_if_stopped(control_->stop);
    file_.commit();
    return total_;
  }

 private:
  static constexpr size_t batch_weights = size_t{1} << 21;  // 8 MiB of floats, and a moment's wait for a stop

  void write_rows(const Tensor& tensor, Format format) {
    const size_t row_bytes = format.row_bytes(tensor.columns()), step = ceil_div(batch_weights, tensor.columns());
    for (size_t first = 0, rows = tensor.rows(); first < rows; first += step) {
      const size_t count = std::min(step, rows - first);
      batch_.resize(count * row_bytes);
      pool_.run(count, [&](size_t begin, size_t end, size_t /*worker*/) {
        std::vector<float> values(tensor.columns());
        for (size_t i = begin; i < end; ++i) recode(tensor, first + i, values, format, &batch_[i * row_bytes]);
      });
      evict(tensor, first, count);
      emit(batch_);
    }
    rows_done_ += tensor.rows();
  }

  void recode(const Tensor& tensor, size_t row, std::span<float> values, Format format, std::byte* stored) const {
    if (format == tensor.format() && tensor.scale_columns() == 0) {
      std::memmove(stored, tensor.blocks(row, stored), format.row_bytes(tensor.columns()));
      return;
    }
    tensor.decode_row(row, values);
    if (format.gguf_id() != F32::id && format.gguf_id() != BF16::id) {
      constexpr float limit = 65504;  // of F16, in which the quantised formats keep their scales too
      const auto outside = std::ranges::find_if_not(values, [](float value) { return std::abs(value) <= limit; });
      if (outside != values.end()) {
        throw Error(ErrorCode::bad_model, "the tensor '{}' has the value {}, which {} cannot hold", tensor.name(),
                    *outside, format.name());
      }
    }
    if (rounding_ == nullptr || !rounding_->encode(rows_done_ + row, values, stored)) format.encode(values, stored);
  }

  void evict(const Tensor& tensor, size_t first, size_t count) const {
    const std::byte *low = tensor.row(first), *high = low;  // Rows may be in any order.
    for (size_t i = first; i < first + count; ++i) {
      low = std::min(low, tensor.row(i));
      high = std::max(high, tensor.row(i));
    }
    source_->files.evict(low, high + tensor.row_bytes());
  }

  void pad() {
    constexpr std::array<std::byte, GgufHeader::alignment> zeros{};
    if (const size_t gap = round_up(done_, zeros.size()) - done_; gap != 0) emit(std::span(zeros).first(gap));
  }

  void emit(std::span<const std::byte> bytes) {
    throw_if_stopped(control_->stop);
    file_.write(bytes);
    report(*control_, done_ += bytes.size(), total_);
  }

  const Checkpoint* source_;
  const Control* control_;
  Rounding* rounding_;
  ThreadPool pool_;
  AtomicFile file_;
  std::vector<std::byte> batch_;
  size_t done_ = 0, total_ = 0;
  size_t rows_done_ = 0;  // in the earlier parts of the tensor that is being written
};

}  // namespace tfx::detail
