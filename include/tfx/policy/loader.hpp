#pragma once

#include <set>

#include "tfx/backend/operands.hpp"
#include "tfx/backend/weight_store.hpp"
#include "tfx/policy/inventory.hpp"
#include "tfx/policy/origins.hpp"

namespace tfx {
namespace detail {

/// What the loaders of one model share.
struct LoadContext {
  const Checkpoint* checkpoint;
  std::optional<Format> quantize{};
  size_t context = 0;
  bool quantized_cache = false;
  /// For a model without a file: makes whichever tensor a policy requires.
  std::function<Tensor(const std::string& name, const Shape& shape)> generate{};
  WeightStore* store = nullptr;
  WeightDigest* digest = nullptr;
  Assignment assignment{};
  /// The layers to build. The embedding goes with the model's first, and the head with its last.
  size_t first_layer = 0, end_layer = SIZE_MAX;

  // What the policies have taken.
  std::set<std::string, std::less<>> claimed{};
  std::vector<Inventory::Item> matrices{};
  Origins origins{};
  size_t longest_short = SIZE_MAX;  ///< see `Loader::depend_on_length`
};

}  // namespace detail

/// What a policy's constructor reads its keys and tensors from. It is valid only during that call.
///
/// Keys omit the architecture: "attention.head_count". Where a key holds an array, a layer reads its own entry.
/// Tensors omit the layer and ".weight": "attn_q", "attn_q.bias". A tensor that no policy takes fails the load.
class Loader {
 public:
  /// How a matrix responds to `LoadOptions::quantize`.
  enum class Precision : uint8_t {
    normal,
    high,    ///< at least 6 bits
    stored,  ///< never quantised
  };

  explicit Loader(detail::LoadContext& context, std::optional<size_t> layer = {}) : context_(&context), layer_(layer) {}

  /// Nothing, outside the layers.
  std::optional<size_t> layer() const { return layer_; }
  /// A loader for the tensors that belong to no layer.
  Loader global() const { return Loader(*context_); }

  size_t width() const { return size("embedding_length"); }
  /// Without trailing multi-token-prediction blocks.
  size_t layer_count() const;
  size_t vocabulary_size() const;
  /// The longest sequence that the model is being loaded for.
  size_t context() const { return context_->context; }
  /// Says that the policy treats all positions of a sequence otherwise once that is longer than `longest_short`, as
  /// `Segment::is_long` tells it. A sequence that crosses this length is computed again. A model can have one such
  /// length.
  void depend_on_length(size_t longest_short) const;
  /// Whether caches are to hold Q8_0.
  bool quantized_cache() const { return context_->quantized_cache; }
  /// Where this layer's mixer is to keep a `Buffer` or a `KvCache`.
  Device state_device() const;

  template <class T>
  std::optional<T> find(std::string_view key) const {
    return context_->checkpoint->metadata.find<T>(full_key(key), layer_);
  }
  template <class T>
  T get(std::string_view key) const {
    return context_->checkpoint->metadata.get<T>(full_key(key), layer_);
  }
  template <class T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  /// A key that sizes something: between 1 and 2^24, so that products of two cannot overflow.
  size_t size(std::string_view key, std::optional<size_t> fallback = {}) const;
  /// A key that is a finite number above 0.
  float positive(std::string_view key, std::optional<float> fallback = {}) const;
  /// Whether this layer is in a pattern. The key is an array of flags, or a period n: all layers but every nth.
  bool in_pattern(std::string_view key, size_t default_period) const;
  /// Throws an error that names the key, unless `holds`. `rule` continues "the key 'x' must".
  void require(bool holds, std::string_view key, std::string_view rule) const;

  bool has(std::string_view name) const { return find_tensor(name) != nullptr; }
  /// One dimension of a tensor, for sizes that some files do not state.
  std::optional<size_t> extent(std::string_view name, size_t dimension) const;

  /// Takes a tensor and checks its shape, in which dimensions of 1 do not count.
  Tensor tensor(std::string_view name, const Shape& shape) const;
  /// The same for a tensor that only `Ops::look_up` reads. It takes no memory if a later matrix has the same rows.
  Tensor table(std::string_view name, const Shape& shape) const {
    return context_->store->add_table(tensor(name, shape));
  }
  Vector vector(std::string_view name, const Shape& shape) const { return keep(tensor(name, shape).values()); }
  Vector optional_vector(std::string_view name, const Shape& shape) const {
    return has(name) ? vector(name, shape) : Vector{};
  }
  /// A matrix with its bias, if the file has one.
  Linear linear(std::string_view name, size_t inputs, size_t outputs, Precision precision = Precision::normal) const;
  /// One stored matrix and bias, cut into consecutive layers of these sizes.
  std::vector<Linear> split_linear(std::string_view name, size_t inputs, std::initializer_list<size_t> outputs) const;

  /// Hands values that the policy computed to the model, which keeps them for its own lifetime.
  Vector keep(std::vector<float> values) const { return context_->store->add(std::move(values)); }
  /// Makes a matrix, or a stack of them, from tensors of one shape.
  Matrix matrix(std::vector<Tensor> stack, Precision precision = Precision::normal) const;

 private:
  std::string full_key(std::string_view key) const { return context_->checkpoint->key(key); }
  std::string full_name(std::string_view name) const;
  /// Among the layers that are being built, by which placement counts.
  std::optional<size_t> own_layer() const { return layer_ ? std::optional(*layer_ - context_->first_layer) : layer_; }
  const Checkpoint::Tensors::value_type* find_tensor(std::string_view name) const;

  detail::LoadContext* context_;
  std::optional<size_t> layer_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/policy/loader-inl.hpp"
#endif
