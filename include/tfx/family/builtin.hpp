#pragma once

// These are the families that <tfx/tfx.hpp> shows. A program that names any other includes its header, or
// family/all.hpp, so that the rest do not pay for parsing it.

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
#include "tfx/model/diagnostics.hpp"

namespace tfx {

/// Stands for all the families of family/all.hpp, alone or in a list: `With<Builtin, Mine>`. `tfx::compiled` holds
/// them, so a program that links it does not compile them again.
struct Builtin {};

namespace detail {

struct Variant;

template <>
struct CheckFamily<Builtin> : All<> {};

/// A template, so that header-only programs compile the built-in families only if they load them.
template <class Tag = Builtin>
std::span<const Variant> builtin_variants();

}  // namespace detail
}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/family/builtin-inl.hpp"
#endif
