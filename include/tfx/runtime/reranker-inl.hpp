#pragma once

#include <cmath>
#include <deque>

#include "tfx/policy/input_tables.hpp"
#include "tfx/runtime/model_kind.hpp"
#include "tfx/runtime/reranker.hpp"

namespace tfx {
namespace detail {

inline Model checked_reranker(Model model) {
  require_kind(model.info(), ModelKind::reranker);
  if (model.info().outputs == 1) return model;
  throw Error(ErrorCode::unsupported,
              "this model is a classifier of {} labels, and reranking needs one with a single score",
              model.info().outputs);
}

/// The lengths that two texts keep within `room`. The shorter keeps half of it if it can, and the longer the rest.
inline std::pair<size_t, size_t> cut_longest_first(size_t first, size_t second, size_t room) {
  const size_t shorter = std::min({first, second, room / 2}),
               longer = std::min(std::max(first, second), room - shorter);
  return first > second ? std::pair(longer, shorter) : std::pair(shorter, longer);
}

}  // namespace detail

TFX_INLINE std::vector<Ranked> Ranked::best_of(std::span<const float> scores, size_t top_n) try {
  std::vector<Ranked> ranked;
  ranked.reserve(scores.size());
  for (const float score : scores) ranked.push_back({ranked.size(), score});
  const auto key = [](const Ranked& one) {
    return std::pair(std::isnan(one.score) ? HUGE_VALF : -one.score, one.index);
  };
  std::ranges::sort(ranked, {}, key);
  ranked.resize(std::min(top_n, ranked.size()));
  return ranked;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Reranker::Reranker(const Model& model, const SessionOptions& options) try
    : options_(detail::with_defaults(options, detail::checked_reranker(model))),
      engine_(model, options_.pool, options_.adapters) {}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<Ranked> Reranker::rank(std::string_view query, std::span<const std::string> documents,
                                              const RerankOptions& options) {
  return Ranked::best_of(score(pairs(engine_.model(), query, documents, options), options.control), options.top_n);
}

TFX_INLINE std::vector<TextPair> Reranker::pairs(const Model& model, std::string_view query,
                                                 std::span<const std::string> documents,
                                                 const RerankOptions& options) try {
  const Tokenizer tokenizer = detail::checked_reranker(model).tokenizer();
  const size_t context = model.info().context, frame = tokenizer.pair({}, {}).tokens.size();
  const std::vector<Token> first = tokenizer.encode(query);
  std::vector<TextPair> all;
  for (const std::string& document : documents) {
    detail::throw_if_stopped(options.control.stop);
    const std::vector<Token> second = tokenizer.encode(document);
    if (const size_t size = frame + first.size() + second.size();
        size > context && (!options.truncate || frame > context)) {
      throw Error(
          ErrorCode::context_full,
          "document {}: with the query, {} tokens do not fit the context of {}; split it, or ask to truncate it",
          all.size(), size, context);
    }
    const auto [of_query, of_document] = detail::cut_longest_first(first.size(), second.size(), context - frame);
    all.push_back(tokenizer.pair(std::span(first).first(of_query), std::span(second).first(of_document)));
  }
  return all;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::vector<float> Reranker::score(std::span<const TextPair> pairs, const Control& control) try {
  const ModelInfo& info = engine_.model().info();
  const auto types = std::ranges::find(info.id_inputs, token_types_input, &ModelInfo::Input::name);
  const size_t typed = types != info.id_inputs.end() && types->size > 1 ? 1 : 0;
  size_t done = 0, total = 0;
  for (const TextPair& pair : pairs) total += pair.tokens.size();

  std::vector<float> scores;
  while (scores.size() < pairs.size()) {
    std::deque<std::pair<Sequence, NamedInput>> held;
    std::vector<Work> batch;
    for (const size_t before = done; const TextPair& pair : pairs.subspan(scores.size())) {
      if (done + pair.tokens.size() - before > options_.batch && !batch.empty()) break;
      auto& [sequence, input] = held.emplace_back(Sequence(engine_.model()), NamedInput{token_types_input, pair.types});
      batch.push_back({.sequence = &sequence, .tokens = pair.tokens, .outputs = all_rows, .inputs = {&input, typed}});
      done += pair.tokens.size();
    }
    const Rows logits =
        engine_.step(batch, {.observer = options_.observer, .profile = options_.profile, .stop = control.stop});
    for (size_t i = 0; i < batch.size(); ++i) {
      scores.push_back(info.sentence.sigmoid_scores ? 1 / (1 + std::exp(-logits[i][0])) : logits[i][0]);
    }
    detail::report(control, done, total);
  }
  return scores;
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
