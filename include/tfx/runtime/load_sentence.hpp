#pragma once

// The part of a load that prepares a model for `Embedder` and `Reranker`.

#include "tfx/policy/classifier.hpp"
#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/load.hpp"
#include "tfx/runtime/load_checks.hpp"

namespace tfx::detail {

/// Each kind of pooling, with its name in sentence-transformers and its `pooling_type` in GGUF, if it has one.
struct PoolingName {
  Pooling pooling;
  std::string_view name;
  std::optional<int64_t> number;
};

inline constexpr std::array<PoolingName, 6> pooling_names{{{Pooling::mean, "mean", 1},
                                                           {Pooling::first, "cls", 2},
                                                           {Pooling::last, "lasttoken", 3},
                                                           {Pooling::max, "max", {}},
                                                           {Pooling::weighted_mean, "weightedmean", {}},
                                                           {Pooling::sum_over_root, "mean_sqrt_len_tokens", {}}}};

inline const PoolingName& pooling_of(const Checkpoint& checkpoint) {
  const auto number = checkpoint.metadata.find<int64_t>(checkpoint.key("pooling_type"));
  const auto name = checkpoint.metadata.find<std::string>("sentence.pooling").value_or("mean");
  const auto* found = std::ranges::find(pooling_names, number.value_or(0), &PoolingName::number);
  if (found == pooling_names.end()) found = std::ranges::find(pooling_names, name, &PoolingName::name);
  if (found == pooling_names.end()) throw Error(ErrorCode::unsupported, "the pooling '{}' is not supported", name);
  return *found;
}

inline SentenceSettings sentence_settings(const Metadata& keys, size_t width) {
  using Texts = std::vector<std::string>;
  const std::string activation = keys.find<std::string>("sentence.score_activation").value_or("Identity");
  if (activation != "Identity" && activation != "Sigmoid") {
    throw Error(ErrorCode::unsupported, "the activation '{}' of the scores is not supported", activation);
  }
  SentenceSettings settings{.dimensions = width,
                            .normalize = keys.find<bool>("sentence.normalize").value_or(true),
                            .pools_prompt = keys.find<bool>("sentence.include_prompt").value_or(true),
                            .default_prompt = keys.find<std::string>("sentence.default_prompt").value_or(""),
                            .sigmoid_scores = activation == "Sigmoid"};
  for (size_t i = 0; const std::string& name : keys.find<Texts>("sentence.prompt_names").value_or(Texts{})) {
    if (i == 256) throw Error(ErrorCode::bad_model, "the model has over {} prompts", i);
    settings.prompts[name] = keys.get<std::string>("sentence.prompts", i++);
  }
  return settings;
}

/// The layers that follow the pooling, as a model whose rows are the vectors of texts.
using DenseModel = Family<"sentence", Branches<>, Embed<None>, OutputNorm<None>, Head<DenseLayers>>;

/// Gives a model the dense layers that its checkpoint has, if any.
inline void add_dense_layers(ModelData& model, const LoadContext& source, const LoadOptions& options, bool fill) {
  Checkpoint view{{}, {}, source.checkpoint->files};
  std::ranges::copy_if(source.checkpoint->tensors, std::inserter(view.tensors, view.tensors.end()),
                       [](const auto& entry) { return follows_pooling(entry.first); });
  if (view.tensors.empty()) return;
  view.metadata.set("general.architecture", "sentence");
  view.metadata.set("sentence.block_count", 1);
  view.metadata.set("sentence.embedding_length", model.info.width);
  if (auto names = source.checkpoint->metadata.find<std::vector<std::string>>("sentence.dense_activations")) {
    view.metadata.set("sentence.dense_activations", *std::move(names));
  }
  model.dense =
      assemble(VariantOf<DenseModel>::variant, {.checkpoint = &view, .context = INT32_MAX, .pool = source.pool}, {},
               {.simd = options.simd, .repack = true}, fill);
  model.info.sentence.dimensions = model.dense->info.outputs;
  model.info.weight_bytes += model.dense->info.weight_bytes;
}

}  // namespace tfx::detail
