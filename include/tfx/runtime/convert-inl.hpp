#pragma once

#include "tfx/core/paths.hpp"
#include "tfx/io/gguf/quant_mix.hpp"
#include "tfx/io/gguf/writer.hpp"
#include "tfx/runtime/calibration/calibration.hpp"
#include "tfx/runtime/convert.hpp"
#include "tfx/runtime/export/export_keys.hpp"
#include "tfx/runtime/export/export_layouts.hpp"
#include "tfx/runtime/export/export_sentence.hpp"
#include "tfx/runtime/export/tokenizer_export.hpp"
#include "tfx/runtime/load-inl.hpp"

namespace tfx {
namespace detail {

/// A GGUF file counts a prediction layer among its blocks, which a folder's keys do not. One that did not load is left
/// out, or llama.cpp would refuse the whole file.
inline void count_prediction_layer(Exporter& out, bool loads) {
  const size_t layers = out.count("block_count");
  if (!out.checkpoint.tensors.contains(prediction_mark(layers))) return;
  if (!loads) {
    out.checkpoint.erase(fmt::format("blk.{}.*", layers));
    return out.warn("the prediction layer does not load, and is left out");
  }
  out.set("block_count", layers + 1);
  out.set("nextn_predict_layers", 1);
  // llama.cpp wants an entry for every block in this list.
  auto recurrent = out.checkpoint.metadata.find<std::vector<int64_t>>(out.checkpoint.key("attention.recurrent_layers"));
  if (!recurrent || recurrent->size() != layers) return;
  recurrent->push_back(0);
  out.set("attention.recurrent_layers", *std::move(recurrent));
}

/// Leaves every tensor among the recipes, in llama.cpp's terms if the family knows them.
inline void translate_model(Exporter& out, const ExportRule& rule) {
  const std::string architecture = out.checkpoint.architecture();
  if (rule.to_gguf == nullptr) {
    out.warn(
        fmt::format("the family '{}' has no to_gguf, so llama.cpp may not read its keys and tensors", architecture));
  } else {
    if (alters_builtin(architecture, rule)) {
      out.warn(fmt::format("llama.cpp will run its own '{}', not this variant of it", architecture));
    }
    rule.to_gguf(out);
    export_layouts(out);
  }
  for (const auto& [name, tensor] : std::exchange(out.checkpoint.tensors, {})) {
    out.recipes[name] = {tensor.shape(), {tensor}};
  }
  if (rule.to_gguf != nullptr) export_keys(out);
}

inline void translate_tokenizer(Exporter& out, size_t vocabulary) {
  Metadata& metadata = out.checkpoint.metadata;
  if (const auto reason = metadata.find<std::string>(unsupported_tokenizer_key)) {
    if (!metadata.contains("tokenizer.ggml.tokens")) throw Error(ErrorCode::unsupported, "{}", *reason);
    metadata.erase(std::string(unsupported_tokenizer_key));  // The family's mapping has brought a vocabulary.
  }
  out.set("vocab_size", vocabulary);
  TokenizerExport(metadata, out.warnings).run(vocabulary);
  try {
    if (metadata.contains("tokenizer.ggml.tokens")) Tokenizer{metadata};  // NOLINT(bugprone-unused-raii)
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory) throw;
    out.warn(fmt::format("tfx cannot use the tokenizer: {}", error.what()));
  }
}

inline void erase_keys(Metadata& metadata, std::string_view prefix) {
  while (true) {
    const auto entry = metadata.entries().lower_bound(prefix);
    if (entry == metadata.entries().end() || !entry->first.starts_with(prefix)) return;
    metadata.erase(std::string(entry->first));
  }
}

/// The tensors in the order of their layers, each with its format.
inline NamedRecipes choose_formats(Exporter& out, const QuantMix* mix) {
  std::multimap<std::optional<size_t>, const std::pair<const std::string, TensorRecipe>*> by_layer;
  for (const auto& entry : out.recipes) by_layer.emplace(layer_of(entry.first), &entry);
  NamedRecipes tensors;
  for (const auto& [layer, entry] : by_layer) tensors.emplace_back(*entry);

  FormatChooser chooser(mix, out.checkpoint, tensors);
  size_t rounded_twice = 0;
  for (auto& [name, tensor] : tensors) {
    tensor.format = chooser.next(name, tensor);
    const Format old = tensor.parts[0].format();
    if (old.is_quantized() && tensor.format.is_quantized() && (old != tensor.format || tensor.change)) ++rounded_twice;
  }
  if (rounded_twice != 0) {
    out.warn(
        fmt::format("{} quantised tensors are rounded a second time; the original weights would give a better file",
                    rounded_twice));
  }
  return tensors;
}

/// Drops the keys that describe the old files, and describes the new one.
inline void describe_file(Exporter& out, const QuantMix* mix) {
  Metadata& metadata = out.checkpoint.metadata;
  for (const char* prefix : {"config.", "split.", "general.alignment"}) erase_keys(metadata, prefix);
  if (mix != nullptr) erase_keys(metadata, "quantize.");
  if (const auto table = out.recipes.find("token_embd.weight");
      mix == nullptr && !metadata.contains("general.file_type") && table != out.recipes.end()) {
    mix = find_mix(table->second.parts[0].format().name());
  }
  if (mix != nullptr) metadata.set("general.file_type", mix->file_type);
  metadata.set("general.type", "model");
  metadata.set("general.quantization_version", 2);
}

/// Builds the network that the new file describes. Such a build reads no matrix, so zeros stand in for composed ones.
inline void check_translation(const Exporter& out, const Variant& variant) {
  const Format half = Format::named("F16");
  size_t largest = 1;
  for (const auto& [name, recipe] : out.recipes) largest = std::max(largest, recipe.size());
  const auto zeros = std::make_shared<Pages>(half.row_bytes(largest));  // never resident
  Checkpoint view = out.checkpoint;
  for (const auto& [name, recipe] : out.recipes) {
    const Tensor& first = recipe.parts[0];
    view.tensors[name] = first.shape() == recipe.shape ? first : Tensor(half, recipe.shape, {zeros, zeros->data()});
  }
  variant.prepare(view);
  naming("after conversion", [&] { assemble(variant, {&view, {}, context_for(view, {})}, {}, {}, false); });
}

/// In the Hugging Face cache, a model lies in `models--OWNER--NAME/snapshots/COMMIT`.
inline std::string name_of_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::canonical(path, ignored);
  const std::string repository = folder.parent_path().parent_path().filename();
  const bool cached = folder.parent_path().filename() == "snapshots" && repository.starts_with("models--");
  return cached ? repository.substr(repository.rfind("--") + 2) : folder.filename().string();
}

