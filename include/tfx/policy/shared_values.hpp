#pragma once

// Parts that pass rows from one layer to a later one, beside the residual stream.

#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

/// A part that leaves its rows as they are, and keeps a copy as the shared value `name`.
template <Name name>
class Keep {
 public:
  explicit Keep(const Loader& loader) : value_(loader.produce(name, loader.width())) {}
  void forward(Step& step, Rows x) const { step.ops().copy(x, step.shared(value_)); }

 private:
  SharedValue value_;
};

/// A part that ignores its input, and gives the shared value `name`. `Add<Recall<name>>` is a skip connection.
template <Name name>
class Recall {
 public:
  explicit Recall(const Loader& loader) : value_(loader.consume(name, loader.width())) {}
  void forward(Step& step, Input /*in*/, Output out) const { step.ops().copy(step.shared(value_), out); }

 private:
  SharedValue value_;
};

/// A policy's view of a model's `hyper_connection.count` residual streams, each of the model's width. They are a shared
/// value that `ExpandStreams` makes. The rows that the layers are given are then free to hold a branch's input.
class ResidualStreams {
 public:
  explicit ResidualStreams(const Loader& loader)
      : count_(loader.size(count_key)), value_(loader.consume(name, count_ * loader.width())) {}

  /// The number of streams.
  size_t count() const { return count_; }
  /// The streams side by side.
  Rows all(const Step& step) const { return step.shared(value_); }
  /// One of the streams.
  Rows one(const Step& step, size_t stream) const {
    const size_t width = all(step).width / count_;
    return all(step).columns(stream * width, width);
  }

 private:
  friend class ExpandStreams;

  static constexpr std::string_view name = "residual_streams", count_key = "hyper_connection.count";

  static ResidualStreams produce(const Loader& loader) {
    loader.produce(name, loader.size(count_key) * loader.width());
    return ResidualStreams(loader);
  }

  size_t count_;
  SharedValue value_;
};

/// A part of a `Prologue` that starts each residual stream as a copy of the embedding.
class ExpandStreams {
 public:
  explicit ExpandStreams(const Loader& loader) : streams_(ResidualStreams::produce(loader)) {}

  void forward(Step& step, Rows x) const {
    for (size_t i = 0; i < streams_.count(); ++i) step.ops().copy(x, streams_.one(step, i));
  }

 private:
  ResidualStreams streams_;
};

/// A part of an `Epilogue` that replaces the rows by the sum of the residual streams.
class SumStreams {
 public:
  explicit SumStreams(const Loader& loader) : streams_(loader) {}

  void forward(Step& step, Rows x) const {
    for (size_t i = 0; i < streams_.count(); ++i) step.ops().copy(streams_.one(step, i), {x, i > 0});
  }

 private:
  ResidualStreams streams_;
};

template <Name name>
inline constexpr bool portable<Keep<name>> = true;
template <Name name>
inline constexpr bool portable<Recall<name>> = true;
template <>
inline constexpr bool portable<ExpandStreams> = true;
template <>
inline constexpr bool portable<SumStreams> = true;

}  // namespace tfx
