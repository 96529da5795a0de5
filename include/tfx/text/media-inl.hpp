#pragma once

#include "tfx/text/media.hpp"

namespace tfx {

TFX_INLINE bool Inset::operator==(const Inset& other) const {
  return position == other.position && count == other.count && columns == other.columns &&
         (rows == other.rows || (rows && other.rows && *rows == *other.rows));
}

TFX_INLINE void Media::add_rows(std::vector<float> rows, size_t width, Token sentinel) {
  if (rows.empty() || width == 0 || rows.size() % width != 0) {
    throw Error(ErrorCode::invalid_argument, "{} values are not whole rows of {}", rows.size(), width);
  }
  const size_t count = rows.size() / width;
  insets.push_back({tokens.size(), count, std::make_shared<const std::vector<float>>(std::move(rows))});
  tokens.insert(tokens.end(), count, sentinel);
}

TFX_INLINE void Media::cut(size_t size) {
  tokens.resize(std::min(size, tokens.size()));
  while (!insets.empty() && insets.back().position >= size) insets.pop_back();
  if (!insets.empty()) insets.back().count = std::min(insets.back().count, size - insets.back().position);
}

}  // namespace tfx
