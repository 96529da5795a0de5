#pragma once

#include <tfx/runtime/convert.hpp>
#include <tfx/tfx.hpp>

namespace cli {

/// The families that a program runs: `{tfx::load<F>, tfx::inspect<F>, tfx::convert<F>}`.
struct Families {
  tfx::Model (*load)(const std::filesystem::path&, const tfx::LoadOptions&);
  tfx::ModelInfo (*inspect)(const std::filesystem::path&, const tfx::LoadOptions&);
  tfx::ConvertReport (*convert)(const std::filesystem::path&, const std::filesystem::path&, const tfx::ConvertOptions&);
  /// With `tfx::require_family<F>` here, `hf:` refuses other architectures before it downloads their weights.
  void (*require)(const tfx::Metadata&) = nullptr;
};

/// The whole command line. Returns 0 when done, 1 on failure and 2 on wrong usage.
int main(int argc, char** argv, const Families& families);

}  // namespace cli
