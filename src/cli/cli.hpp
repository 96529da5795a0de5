#pragma once

// The whole `tfx` command line, for a program with families of its own. Link `tfx::cli`.

#include <tfx/runtime/convert.hpp>
#include <tfx/runtime/random_model.hpp>
#include <tfx/runtime/survey.hpp>
#include <tfx/tfx.hpp>

namespace cli {

/// The families that a program runs, as functions. The last three may be null.
struct Families {
  tfx::Model (*load)(const std::filesystem::path&, const tfx::LoadOptions&);
  tfx::ModelInfo (*inspect)(const std::filesystem::path&, const tfx::LoadOptions&);
  tfx::ConvertReport (*convert)(const std::filesystem::path&, const std::filesystem::path&, const tfx::ConvertOptions&);
  /// With it, `hf:` refuses other architectures before it downloads their weights.
  void (*require)(const tfx::Metadata&) = nullptr;
  /// Without it, `info` holds a model that does not load against the built-in families only.
  tfx::Survey (*survey)(const std::filesystem::path&, const tfx::Metadata&) = nullptr;
  /// With it, `bench --family` needs no weights.
  tfx::Model (*generate)(std::string_view, const tfx::RandomModel&) = nullptr;
};

/// Runs the command line. Returns 0 when done, 1 on failure and 2 on wrong usage.
int main(int argc, char** argv, const Families& families);

/// The same for a family, or for a list such as `tfx::With<tfx::Builtin, Mine>`.
template <class F>
int main(int argc, char** argv) {
  return main(argc, argv,
              {tfx::load<F>, tfx::inspect<F>, tfx::convert<F>, tfx::require_family<F>, tfx::survey<F>,
               tfx::make_named_random_model<F>});
}

}  // namespace cli
