#pragma once

#include <tfx/backend/modifier.hpp>
#include <tfx/policy/loader.hpp>

namespace own {

/// A modifier of attention. Each head has a learned sink, and a learned bias against distant keys.
class SinkAndBias {
 public:
  SinkAndBias(const tfx::Loader& loader, const tfx::AttentionShape& shape)
      : sinks_(loader.vector("attn_sinks", {shape.heads})), slopes_(loader.vector("attn_slopes", {shape.heads})) {}

  void operands(tfx::Operands& operands) { operands.read(sinks_, slopes_); }

  TFX_HOST_DEVICE float score(float score, tfx::Query query, int32_t key) const {
    return score - slopes_[query.head] * static_cast<float>(query.position - key);
  }
  TFX_HOST_DEVICE float sink(tfx::Query query) const { return sinks_[query.head]; }

 private:
  tfx::Vector sinks_, slopes_;
};

}  // namespace own
