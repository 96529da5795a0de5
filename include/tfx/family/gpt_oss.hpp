#pragma once

#include "tfx/family/standard_names.hpp"

namespace tfx {

/// gpt-oss does not round the ends of YaRN's ramp to whole pairs, and its files do not say so.
using GptOss = Family<"gpt-oss",
                      Block<RmsNorm, Attention<Rope<Halves>, WindowPattern<2>, Sinks>,
                            Moe<TopK<SoftmaxGate, Renormalize>, ClampedSwiglu>, Sequential>,
                      Rename<"blk.#.post_attention_norm", "blk.#.ffn_norm">, Default<"rope.scaling.yarn_truncate", 0>>;

}  // namespace tfx
