#pragma once

#include <set>

#include "tfx/backend/weight_store.hpp"
#include "tfx/model/network.hpp"
#include "tfx/policy/loader.hpp"
#include "tfx/runtime/engine/downstream.hpp"
#include "tfx/runtime/model_info.hpp"
#include "tfx/text/chat_template.hpp"

namespace tfx::detail {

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

class Ring;

/// What a `Model` holds.
struct ModelData {
  ModelData(const Kernels& kernels, bool repack, std::vector<Device> devices, size_t stream_threshold)
      : weights(kernels, repack, std::move(devices), stream_threshold) {}

  WeightStore weights;
  Network network;
  Origins origins;
  EndWeights ends;
  std::shared_ptr<const ModelData> predictor;  ///< It may refer to `ends`.
  std::shared_ptr<const ModelData> dense;      ///< the layers that follow the pooling of an embedding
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

}  // namespace tfx::detail
