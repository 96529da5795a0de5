#pragma once

// Every family that tfx has. To add one, give it an include and a name here.

#include "tfx/family/bert.hpp"
#include "tfx/family/deepseek2.hpp"
#include "tfx/family/deepseek32.hpp"
#include "tfx/family/deepseek4.hpp"
#include "tfx/family/eagle3.hpp"
#include "tfx/family/gemma.hpp"
#include "tfx/family/gemma2.hpp"
#include "tfx/family/gemma3.hpp"
#include "tfx/family/gemma4.hpp"
#include "tfx/family/gemma_embedding.hpp"
#include "tfx/family/glm4moe.hpp"
#include "tfx/family/glm5_next.hpp"
#include "tfx/family/glm_dsa.hpp"
#include "tfx/family/gpt_oss.hpp"
#include "tfx/family/gptneox.hpp"
#include "tfx/family/granitehybrid.hpp"
#include "tfx/family/kimi_linear.hpp"
#include "tfx/family/lfm2.hpp"
#include "tfx/family/lfm2moe.hpp"
#include "tfx/family/llama.hpp"
#include "tfx/family/llama4.hpp"
#include "tfx/family/minimax_m2.hpp"
#include "tfx/family/mistral3.hpp"
#include "tfx/family/modern_bert.hpp"
#include "tfx/family/mpnet.hpp"
#include "tfx/family/muse_glimmer.hpp"
#include "tfx/family/nemotron_h.hpp"
#include "tfx/family/nomic_bert.hpp"
#include "tfx/family/olmo2.hpp"
#include "tfx/family/phi2.hpp"
#include "tfx/family/phi3.hpp"
#include "tfx/family/qwen2.hpp"
#include "tfx/family/qwen2moe.hpp"
#include "tfx/family/qwen3.hpp"
#include "tfx/family/qwen35.hpp"
#include "tfx/family/qwen35moe.hpp"
#include "tfx/family/qwen3moe.hpp"
#include "tfx/family/qwen3next.hpp"
#include "tfx/family/qwen4exp.hpp"
#include "tfx/family/smallthinker.hpp"
#include "tfx/family/smollm3.hpp"
#include "tfx/family/stablelm.hpp"
#include "tfx/family/whisper.hpp"

namespace tfx {

/// The families that `Builtin` stands for, as a list of types. A build may choose fewer: -DTFX_FAMILIES=Llama,Qwen3
#ifdef TFX_FAMILIES
using BuiltinFamilies = Families<TFX_FAMILIES>;
#else
// clang-format off
using BuiltinFamilies = Families<
    Bert,
    DeepSeek2,
    DeepSeek32,
    DeepSeek4,
    Eagle3,
    Gemma,
    Gemma2,
    Gemma3,
    Gemma4,
    GemmaEmbedding,
    Glm4Moe,
    Glm5Next,
    GlmDsa,
    GptNeoX,
    GptOss,
    GraniteHybrid,
    KimiLinear,
    Lfm2,
    Lfm2Moe,
    Llama,
    Llama4,
    MiniMaxM2,
    Mistral3,
    ModernBert,
    MpNet,
    MuseGlimmer,
    NemotronH,
    NomicBert,
    Olmo2,
    Phi2,
    Phi3,
    Qwen2,
    Qwen2Moe,
    Qwen3,
    Qwen35,
    Qwen35Moe,
    Qwen3Moe,
    Qwen3Next,
    Qwen4Exp,
    SmallThinker,
    SmolLm3,
    StableLm,
    Whisper>;
// clang-format on
#endif

namespace detail {

/// `BuiltinFamilies` as a dependent type, so that no compiler instantiates them before a template that names it is
/// used.
template <class Tag>
using FamiliesOf = std::enable_if_t<!std::is_void_v<Tag>, BuiltinFamilies>;

}  // namespace detail
}  // namespace tfx
