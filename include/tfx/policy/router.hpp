#pragma once

#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

/// Picks `out.per_row` experts, with weights, for each row. There are `expert_count` to pick from.
template <class P>
concept RouterPolicy = std::constructible_from<P, const Loader&> &&
                       requires(const P& router, Step& step, Rows in, Routing out) { router.forward(step, in, out); };

/// An option of `TopK` adjusts its rule. Options apply in order.
template <class P>
concept RouterOption = requires(const Loader& loader, RoutingRule& rule) { P::configure(loader, rule); };

/// The scores are a softmax over all the experts.
struct SoftmaxGate {
  static void configure(const Loader& /*loader*/, RoutingRule& rule) { rule.sigmoid = false; }
};

/// Each expert's score is the sigmoid of its logit.
struct SigmoidGate {
  static void configure(const Loader& /*loader*/, RoutingRule& rule) { rule.sigmoid = true; }
};

/// The chosen experts' weights sum to 1, before `expert_weights_scale`.
struct Renormalize {
  static void configure(const Loader& /*loader*/, RoutingRule& rule) { rule.renormalize = true; }
};

/// The `expert_used_count` best of `ffn_gate_inp`·x. The options give the family's rule, and keys override it where a
/// file has them: `expert_gating_func`, `expert_weights_norm`, `expert_weights_scale`, the group counts and
/// `exp_probs_b`.
template <class... Options>
class TopK {
 public:
  explicit TopK(const Loader& loader) {
    const size_t experts = loader.size("expert_count");
    logits_ = loader.linear("ffn_gate_inp", loader.width(), experts, Loader::Precision::stored);
    (configure<Options>(loader), ...);

    enum : uint8_t { unstated, softmax, sigmoid, softmax_of_chosen };
    const auto gating = loader.get<size_t>("expert_gating_func", unstated);
    loader.require(gating <= softmax_of_chosen, "expert_gating_func", "be 1, 2 or 3");
    if (gating != unstated) rule_.sigmoid = gating == sigmoid;
    rule_.renormalize = gating == softmax_of_chosen || loader.get<bool>("expert_weights_norm", rule_.renormalize);
    if (loader.get<float>("expert_weights_scale", 0) != 0) rule_.scale = loader.positive("expert_weights_scale");
    rule_.bias = loader.optional_vector("exp_probs_b.bias", {experts});

    if (loader.get<size_t>("expert_group_count", 1) <= 1) return;
    rule_.groups = loader.size("expert_group_count");
    rule_.groups_kept = loader.size("expert_group_used_count");
    rule_.group_score_terms = rule_.sigmoid ? 2 : 1;  // DeepSeek-V3's rule, and V2's
    loader.require(experts % rule_.groups == 0, "expert_group_count", "divide the number of experts");
    loader.require(rule_.groups_kept <= rule_.groups &&
                       rule_.groups_kept * (experts / rule_.groups) >= loader.size("expert_used_count"),
                   "expert_group_used_count", "leave enough experts, and not exceed the number of groups");
  }

  void forward(Step& step, Rows in, Routing out) const {
    const Rows logits = step.scratch(in.count, logits_.weight.rows);
    step.ops().project(in, logits_, logits);
    step.ops().route(rule_, logits, out);
  }

 private:
  template <class Option>
  void configure(const Loader& loader) {
    if constexpr (RouterOption<Option>) Option::configure(loader, rule_);
  }

  Linear logits_;
  RoutingRule rule_;
};

template <class... Options>
inline constexpr bool portable<TopK<Options...>> = true;

}  // namespace tfx
