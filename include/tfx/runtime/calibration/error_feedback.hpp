#pragma once

// A row w that is rounded to q costs (w - q) H (w - q)ᵀ, where H = XᵀX for the inputs X. With H = RᵀR and R upper
// triangular, that is a sum of squares in which term j has only the errors of the columns from j on. So the columns can
// be rounded from the last to the first, each making up for those before it. This is GPTQ (Frantar et al., 2022), in
// the form of QuIP's LDLQ (Chee et al., 2023), which needs no inverse.

#include <cmath>
#include <numeric>

#include "tfx/core/control.hpp"
#include "tfx/runtime/calibration/grid.hpp"
#include "tfx/runtime/calibration/panel_matrix.hpp"

namespace tfx::detail {

/// The rows that a matrix was multiplied with.
struct InputSamples {
  std::vector<const float*> rows;
  size_t width = 0;
};

/// How the error of each column is to be made up for by the others, for one set of inputs.
class ErrorFeedback {
 public:
  /// The columns that share one matrix product.
  static constexpr size_t block = 128;

  ErrorFeedback(const InputSamples& inputs, const Kernels& kernels, ThreadPool& pool, const std::stop_token& stop)
      : width_(inputs.width), samples_(inputs.rows.size()), kernels_(&kernels), order_(width_), importance_(width_) {
    std::vector<float> energy(width_);
    for (const float* row : inputs.rows) kernels.add_product(row, row, energy);
    const double total = std::accumulate(energy.begin(), energy.end(), 0.0);
    if (total <= 0 || !std::isfinite(static_cast<float>(total))) return;

    // The strongest columns go last, so they are rounded first, while there are most others to make up for them.
    std::iota(order_.begin(), order_.end(), size_t{0});
    std::ranges::stable_sort(order_, {}, [&](size_t column) { return energy[column]; });
    const float mean = static_cast<float>(total) / static_cast<float>(width_);
    choose_damping(energy, mean);
    triangle_ = Pages(width_ * (width_ + 1) / 2 * sizeof(float));
    factorize(inputs, pool, stop);
    bound_importance(importance_);
  }

  /// Whether the inputs were finite, and not all zero.
  bool usable() const { return triangle_.size() > 0; }
  /// The columns, of which the last is rounded first.
  std::span<const size_t> order() const { return order_; }
  /// By column, what a squared error costs once the columns that are rounded later have made up for it.
  std::span<const float> importance() const { return importance_; }
  /// By place in the order, what is added to the diagonal of H.
  std::span<const float> damping() const { return damping_; }
  /// Entry k > j is the share of the error of `order()[k]` that is added to `order()[j]` before that is rounded.
  float* shares(size_t j) const { return reinterpret_cast<float*>(triangle_.data()) + j * width_ - j * (j + 1) / 2; }

 private:
  /// The fewer samples there are for each column, the more of their correlations is chance, and the more is added to
  /// the diagonal. The median stands for a usual column, because a few huge ones often make up most of the mean.
  /// The factors gave the least error on unseen text in SmolLM2-1.7B, where half or twice them adds about 1%.
  void choose_damping(std::span<const float> energy, float mean) {
    const float scarcity = std::max(static_cast<float>(width_) / static_cast<float>(samples_), 0.05F);
    const float usual = std::max(energy[order_[width_ / 2]], 1e-4F * mean);
    damping_.reserve(width_);
    for (const size_t column : order_) damping_.push_back(scarcity * (0.5F * energy[column] + 0.35F * usual));
  }

  /// Cholesky's method, a block of rows at a time. The panels hold X and then R, so that one product gives a block of
  /// XᵀX less the part that the earlier rows of R explain, and H is never stored.
  void factorize(const InputSamples& inputs, ThreadPool& pool, const std::stop_token& stop) {
    const size_t strip = kernels_->strip_rows(), depth = samples_ + width_, stride = round_up(depth, 16) | 16;
    const PanelMatrix panels(*kernels_, depth, width_);
    pool.run(samples_, [&](size_t begin, size_t end, size_t /*worker*/) {
      for (size_t t = begin; t < end; ++t) {
        for (size_t j = 0; j < width_; ++j) panels.at(t, j) = inputs.rows[t][order_[j]];
      }
    });

    std::vector<float> transposed(block * stride);
    std::vector<Arena> scratches(pool.size());
    for (size_t first = 0; first < width_; first += block) {
      throw_if_stopped(stop);
      Rows columns{transposed.data(), std::min(block, width_ - first), depth, stride};
      gather(panels, first, columns, pool);
      // The strips on the diagonal give the pivots, and the factors that those to their right need.
      const size_t right = std::min(first + block, round_up(width_, strip));
      for (size_t column = first; column < right; column += strip) solve(panels, first, columns, column, scratches[0]);
      pool.run(ceil_div(width_, strip) - right / strip, [&](size_t begin, size_t end, size_t worker) {
        for (size_t s = begin; s < end; ++s) solve(panels, first, columns, right + s * strip, scratches[worker]);
      });
    }
  }

  /// Fills each row of `columns` with one column of X, and then the negated part of R's that is known.
  void gather(const PanelMatrix& panels, size_t first, Rows columns, ThreadPool& pool) const {
    constexpr size_t run = 64;  // rows of the panels, which stay in L1 while all columns are read
    pool.run(ceil_div(samples_ + first, run), [&](size_t begin, size_t end, size_t /*worker*/) {
      for (size_t start = begin * run; start < end * run; start += run) {
        for (size_t i = 0; i < columns.count; ++i) {
          for (size_t k = start; k < std::min(start + run, samples_ + first); ++k) {
            columns[i][k] = k < samples_ ? panels.at(k, first + i) : -panels.at(k, first + i);
          }
        }
      }
    });
  }

  /// Computes the block's rows of R within the strip that starts at `column`.
  void solve(const PanelMatrix& panels, size_t first, Rows columns, size_t column, Arena& scratch) {
    const Arena::Scope scope(scratch);
    const size_t strip = kernels_->strip_rows(), count = std::min(columns.count, column + strip - first);
    const size_t known = samples_ + first, end = std::min(column + strip, width_);
    const auto factors = scratch.take<const std::byte*>(count);
    for (size_t i = 0; i < count; ++i) factors[i] = as_factors(columns[i].data());
    const Rows tile = take_rows(scratch, count, strip);
    const std::span<float> row = scratch.take<float>(strip);
    panels.multiply(factors, 0, known, column, tile.data);

    for (size_t i = 0, j = first; i < count; ++i, ++j) {
      panels.multiply(factors.subspan(i, 1), known, known + i, column, row.data());
      kernels_->add_scaled(tile[i].data(), 1, row);
      float& pivot = importance_[order_[j]];
      if (j >= column) pivot = std::max(row[j - column], 0.0F) + damping_[j];
      for (size_t k = std::max(column, j + 1); k < end; ++k) shares(j)[k] = row[k - column] / pivot;
      kernels_->scale(row.data(), 1 / std::sqrt(pivot), row);
      panels.write(known + i, column, row.data());
      for (size_t k = std::max(column, j + 1); k < std::min(end, first + columns.count); ++k) {
        columns[k - first][known + i] = -row[k - column];
      }
    }
  }

  size_t width_, samples_;
  const Kernels* kernels_;
  std::vector<size_t> order_;
  std::vector<float> importance_, damping_;
  Pages triangle_;
};

}  // namespace tfx::detail
