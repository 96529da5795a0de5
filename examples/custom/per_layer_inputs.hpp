#pragma once

// An embedding for each layer, as in Gemma 3n: a value that the prologue makes and every layer reads.

#include <tfx/tfx.hpp>

/// Looks up a row of `size` values for each layer, and adds a projection of the token's embedding.
class PerLayerInputs {
 public:
  static size_t size(const tfx::Loader& loader) { return loader.size("embedding_length_per_layer_input"); }
  static size_t width(const tfx::Loader& loader) { return loader.layer_count() * size(loader); }

  explicit PerLayerInputs(const tfx::Loader& loader)
      : table_(loader.table("per_layer_token_embd", {width(loader), loader.vocabulary_size()})),
        projection_(loader.linear("per_layer_model_proj", loader.width(), width(loader))),
        inputs_(loader.produce("per_layer_inputs", width(loader))) {}

  void forward(tfx::Step& step, tfx::Rows x) const {
    step.ops().look_up(table_, step.tokens(), step.shared(inputs_));
    step.ops().project(x, projection_, tfx::onto(step.shared(inputs_)));
  }

 private:
  tfx::Tensor table_;
  tfx::Linear projection_;
  tfx::SharedValue inputs_;
};

/// proj(relu(gate(x)) * this layer's input)
class PerLayerGate {
 public:
  explicit PerLayerGate(const tfx::Loader& loader)
      : size_(PerLayerInputs::size(loader)),
        first_(loader.layer().value_or(0) * size_),
        gate_(loader.linear("inp_gate", loader.width(), size_)),
        output_(loader.linear("proj", size_, loader.width())),
        inputs_(loader.consume("per_layer_inputs", PerLayerInputs::width(loader))) {}

  void forward(tfx::Step& step, tfx::Input in, tfx::Output out) const {
    const tfx::Rows gated = step.scratch(in.rows.count, size_);
    step.ops().project(in, {{&gate_, gated, tfx::Relu::fused}});
    step.ops().multiply(gated, step.shared(inputs_).columns(first_, size_));
    step.ops().project(gated, output_, out);
  }

 private:
  size_t size_, first_;
  tfx::Linear gate_, output_;
  tfx::SharedValue inputs_;
};

template <>
inline constexpr bool tfx::portable<PerLayerGate> = true;
