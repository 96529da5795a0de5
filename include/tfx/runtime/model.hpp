#pragma once

#include <filesystem>
#include <set>

#include "tfx/backend/weight_store.hpp"
#include "tfx/model/network.hpp"
#include "tfx/model/placement.hpp"
#include "tfx/policy/origins.hpp"
#include "tfx/runtime/engine/downstream.hpp"
#include "tfx/text/chat_template.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx {

/// How the rows of a text become one embedding.
enum class Pooling : uint8_t { mean, first, last };

/// What a model is made of, and what running it takes.
struct ModelInfo {
  struct Tally {
    size_t tensors = 0, weights = 0, bytes = 0;
  };

  /// A process, and the layers [first_layer, end_layer) that it holds.
  struct Rank {
    size_t first_layer = 0, end_layer = 0;
    size_t weight_bytes = 0;
    std::string device;  ///< its name; empty for the CPU alone
  };

  std::string name, architecture;
  size_t width = 0, vocabulary = 0;
  size_t context = 0;  ///< the longest sequence
  /// A longer sequence is computed otherwise at all its positions, as under LongRoPE. Most models have no such length.
  size_t longest_short = SIZE_MAX;
  /// Otherwise its rows see later ones too, as in an encoder, and a sequence must be fed whole, in one step.
  bool causal = true;
  std::string input, output;             ///< the policies before and after the layers
  std::vector<std::string> layers;       ///< each layer's composition
  std::map<std::string, Tally> formats;  ///< the file's tensors, by format
  std::string simd;
  bool repacked = true;             ///< otherwise the weights are read from the mapping as they are needed
  size_t weight_bytes = 0;          ///< of the matrices and vectors, in memory
  size_t table_bytes = 0;           ///< of this process's embedding table, unless the head's matrix serves as that
  size_t state_bytes = 0;           ///< of one sequence that fills the context; it grows to this with use
  Plan plan;                        ///< of this process
  Pooling pooling = Pooling::mean;  ///< unless the file names another
  Sampling sampling;                ///< what its publisher recommends, for the settings that a generation does not give
  std::vector<Rank> ranks;          ///< one, unless the model runs as a pipeline
};

namespace detail {

/// A part that a model can run without. The reason for its absence is thrown to whoever asks for it.
template <class T>
class Deferred {
 public:
  template <class Make>
  void make(const Make& make) {
    try {
      value_.emplace(make());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory) throw;
      error_ = error;
    }
  }

  const T* find() const { return value_ ? &*value_ : nullptr; }
  const Error& error() const { return error_; }
  const T& get() const {
    if (!value_) throw Error(error_);
    return *value_;
  }

 private:
  std::optional<T> value_;
  Error error_{ErrorCode::bad_model, "the model has no text"};
};

class Follower;
class Lora;
class Relay;
class Ring;
struct SessionFile;

struct ModelData {
  ModelData(const Kernels& kernels, bool repack, Device device, size_t stream_threshold)
      : weights(kernels, repack, std::move(device), stream_threshold) {}

  WeightStore weights;
  Network network;
  Origins origins;
  ModelInfo info;
  Deferred<Tokenizer> tokenizer;
  Deferred<ChatTemplate> chat_template;
  bool has_chat_template = false;
  std::function<uint64_t()> identity;           ///< the `WeightDigest`
  uint64_t sampled_identity = 0, settings = 0;  ///< see fingerprint.hpp

  // In a pipeline.
  std::shared_ptr<Downstream> downstream;  ///< on rank 0
  std::shared_ptr<Ring> upstream;          ///< on the others
  size_t step_threads = 0;                 ///< on the others
  std::set<std::string> elsewhere;         ///< the matrices that only other ranks hold
};

}  // namespace detail

/// A loaded model. It is immutable: copies share it, and any number of threads may use it.
/// It no longer reads its files, unless `ModelInfo::repacked` is false; then they must not be changed in place.
class Model {
 public:
  /// Use `load`.
  explicit Model(std::shared_ptr<const detail::ModelData> data) : data_(std::move(data)) {}

  const ModelInfo& info() const { return data_->info; }

  /// Throws if the model has none that tfx can run. It still runs on token ids.
  const Tokenizer& tokenizer() const { return data_->tokenizer.get(); }

  bool has_chat_template() const { return data_->has_chat_template; }
  /// Throws if the model has none, or it does not parse.
  const ChatTemplate& chat_template() const { return data_->chat_template.get(); }

  /// The memory that one sequence of this many tokens takes.
  size_t state_bytes(size_t tokens) const {
    return data_->network.state_bytes(tokens) + (data_->downstream ? data_->downstream->state_bytes(tokens) : 0);
  }

  /// Whether both are copies of one loaded model.
  bool operator==(const Model&) const = default;

 private:
  friend class Engine;
  friend class Sequence;
  friend class detail::Follower;
  friend class detail::Lora;
  friend struct detail::SessionFile;

  std::shared_ptr<const detail::ModelData> data_;
};

}  // namespace tfx
