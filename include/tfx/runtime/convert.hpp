#pragma once

// `tfx.hpp` does not include this header, so only the programs that convert compile it.

#include "tfx/core/control.hpp"
#include "tfx/runtime/export/exporter.hpp"
#include "tfx/runtime/load.hpp"

namespace tfx {

/// The settings of `convert`.
struct ConvertOptions {
  /// This is one of `quant_names()`, in any case. If it is empty, matrices keep the formats that they have.
  std::string quant{};
  /// 0 means `default_thread_count()`. The file does not depend on it.
  size_t threads = 0;
  /// Progress counts the bytes of the new file.
  Control control{};
  /// These act as `LoadOptions::overrides` do. The new file has them.
  Metadata overrides{};
  /// Replaces the output even if it is a model that was not converted from this input. The input is never replaced.
  bool force = false;
  /// A text to run the model on, so that each matrix is rounded to keep its products with such inputs.
  std::optional<std::string> calibration{};
  /// The most tokens of that text that are used. Time and memory grow with them.
  size_t calibration_tokens = 16384;
  /// A file from `llama-imatrix`, in place of a text. It tells only how much each column matters.
  std::filesystem::path imatrix{};
  /// It is told when a layer has been calibrated.
  Log log{};
};

/// The outcome of `convert`.
struct ConvertReport {
  size_t bytes = 0;
  /// These say what llama.cpp will refuse or do otherwise than tfx, and what the conversion lost beyond the rounding
  /// asked for.
  std::vector<std::string> warnings;
};

/// Lists what `ConvertOptions::quant` may be: "F16", "Q4_K_M" and so on.
std::vector<std::string> quant_names();

namespace detail {

/// A family's part in a conversion, apart from `Variant` so that loading does not instantiate it.
struct ExportRule {
  void (*to_gguf)(Exporter& out) = nullptr;
  const void* type = nullptr;  ///< tells a built-in family from another type of the same name
};

template <class Option>
constexpr void read_export_option(ExportRule& rule) {
  if constexpr (requires(Exporter& out) { Option::Translation::to_gguf(out); }) {
    rule.to_gguf = [](Exporter& out) { Option::Translation::to_gguf(out); };
  }
}

template <Name name, class Layer, class... Options>
constexpr ExportRule export_rule(Family<name, Layer, Options...> /*family*/) {
  ExportRule rule{.type = &type_tag<Family<name, Layer, Options...>>};
  (read_export_option<Options>(rule), ...);
  return rule;
}

/// A template for the same reason as `builtin_variants`.
template <class Tag>
std::vector<ExportRule> builtin_export_rules();

/// Whether a built-in family has this name, but is not the type that the rule is for.
bool alters_builtin(std::string_view name, const ExportRule& rule);

template <class F>
std::vector<ExportRule> export_rules(F family) {
  if constexpr (std::same_as<F, Builtin>) {
    return builtin_export_rules<F>();
  } else {
    return {export_rule(family)};
  }
}

template <class... Members>
std::vector<ExportRule> export_rules(Families<Members...> /*list*/) {
  return joined<ExportRule>({export_rules(Members{})...});
}

/// `rules` has an entry for each of the `variants`.
ConvertReport convert_model(const std::filesystem::path& input, const std::filesystem::path& output,
                            const ConvertOptions& options, std::span<const Variant> variants,
                            std::span<const ExportRule> rules);

}  // namespace detail

/// Writes a Hugging Face folder or a GGUF file as one GGUF file, which tfx and llama.cpp both run. `F` is as in `load`.
///
/// The model is checked first, and `output` changes only once the new file is whole, so it may be `input` itself.
template <class F = Builtin>
ConvertReport convert(const std::filesystem::path& input, const std::filesystem::path& output,
                      const ConvertOptions& options = {}) try {
  return detail::convert_model(input, output, options, detail::variants<F>(), detail::export_rules(With<F>{}));
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/calibration/calibration-inl.hpp"
#include "tfx/runtime/calibration/imatrix-inl.hpp"
#include "tfx/runtime/convert-inl.hpp"
#include "tfx/runtime/convert_builtin-inl.hpp"
#endif
