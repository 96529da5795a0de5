#pragma once

#include "tfx/runtime/session/session_options.hpp"

namespace tfx {
namespace detail {
class DecodeLoop;
}

struct EmbedOptions {
  /// Without one, it is `ModelInfo::pooling`.
  std::optional<Pooling> pooling{};
  /// Whether to scale the vector to a length of 1.
  bool normalize = true;
  Control control{};
};

/// A model in the role of turning texts into vectors of its width, pooled from the final norm's output. A text is never
/// cut short: one that does not fit the context is an error. One thread at a time may use it.
class Embedder {
 public:
  explicit Embedder(const Model& model, const SessionOptions& options = {});
  Embedder(Embedder&&) noexcept;
  Embedder& operator=(Embedder&&) noexcept;
  ~Embedder();

  /// The text gets the BOS and EOS that the model expects, and no other control tokens.
  std::vector<float> embed(std::string_view text, const EmbedOptions& options = {});
  std::vector<float> embed(std::span<const Token> tokens, const EmbedOptions& options = {});

  /// Returns a vector for each text. Short texts share a step, which is faster, and on the CPU gives exactly the
  /// vectors of `embed`. All the texts are checked before any is computed.
  std::vector<std::vector<float>> embed_batch(std::span<const std::string> texts, const EmbedOptions& options = {});
  std::vector<std::vector<float>> embed_batch(std::span<const std::vector<Token>> texts,
                                              const EmbedOptions& options = {});

 private:
  std::unique_ptr<detail::DecodeLoop> loop_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/embedder-inl.hpp"
#endif
