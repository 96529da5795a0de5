#include "cli/server/retrieval.hpp"

#include <tfx/core/base64.hpp>

#include "cli/server/prompt_size.hpp"

namespace cli {
namespace {

/// Calls `read`, and lays what it throws to `field`.
template <class Read>
auto blaming(const Field& field, const Read& read) {
  try {
    return read();
  } catch (const tfx::Error& error) {
    if (error.code() != tfx::ErrorCode::context_full && error.code() != tfx::ErrorCode::invalid_argument) throw;
    throw HttpError(400, fmt::format("'{}': {}", field.path(), error.what()),
                    error.code() == tfx::ErrorCode::context_full ? "context_length_exceeded" : nullptr, field.path());
  }
}

tfx::EmbeddingInput read_embedding_input(const tfx::Model& model, const Field& part, const tfx::EmbedOptions& options) {
  part.require(part.is_text() ? !part.view().empty() : !part.json().empty(), "is empty");
  if (part.is_text() && !options.truncate) PromptSize(model, part).add(part.view());
  return blaming(part, [&] {
    if (part.is_text()) return tfx::EmbeddingInput::of(model, part.view(), options);
    part.require(options.prompt_name.empty(), "must be text to get a prompt");
    return tfx::EmbeddingInput::of(model, read_tokens(part, model), options);
  });
}

Json usage_of(size_t tokens) { return {{"prompt_tokens", tokens}, {"total_tokens", tokens}}; }

}  // namespace

EmbeddingRequest EmbeddingRequest::read(const Served& served, const Field& body, std::optional<tfx::Pooling> pooling) {
  const std::string format = body["encoding_format"].text("float");
  body["encoding_format"].require(format == "float" || format == "base64", "must be float or base64");
  EmbeddingRequest request{
      .inputs = {},
      .options = {.pooling = pooling,
                  .prompt_name = body["prompt_name"].text(""),
                  .dimensions = body["dimensions"].count(0, 1, served.model.info().sentence.dimensions),
                  .truncate = body["truncate"].flag()},
      .base64 = format == "base64"};
  if (const Field normalize = body["normalize"]) request.options.normalize = normalize.flag();
  for (const Field& part : listed_inputs(body["input"])) {
    request.inputs.push_back(read_embedding_input(served.model, part, request.options));
  }
  return request;
}

RerankRequest RerankRequest::read(const Served& served, const Field& body) {
  body.refuse({"max_tokens_per_doc", "max_chunks_per_doc", "rank_fields"});
  const Field list = body["documents"];
  list.require(list.json().is_array() && list.json().size() <= most_inputs,
               fmt::format("must be an array of up to {} texts", most_inputs));
  body["query"].require(!body["query"].view().empty(), "is empty");
  RerankRequest request{{}, body["top_n"].count(SIZE_MAX, 1), {}};
  for (const Field& document : list.items()) {
    request.documents.push_back(document.json().is_object() ? document["text"].text() : document.text());
  }
  request.pairs = blaming(list, [&] {
    return tfx::Reranker::pairs(served.model, body["query"].view(), request.documents,
                                {.truncate = body["truncate"].flag()});
  });
  if (!body["return_documents"].flag()) request.documents = {};
  return request;
}

template <class Input, class Work>
auto Retrieval::in_turns(const std::vector<Input>& inputs, const Work& work) {
  constexpr size_t tokens_per_turn = 4096;
  std::pair<std::invoke_result_t<Work, std::span<const Input>>, size_t> all{};
  auto& [results, tokens] = all;
  while (results.size() < inputs.size()) {
    size_t end = results.size();
    for (const size_t limit = tokens + tokens_per_turn; end < inputs.size() && tokens < limit; ++end)
      tokens += inputs[end].tokens.size();
    const std::scoped_lock turn(turn_);
    std::ranges::move(work(std::span(inputs).first(end).subspan(results.size())), std::back_inserter(results));
  }
  return all;
}

Json Retrieval::answer(const EmbeddingRequest& request, const std::stop_token& stop) {
  tfx::EmbedOptions options = request.options;
  options.control.stop = stop;
  const auto [vectors, tokens] = in_turns(request.inputs, [&](std::span<const tfx::EmbeddingInput> some) {
    if (!embedder_) embedder_.emplace(served_->model, served_->chat.session);
    return embedder_->embed_inputs(some, options);
  });
  Json data = Json::array();
  for (const std::vector<float>& values : vectors) {
    data.push_back(
        {{"object", "embedding"},
         {"index", data.size()},
         {"embedding", request.base64 ? Json(tfx::to_base64(std::as_bytes(std::span(values)))) : Json(values)}});
  }
  return {{"object", "list"}, {"data", std::move(data)}, {"model", served_->name}, {"usage", usage_of(tokens)}};
}

Json Retrieval::answer(const RerankRequest& request, const std::stop_token& stop) {
  const auto [scores, tokens] = in_turns(request.pairs, [&](std::span<const tfx::TextPair> some) {
    if (!reranker_) reranker_.emplace(served_->model, served_->chat.session);
    return reranker_->score(some, {stop});
  });
  Json results = Json::array();
  for (const auto& [index, score] : tfx::Ranked::best_of(scores, request.top_n)) {
    results.push_back({{"index", index}, {"relevance_score", score}});
    if (!request.documents.empty()) results.back()["document"]["text"] = request.documents[index];
  }
  return {{"object", "list"}, {"results", std::move(results)}, {"model", served_->name}, {"usage", usage_of(tokens)}};
}

}  // namespace cli
