#pragma once

#include <cmath>

#include "tfx/runtime/decoding/request.hpp"

namespace tfx::detail {

/// The progress of a batch of texts, in tokens.
struct BatchProgress {
  const Control* control;
  size_t done = 0, total = 0;
};

/// A request that pools the hidden states of one text, from its row `first` on.
class EmbeddingRequest final : public Request {
 public:
  /// How many tokens of a text have to be computed. In a causal model, the first row depends on no later token.
  static size_t needed_tokens(const ModelInfo& info, Pooling pooling, size_t size, size_t first) {
    return pooling == Pooling::first && info.causal ? first + 1 : size;
  }

  EmbeddingRequest(const Model& model, std::span<const Token> tokens, size_t first, Pooling pooling,
                   BatchProgress& progress)
      : text_(model),
        pooling_(pooling),
        first_(first),
        pooled_(model.info().width, pooling == Pooling::max ? -HUGE_VAL : 0),
        progress_(&progress) {
    const auto needed = tokens.first(needed_tokens(model.info(), pooling, tokens.size(), first));
    text_.tokens.assign(needed.begin(), needed.end());
    text_.omitted = tokens.size() - needed.size();
    history = &text_;
    outputs = pooling == Pooling::last ? 1 : all_rows;
    hidden_states = true;
    if (pooling == Pooling::last) position_ = needed.size() - 1;
  }

  void report_progress(size_t done, size_t /*total*/) override {
    progress_->done += done - std::exchange(reported_, done);
    report(*progress_->control, progress_->done, progress_->total);
  }

  void consume(Rows rows) override {
    for (size_t row = 0; row < rows.count; ++row, ++position_) {
      if (position_ == first_ || (position_ > first_ && pooling_ != Pooling::first)) add(rows[row]);
    }
    done_ = position_ == text_.tokens.size();
  }

  /// Writes the text's vector, once the request is done.
  void write(std::span<float> out) const {
    const double divisor = pooling_ == Pooling::max             ? 1
                           : pooling_ == Pooling::sum_over_root ? std::sqrt(weights_)
                                                                : weights_;
    std::ranges::transform(pooled_, out.begin(), [&](double sum) { return static_cast<float>(sum / divisor); });
  }

 private:
  void add(std::span<const float> row) {
    const double weight = pooling_ == Pooling::weighted_mean ? static_cast<double>(position_ + 1) : 1;
    weights_ += weight;
    if (pooling_ == Pooling::max) {
      for (size_t i = 0; i < row.size(); ++i) pooled_[i] = std::max<double>(pooled_[i], row[i]);
    } else {
      for (size_t i = 0; i < row.size(); ++i) pooled_[i] += weight * row[i];
    }
  }

  TokenHistory text_;
  Pooling pooling_;
  size_t first_, position_ = 0, reported_ = 0;
  std::vector<double> pooled_;
  double weights_ = 0;  // of the rows so far
  BatchProgress* progress_;
};

}  // namespace tfx::detail
