#pragma once

#include <fmt/ranges.h>

#include <list>
#include <numeric>
#include <ranges>

#include "tfx/runtime/decoding/decode_loop.hpp"
#include "tfx/runtime/decoding/embedding_request.hpp"
#include "tfx/runtime/embedder.hpp"
#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/model_kind.hpp"

namespace tfx {
namespace detail {

/// As in sentence-transformers, a document's prompt has three names, and a model without it takes its default.
inline std::string_view prompt_named(const SentenceSettings& settings, const std::string& name) {
  const std::array<std::string, 3> of_documents{"document", "passage", "corpus"};
  for (const std::string& other :
       name == "document" ? std::span(of_documents) : std::span<const std::string>(&name, 1)) {
    if (const auto found = settings.prompts.find(other); found != settings.prompts.end() && !found->second.empty()) {
      return found->second;
    }
  }
  if (settings.prompts.contains(name)) return {};
  if (!name.empty() && name != "query" && name != "document") {
    throw Error(ErrorCode::invalid_argument, "the model has no prompt '{}'; its prompts are [{}]", name,
                fmt::join(std::views::keys(settings.prompts), ", "));
  }
  const auto usual = settings.prompts.find(settings.default_prompt);
  return usual == settings.prompts.end() ? std::string_view() : usual->second;
}

inline void check_input(const ModelInfo& info, std::span<const Token> tokens) {
  if (tokens.empty()) throw Error(ErrorCode::invalid_argument, "there is no token to embed");
  if (tokens.size() > info.context) {
    throw Error(ErrorCode::context_full,
                "{} tokens do not fit the context of {}; split the text, or ask to truncate it", tokens.size(),
                info.context);
  }
  check_tokens(info, 0, tokens);
}

/// Calls `work(i)` for each of `count` texts. If there are several, a failure names the text.
template <class Work>
void for_texts(size_t count, const Work& work) {
  for (size_t i = 0; i < count; ++i) count == 1 ? work(i) : naming(fmt::format("text {}", i), [&] { work(i); });
}

template <class Text>
std::vector<EmbeddingInput> inputs_of(const Model& model, std::span<const Text> texts, const EmbedOptions& options) {
  std::vector<EmbeddingInput> inputs(texts.size());
  for_texts(texts.size(), [&](size_t i) {
    throw_if_stopped(options.control.stop);
    inputs[i] = EmbeddingInput::of(model, texts[i], options);
  });
  return inputs;
}

struct EmbedderState {
  EmbedderState(const Model& model, const SessionOptions& options) : loop(model, options) {
    if (data_of(model).dense) dense.emplace(Model(data_of(model).dense), loop.options().pool);
  }

  /// The first row that is pooled.
  size_t first_row(const EmbeddingInput& input) const {
    return loop.model().info().sentence.pools_prompt ? 0 : std::min(input.prompt_tokens, input.tokens.size() - 1);
  }

  size_t needed_tokens(const EmbeddingInput& input, Pooling pooling) const {
    return EmbeddingRequest::needed_tokens(loop.model().info(), pooling, input.tokens.size(), first_row(input));
  }

  /// Pools as many of the first inputs as fit into one step, or else one long one. Returns a row for each.
  Rows pool_some(std::span<const EmbeddingInput> inputs, Pooling pooling, BatchProgress& progress) {
    const ModelInfo& info = loop.model().info();
    // In a causal model each text in a step has a cache, which takes megabytes however short the text is.
    const size_t most_texts = std::min<size_t>(inputs.size(), info.causal ? 16 : 256);
    std::list<EmbeddingRequest> group;
    std::vector<Request*> requests;
    for (size_t rows = 0; const EmbeddingInput& input : inputs.first(most_texts)) {
      rows += needed_tokens(input, pooling);
      if (rows > loop.options().batch && !group.empty()) break;
      requests.push_back(&group.emplace_back(loop.model(), input.tokens, first_row(input), pooling, progress));
    }
    loop.run_round(requests, progress.control->stop);

    pooled.resize(group.size() * info.width);
    const Rows vectors{pooled.data(), group.size(), info.width, info.width};
    for (size_t i = 0; const EmbeddingRequest& request : group) request.write(vectors[i++]);
    if (!dense) return vectors;
    Sequence sequence(dense->model());
    return dense->step({.sequence = &sequence, .embeddings = pooled, .outputs = all_rows});
  }

