#pragma once

#include "tfx/backend/cpu/kernels.hpp"
#include "tfx/core/pages.hpp"

namespace tfx::detail {

/// A matrix of floats in the layout that the F32 product reads, whose values may change between products.
/// It starts as zeros, and its width is rounded up to whole strips.
class PanelMatrix {
 public:
  PanelMatrix(const Kernels& kernels, size_t depth, size_t width)
      : kernels_(&kernels), depth_(depth), memory_(depth * round_up(width, kernels.strip_rows()) * sizeof(float)) {}

  float& at(size_t k, size_t column) const { return *run_at(k, column); }

  /// These copy row k of the strip that starts at `column`.
  void read(size_t k, size_t column, float* values) const {
    const size_t lanes = kernels_->lanes;
    for (size_t i = 0; i < kernels_->strip_rows(); i += lanes) std::copy_n(run_at(k, column + i), lanes, values + i);
  }
  void write(size_t k, size_t column, const float* values) const {
    const size_t lanes = kernels_->lanes;
    for (size_t i = 0; i < kernels_->strip_rows(); i += lanes) std::copy_n(values + i, lanes, run_at(k, column + i));
  }

  /// out[i][c] = the sum over k in [begin, end) of factors[i][k] * at(k, column + c), for the strip that starts at
  /// `column`. The factors are floats, and `out` is aligned.
  void multiply(std::span<const std::byte* const> factors, size_t begin, size_t end, size_t column, float* out) const {
    if (begin == end) {
      std::fill_n(out, factors.size() * kernels_->strip_rows(), 0.0F);
      return;
    }
    const auto* strip = reinterpret_cast<const std::byte*>(run_at(0, column));
    kernels_->product(Format{}).multiply({strip, strip_panels, depth_, factors, out, begin, end});
  }

 private:
  float* run_at(size_t k, size_t column) const {
    const size_t lanes = kernels_->lanes, lane = column & (lanes - 1);
    return reinterpret_cast<float*>(memory_.data()) + (column - lane) * depth_ + k * lanes + lane;
  }

  const Kernels* kernels_;
  size_t depth_;
  Pages memory_;
};

/// A row of floats as `PanelMatrix::multiply` takes it.
inline const std::byte* as_factors(const float* row) { return reinterpret_cast<const std::byte*>(row); }

}  // namespace tfx::detail
