#pragma once

#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

/// Which tensor a norm reads, and what it normalises: `heads` runs of `width` values in each row.
struct NormSite {
  std::string_view name;
  size_t width = 0;
  size_t heads = 1;
  std::optional<float> epsilon{};  ///< where it is not the model's
};

/// A policy that normalises rows. Its `forward` may be given the same rows as `in` and `out`.
template <class P>
concept NormPolicy = std::constructible_from<P, const Loader&, const NormSite&> &&
                     requires(const P& norm, Step& step, Rows rows) { norm.forward(step, rows, rows); };

/// A norm that other operations can apply as they read their input.
template <class P>
concept FusedNorm = NormPolicy<P> && requires(const P& norm) {
  { norm.fused() } -> std::same_as<const Normalization&>;
};

namespace detail {

class StandardNorm {
 public:
  StandardNorm(const Loader& loader, const NormSite& site, bool centred);

  void forward(Step& step, Rows in, Rows out) const { step.ops().normalize(norm_, in, out); }
  const Normalization& fused() const { return norm_; }

 private:
  /// Each kind has its own key, and borrows the other's when it has been swapped into a family.
  static std::string_view epsilon_key(const Loader& loader, bool centred);

  Normalization norm_;
};

}  // namespace detail

/// weight * x / sqrt(mean(x²) + ε). Heads share one weight, unless the tensor has a row for each.
struct RmsNorm : detail::StandardNorm {
  RmsNorm(const Loader& loader, const NormSite& site) : StandardNorm(loader, site, false) {}
};

/// As `RmsNorm`, after subtracting the mean, and with a bias if the file has one.
struct LayerNorm : detail::StandardNorm {
  LayerNorm(const Loader& loader, const NormSite& site) : StandardNorm(loader, site, true) {}
};

template <>
inline constexpr bool portable<RmsNorm> = true;
template <>
inline constexpr bool portable<LayerNorm> = true;

/// Runs a norm so that an observer can see its output. `in` and `out` may be the same rows.
template <class Norm>
void run_norm(Step& step, const Norm& norm, Rows in, Rows out) {
  norm.forward(step, in, out);
  step.observe_policy<Norm>("norm", out);
}

namespace detail {

/// `x` with the fused form of `norm` pending, unless an observer is to see the result.
template <class Norm>
Input pending(Step& step, const Norm& norm, Rows x) {
  if (!step.shows_policies()) return {x, &norm.fused()};
  const Rows values = step.resolve({x, &norm.fused()});
  step.observe_policy<Norm>("norm", values);
  return values;
}

}  // namespace detail

/// `x` under `norm`: left pending if the norm can be fused, and computed into scratch memory if not.
template <class Norm>
Input normed(Step& step, const Norm& norm, Rows x) {
  if constexpr (FusedNorm<Norm>) {
    return detail::pending(step, norm, x);
  } else {
    const Rows values = step.scratch(x.count, x.width);
    run_norm(step, norm, x, values);
    return values;
  }
}

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/policy/norm-inl.hpp"
#endif