  DecodeLoop loop;
  std::optional<Engine> dense;
  std::vector<float> pooled;
};

inline void scale_to_unit_length(std::span<float> values) {
  const double length = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  for (float& value : values) value = length > 0 ? static_cast<float>(value / length) : value;
}

}  // namespace detail

TFX_INLINE EmbeddingInput EmbeddingInput::of(const Model& model, std::string_view text,
                                             const EmbedOptions& options) try {
  const std::string_view prompt = detail::prompt_named(model.info().sentence, options.prompt_name);
  const Tokenizer& tokenizer = model.tokenizer();
  EmbeddingInput input =
      of(model, tokenizer.encode(fmt::format("{}{}", prompt, text), {.add_bos = true, .add_eos = true}), options);
  if (!prompt.empty()) input.prompt_tokens = tokenizer.encode(prompt, {.add_bos = true}).size();
  return input;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE EmbeddingInput EmbeddingInput::of(const Model& model, std::span<const Token> tokens,
                                             const EmbedOptions& options) try {
  const size_t context = model.info().context;
  const auto kept = tokens.first(options.truncate ? std::min(tokens.size(), context) : tokens.size());
  detail::check_input(model.info(), kept);
  EmbeddingInput input{{kept.begin(), kept.end()}};
  if (const Tokenizer* tokenizer = detail::data_of(model).tokenizer.find();
      tokenizer != nullptr && kept.size() < tokens.size()) {
    // The tokens that close a text stay, as the model has never seen one without them.
    const std::vector<Token> closing = tokenizer->encode("", {.add_eos = true});
    if (closing.size() < context && std::ranges::equal(closing, tokens.last(closing.size()))) {
      std::ranges::copy_backward(closing, input.tokens.end());
    }
  }
  return input;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Embedder::Embedder(const Model& model, const SessionOptions& options) try {
  require_kind(model.info(), ModelKind::text_encoder);
  state_ = std::make_unique<detail::EmbedderState>(model, options);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Embedder::Embedder(Embedder&&) noexcept = default;
TFX_INLINE Embedder& Embedder::operator=(Embedder&&) noexcept = default;
TFX_INLINE Embedder::~Embedder() = default;

TFX_INLINE std::vector<float> Embedder::embed(std::string_view text, const EmbedOptions& options) {
  return std::move(embed_inputs(std::array{EmbeddingInput::of(state_->loop.model(), text, options)}, options)[0]);
}

TFX_INLINE std::vector<float> Embedder::embed(std::span<const Token> tokens, const EmbedOptions& options) {
  return std::move(embed_inputs(std::array{EmbeddingInput::of(state_->loop.model(), tokens, options)}, options)[0]);
}

TFX_INLINE std::vector<std::vector<float>> Embedder::embed_batch(std::span<const std::string> texts,
                                                                 const EmbedOptions& options) try {
  return embed_inputs(detail::inputs_of(state_->loop.model(), texts, options), options);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<std::vector<float>> Embedder::embed_batch(std::span<const std::vector<Token>> texts,
                                                                 const EmbedOptions& options) try {
  return embed_inputs(detail::inputs_of(state_->loop.model(), texts, options), options);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<std::vector<float>> Embedder::embed_inputs(std::span<const EmbeddingInput> inputs,
                                                                  const EmbedOptions& options) try {
  const ModelInfo& info = state_->loop.model().info();
  if (options.dimensions > info.sentence.dimensions) {
    throw Error(ErrorCode::invalid_argument, "{} dimensions are more than the model's {}", options.dimensions,
                info.sentence.dimensions);
  }
  detail::for_texts(inputs.size(), [&](size_t i) { detail::check_input(info, inputs[i].tokens); });
  const Pooling pooling = options.pooling.value_or(info.pooling);
  detail::BatchProgress progress{&options.control};
  for (const EmbeddingInput& input : inputs) progress.total += state_->needed_tokens(input, pooling);

  std::vector<std::vector<float>> vectors;
  vectors.reserve(inputs.size());
  while (vectors.size() < inputs.size()) {
    const Rows rows = state_->pool_some(inputs.subspan(vectors.size()), pooling, progress);
    for (size_t i = 0; i < rows.count; ++i) {
      const std::span<const float> kept = rows[i].first(options.dimensions > 0 ? options.dimensions : rows.width);
      vectors.emplace_back(kept.begin(), kept.end());
      if (options.normalize.or_else(info.sentence.normalize)) detail::scale_to_unit_length(vectors.back());
    }
  }
  return vectors;
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
