#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

struct GemmaMapping {
  static void import(Checkpoint& checkpoint) {
    hf::import_standard_names(checkpoint);
    hf::import_rope(checkpoint);
    hf::map_values(checkpoint, "*_norm", [](float w) { return w + 1; });
  }

  static void to_gguf(auto& out) { out.tie_head(); }
};

using Gemma = Family<"gemma", Block<RmsNorm, Attention<Rope<Halves>>, GatedFfn<GeluTanh>, Sequential>,
                     Embed<ScaledEmbedding>, HuggingFace<GemmaMapping, "gemma">, HiddenAct<GeluTanh>>;

}  // namespace tfx
