#pragma once

#include "tfx/runtime/session.hpp"

namespace tfx {

struct EmbedOptions {
  /// None means `ModelInfo::pooling`.
  std::optional<Pooling> pooling{};
  /// To a length of 1.
  bool normalize = true;
  Control control{};
};

/// Turns texts into vectors of the model's width, from the final norm's output. One thread at a time may use it.
class Embedder {
 public:
  explicit Embedder(const Model& model, const SessionOptions& options = {}) try
      : options_(detail::completed(options, model)), engine_(model, options_.pool, options_.adapters) {}
  TFX_CATCH_OUT_OF_MEMORY

  /// With the BOS and EOS that the model expects, and no other control tokens.
  std::vector<float> embed(std::string_view text, const EmbedOptions& options = {}) {
    return embed(engine_.model().tokenizer().encode(text, {.add_bos = true, .add_eos = true}), options);
  }

  std::vector<float> embed(std::span<const Token> tokens, const EmbedOptions& options = {}) try {
    const ModelInfo& info = engine_.model().info();
    if (tokens.empty()) throw Error(ErrorCode::invalid_argument, "there is no token to embed");
    detail::check_tokens(info, 0, tokens);
    const Pooling pooling = options.pooling.value_or(info.pooling);
    const size_t whole = tokens.size();
    if (pooling == Pooling::first) tokens = tokens.first(1);

    const StepOptions step{.hidden_states = true,
                           .observer = options_.observer,
                           .profile = options_.profile,
                           .stop = options.control.stop};
    Sequence sequence(engine_.model());
    std::vector<double> sum(info.width);
    for (size_t done = 0; done < tokens.size();) {
      const auto part = tokens.subspan(done, std::min(options_.batch, tokens.size() - done));
      done += part.size();
      const size_t outputs = pooling == Pooling::mean ? part.size() : done == tokens.size() ? 1 : 0;
      const Rows rows = engine_.step({&sequence, part, {}, outputs, {}, whole}, step);
      for (size_t row = 0; row < rows.count; ++row) std::ranges::transform(sum, rows[row], sum.begin(), std::plus{});
      detail::report(options.control, done, tokens.size());
    }

    const double length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0));
    const double divisor = options.normalize && length > 0 ? length
                           : pooling == Pooling::mean      ? static_cast<double>(tokens.size())
                                                           : 1;
    std::vector<float> pooled(sum.size());
    std::ranges::transform(sum, pooled.begin(), [&](double value) { return static_cast<float>(value / divisor); });
    return pooled;
  }
  TFX_CATCH_OUT_OF_MEMORY

 private:
  SessionOptions options_;
  Engine engine_;
};

}  // namespace tfx
