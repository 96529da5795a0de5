#pragma once

// Steps that the mappings of the families with manifold-constrained hyper-connections share.

#include "tfx/family/standard_names.hpp"

namespace tfx::hf {

/// Gives the matching tensors, which PyTorch holds as bare parameters, the suffix that GGUF files have.
inline void add_weight_suffix(Checkpoint& checkpoint, std::initializer_list<std::string_view> patterns) {
  for (const std::string_view pattern : patterns) {
    for (const std::string& name : checkpoint.names(pattern)) {
      if (!name.ends_with(".weight")) checkpoint.tensors[name + ".weight"] = checkpoint.tensors.extract(name).mapped();
    }
  }
}

/// Imports the settings and tensors of `ManifoldConnection`, once the layers have their standard names.
inline void import_manifold_connections(Checkpoint& checkpoint) {
  set(checkpoint, "hyper_connection.count", size(checkpoint, "hc_mult", 4));
  set(checkpoint, "hyper_connection.sinkhorn_iterations", size(checkpoint, "hc_sinkhorn_iters", 20));
  set(checkpoint, "hyper_connection.epsilon", checkpoint.config<double>("hc_eps").value_or(1e-6));
  checkpoint.rename({{"blk.#.*_hc.*", "blk.#.hc_*_*"}});
  add_weight_suffix(checkpoint, {"blk.#.hc_*"});
}

/// Imports the limit of `LimitedSwiglu`, for each layer.
inline void import_swiglu_limit(Checkpoint& checkpoint) {
  const std::vector<double> limits(size(checkpoint, "num_hidden_layers"),
                                   checkpoint.config<double>("swiglu_limit").value_or(10));
  set(checkpoint, "swiglu_clamp_exp", limits);
  set(checkpoint, "swiglu_clamp_shexp", limits);
}

}  // namespace tfx::hf
