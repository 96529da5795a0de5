#pragma once

#include "tfx/modality/audio_frame.hpp"
#include "tfx/policy/branch.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx::detail {

/// Frames as the features of a decoder: a row of codes for each. A float holds any code exactly.
inline std::vector<float> features_of(std::span<const AudioFrame> frames) {
  std::vector<float> features;
  features.reserve(frames.size() * AudioFrame::codebooks);
  for (const AudioFrame& frame : frames) {
    for (const Token code : frame.codes) features.push_back(static_cast<float>(code));
  }
  return features;
}

/// A table with a row for each code of each codebook, one codebook after another.
class CodeTable {
 public:
  CodeTable(const Loader& loader, std::string_view name, size_t width)
      : table_(loader.tensor(name, {width, AudioFrame::codebooks * AudioFrame::codebook_size})) {}

  size_t width() const { return table_.columns(); }

  /// For each row of `features_of`, the sum of its codes' rows in codebooks [first, end).
  Rows sums(Step& step, Rows frames, size_t first = 0, size_t end = AudioFrame::codebooks) const {
    const Rows total = step.scratch(frames.count, width()), part = step.scratch(frames.count, width());
    const std::span<Token> rows = step.scratch<Token>(frames.count);
    for (size_t book = first; book < end; ++book) {
      for (size_t i = 0; i < frames.count; ++i) {
        rows[i] = static_cast<Token>(book * AudioFrame::codebook_size) + static_cast<Token>(frames[i][book]);
      }
      step.ops().look_up(table_, rows, part);
      step.ops().copy(part, {total, book > first});
    }
    return total;
  }

 private:
  Tensor table_;
};

}  // namespace tfx::detail
