#pragma once

#include "tfx/policy/norm.hpp"

namespace tfx::detail {

TFX_INLINE StandardNorm::StandardNorm(const Loader& loader, const NormSite& site, bool centred) {
  const Shape shape = loader.extent(site.name, 1).value_or(1) > 1 ? Shape{site.width, site.heads} : Shape{site.width};
  norm_ = {.width = site.width,
           .epsilon = site.epsilon ? *site.epsilon : loader.positive(epsilon_key(loader, centred)),
           .centred = centred,
           .weight = loader.vector(site.name, shape),
           .bias = centred ? loader.optional_vector(fmt::format("{}.bias", site.name), shape) : Vector{}};
}

TFX_INLINE std::string_view StandardNorm::epsilon_key(const Loader& loader, bool centred) {
  std::string_view own = "attention.layer_norm_rms_epsilon", other = "attention.layer_norm_epsilon";
  if (centred) std::swap(own, other);
  return !loader.find<float>(own) && loader.find<float>(other) ? other : own;
}

}  // namespace tfx::detail
