#pragma once

#include "tfx/family/deepseek2.hpp"
#include "tfx/family/gemma.hpp"
#include "tfx/family/gemma2.hpp"
#include "tfx/family/glm4moe.hpp"
#include "tfx/family/gptneox.hpp"
#include "tfx/family/lfm2.hpp"
#include "tfx/family/lfm2moe.hpp"
#include "tfx/family/llama.hpp"
#include "tfx/family/phi2.hpp"
#include "tfx/family/phi3.hpp"
#include "tfx/family/qwen2.hpp"
#include "tfx/family/qwen2moe.hpp"
#include "tfx/family/qwen3.hpp"
#include "tfx/family/qwen3moe.hpp"
#include "tfx/family/qwen3next.hpp"
#include "tfx/family/smallthinker.hpp"
#include "tfx/family/stablelm.hpp"

// A build may define this as a shorter list: -DTFX_FAMILIES=Llama,Qwen3
#ifndef TFX_FAMILIES
#define TFX_FAMILIES                                                                                              \
  DeepSeek2, Gemma, Gemma2, Glm4Moe, GptNeoX, Lfm2, Lfm2Moe, Llama, Phi2, Phi3, Qwen2, Qwen2Moe, Qwen3, Qwen3Moe, \
      Qwen3Next, SmallThinker, StableLm
#endif

namespace tfx {

/// The families that `load` chooses among by default.
using Builtin = Families<TFX_FAMILIES>;

namespace detail {

struct Variant;

/// A template, so that header-only programs compile the built-in families only if they load them.
template <class List = Builtin>
std::span<const Variant> builtin_variants();

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/family/builtin-inl.hpp"
#endif
