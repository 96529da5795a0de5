#pragma once

#include "tfx/policy/norm.hpp"

namespace tfx {

/// A norm without a tensor: x / sqrt(mean(x²) + ε).
class WeightlessRmsNorm {
 public:
  WeightlessRmsNorm(const Loader& loader, const NormSite& site)
      : norm_{.width = site.width,
              .epsilon = site.epsilon ? *site.epsilon : loader.positive("attention.layer_norm_rms_epsilon")} {}

  void forward(Step& step, Rows in, Rows out) const { step.ops().normalize(norm_, in, out); }
  const Normalization& fused() const { return norm_; }

 private:
  Normalization norm_;
};

/// A norm that takes all the heads of a row as one run: `QkNorm<AcrossHeads<RmsNorm>>`. It has no fused form, because
/// the attention kernel sees one head at a time.
template <class Norm>
class AcrossHeads {
 public:
  AcrossHeads(const Loader& loader, const NormSite& site)
      : norm_(loader, NormSite{site.name, site.width * site.heads, 1, site.epsilon}) {}

  void forward(Step& step, Rows in, Rows out) const { norm_.forward(step, in, out); }

 private:
  Norm norm_;
};

template <>
inline constexpr bool portable<WeightlessRmsNorm> = true;
template <class Norm>
inline constexpr bool portable<AcrossHeads<Norm>> = portable<Norm>;

}  // namespace tfx
