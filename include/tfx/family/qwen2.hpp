#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

struct QwenMapping {
  static void import(Checkpoint& checkpoint) {
    hf::import_standard_names(checkpoint);
    hf::import_standard_experts(checkpoint);
    hf::import_rope(checkpoint);
    if (checkpoint.config<bool>("use_sliding_window") == true) {
      hf::import_windows(checkpoint, checkpoint.config<size_t>("max_window_layers").value_or(0));
    }
  }

  static void to_gguf(auto& out) { out.ignore_window(); }
};

struct Qwen2Mapping : QwenMapping {
  static void to_gguf(auto& out) {
    QwenMapping::to_gguf(out);
    out.assume("attention.key_length", out.width_per_head());
  }
};

/// Qwen 1.5, 2 and 2.5.
using Qwen2 = Family<"qwen2", Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>, GatedFfn<Silu>, Sequential>,
                     HuggingFace<Qwen2Mapping, "qwen2">, HiddenAct<Silu>>;

}  // namespace tfx
