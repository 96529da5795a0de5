#pragma once

#include <fmt/ranges.h>

#include "tfx/backend/weight_store.hpp"
#include "tfx/io/layers.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {
namespace detail {

inline constexpr size_t max_size_key = size_t{1} << 24;

inline Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// The format in which to hold a tensor when `wanted` was asked for. Rows that do not divide into its blocks take a
/// format with smaller blocks and no fewer bits, or stay as they are.
inline Format quantized_format(const Tensor& tensor, Format wanted, Loader::Precision precision) {
  if (tensor.format().is_quantized() || precision == Loader::Precision::stored) return tensor.format();
  const auto bits = [](Format format) { return format.row_bytes(256) * 8 / 256; };
  if (precision == Loader::Precision::high && bits(wanted) < 6) wanted = Format::named("Q6_K");
  for (const Format format : {wanted, Format::named(bits(wanted) <= 5 ? "Q5_0" : "Q8_0")}) {
    if (tensor.columns() % format.block_size() == 0) return format;
  }
  return tensor.format();
}

/// The index of `wanted` in `list`, to which it is added if it is new. `kind` names the list in messages.
inline size_t declare(std::vector<Declarations::Named>& list, const Declarations::Named& wanted,
                      std::string_view kind) {
  if (wanted.size == 0) throw Error(ErrorCode::bad_model, "the {} '{}' has a size of 0", kind, wanted.name);
  auto found = std::ranges::find(list, wanted.name, &Declarations::Named::name);
  if (found == list.end()) found = list.insert(found, wanted);
  if (found->size != wanted.size) {
    throw Error(ErrorCode::bad_model, "the {} '{}' has the size {} in one policy and {} in another", kind, wanted.name,
                found->size, wanted.size);
  }
  found->required = std::max(found->required, wanted.required);
  return static_cast<size_t>(found - list.begin());
}

}  // namespace detail

TFX_INLINE Loader Loader::renamed(std::string_view pattern) const {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) {
    throw Error(ErrorCode::invalid_argument, "the pattern '{}' needs a * where a tensor's name goes", pattern);
  }
  Loader result = *this;
  result.prefix_ += pattern.substr(0, star);
  result.suffix_.insert(0, pattern.substr(star + 1));
  return result;
}

TFX_INLINE size_t Loader::layer_count() const {
  const size_t blocks = size("block_count"), predictors = get<size_t>("nextn_predict_layers", 0);
  if (blocks > detail::max_layers) require(false, "block_count", fmt::format("be at most {}", detail::max_layers));
  require(predictors < blocks, "nextn_predict_layers", "be below the number of blocks");
  return blocks - predictors;
}

TFX_INLINE size_t Loader::vocabulary_size() const {
  const std::optional<size_t> rows = global().extent("token_embd", 1);
  if (!rows && !find<size_t>("vocab_size") && context_->shortcomings == nullptr)
    throw Error(ErrorCode::bad_model, "the tensor 'token_embd.weight' is missing");
  return size("vocab_size", rows);
}

TFX_INLINE Device Loader::state_device() const {
  const auto& states = context_->assignment.states;
  const std::optional<size_t> device = layer_ && !states.empty() ? states[*own_layer()] : std::nullopt;
  return device ? context_->store->devices()[*device] : Device{};
}

TFX_INLINE void Loader::depend_on_length(size_t longest_short) const {
  if (longest_short >= context()) return;
  if (const size_t other = std::exchange(context_->longest_short, longest_short);
      other != SIZE_MAX && other != longest_short) {
    throw Error(ErrorCode::unsupported, "the model's policies change at two lengths, {} and {}", other, longest_short);
  }
}

TFX_INLINE SharedValue Loader::produce(std::string_view name, size_t width) const {
  return {detail::declare(context_->declared.shared_values, {std::string(name), width}, "shared value")};
}

TFX_INLINE SharedValue Loader::consume(std::string_view name, size_t width) const {
  if (std::ranges::count(context_->declared.shared_values, name, &detail::Declarations::Named::name) == 0) {
    throw Error(ErrorCode::bad_model, "a policy reads the shared value '{}', which no earlier policy produces", name);
  }
  return produce(name, width);
}

TFX_INLINE IdInput Loader::id_input(std::string_view name, size_t count) const {
  return {detail::declare(context_->declared.id_inputs, {std::string(name), count}, "input")};
}

