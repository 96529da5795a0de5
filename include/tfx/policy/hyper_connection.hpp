#pragma once

// Connections that take the place of `Add` where a model has several residual streams. Each row computes its own
// weights for reading the streams and for writing to them. `pattern` gives the names of their tensors, as in `Renamed`.

#include "tfx/backend/operations/streams.hpp"
#include "tfx/policy/chain.hpp"
#include "tfx/policy/shared_values.hpp"

namespace tfx {
namespace detail {

/// The reading half of a manifold-constrained hyper-connection.
class ManifoldReader {
 public:
  /// With `writes`, it also computes the weights for writing and for mixing.
  ManifoldReader(const Loader& loader, bool writes)
      : streams(loader),
        norm_{.width = streams.count() * loader.width(),
              .epsilon = loader.positive("attention.layer_norm_rms_epsilon")},
        logits_(loader.linear("fn", norm_.width, streams.count() * (writes ? 2 + streams.count() : 1),
                              Loader::Precision::stored)),
        constrain_{streams.count(),
                   loader.size("hyper_connection.sinkhorn_iterations"),
                   loader.positive("hyper_connection.epsilon"),
                   loader.vector("scale", {writes ? 3U : 1U}),
                   loader.vector("base", {logits_.weight.rows}),
                   {}} {}

  /// Writes the mix of the streams to `x`, and returns the weights as `op::ConstrainStreamWeights` leaves them.
  Rows read(Step& step, Rows x) const {
    op::ConstrainStreamWeights weights = constrain_;
    weights.x = step.scratch(x.count, logits_.weight.rows);
    step.ops().project({streams.all(step), &norm_}, logits_, weights.x);
    step.ops().run(weights);
    step.ops().run(op::ReadStreams{streams.all(step), weights.x.columns(0, streams.count()), x});
    return weights.x;
  }

  ResidualStreams streams;

 private:
  Normalization norm_;
  Linear logits_;
  op::ConstrainStreamWeights constrain_;
};

/// An RMS norm of each residual stream, with a weight of its own.
inline Normalization load_stream_norm(const Loader& loader, std::string_view name, size_t streams) {
  return {.width = loader.width(),
          .epsilon = loader.positive("attention.layer_norm_rms_epsilon"),
          .weight = loader.vector(name, {streams * loader.width()})};
}

/// The reading half of a gated residual.
class GatedReader {
 public:
  explicit GatedReader(const Loader& loader)
      : streams(loader),
        norm_(load_stream_norm(loader, "norm", streams.count())),
        down_(loader.linear("down", norm_.weight.size(), loader.size("hyper_connection.low_rank"))),
        up_(loader.linear("up", down_.weight.rows, norm_.weight.size())) {}

  /// Writes the mix of the streams to `x`, and returns the normalised streams.
  Rows read(Step& step, Rows x) const {
    Ops& ops = step.ops();
    const Rows normed = step.resolve({streams.all(step), &norm_});
    const Rows narrow = step.scratch(x.count, down_.weight.rows), gates = step.scratch(x.count, normed.width);
    ops.project(normed, down_, narrow);
    ops.copy(narrow, narrow, share());
    ops.activate({Elementwise::silu}, narrow);
    ops.project(narrow, {{&up_, gates, {Elementwise::sigmoid}}});
    ops.multiply(gates, normed);
    for (size_t i = 0; i < streams.count(); ++i) ops.copy(gates.columns(i * x.width, x.width), {x, i > 0}, share());
    return normed;
  }

  float share() const { return 1 / static_cast<float>(streams.count()); }

  ResidualStreams streams;

 private:
  Normalization norm_;
  Linear down_, up_;
};

}  // namespace detail

/// DeepSeek's manifold-constrained hyper-connection (mHC). The parts read a weighted sum of the streams. The streams
/// are then mixed by a doubly stochastic matrix, and each gets its share of the parts' result.
template <Name pattern, class... Parts>
class ManifoldConnection : public Chain<Parts...> {
 public:
  explicit ManifoldConnection(const Loader& loader) : Chain<Parts...>(loader), reader_(loader.renamed(pattern), true) {}

  void forward(Step& step, Rows x, States<typename Chain<Parts...>::State> states) const {
    const size_t n = reader_.streams.count();
    const Rows weights = reader_.read(step, x);
    Chain<Parts...>::forward(step, x, x, states);
    step.ops().run(
        op::WriteStreams{reader_.streams.all(step), weights.columns(n, n), weights.columns(2 * n, n * n), x});
  }

 private:
  detail::ManifoldReader reader_;
};

/// A part of an `Epilogue` that reads the streams as a `ManifoldConnection` does.
template <Name pattern>
class ManifoldReadout {
 public:
  explicit ManifoldReadout(const Loader& loader) : reader_(loader.renamed(pattern), false) {}
  void forward(Step& step, Rows x) const { reader_.read(step, x); }

 private:
  detail::ManifoldReader reader_;
};

/// Qwen4's gated residual. The parts read the mean of the normalised streams, under a gate for each channel, so they
/// need no norm of their own. Each stream then gets its share of their result.
template <Name pattern, class... Parts>
class GatedConnection : public Chain<Parts...> {
 public:
  explicit GatedConnection(const Loader& loader)
      : Chain<Parts...>(loader),
        reader_(loader.renamed(pattern)),
        shares_(loader.renamed(pattern).linear("inject", reader_.streams.count() * loader.width(),
                                               reader_.streams.count(), Loader::Precision::stored)) {}

  void forward(Step& step, Rows x, States<typename Chain<Parts...>::State> states) const {
    Ops& ops = step.ops();
    const Rows shares = step.scratch(x.count, reader_.streams.count());
    ops.project(reader_.read(step, x), shares_, shares);
    ops.copy(shares, shares, reader_.share());
    ops.activate({Elementwise::sigmoid}, shares);
    ops.copy(shares, shares, 2);
    Chain<Parts...>::forward(step, x, x, states);
    ops.run(op::WriteStreams{reader_.streams.all(step), shares, {}, x});
  }

 private:
  detail::GatedReader reader_;
  Linear shares_;
};

/// A part of an `Epilogue` that reads the streams as a `GatedConnection` does.
template <Name pattern>
class GatedReadout {
 public:
  explicit GatedReadout(const Loader& loader) : reader_(loader.renamed(pattern)) {}
  void forward(Step& step, Rows x) const { reader_.read(step, x); }

 private:
  detail::GatedReader reader_;
};

/// A part of an `Epilogue` that replaces the rows by the mean of the residual streams.
class AverageStreams {
 public:
  explicit AverageStreams(const Loader& loader) : streams_(loader) {}

  void forward(Step& step, Rows x) const {
    const float share = 1 / static_cast<float>(streams_.count());
    for (size_t i = 0; i < streams_.count(); ++i) step.ops().copy(streams_.one(step, i), {x, i > 0}, share);
  }

 private:
  ResidualStreams streams_;
};

template <Name pattern, class... Parts>
inline constexpr bool portable<ManifoldConnection<pattern, Parts...>> = true;
template <Name pattern>
inline constexpr bool portable<ManifoldReadout<pattern>> = true;
template <Name pattern, class... Parts>
inline constexpr bool portable<GatedConnection<pattern, Parts...>> = true;
template <Name pattern>
inline constexpr bool portable<GatedReadout<pattern>> = true;
template <>
inline constexpr bool portable<AverageStreams> = true;

}  // namespace tfx
