#pragma once

#include <random>

#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/random_model.hpp"

namespace tfx::detail {

inline Checkpoint random_checkpoint(const Variant& variant, const RandomModel& recipe) {
  // No size is a multiple of a vector, so that every kernel meets its remainder.
  auto keys = recipe.keys;
  keys.insert({{"block_count", 4},
               {"context_length", 512},
               {"vocab_size", 101},
               {"embedding_length", 44},
               {"feed_forward_length", 70},
               {"attention.head_count", 6},
               {"attention.head_count_kv", 2},
               {"attention.key_length", 10},
               {"attention.value_length", 10},
               {"attention.layer_norm_rms_epsilon", 1e-5},
               {"attention.sliding_window", 9},
               {"attention.kv_lora_rank", 18},
               {"rope.dimension_count", 6},
               {"expert_count", 5},
               {"expert_used_count", 2},
               {"expert_feed_forward_length", 13},
               {"expert_shared_feed_forward_length", 21},
               {"shortconv.l_cache", 3},
               {"ssm.conv_kernel", 4},
               {"ssm.group_count", 2},
               {"ssm.time_step_rank", 4},
               {"ssm.state_size", 7},
               {"ssm.inner_size", 36}});
  Checkpoint checkpoint;
  checkpoint.metadata.set("general.architecture", std::string(variant.name));
  variant.prepare(checkpoint);  // For the family's defaults. The sizes come after, as there are no tensors to tell any.
  for (const auto& [key, value] : keys) checkpoint.metadata.set(checkpoint.key(key), value);
  return checkpoint;
}

inline Tensor random_tensor(const std::string& name, const Shape& shape, const RandomModel& recipe) {
  const Tensor outline({}, shape, nullptr);
  const bool vector = shape.size() < 2;
  float mean = vector && !name.ends_with(".bias") ? 1 : 0;
  for (const auto& [ending, value] : recipe.means) mean = name.ends_with(ending) ? value : mean;
  std::mt19937_64 random(recipe.seed ^ std::hash<std::string>{}(name));
  std::normal_distribution<float> normal(mean, vector ? 0.1F : 1 / std::sqrt(static_cast<float>(outline.columns())));

  // A large matrix repeats a few rows. It is as slow to multiply, and much faster to make.
  const bool large = outline.size() > size_t{1} << 20;
  const size_t rows = large ? std::min<size_t>(outline.rows(), 61) : outline.rows();
  std::vector<float> values(rows * outline.columns());
  for (float& value : values) value = normal(random);
  if (!large) return Tensor::from(values, shape);
  const Format format = outline.columns() % recipe.format.block_size() == 0 ? recipe.format : Format{};
  return Tensor::from(values, {outline.columns(), rows}, format).select_rows(outline.rows(), [&](size_t row) {
    return row % rows;
  });
}

TFX_INLINE std::shared_ptr<ModelData> generate_model(const Variant& variant, const RandomModel& recipe) {
  Checkpoint checkpoint = random_checkpoint(variant, recipe);
  for (const auto& [own_name, shape] : recipe.layer_tensors) {
    LoadContext outline{&checkpoint};
    for (size_t layer = Loader(outline).layer_count(); layer-- > 0;) {
      const std::string name = fmt::format("blk.{}.{}.weight", layer, own_name);
      checkpoint.tensors[name] = random_tensor(name, shape, recipe);
    }
  }
  std::map<Shape, Tensor> matrices;
  const auto generate = [&](const std::string& name, const Shape& shape) {
    if (!recipe.repeats_matrices || shape.size() < 2 || name.ends_with(".bias"))
      return random_tensor(name, shape, recipe);
    if (!matrices.contains(shape)) matrices[shape] = random_tensor(name, shape, recipe);
    return matrices[shape];
  };
  const LoadContext source{.checkpoint = &checkpoint,
                           .quantize = recipe.format,
                           .context = checkpoint.metadata.get<size_t>(checkpoint.key("context_length")),
                           .quantized_cache = recipe.options.quantized_cache,
                           .generate = generate};
  ChoiceOverride in_turn;
  if (recipe.choice_offset) {
    in_turn = [&](size_t layer, size_t count) { return (layer + *recipe.choice_offset) % count; };
  }
  std::shared_ptr<ModelData> model = assemble(variant, source, in_turn, recipe.options, true);
  model->identity = [seed = recipe.seed] { return seed; };
  return model;
}

}  // namespace tfx::detail

TFX_INLINE tfx::RandomModel tfx::RandomModel::at_size(std::map<std::string, double, std::less<>> keys) {
  // Returns a key's value, which is `usual` unless it was given.
  const auto settle = [&](const char* key, double usual) {
    const double value = keys.try_emplace(key, std::max(1.0, std::floor(usual))).first->second;
    if (value >= 1 && value <= 0x1p24 && value == std::floor(value)) return value;
    throw Error(ErrorCode::invalid_argument, "the size '{}' cannot be {}", key, value);
  };
  const double width = settle("embedding_length", 2048);
  const double usual_head =
      keys.contains("attention.head_count") ? width / settle("attention.head_count", 1) : std::min(width, 128.0);
  const double head = settle("attention.key_length", usual_head), heads = settle("attention.head_count", width / head);
  settle("attention.value_length", head);
  settle("attention.head_count_kv", std::fmod(heads, 4) == 0 ? heads / 4 : heads);
  settle("rope.dimension_count", 2 * std::floor(head / 2));
  settle("feed_forward_length", 4 * width);
  settle("block_count", 16);
  settle("vocab_size", 32000);
  settle("ssm.state_size", head);
  settle("ssm.group_count", heads);
  settle("ssm.inner_size", head * settle("ssm.time_step_rank", 2 * heads));
  settle("attention.kv_lora_rank", width / 4);
  keys.try_emplace("attention.sliding_window", 0);
  RandomModel recipe{.repeats_matrices = true};
  if (keys.contains("expert_count")) {
    const double experts = settle("expert_count", 1);
    settle("expert_used_count", experts / 8);
    settle("expert_shared_feed_forward_length", settle("expert_feed_forward_length", width / 2));
    recipe.layer_tensors["ffn_gate_inp"] = {static_cast<size_t>(width), static_cast<size_t>(experts)};
  }
  recipe.keys = std::move(keys);
  return recipe;
}
