#pragma once

// The requests that embed and rerank. Each takes turns with others, so that a long batch holds up no short one.

#include <mutex>

#include "cli/server/requests.hpp"

namespace cli {

struct EmbeddingRequest {
  /// `pooling` is the server's own, if it has one.
  static EmbeddingRequest read(const Served& served, const Field& body, std::optional<tfx::Pooling> pooling);

  std::vector<tfx::EmbeddingInput> inputs;
  tfx::EmbedOptions options;
  bool base64 = false;
};

struct RerankRequest {
  static RerankRequest read(const Served& served, const Field& body);

  std::vector<tfx::TextPair> pairs;
  size_t top_n = SIZE_MAX;
  std::vector<std::string> documents;  ///< It is empty unless the answer is to repeat them.
};

/// The embedder or the reranker of a server. Any thread may use it, for the requests that suit the model's kind.
class Retrieval {
 public:
  explicit Retrieval(const Served& served) : served_(&served) {}

  Json answer(const EmbeddingRequest& request, const std::stop_token& stop);
  Json answer(const RerankRequest& request, const std::stop_token& stop);

 private:
  /// Returns what `work` makes of all inputs, and their number of tokens. It gives it a few steps' worth at a time.
  template <class Input, class Work>
  auto in_turns(const std::vector<Input>& inputs, const Work& work);

  const Served* served_;
  std::mutex turn_;
  std::optional<tfx::Embedder> embedder_;
  std::optional<tfx::Reranker> reranker_;
};

}  // namespace cli
