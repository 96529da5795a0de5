#pragma once

#include <set>

#include "tfx/backend/kernel.hpp"
#include "tfx/io/checkpoint.hpp"
#include "tfx/policy/declarations.hpp"
#include "tfx/policy/inventory.hpp"
#include "tfx/policy/origins.hpp"

namespace tfx {
namespace detail {

class WeightDigest;
class WeightStore;

/// A model's embedding table and the matrix of its head, which its predictor may use too.
struct EndWeights {
  std::optional<Tensor> table{};
  std::optional<Matrix> head{};
};

/// Takes note of what a file lacks, in place of an error, so that a build can go on and find the rest.
struct Shortcomings : NonCopyable {
  virtual void miss_key(const std::string& key) = 0;
  /// Returns a stand-in. `stored` is null if the tensor is missing, and otherwise has another shape.
  virtual Tensor miss_tensor(const std::string& name, const Shape& shape, const Tensor* stored) = 0;
};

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
  ThreadPool* pool = nullptr;           ///< Without one, packing the weights starts its own.
  std::optional<size_t> free_memory{};  ///< In bytes. Without it, the system is asked.
  Assignment assignment{};
  /// The layers to build. The embedding goes with the model's first, and the head with its last.
  size_t first_layer = 0, end_layer = SIZE_MAX;
  const EndWeights* target = nullptr;    ///< if the model is a predictor
  Shortcomings* shortcomings = nullptr;  ///< if it is only being surveyed

  // What the policies have taken.
  std::set<std::string, std::less<>> claimed{};
  std::vector<Inventory::Item> matrices{};
  Origins origins{};
  EndWeights ends{};
  size_t longest_short = SIZE_MAX;  ///< see `Loader::depend_on_length`
  Declarations declared{};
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

  /// The layer that is being built. Outside the layers there is none.
  std::optional<size_t> layer() const { return layer_; }
  /// A loader for the tensors that belong to no layer.
  Loader global() const { return Loader(*context_); }
  /// A loader that puts each tensor's name in place of the `*` in `pattern`. With "*_1", "ffn_up.bias" is read from
  /// "ffn_up_1.bias".
  Loader renamed(std::string_view pattern) const;

  /// The width of the residual stream.
  size_t width() const { return size("embedding_length"); }
  /// The number of layers, without trailing multi-token-prediction blocks.
  size_t layer_count() const;
  /// The key `vocab_size`, or else the rows of `token_embd`.
  size_t vocabulary_size() const;
  /// The longest sequence that the model is being loaded for.
  size_t context() const { return context_->context; }
  /// Says that the policy treats all positions of a sequence otherwise once that is longer than `longest_short`, as
  /// `Segment::is_long` tells it. A sequence that crosses this length is computed again. A model can have one such
  /// length.
  void depend_on_length(size_t longest_short) const;
  /// Says that a row's result depends on later rows, as in an encoder. Each sequence must then come whole, in one step.
  void depend_on_later_rows() const { context_->declared.causal = false; }
  /// Says that the policy reads `Step::tokens`. They then travel with the rows, also between the ranks of a pipeline.
  void depend_on_tokens() const { context_->declared.reads_tokens = true; }

  /// Declares a value of `width` floats for each row, which this policy writes and later ones read in the same step.
  SharedValue produce(std::string_view name, size_t width) const;
  /// The value that an earlier policy produces under this name. It may be updated in place.
  SharedValue consume(std::string_view name, size_t width) const;
  /// Declares a named input that gives each row an id below `count`, such as its token type.
  IdInput id_input(std::string_view name, size_t count) const;
  /// Declares a named input that gives a sequence any number of rows of `width`, such as an encoder's output.
  RowsInput rows_input(std::string_view name, size_t width, Required required = Required::never) const;

  /// Declares that this layer reads the first state of this type in layer `source`, which must come before it.
  template <class State>
  EarlierState<State> earlier_state(size_t source) const {
    return {link_state(source, &detail::type_tag<State>)};
  }
  /// Says that this layer's mixer has a `KvCache` of this shape as its state, for later layers to find.
  void announce_cache(const AttentionShape& shape) const;
  /// The shape of the cache in an earlier layer, if that layer has announced exactly one.
  std::optional<AttentionShape> cache_in(size_t source) const;

  /// Whether caches are to hold Q8_0.
  bool quantized_cache() const { return context_->quantized_cache; }
  /// Where this layer's mixer is to keep a `Buffer` or a `KvCache`.
  Device state_device() const;
  /// The same for state that the kernel `K` works on. It is the CPU if that device has no form of the kernel.
  template <Kernel K>
  Device state_device() const {
    Device device = state_device();
    return runs_on<K>(device) ? device : Device{};
  }

  /// Reads a key, or returns nothing if it is missing.
  template <class T>
  std::optional<T> find(std::string_view key) const {
    return context_->checkpoint->metadata.find<T>(full_key(key), layer_);
  }
  /// Reads a key. If that is missing, it throws, or returns the fallback.
  template <class T>
  T get(std::string_view key) const {
    if constexpr (std::is_arithmetic_v<T>) {
      if (excuses(key)) return T{1};
    }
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

  /// Whether the file has this tensor.
  bool has(std::string_view name) const { return find_tensor(name) != nullptr; }
  /// One dimension of a tensor, for sizes that some files do not state.
  std::optional<size_t> extent(std::string_view name, size_t dimension) const;

  /// Takes a tensor and checks its shape, in which dimensions of 1 do not count.
  Tensor tensor(std::string_view name, const Shape& shape) const;
  /// The same for a tensor that only `Ops::look_up` reads. It takes no memory if a later matrix has the same rows.
  /// A predictor without "token_embd" gets its target's.
  Tensor table(std::string_view name, const Shape& shape) const;
  /// Takes a small tensor as floats, which last as long as the model.
  Vector vector(std::string_view name, const Shape& shape) const;
  /// The same, or an empty one if the file lacks it.
  Vector optional_vector(std::string_view name, const Shape& shape) const {
    return has(name) ? vector(name, shape) : Vector{};
  }
  /// A matrix with its bias, if the file has one.
  Linear linear(std::string_view name, size_t inputs, size_t outputs, Precision precision = Precision::normal) const;
  /// One stored matrix and bias, cut into consecutive layers of these sizes.
  std::vector<Linear> split_linear(std::string_view name, size_t inputs, std::initializer_list<size_t> outputs) const;

  /// In a predictor, the matrix of its target's head, which must have this many outputs. Other models get nothing.
  std::optional<Matrix> target_head(size_t outputs) const;

  /// Hands values that the policy computed to the model, which keeps them for its own lifetime.
  Vector keep(std::vector<float> values) const;
  /// Makes a matrix, or a stack of them, from tensors of one shape.
  Matrix matrix(std::vector<Tensor> stack, Precision precision = Precision::normal) const;

 private:
  std::string full_key(std::string_view key) const { return context_->checkpoint->key(key); }
  std::string full_name(std::string_view name) const;
  /// Whether the key is missing, and a survey has taken note of that.
  bool excuses(std::string_view key) const;
  size_t link_state(size_t source, const void* type) const;
  /// This layer's index among those that are being built, by which placement counts.
  std::optional<size_t> own_layer() const { return layer_ ? std::optional(*layer_ - context_->first_layer) : layer_; }
  const Checkpoint::Tensors::value_type* find_tensor(std::string_view name) const;

  detail::LoadContext* context_;
  std::optional<size_t> layer_;
  std::string prefix_, suffix_;  // around the names of tensors
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/policy/loader-inl.hpp"
#endif
