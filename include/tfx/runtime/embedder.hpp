#pragma once

#include "tfx/runtime/session/session_options.hpp"

namespace tfx {
namespace detail {
struct EmbedderState;
}

/// The settings of `Embedder::embed`.
struct EmbedOptions {
  /// Without one, it is `ModelInfo::pooling`.
  std::optional<Pooling> pooling{};
  /// Whether to scale the vector to a length of 1. Unless it is given, the model's settings decide.
  Setting<bool> normalize = Setting<bool>::unset(true);
  /// Progress counts tokens.
  Control control{};
  /// One of the model's `SentenceSettings::prompts`, to go before each text. Any model takes "query" and "document".
  /// Without a name, texts get the model's default prompt, if it has one.
  std::string prompt_name{};
  /// Keeps only this many leading values, before the vector is scaled. 0 keeps all.
  size_t dimensions = 0;
  /// Cuts off the end of a text that does not fit the context. Otherwise such a text is an error.
  bool truncate = false;
};

/// A text as the model reads it.
struct EmbeddingInput {
  std::vector<Token> tokens;
  size_t prompt_tokens = 0;  ///< The pooling of some models leaves out this many tokens at the start.

  /// Puts the prompt before the text, and the tokens that the model expects around both. The text itself yields no
  /// control token. Throws if it is too long, and may not be cut.
  static EmbeddingInput of(const Model& model, std::string_view text, const EmbedOptions& options = {});
  /// Takes the tokens as they are, but for cutting them.
  static EmbeddingInput of(const Model& model, std::span<const Token> tokens, const EmbedOptions& options = {});
};

/// A model in the role of turning texts into vectors. It pools the final norm's output, and applies the dense layers
/// that the model may have. One thread at a time may use it.
class Embedder {
 public:
  explicit Embedder(const Model& model, const SessionOptions& options = {});
  Embedder(Embedder&&) noexcept;
  Embedder& operator=(Embedder&&) noexcept;
  ~Embedder();

  /// Returns the vector of one text.
  std::vector<float> embed(std::string_view text, const EmbedOptions& options = {});
  std::vector<float> embed(std::span<const Token> tokens, const EmbedOptions& options = {});

  /// Returns a vector for each text. Short texts share a step, without padding, which is faster and on the CPU gives
  /// exactly the vectors of `embed`. All the texts are checked before any is computed.
  std::vector<std::vector<float>> embed_batch(std::span<const std::string> texts, const EmbedOptions& options = {});
  std::vector<std::vector<float>> embed_batch(std::span<const std::vector<Token>> texts,
                                              const EmbedOptions& options = {});
  /// The same for a mixture of texts and lists of tokens.
  std::vector<std::vector<float>> embed_inputs(std::span<const EmbeddingInput> inputs,
                                               const EmbedOptions& options = {});

 private:
  std::unique_ptr<detail::EmbedderState> state_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/embedder-inl.hpp"
#endif
