#pragma once

#include "tfx/backend/cpu/routing.hpp"
#include "tfx/policy/router.hpp"

namespace tfx {
namespace op {

/// Gives each row's experts the weights sqrt(softplus(logit)), normalised to the sum `scale`. The logits are spoilt.
struct RouteBySqrtSoftplus {
  Vector bias;  ///< optional: it moves the selection, never the weights
  float scale = 1;
  Rows logits;
  Rows chosen;  ///< each row's experts; if it is empty, those with the best scores are chosen
  Routing out;

  void operands(Operands& operands) {
    operands.update(logits);
    operands.read(bias, chosen);
    operands.overwrite(out);
  }
  void check() const {
    Route{{.bias = bias}, logits, out}.check();
    if (chosen.width > 0) detail::require_shape("route", chosen, logits.count, out.per_row);
  }
  void run(Cpu& cpu) const {
    cpu.for_rows(logits.count, 8 * logits.width, [&](size_t row, Scratch& scratch) {
      const std::span<float> scores = logits[row];
      for (float& x : scores) x = std::sqrt(std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))));
      const auto experts = scratch.take<uint32_t>(out.per_row);
      if (chosen.width > 0) {
        std::ranges::transform(chosen[row], experts.begin(), [](float e) { return static_cast<uint32_t>(e); });
      } else {
        const auto biased = scratch.take<float>(scores.size());
        for (size_t e = 0; e < scores.size(); ++e) biased[e] = scores[e] + (bias.empty() ? 0 : bias[e]);
        detail::select_best(biased, experts);
      }
      float total = 1e-20F;  // Every score may have underflowed.
      for (const uint32_t expert : experts) total += scores[expert];
      for (size_t i = 0; i < experts.size(); ++i) out[row][i] = {experts[i], scores[experts[i]] * scale / total};
    });
  }
};

}  // namespace op

/// DeepSeek-V4's router, whose scores are sqrt(softplus(`ffn_gate_inp`·x)). In the first `hash_layer_count` layers the
/// table `ffn_gate_tid2eid` gives each token its experts, and the scores only weight them. The others take the best.
class HashRouter {
 public:
  explicit HashRouter(const Loader& loader)
      : logits_(loader.linear("ffn_gate_inp", loader.width(), loader.size("expert_count"), Loader::Precision::stored)),
        scale_(loader.positive("expert_weights_scale", 1)) {
    constexpr size_t sqrt_softplus = 4;
    loader.require(loader.get<size_t>("expert_gating_func", sqrt_softplus) == sqrt_softplus, "expert_gating_func",
                   "be 4");
    loader.require(loader.get<bool>("expert_weights_norm", true), "expert_weights_norm", "be true");
    if (loader.layer().value_or(0) >= loader.get<size_t>("hash_layer_count", 0)) {
      bias_ = loader.optional_vector("exp_probs_b.bias", {logits_.weight.rows});
      return;
    }
    loader.depend_on_tokens();
    table_ = loader.tensor("ffn_gate_tid2eid", {loader.size("expert_used_count"), loader.vocabulary_size()});
    for (const float expert : table_.values()) {
      if (expert >= 0 && expert < static_cast<float>(logits_.weight.rows) && expert == std::floor(expert)) continue;
      throw Error(ErrorCode::bad_model, "the tensor '{}' names the expert {}, and there are {}", table_.name(), expert,
                  logits_.weight.rows);
    }
  }

  void forward(Step& step, Rows in, Routing out) const {
    const Rows logits = step.scratch(in.count, logits_.weight.rows);
    step.ops().project(in, logits_, logits);
    Rows chosen;
    if (table_.size() > 0) {
      chosen = step.scratch(in.count, out.per_row);
      step.ops().look_up(table_, step.tokens(), chosen);
    }
    step.ops().run(op::RouteBySqrtSoftplus{bias_, scale_, logits, chosen, out});
  }

 private:
  Linear logits_;
  float scale_;
  Vector bias_;
  Tensor table_;  // It is empty in the layers that take the best.
};

template <>
inline constexpr bool portable<HashRouter> = true;

}  // namespace tfx
