#pragma once

#include <tfx/tfx.hpp>

/// A hyper-connection with fixed weights, in place of `tfx::Add`. The parts read a mix of the residual streams, and
/// each stream becomes another mix plus its share of their result.
template <class... Parts>
class HyperConnection : public tfx::Chain<Parts...> {
  using Chain = tfx::Chain<Parts...>;

 public:
  explicit HyperConnection(const tfx::Loader& loader)
      : Chain(loader),
        streams_(loader),
        read_(loader.vector("hc_read", {streams_.count()})),
        write_(loader.vector("hc_write", {streams_.count()})),
        mix_(loader.vector("hc_mix", {streams_.count(), streams_.count()})) {}

  void forward(tfx::Step& step, tfx::Rows x, tfx::States<typename Chain::State> states) const {
    const size_t count = streams_.count();
    for (size_t i = 0; i < count; ++i) step.ops().copy(streams_.one(step, i), {x, i > 0}, read_[i]);
    Chain::forward(step, x, x, states);

    const tfx::Rows next = step.scratch(x.count, count * x.width);
    for (size_t to = 0; to < count; ++to) {
      const tfx::Rows stream = next.columns(to * x.width, x.width);
      step.ops().copy(x, stream, write_[to]);
      for (size_t i = 0; i < count; ++i)
        step.ops().copy(streams_.one(step, i), tfx::onto(stream), mix_[to * count + i]);
    }
    step.ops().copy(next, streams_.all(step));
  }

 private:
  tfx::ResidualStreams streams_;
  tfx::Vector read_, write_, mix_;
};

template <class... Parts>
inline constexpr bool tfx::portable<HyperConnection<Parts...>> = true;
