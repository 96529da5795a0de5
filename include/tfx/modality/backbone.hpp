#pragma once

// Where a module meets its language model.

#include "tfx/modality/module.hpp"
#include "tfx/text/tokenizer.hpp"

namespace tfx::detail {

inline void require_width(std::optional<size_t> expected, size_t backbone_width) {
  if (expected.value_or(backbone_width) == backbone_width) return;
  throw Error(ErrorCode::bad_model, "it is for a model of width {}, and this one has {}", *expected, backbone_width);
}

/// The control token that is spelt so.
inline Token marker(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::vector<Token> tokens = tokenizer.encode(spelling, {.control = ControlTokens::parse});
  if (tokens.size() != 1) throw Error(ErrorCode::bad_model, "it is for a model that has the token {}", spelling);
  return tokens[0];
}

/// An encoder's features to the backbone's rows: `mm.input_norm` if there is one, `mm.1`, GELU, `mm.2`.
class Projector {
 public:
  Projector(const Loader& loader, size_t inputs, size_t backbone_width) {
    require_width(loader.extent("mm.2", 1), backbone_width);
    if (loader.has("mm.input_norm")) {
      norm_ = {inputs, 1e-5F, true, loader.vector("mm.input_norm", {inputs}),
               loader.optional_vector("mm.input_norm.bias", {inputs})};
    }
    up_ = loader.linear("mm.1", inputs, loader.extent("mm.1", 1).value_or(1));
    down_ = loader.linear("mm.2", up_.weight.rows, backbone_width);
  }

  size_t outputs() const { return down_.weight.rows; }

  std::vector<float> forward(Step& step, Rows features) const {
    const Rows hidden = step.scratch(features.count, up_.weight.rows);
    step.ops().project({features, norm_ ? &*norm_ : nullptr}, {{&up_, hidden, elementwise<Gelu>()}});
    std::vector<float> rows(features.count * outputs());
    step.ops().project(hidden, down_, rows_of(rows, outputs()));
    return rows;
  }

 private:
  std::optional<Normalization> norm_;
  Linear up_, down_;
};

}  // namespace tfx::detail
