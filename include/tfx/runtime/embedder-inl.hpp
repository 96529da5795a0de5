#pragma once

#include <cmath>
#include <list>
#include <numeric>

#include "tfx/runtime/decoding/decode_loop.hpp"
#include "tfx/runtime/embedder.hpp"

namespace tfx {
namespace detail {

/// The progress of a batch of texts, in tokens.
struct BatchProgress {
  const Control* control;
  size_t done = 0, total = 0;
};

/// A request that pools the hidden states of one text.
class EmbeddingRequest final : public Request {
 public:
  /// How many tokens of a text have to be computed. In a causal model, the first row depends on no later token.
  static size_t needed_tokens(const ModelInfo& info, Pooling pooling, size_t size) {
    return pooling == Pooling::first && info.causal ? 1 : size;
  }

  EmbeddingRequest(const Model& model, std::span<const Token> tokens, Pooling pooling, BatchProgress& progress)
      : text_(model), pooling_(pooling), sum_(model.info().width), progress_(&progress) {
    const auto needed = tokens.first(needed_tokens(model.info(), pooling, tokens.size()));
    text_.tokens.assign(needed.begin(), needed.end());
    text_.omitted = tokens.size() - needed.size();
    history = &text_;
    outputs = pooling == Pooling::last ? 1 : all_rows;
    hidden_states = true;
  }

  void report_progress(size_t done, size_t /*total*/) override {
    progress_->done += done - std::exchange(reported_, done);
    report(*progress_->control, progress_->done, progress_->total);
  }

  void consume(Rows rows) override {
    if (pooling_ != Pooling::mean) rows = rows.slice(0, 1);
    for (size_t row = 0; row < rows.count; ++row) std::ranges::transform(sum_, rows[row], sum_.begin(), std::plus{});
    summed_ += rows.count;
    done_ = pooling_ != Pooling::mean || summed_ == text_.tokens.size();
  }

  std::vector<float> pooled(bool normalize) const {
    const double length = std::sqrt(std::inner_product(sum_.begin(), sum_.end(), sum_.begin(), 0.0));
    const double divisor = normalize && length > 0 ? length : static_cast<double>(summed_);
    std::vector<float> values(sum_.size());
    std::ranges::transform(sum_, values.begin(), [&](double sum) { return static_cast<float>(sum / divisor); });
    return values;
  }

 private:
  TokenHistory text_;
  Pooling pooling_;
  std::vector<double> sum_;
  size_t summed_ = 0, reported_ = 0;
  BatchProgress* progress_;
};

inline void check_texts(const ModelInfo& info, std::span<const std::vector<Token>> texts) {
  for (size_t i = 0; i < texts.size(); ++i) {
    const auto check = [&] {
      if (texts[i].empty()) throw Error(ErrorCode::invalid_argument, "there is no token to embed");
      check_tokens(info, 0, texts[i]);
    };
    texts.size() == 1 ? check() : naming(fmt::format("text {}", i), check);
  }
}

}  // namespace detail

TFX_INLINE Embedder::Embedder(const Model& model, const SessionOptions& options) try
    : loop_(std::make_unique<detail::DecodeLoop>(model, options)) {}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Embedder::Embedder(Embedder&&) noexcept = default;
TFX_INLINE Embedder& Embedder::operator=(Embedder&&) noexcept = default;
TFX_INLINE Embedder::~Embedder() = default;

TFX_INLINE std::vector<float> Embedder::embed(std::string_view text, const EmbedOptions& options) try {
  return std::move(embed_batch(std::array{std::string(text)}, options)[0]);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<float> Embedder::embed(std::span<const Token> tokens, const EmbedOptions& options) try {
  const std::vector<Token> text(tokens.begin(), tokens.end());
  return std::move(embed_batch(std::span(&text, 1), options)[0]);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<std::vector<float>> Embedder::embed_batch(std::span<const std::string> texts,
                                                                 const EmbedOptions& options) try {
  std::vector<std::vector<Token>> tokens(texts.size());
  std::ranges::transform(texts, tokens.begin(), [&](const std::string& text) {
    return loop_->model().tokenizer().encode(text, {.add_bos = true, .add_eos = true});
  });
  return embed_batch(tokens, options);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<std::vector<float>> Embedder::embed_batch(std::span<const std::vector<Token>> texts,
                                                                 const EmbedOptions& options) try {
  // Each text in a step has a state of its own, which takes megabytes however short the text is.
  constexpr size_t most_texts_in_step = 16;

  const Model& model = loop_->model();
  detail::check_texts(model.info(), texts);
  const Pooling pooling = options.pooling.value_or(model.info().pooling);
  const auto rows_of = [&](const std::vector<Token>& text) {
    return detail::EmbeddingRequest::needed_tokens(model.info(), pooling, text.size());
  };
  detail::BatchProgress progress{&options.control};
  for (const std::vector<Token>& text : texts) progress.total += rows_of(text);

  std::vector<std::vector<float>> vectors;
  vectors.reserve(texts.size());
  for (auto text = texts.begin(); text != texts.end();) {
    // A group is as many texts as fit into one step, or else one long text.
    std::list<detail::EmbeddingRequest> group;
    std::vector<detail::Request*> requests;
    for (size_t rows = 0; text != texts.end() && group.size() < most_texts_in_step; ++text) {
      rows += rows_of(*text);
      if (rows > loop_->options().batch && !group.empty()) break;
      requests.push_back(&group.emplace_back(model, *text, pooling, progress));
    }
    loop_->run_round(requests, options.control.stop);
    for (const detail::EmbeddingRequest& request : group) vectors.push_back(request.pooled(options.normalize));
  }
  return vectors;
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