/// A converted file says what it was made of, so that the same conversion may be run again.
inline constexpr std::string_view source_key = "general.source.tfx_identity";

inline bool was_made_of(const std::filesystem::path& file, const std::string& source) try {
  return open_checkpoint(file).metadata.find<std::string>(source_key) == source;
} catch (const Error& error) {
  if (error.code() == ErrorCode::out_of_memory) throw;
  return false;
}

inline void check_destination(const std::filesystem::path& input, const Checkpoint& opened, const std::string& source,
                              const std::filesystem::path& output, const ConvertOptions& options) {
  if (!options.imatrix.empty() && is_part_of(output, options.imatrix)) {
    throw Error(ErrorCode::invalid_argument, "{} is the importance matrix", output.string());
  }
  if (opened.files.contains(output) || is_part_of(output, input)) {
    throw Error(ErrorCode::invalid_argument, "{} is part of the model that is being converted", output.string());
  }
  if (!options.force && is_model_file(output) && !was_made_of(output, source)) {
    throw Error(ErrorCode::invalid_argument,
                "{} is another model; choose another name, or use --force (ConvertOptions::force)", output.string());
  }
}

inline void check_rounding(const ConvertOptions& options, const QuantMix* mix) {
  if (options.calibration && !options.imatrix.empty()) {
    throw Error(ErrorCode::invalid_argument, "give either a calibration text or an importance matrix, not both");
  }
  if ((options.calibration || !options.imatrix.empty()) &&
      (mix == nullptr || !Format::named(mix->usual).is_quantized())) {
    throw Error(ErrorCode::invalid_argument,
                "calibration and importance matrices need a quantised format, such as --quant Q4_K_M");
  }
}

TFX_INLINE ConvertReport convert_model(const std::filesystem::path& input, const std::filesystem::path& output,
                                       const ConvertOptions& options, std::span<const Variant> variants,
                                       std::span<const ExportRule> rules) try {
  const QuantMix* mix = find_mix(options.quant);
  if (mix == nullptr && !options.quant.empty()) {
    throw Error(ErrorCode::invalid_argument, "cannot convert to '{}'; the choices are {}", options.quant,
                fmt::join(quant_names(), " "));
  }
  check_rounding(options, mix);
  throw_if_stopped(options.control.stop);
  const ModelInfo info = load_model(input, {.overrides = options.overrides}, variants, false)->info;

  Exporter out{open_checkpoint(input)};
  const std::string source = fmt::format("{:016x}", sampled_identity(out.checkpoint));
  check_destination(input, out.checkpoint, source, output, options);
  out.checkpoint.metadata.set(std::string(source_key), source);
  size_t family = 0;
  NamedRecipes tensors = naming(input.native(), [&] {
    // The family's options are left for whoever loads the new file, or they would act twice.
    family = static_cast<size_t>(&dispatch(out.checkpoint, variants) - variants.data());
    out.checkpoint.metadata.update(options.overrides);
    count_prediction_layer(out, info.predictor_bytes > 0);
    export_sentence_settings(out, info);
    translate_model(out, rules[family]);
    if (std::error_code ignored; std::filesystem::is_directory(input, ignored)) {
      out.checkpoint.metadata.set("general.name", name_of_folder(input));
    }
    translate_tokenizer(out, info.vocabulary);
    describe_file(out, mix);
    check_translation(out, variants[family]);
    if (mix == nullptr) split_scales(out);
    return choose_formats(out, mix);
  });
  std::unique_ptr<Rounding> rounding;
  if (options.calibration) rounding = calibrated_rounding(out, tensors, variants[family], options);
  if (!options.imatrix.empty()) rounding = weighted_rounding(out, tensors, options.imatrix);
  const size_t bytes = naming(output.native(), [&] {
    return GgufWriter(out.checkpoint, output, options.threads, options.control, rounding.get()).write(tensors);
  });
  return {bytes, std::move(out.warnings)};
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace detail

TFX_INLINE std::vector<std::string> quant_names() {
  std::vector<std::string> names;
  names.reserve(detail::quant_mixes.size());
  for (const detail::QuantMix& mix : detail::quant_mixes) names.emplace_back(mix.name);
  return names;
}

}  // namespace tfx
