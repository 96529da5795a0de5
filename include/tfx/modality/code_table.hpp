#pragma once

#include "tfx/modality/audio_frame.hpp"
#include "tfx/modality/module.hpp"

namespace tfx::detail {

/// A row for each code of each codebook, one codebook after another.
class CodeTable {
 public:
  CodeTable(const Loader& loader, std::string_view name, size_t width, size_t codes = AudioFrame::codebook_size)
      : table_(loader.tensor(name, {width, AudioFrame::codebooks * codes})), codes_(codes) {}

  size_t width() const { return table_.columns(); }

  /// For each frame, the sum of its rows in codebooks [first, end).
  Rows sums(Step& step, std::span<const AudioFrame> frames, size_t first = 0,
            size_t end = AudioFrame::codebooks) const {
    const Rows total = step.scratch(frames.size(), width()), part = step.scratch(frames.size(), width());
    const std::span<Token> rows = step.scratch<Token>(frames.size());
    for (size_t book = first; book < end; ++book) {
      for (size_t i = 0; i < frames.size(); ++i) rows[i] = static_cast<Token>(book * codes_) + frames[i].codes[book];
      step.ops().look_up(table_, rows, part);
      step.ops().copy(part, {total, book > first});
    }
    return total;
  }

 private:
  Tensor table_;
  size_t codes_;
};

}  // namespace tfx::detail
