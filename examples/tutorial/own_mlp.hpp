#pragma once

#include <tfx/tfx.hpp>

#include "gelu_kernel.hpp"

/// down(gelu(up(x)))
class OwnMlp {
 public:
  explicit OwnMlp(const tfx::Loader& loader)
      : hidden_(loader.size("feed_forward_length", 4 * loader.width())),
        up_(loader.linear("ffn_up", loader.width(), hidden_)),
        down_(loader.linear("ffn_down", hidden_, loader.width())) {}

  void forward(tfx::Step& step, tfx::Rows in, tfx::Rows out) const {
    const tfx::Rows hidden = step.scratch(in.count, hidden_);
    step.ops().project(in, up_, hidden);
    step.ops().run(neo::GeluKernel{hidden});
    step.ops().project(hidden, down_, out);
  }

 private:
  size_t hidden_;
  tfx::Linear up_, down_;
};
