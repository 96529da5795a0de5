#pragma once

// Says in llama.cpp's keys how a model embeds or scores texts. The keys "sentence." stay for tfx.

#include "tfx/runtime/export/exporter.hpp"
#include "tfx/runtime/load_sentence.hpp"

namespace tfx::detail {

inline void export_sentence_settings(Exporter& out, const ModelInfo& info) {
  constexpr int64_t ranks = 4;  // This is llama.cpp's `pooling_type` for a classifier.
  const Metadata& keys = out.checkpoint.metadata;
  if (info.kind == ModelKind::reranker) return out.supply("pooling_type", ranks);
  if (info.kind != ModelKind::text_encoder && !keys.contains("sentence.pooling")) return;
  const PoolingName& pooling = pooling_of(out.checkpoint);
  if (pooling.number) out.supply("pooling_type", *pooling.number);
  if (!pooling.number || !info.sentence.pools_prompt)
    out.warn("llama.cpp lacks this model's way of pooling, so its vectors differ");
  for (const std::string& name : out.checkpoint.names("dense_#.weight")) {
    const Tensor& dense = out.checkpoint.tensors.at(name);
    out.set(name.substr(0, name.find('.')) + "_feat_in", dense.columns());
    out.set(name.substr(0, name.find('.')) + "_feat_out", dense.rows());
  }
  if (info.architecture != "gemma-embedding" && !out.checkpoint.names("dense_#").empty()) {
    out.warn("llama.cpp cannot load this architecture with dense layers after the pooling");
  }
}

}  // namespace tfx::detail