TFX_INLINE RowsInput Loader::rows_input(std::string_view name, size_t width, Required required) const {
  return {detail::declare(context_->declared.rows_inputs, {std::string(name), width, required}, "input")};
}

TFX_INLINE size_t Loader::link_state(size_t source, const void* type) const {
  if (!layer_ || source >= *layer_) {
    throw Error(ErrorCode::bad_model, "only a later layer can read the state of layer {}", source);
  }
  auto& links = context_->declared.state_links;
  const detail::Declarations::StateLink link{*layer_, source, type};
  auto found = std::ranges::find(links, link);
  if (found == links.end()) found = links.insert(found, link);
  return static_cast<size_t>(found - links.begin());
}

TFX_INLINE void Loader::announce_cache(const AttentionShape& shape) const {
  if (layer_ && !context_->declared.complete) context_->declared.caches[*layer_].push_back(shape);
}

TFX_INLINE std::optional<AttentionShape> Loader::cache_in(size_t source) const {
  const auto found = context_->declared.caches.find(source);
  if (found == context_->declared.caches.end() || found->second.size() != 1) return std::nullopt;
  return found->second[0];
}

TFX_INLINE size_t Loader::size(std::string_view key, std::optional<size_t> fallback) const {
  const size_t value = fallback ? get<size_t>(key, *fallback) : get<size_t>(key);
  require(value > 0 && value <= detail::max_size_key, key,
          fmt::format("be between 1 and {}, not {}", detail::max_size_key, value));
  return value;
}

TFX_INLINE float Loader::positive(std::string_view key, std::optional<float> fallback) const {
  const float value = fallback ? get<float>(key, *fallback) : get<float>(key);
  require(value > 0 && std::isfinite(value), key, fmt::format("be a positive number, not {}", value));
  return value;
}

TFX_INLINE bool Loader::in_pattern(std::string_view key, size_t default_period) const {
  if (find<std::vector<int64_t>>(key).value_or(std::vector<int64_t>{}).size() > 1) return get<bool>(key);
  return (layer_.value_or(0) + 1) % size(key, default_period) != 0;
}

TFX_INLINE void Loader::require(bool holds, std::string_view key, std::string_view rule) const {
  if (!holds) throw Error(ErrorCode::bad_model, "the key '{}' must {}", full_key(key), rule);
}

TFX_INLINE bool Loader::excuses(std::string_view key) const {
  if (context_->shortcomings == nullptr || context_->checkpoint->metadata.contains(full_key(key))) return false;
  context_->shortcomings->miss_key(full_key(key));
  return true;
}

TFX_INLINE std::string Loader::full_name(std::string_view name) const {
  const size_t dot = std::min(name.find('.'), name.size());
  return fmt::format("{}{}{}{}{}", layer_ ? fmt::format("blk.{}.", *layer_) : "", prefix_, name.substr(0, dot), suffix_,
                     name.substr(dot));
}

TFX_INLINE const Checkpoint::Tensors::value_type* Loader::find_tensor(std::string_view name) const {
  const Checkpoint::Tensors& tensors = context_->checkpoint->tensors;
  for (const char* suffix : {".weight", ""}) {
    if (const auto found = tensors.find(full_name(name) + suffix); found != tensors.end()) return &*found;
  }
  return nullptr;
}

TFX_INLINE std::optional<size_t> Loader::extent(std::string_view name, size_t dimension) const {
  const auto* found = find_tensor(name);
  if (found == nullptr) return std::nullopt;
  return dimension < found->second.shape().size() ? found->second.shape()[dimension] : 1;
}

TFX_INLINE Tensor Loader::tensor(std::string_view name, const Shape& shape) const {
  const auto* found = find_tensor(name);
  if (found == nullptr) {
    const std::string missing = full_name(name) + (name.ends_with(".bias") ? "" : ".weight");
    if (context_->generate) return context_->generate(missing, shape).named(missing);
    if (context_->shortcomings != nullptr) return context_->shortcomings->miss_tensor(missing, shape, nullptr);
    throw Error(ErrorCode::bad_model, "the tensor '{}' is missing", missing);
  }
  const auto& [stored_name, stored] = *found;
  context_->claimed.insert(stored_name);
  if (detail::without_ones(stored.shape()) != detail::without_ones(shape)) {
    if (context_->shortcomings != nullptr) return context_->shortcomings->miss_tensor(stored_name, shape, &stored);
    throw Error(ErrorCode::bad_model, "the tensor '{}' has the shape {}, where the model's keys call for {}",
                stored_name, stored.shape(), shape);
  }
  const Tensor lent = context_->store->lend(stored.named(stored_name));
  if (shape.size() > 1) context_->origins.tensors.emplace(stored_name, lent);
  return shape.empty() || stored.columns() == shape[0] ? lent : Tensor::from(stored.values(), shape).named(stored_name);
}

