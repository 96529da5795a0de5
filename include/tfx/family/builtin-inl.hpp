#pragma once

#include "tfx/family/all.hpp"
#include "tfx/family/builtin.hpp"
#include "tfx/model/dispatch.hpp"

namespace tfx::detail {

template <class Tag>
std::span<const Variant> builtin_variants() {
  return variant_table<FamiliesOf<Tag>>;
}

#ifdef TFX_COMPILED
template std::span<const Variant> builtin_variants<Builtin>();
#endif

}  // namespace tfx::detail
