#pragma once

// The two ways in which `convert` can learn which rounding errors matter.

#include "tfx/io/gguf/tensor_recipe.hpp"
#include "tfx/runtime/convert.hpp"

namespace tfx::detail {

/// Runs the model that `out` and `tensors` describe on the options' text, a layer ahead of the writer. The tensors
/// outside the layers move to the end, because the head's inputs come last. All the arguments must outlive the result.
std::unique_ptr<Rounding> calibrated_rounding(Exporter& out, NamedRecipes& tensors, const Variant& variant,
                                              const ConvertOptions& options);

/// Weights each column's error as a file from `llama-imatrix` says.
std::unique_ptr<Rounding> weighted_rounding(Exporter& out, const NamedRecipes& tensors,
                                            const std::filesystem::path& imatrix);

/// Warns of quantised matrices for which nothing was learnt. Tables are only looked up, so nothing could be.
inline void warn_of_plain_rounding(Exporter& out, std::vector<std::string> names, std::string_view reason) {
  std::erase_if(names, [](const std::string& name) { return name.find("embd") != std::string::npos; });
  if (names.empty()) return;
  out.warn(fmt::format("{} '{}'{}, so those weights are rounded to the nearest level", reason, names[0],
                       names.size() > 1 ? fmt::format(" and {} more tensors", names.size() - 1) : ""));
}

}  // namespace tfx::detail
