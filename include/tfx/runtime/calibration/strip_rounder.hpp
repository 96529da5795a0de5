#pragma once

#include "tfx/runtime/calibration/error_feedback.hpp"
#include "tfx/runtime/calibration/grid.hpp"

namespace tfx::detail {

/// Rounds rows of weights with error feedback, as many at a time as a strip has. Each row's scales are chosen first,
/// so that its columns can be rounded in any order and the format stays the standard one. It serves one thread.
class StripRounder {
 public:
  /// A row of weights, and where its blocks go.
  struct Row {
    const Tensor* tensor;
    size_t index;
    std::byte* stored;
  };

  StripRounder(const ErrorFeedback& feedback, const Grid& grid, const Kernels& kernels)
      : feedback_(&feedback),
        grid_(&grid),
        width_(feedback.order().size()),
        strip_(kernels.strip_rows()),
        errors_(kernels, width_, strip_),
        steps_(width_ / grid.group * strip_),
        floors_(steps_.size()),
        levels_(width_ * strip_) {}

  void round(std::span<const Row> rows) {
    for (size_t r = 0; r < rows.size(); ++r) choose_scales(rows[r], r);
    for (size_t end = width_; end > 0;) {
      const size_t begin = end - std::min(end, ErrorFeedback::block);
      round_columns(begin, std::exchange(end, begin));
    }
    std::vector<int8_t> levels(width_);
    for (size_t r = 0; r < rows.size(); ++r) {
      for (size_t column = 0; column < width_; ++column) levels[column] = levels_[column * strip_ + r];
      grid_->set_levels(levels, rows[r].stored);
    }
  }

 private:
  void choose_scales(const Row& row, size_t r) {
    const Arena::Scope scope(scratch_);
    const auto values = scratch_.take<float>(width_);
    const auto lines = scratch_.take<Line>(width_ / grid_->group);
    row.tensor->decode_row(row.index, values);
    grid_->encode(values, feedback_->importance().data(), row.stored);
    grid_->read_lines(row.stored, lines);
    for (size_t g = 0; g < lines.size(); ++g) {
      steps_[g * strip_ + r] = lines[g].step;
      floors_[g * strip_ + r] = lines[g].floor;
    }
    for (size_t j = 0; j < width_; ++j) errors_.at(j, r) = values[feedback_->order()[j]];
  }

  /// Rounds the places [begin, end) of the order, after all the later ones.
  void round_columns(size_t begin, size_t end) {
    const Arena::Scope scope(scratch_);
    const auto shares = scratch_.take<const std::byte*>(end - begin);
    for (size_t j = begin; j < end; ++j) shares[j - begin] = as_factors(feedback_->shares(j));
    const Rows from_later_blocks = take_rows(scratch_, shares.size(), strip_);
    float *from_this_block = scratch_.take<float>(strip_).data(), *weights = scratch_.take<float>(strip_).data();
    errors_.multiply(shares, end, width_, 0, from_later_blocks.data);

    for (size_t j = end; j-- > begin;) {
      errors_.multiply(shares.subspan(j - begin, 1), j + 1, end, 0, from_this_block);
      errors_.read(j, 0, weights);
      const size_t column = feedback_->order()[j], first_line = column / grid_->group * strip_;
      const float *steps = &steps_[first_line], *floors = &floors_[first_line];
      const float* from_later = from_later_blocks[j - begin].data();
      int8_t* levels = &levels_[column * strip_];
      const int lowest = grid_->lowest, highest = grid_->highest;
      for (size_t r = 0, count = strip_; r < count; ++r) {
        const float wanted = weights[r] + from_later[r] + from_this_block[r];
        const int level = nearest((wanted + floors[r]) * inverse_or_zero(steps[r]), lowest, highest);
        levels[r] = static_cast<int8_t>(level);
        weights[r] -= steps[r] * static_cast<float>(level) - floors[r];
      }
      errors_.write(j, 0, weights);
    }
  }

  const ErrorFeedback* feedback_;
  const Grid* grid_;
  size_t width_, strip_;
  PanelMatrix errors_;                 // [place in the order][row]: a weight until it is rounded, and then its error
  std::vector<float> steps_, floors_;  // [group][row]
  std::vector<int8_t> levels_;         // [column][row]
  Arena scratch_;
};

}  // namespace tfx::detail
