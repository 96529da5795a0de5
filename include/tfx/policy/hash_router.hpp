#pragma once

#include "tfx/backend/operations/choices.hpp"
#include "tfx/policy/router.hpp"

namespace tfx {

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
