#pragma once

#include "tfx/policy/activation.hpp"
#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {

/// A head that maps an encoder's rows to a language model's: `mm.input_norm` if there is one, `mm.1`, GELU and `mm.2`.
class Projector {
 public:
  explicit Projector(const Loader& loader) : Projector(loader, loader.width()) {}

  Projector(const Loader& loader, size_t inputs)
      : up_(loader.linear("mm.1", inputs, loader.extent("mm.1", 1).value_or(inputs))),
        down_(loader.linear("mm.2", up_.weight.rows, loader.extent("mm.2", 1).value_or(inputs))) {
    if (!loader.has("mm.input_norm")) return;
    norm_ = {inputs, 1e-5F, true, loader.vector("mm.input_norm", {inputs}),
             loader.optional_vector("mm.input_norm.bias", {inputs})};
  }

  size_t outputs() const { return down_.weight.rows; }

  void forward(Step& step, Rows in, Rows out) const {
    const Rows hidden = step.scratch(in.count, up_.weight.rows);
    step.ops().project({in, norm_ ? &*norm_ : nullptr}, {{&up_, hidden, Gelu::fused}});
    step.ops().project(hidden, down_, out);
  }

 private:
  Linear up_, down_;
  std::optional<Normalization> norm_;
};

/// The same with the one layer `mm.model.fc`.
class LinearProjector {
 public:
  LinearProjector(const Loader& loader, size_t inputs)
      : linear_(loader.linear("mm.model.fc", inputs, loader.extent("mm.model.fc", 1).value_or(inputs))) {}

  size_t outputs() const { return linear_.weight.rows; }
  void forward(Step& step, Rows in, Rows out) const { step.ops().project(in, linear_, out); }

 private:
  Linear linear_;
};

template <>
inline constexpr bool portable<Projector> = true;

}  // namespace tfx
