#pragma once

#include "tfx/family/builtin.hpp"
#include "tfx/io/gguf/reader.hpp"
#include "tfx/model/diagnostics.hpp"
#include "tfx/model/dispatch.hpp"
#include "tfx/runtime/load_builtin.hpp"

namespace tfx {

namespace detail {

/// Checks a model and builds its network. Only with `fill` are the weights and the tokenizer read.
std::shared_ptr<ModelData> load_model(const std::filesystem::path& path, const LoadOptions& options,
                                      std::span<const Variant> variants, bool fill);
/// `name` is for messages.
std::shared_ptr<ModelData> load_model(Checkpoint checkpoint, const std::string& name, const LoadOptions& options,
                                      std::span<const Variant> variants, bool fill);

std::shared_ptr<ModelData> build_model(Checkpoint view, const Variant& variant, const LoadOptions& options);

struct PipelineLoader : NonCopyable {
  /// Loads this rank's share of a model, in the place of `load_model`.
  virtual std::shared_ptr<ModelData> load(const std::filesystem::path& path, const LoadOptions& options,
                                          std::span<const Variant> variants, bool fill) const = 0;
};

/// A model whose family has been found, and its view put in that family's terms.
struct Recognized {
  const Variant* variant;
  LoadContext source;
  std::map<std::string, ModelInfo::Tally> formats;
};

/// Returns the family that runs the model with these keys, or throws.
const Variant& find_family(const Metadata& keys, std::span<const Variant> variants);
/// Finds the family, joins matrices with their scales, and gives a folder's view the keys and tensors of a GGUF file.
const Variant& dispatch(Checkpoint& checkpoint, std::span<const Variant> variants);
Recognized recognize(Checkpoint& checkpoint, const LoadOptions& options, std::span<const Variant> variants);
/// The last step of a load: reads the tokenizer and the chat template, and logs the outcome.
void load_text(ModelData& model, const Metadata& metadata, const std::string& name, const LoadOptions& options);

/// Builds a network to check and place it; with `fill`, builds it again in that place and reads its weights.
std::shared_ptr<ModelData> assemble(const Variant& variant, const LoadContext& source, const ChoiceOverride& override,
                                    const LoadOptions& options, bool fill);

/// The tables, one after another.
template <class Entry>
std::vector<Entry> joined(std::initializer_list<std::span<const Entry>> tables) {
  std::vector<Entry> all;
  for (const std::span<const Entry> table : tables) all.insert(all.end(), table.begin(), table.end());
  return all;
}

/// The table of a family or of a list. A list that has `Builtin` is joined with the compiled table at run time.
template <class F>
auto variants() {
  if constexpr (std::same_as<F, Builtin>) {
    return builtin_variants<F>();
  } else if constexpr (!std::is_void_v<FaultIn<F>>) {
    FaultIn<F>::Kind::template policy<typename FaultIn<F>::Policy>();
    return std::span<const Variant>();
  } else if constexpr (mp::mp_contains<With<F>, Builtin>::value) {
    return []<class... Members>(Families<Members...>) { return joined<Variant>({variants<Members>()...}); }(With<F>{});
  } else {
    return std::span<const Variant>(variant_table<With<F>>);
  }
}

}  // namespace detail

/// Loads a GGUF file or a Hugging Face folder. `F` is a family or a list of them; only those are compiled, and the
/// file's `general.architecture` picks among them.
template <class F>
Model load(const std::filesystem::path& path, const LoadOptions& options = {}) try {
  return Model(detail::load_model(path, options, detail::variants<F>(), true));
}
TFX_CATCH_OUT_OF_MEMORY

/// Loads a GGUF file that is in memory, as a model of `F`. The bytes must outlive the model, which holds `owner`.
template <class F>
Model load_from_memory(std::span<const std::byte> gguf, const LoadOptions& options = {},
                       const std::shared_ptr<const void>& owner = {}) try {
  return Model(
      detail::load_model(detail::open_gguf(gguf, owner), "the model in memory", options, detail::variants<F>(), true));
}
TFX_CATCH_OUT_OF_MEMORY

/// Makes a model of the family `F` from a view that already has its keys and tensors, such as the part of a file that
/// holds an encoder. The model has no tokenizer, and saved sessions know it only by samples of its tensors.
template <class F>
Model build_model(Checkpoint view, const LoadOptions& options = {}) try {
  return Model(detail::build_model(std::move(view), detail::variants<F>().back(), options));
}
TFX_CATCH_OUT_OF_MEMORY

/// Checks a model as `load` does and describes it, without reading its matrices.
template <class F>
ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options = {}) try {
  return Model(detail::load_model(path, options, detail::variants<F>(), false)).info();
}
TFX_CATCH_OUT_OF_MEMORY

/// Throws as `load` would if no family of `F` runs the model that has these keys, from `read_keys` or `peek_keys`.
template <class F>
void require_family(const Metadata& keys) try {
  detail::find_family(keys, detail::variants<F>());
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/load-inl.hpp"
#endif
