#pragma once

#include "tfx/family/builtin.hpp"
#include "tfx/io/gguf.hpp"
#include "tfx/model/diagnostics.hpp"
#include "tfx/model/dispatch.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {

namespace detail {
struct PipelineLoader;
}

/// Processes that share a model, each with a range of its layers. `mpi::pipeline` makes one.
using Pipeline = std::shared_ptr<const detail::PipelineLoader>;

struct LoadOptions {
  /// Quantises the matrices that the file holds in floats. The head keeps at least 6 bits.
  std::optional<Format> quantize{};
  /// The longest sequence; 0 means what the model was trained for. A long one costs nothing until it is used.
  size_t context = 0;
  /// Holds keys and values as Q8_0, in a little over half the memory of F16.
  bool quantized_cache = false;
  /// For loading only; 0 means `default_thread_count()`.
  size_t threads = 0;
  /// A SIMD target such as "AVX2"; empty means the best that the CPU has.
  std::string simd{};
  /// Whether to copy the matrices into the kernels' own layout, which is much faster to run from. By default they are
  /// copied unless they would not fit in memory.
  std::optional<bool> repack{};
  Placement placement{};
  /// A stop fails the load with `ErrorCode::cancelled`.
  Control control{};
  Log log{};
  /// Makes the load collective: every rank must take part, and keeps only its own layers.
  Pipeline pipeline{};
  /// Keys that replace the model's own or add to them, by their full GGUF names: `tokenizer.ggml.pre`, for one.
  Metadata overrides{};
};

/// The SIMD targets that `LoadOptions::simd` accepts on this machine, best first.
std::vector<std::string> simd_targets();

namespace detail {

/// Checks a model and builds its network. Only with `fill` are the weights and the tokenizer read.
std::shared_ptr<ModelData> load_model(const std::filesystem::path& path, const LoadOptions& options,
                                      std::span<const Variant> variants, bool fill);
/// `name` is for messages.
std::shared_ptr<ModelData> load_model(Checkpoint checkpoint, const std::string& name, const LoadOptions& options,
                                      std::span<const Variant> variants, bool fill);

struct PipelineLoader : NonCopyable {
  /// In the place of `load_model`.
  virtual std::shared_ptr<ModelData> load(const std::filesystem::path& path, const LoadOptions& options,
                                          std::span<const Variant> variants, bool fill) const = 0;
};

/// A model whose family has been found, and its view put in that family's terms.
struct Recognized {
  const Variant* variant;
  LoadContext source;
  std::map<std::string, ModelInfo::Tally> formats;
};

Recognized recognize(Checkpoint& checkpoint, const LoadOptions& options, std::span<const Variant> variants);
/// The last step of a load: reads the tokenizer and the chat template, and logs the outcome.
void load_text(ModelData& model, const Metadata& metadata, const std::string& name, const LoadOptions& options);

/// Builds a network to check and place it; with `fill`, builds it again in that place and reads its weights.
std::shared_ptr<ModelData> assemble(const Variant& variant, const LoadContext& source, const ChoiceOverride& override,
                                    const LoadOptions& options, bool fill);

template <class F>
std::span<const Variant> variants() {
  if constexpr (std::same_as<F, Builtin>) {
    return builtin_variants<F>();
  } else if constexpr (!std::is_void_v<FaultIn<F>>) {
    FaultIn<F>::Kind::template policy<typename FaultIn<F>::Policy>();
    return {};
  } else {
    return variant_table<With<F>>;
  }
}

}  // namespace detail

/// Loads a GGUF file or a Hugging Face folder. `F` is a family or a list of them; only those are compiled, and the
/// file's `general.architecture` picks among them.
template <class F = Builtin>
Model load(const std::filesystem::path& path, const LoadOptions& options = {}) try {
  return Model(detail::load_model(path, options, detail::variants<F>(), true));
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

/// Loads a GGUF file that is in memory, at any alignment. The bytes must stay as they are for as long as the model
/// lives; it holds `owner` that long.
template <class F = Builtin>
Model load_from_memory(std::span<const std::byte> gguf, const LoadOptions& options = {},
                       const std::shared_ptr<const void>& owner = {}) try {
  return Model(
      detail::load_model(detail::open_gguf(gguf, owner), "the model in memory", options, detail::variants<F>(), true));
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

/// Checks a model as `load` does and describes it, without reading its matrices.
template <class F = Builtin>
ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options = {}) try {
  return detail::load_model(path, options, detail::variants<F>(), false)->info;
} catch (const std::bad_alloc&) {
  detail::throw_out_of_memory();
}

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/load-inl.hpp"
#endif
