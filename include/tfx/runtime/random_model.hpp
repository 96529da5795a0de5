#pragma once

#include "tfx/runtime/load.hpp"

namespace tfx {

/// A model without a file. Each tensor that a policy requires is made up, in the shape that the policy asks for.
struct RandomModel {
  /// The keys, without the architecture. Those not given here have tiny defaults that suit every built-in policy.
  std::map<std::string, double, std::less<>> keys{};
  /// The mean of a vector, by the end of its name. Otherwise biases lie around 0, and other vectors around 1.
  std::map<std::string, float, std::less<>> means{{"ssm_a.weight", -0.5F}};
  Format format{};  ///< of the matrices
  uint64_t seed = 1;
  /// Makes layer i take alternative (i + `choice_offset`) of each `OneOf`, in turn, whatever its condition says.
  std::optional<size_t> choice_offset{};
  LoadOptions options{};
  /// Tensors that every layer has, by their names within it, for the conditions that go by what a file holds.
  std::map<std::string, Shape> layer_tensors{};
  /// Gives the matrices of one shape the same values. They are as slow to multiply, and much faster to make.
  bool repeats_matrices = false;

  /// A model for timing. The sizes that `keys` leaves out are in the usual proportions to the width, which is 2048 by
  /// default. With an `expert_count`, the layers have routers, so a family that may have experts does.
  static RandomModel at_size(std::map<std::string, double, std::less<>> keys);
};

namespace detail {
std::shared_ptr<ModelData> generate_model(const Variant& variant, const RandomModel& recipe);
}

/// Makes a model of the family `F`, with generated weights and no tokenizer.
template <class F>
Model make_random_model(const RandomModel& recipe = {}) {
  return Model(detail::generate_model(detail::variants<F>().back(), recipe));
}

/// The same for the family among `F` that has this name.
template <class F>
Model make_named_random_model(std::string_view family, const RandomModel& recipe = {}) {
  Metadata keys;
  keys.set("general.architecture", std::string(family));
  return Model(detail::generate_model(detail::find_family(keys, detail::variants<F>()), recipe));
}

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/random_model-inl.hpp"
#endif
