#pragma once

// Steps that the mappings of the families with recurrent layers share.

#include "tfx/family/standard_names.hpp"

namespace tfx::hf {

/// Gives settings of `config.json` their other names. Each pair is {a name that it may have, the name to be read}.
inline void respell(Checkpoint& checkpoint, Checkpoint::NamePairs pairs) {
  Metadata& keys = checkpoint.metadata;
  for (const auto& [from, to] : pairs) {
    const auto entry = keys.entries().find(fmt::format("config.{}", from));
    if (entry != keys.entries().end()) keys.set(fmt::format("config.{}", to), entry->second);
  }
}

/// Returns `value` for the layers that `picks` says have it, and 0 for the others.
inline std::vector<int64_t> by_layer(const Checkpoint& checkpoint, size_t value,
                                     const std::function<bool(size_t)>& picks) {
  std::vector<int64_t> values(size(checkpoint, "num_hidden_layers"));
  for (size_t layer = 0; layer < values.size(); ++layer) values[layer] = picks(layer) ? static_cast<int64_t>(value) : 0;
  return values;
}

/// Imports the decays and the bias of the steps, which a recurrent layer's `module` has under Mamba's names.
inline void import_decays(Checkpoint& checkpoint, std::string_view module) {
  const std::string rates = fmt::format("blk.#.{}.A_log", module), bias = fmt::format("blk.#.{}.dt_bias", module);
  map_values(checkpoint, rates, [](float a) { return -std::exp(a); });
  checkpoint.rename({{rates, "blk.#.ssm_a"}, {bias, "blk.#.ssm_dt.bias"}});
}

/// Imports the Mamba-2 mixers, which are the module `mamba` of their layers. `inner` is the width of all heads.
inline void import_mamba2(Checkpoint& checkpoint, size_t inner, size_t heads, size_t groups) {
  const std::vector<double> unlimited{0, HUGE_VAL};
  if (checkpoint.config<std::vector<double>>("time_step_limit").value_or(unlimited) != unlimited) {
    throw Error(ErrorCode::unsupported, "'time_step_limit' in config.json is supported only as [0, Infinity]");
  }
  set(checkpoint, "ssm.inner_size", inner);
  set(checkpoint, "ssm.time_step_rank", heads);
  set(checkpoint, "ssm.group_count", groups);
  import_decays(checkpoint, "mamba");
  checkpoint.rename(
      {{"blk.#.mamba.D", "blk.#.ssm_d"}, {"blk.#.mamba.*_proj", "blk.#.ssm_*"}, {"blk.#.mamba.*", "blk.#.ssm_*"}});
  const auto cut_into = [](size_t rows) {
    return [rows](const Tensor& tensor) { return Tensor::from(tensor.values(), {tensor.size() / rows, rows}); };
  };
  checkpoint.edit("blk.#.ssm_a", cut_into(heads));
  checkpoint.edit("blk.#.ssm_d", cut_into(heads));
  checkpoint.edit("blk.#.ssm_norm", cut_into(groups));
}

/// Cuts each layer's tensor `whole` into equal runs of rows, which take these names.
inline void split_rows(Checkpoint& checkpoint, std::string_view whole, std::initializer_list<std::string_view> parts) {
  for (const std::string& name : checkpoint.names(fmt::format("blk.#.{}.weight", whole))) {
    const Tensor tensor = checkpoint.tensors.extract(name).mapped();
    size_t first = 0, part = 0;
    for (const std::string_view role : parts) {
      const size_t end = ++part * tensor.rows() / parts.size();
      checkpoint.tensors[fmt::format("{}{}.weight", name.substr(0, name.rfind(whole)), role)] =
          tensor.slice(first, end - first);
      first = end;
    }
  }
}

}  // namespace tfx::hf
