#pragma once

#include "tfx/policy/branch.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx {

/// A policy that owns a block's data flow and its norms. `P::With<Norm>` is built from a `Loader`, and its `forward`
/// updates the residual stream in place, given the mixer and the FFN as branches.
template <class P, class Norm, class Mixer, class Ffn>
concept ResidualPolicy = std::constructible_from<typename P::template With<Norm>, const Loader&> &&
                         requires(const typename P::template With<Norm>& flow, Step& step, Rows x, const Mixer& mixer,
                                  const Ffn& ffn) { flow.forward(step, x, mixer, ffn); };

namespace detail {

template <class Norm>
struct PreNorms {
  explicit PreNorms(const Loader& loader)
      : before_mixer(loader, NormSite{"attn_norm", loader.width()}),
        before_ffn(loader, NormSite{"ffn_norm", loader.width()}) {}
  Norm before_mixer, before_ffn;
};

/// x += mixer(mixer_input) + ffn(ffn_input), where either input may be `x` under a pending norm.
void add_both(Step& step, Rows x, const auto& mixer, Input mixer_input, const auto& ffn, Input ffn_input) {
  const Rows mixed = step.scratch(x.count, x.width);
  run_branch(step, mixer, mixer_input, mixed);
  run_branch(step, ffn, ffn_input, onto(x));
  step.ops().copy(mixed, onto(x));
}

}  // namespace detail

/// x += mixer(norm(x)); x += ffn(norm(x))
struct Sequential {
  template <class Norm>
  struct With : detail::PreNorms<Norm> {
    using detail::PreNorms<Norm>::PreNorms;

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      run_branch(step, mixer, normed(step, this->before_mixer, x), onto(x));
      x = step.narrow(x);
      run_branch(step, ffn, normed(step, this->before_ffn, x), onto(x));
    }
  };
};

/// As `Sequential`, with a second norm on each branch's result before it is added.
struct Sandwich {
  template <class Norm>
  class With : detail::PreNorms<Norm> {
   public:
    explicit With(const Loader& loader)
        : detail::PreNorms<Norm>(loader),
          after_mixer_(loader, NormSite{"post_attention_norm", loader.width()}),
          after_ffn_(loader, NormSite{"post_ffw_norm", loader.width()}) {}

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      add(step, x, this->before_mixer, mixer, after_mixer_);
      add(step, step.narrow(x), this->before_ffn, ffn, after_ffn_);
    }

   private:
    static void add(Step& step, Rows x, const Norm& before, const auto& branch, const Norm& after) {
      const Rows result = step.scratch(x.count, x.width);
      run_branch(step, branch, normed(step, before, x), result);
      run_norm(step, after, result, result);
      step.ops().copy(result, onto(x));
    }

    Norm after_mixer_, after_ffn_;
  };
};

/// x += mixer(norm₁(x)) + ffn(norm₂(x))
struct Parallel {
  template <class Norm>
  struct With : detail::PreNorms<Norm> {
    using detail::PreNorms<Norm>::PreNorms;

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      detail::add_both(step, x, mixer, normed(step, this->before_mixer, x), ffn, normed(step, this->before_ffn, x));
    }
  };
};

/// n = norm(x); x += mixer(n) + ffn(n)
struct ParallelSharedNorm {
  template <class Norm>
  class With {
   public:
    explicit With(const Loader& loader) : norm_(loader, NormSite{"attn_norm", loader.width()}) {}

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      const Input shared = normed(step, norm_, x);
      detail::add_both(step, x, mixer, shared, ffn, shared);
    }

   private:
    Norm norm_;
  };
};

/// As `Sequential`, but the FFN's router reads the layer's input, before any norm.
struct RouteFirst {
  template <class Norm>
  struct With : detail::PreNorms<Norm> {
    using detail::PreNorms<Norm>::PreNorms;

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const
      requires requires { ffn.routed_by(step, x); }
    {
      const auto experts = ffn.routed_by(step, x);
      run_branch(step, mixer, normed(step, this->before_mixer, x), onto(x));
      run_branch(step, experts, normed(step, this->before_ffn, x), onto(x));
    }
  };
};

template <>
inline constexpr bool portable<Sequential> = true;
template <>
inline constexpr bool portable<Sandwich> = true;
template <>
inline constexpr bool portable<Parallel> = true;
template <>
inline constexpr bool portable<ParallelSharedNorm> = true;
template <>
inline constexpr bool portable<RouteFirst> = true;

}  // namespace tfx
