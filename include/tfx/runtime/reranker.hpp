#pragma once

#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/session/session_options.hpp"

namespace tfx {

/// The settings of a reranking.
struct RerankOptions {
  /// Keeps only this many of the best documents.
  size_t top_n = SIZE_MAX;
  /// Cuts a query and a document that do not fit the context together, the longer one first. Otherwise they are an
  /// error.
  bool truncate = false;
  /// Progress counts tokens.
  Control control{};
};

/// A document's place in the list that it came in, and how well it answers the query.
struct Ranked {
  size_t index;
  float score;

  /// Orders scores from the best down. Equal ones keep their order.
  static std::vector<Ranked> best_of(std::span<const float> scores, size_t top_n = SIZE_MAX);
};

/// A cross-encoder in the role of scoring documents against a query. A score is the classifier's logit, unless the
/// model's settings ask for its sigmoid. One thread at a time may use it.
class Reranker {
 public:
  explicit Reranker(const Model& model, const SessionOptions& options = {});

  /// Returns the best documents first. All are checked before any is scored.
  std::vector<Ranked> rank(std::string_view query, std::span<const std::string> documents,
                           const RerankOptions& options = {});

  /// The first half of `rank`: the query with each document, as the model reads them. It throws as `rank` does.
  static std::vector<TextPair> pairs(const Model& model, std::string_view query, std::span<const std::string> documents,
                                     const RerankOptions& options = {});
  /// The second half. Pairs share steps without padding, and on the CPU no score depends on the other pairs.
  std::vector<float> score(std::span<const TextPair> pairs, const Control& control = {});

 private:
  SessionOptions options_;
  Engine engine_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/reranker-inl.hpp"
#endif