TFX_INLINE Tensor Loader::table(std::string_view name, const Shape& shape) const {
  const bool embeds = full_name(name) == "token_embd";
  if (embeds && context_->target != nullptr && !has(name)) {
    const std::optional<Tensor>& shared = context_->target->table;
    if (shared && shared->shape() == shape) return *shared;
    throw Error(ErrorCode::bad_model, "the tensor 'token_embd.weight' is missing, and the target has none of shape {}",
                shape);
  }
  Tensor view = context_->store->add_table(tensor(name, shape));
  if (embeds) context_->ends.table = view;
  return view;
}

TFX_INLINE std::optional<Matrix> Loader::target_head(size_t outputs) const {
  if (context_->target == nullptr) return std::nullopt;
  const std::optional<Matrix>& head = context_->target->head;
  if (head && head->columns == width() && head->rows == outputs && head->host.count > 0) return head;
  throw Error(ErrorCode::bad_model,
              "the tensor 'output.weight' is missing, and the target has none of shape [{}, {}] on the CPU", width(),
              outputs);
}

TFX_INLINE Vector Loader::vector(std::string_view name, const Shape& shape) const {
  return keep(tensor(name, shape).values());
}

TFX_INLINE Vector Loader::keep(std::vector<float> values) const { return context_->store->add(std::move(values)); }

TFX_INLINE Linear Loader::linear(std::string_view name, size_t inputs, size_t outputs, Precision precision) const {
  return {matrix({tensor(name, {inputs, outputs})}, precision),
          optional_vector(fmt::format("{}.bias", name), {outputs})};
}

TFX_INLINE std::vector<Linear> Loader::split_linear(std::string_view name, size_t inputs,
                                                    std::initializer_list<size_t> outputs) const {
  const size_t total = std::accumulate(outputs.begin(), outputs.end(), size_t{0});
  const Tensor weight = tensor(name, {inputs, total});
  const Vector bias = optional_vector(fmt::format("{}.bias", name), {total});
  std::vector<Linear> parts;
  size_t first = 0;
  for (const size_t rows : outputs) {
    parts.push_back({matrix({weight.slice(first, rows)}), bias.empty() ? bias : bias.subspan(first, rows)});
    first += rows;
  }
  return parts;
}

TFX_INLINE Matrix Loader::matrix(std::vector<Tensor> stack, Precision precision) const {
  if (stack.empty() || stack[0].size() == 0) throw Error(ErrorCode::invalid_argument, "a matrix needs weights");
  Format format =
      context_->quantize ? detail::quantized_format(stack[0], *context_->quantize, precision) : stack[0].format();
  for (const Tensor& tensor : stack) {
    if (!tensor.format().holds_weights()) {
      throw Error(ErrorCode::unsupported,
                  "the tensor '{}' is needed as a matrix, but has the format {}, which holds no weights", tensor.name(),
                  tensor.format().name());
    }
    if (tensor.columns() != stack[0].columns() || tensor.rows() != stack[0].rows()) {
      throw Error(ErrorCode::invalid_argument, "the matrices of a stack differ in shape");
    }
    if (tensor.format() != stack[0].format() || tensor.scale_columns() != stack[0].scale_columns()) {
      format = Format::named("F16");  // A stack has one format.
    }
  }
  const std::vector<detail::Spread>& assigned = context_->assignment.matrices;
  const detail::Spread spread = assigned.empty() ? detail::Spread{} : assigned.at(context_->matrices.size());
  detail::Inventory::Item item{
      stack[0].name().empty() ? full_name("unnamed.weight") : stack[0].name(), own_layer(), {}, stack.size()};
  if (item.is_experts()) item.uses = std::min(item.uses, get<size_t>("expert_used_count", item.uses));
  item.matrix = context_->store->add(stack, format, spread, own_layer());
  if (item.name == "output.weight") context_->ends.head = item.matrix;
  context_->origins.add_matrix(item.matrix.source.id, std::move(stack));
  return context_->matrices.emplace_back(std::move(item)).matrix;
}

}  // namespace tfx
