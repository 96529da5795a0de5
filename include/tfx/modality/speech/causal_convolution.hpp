#pragma once

#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx::detail {

/// A dense convolution over time that continues from call to call. With a row for each instant, the window of an output
/// is contiguous, so it is one matrix product on rows that overlap.
class CausalConvolution {
 public:
  /// The last rows that came in.
  using History = std::vector<float>;

  /// Loads PyTorch's Conv1d, [output][input][tap].
  static CausalConvolution plain(const Loader& loader, const std::string& name, size_t inputs) {
    const size_t taps = extent(loader, name, 0), outputs = extent(loader, name, 2);
    const std::vector<float> stored = loader.tensor(name, {taps, inputs, outputs}).values();
    return {loader, name, inputs, outputs, taps, 1, [&](size_t output, size_t tap, size_t input) {
              return stored[(output * inputs + input) * taps + tap];
            }};
  }

  /// Loads a ConvTranspose1d, [input][output][tap], whose kernel is twice its stride. Each row and the one before it
  /// make a stride's rows.
  static CausalConvolution transposed(const Loader& loader, const std::string& name, size_t inputs) {
    const size_t stride = ceil_div(extent(loader, name, 0), size_t{2}), outputs = extent(loader, name, 1);
    const std::vector<float> stored = loader.tensor(name, {2 * stride, outputs, inputs}).values();
    return {loader, name, inputs, outputs, 2, stride, [&](size_t output, size_t tap, size_t input) {
              return stored[((input * outputs + output % outputs) * 2 + 1 - tap) * stride + output / outputs];
            }};
  }

  size_t outputs() const { return linear_.weight.rows / stride_; }
  /// The number of output rows for each input row.
  size_t stride() const { return stride_; }

  History make_history() const { return History(linear_.weight.columns - inputs_); }

  /// The convolution of `before(in)`.
  Rows forward(Step& step, const Elementwise& before, Rows in, History& history) const {
    const std::span<float> line = step.scratch<float>(history.size() + in.count * inputs_);
    const Rows fresh{line.data() + history.size(), in.count, inputs_, inputs_};
    std::ranges::copy(history, line.begin());
    step.ops().copy(in, fresh);
    step.ops().activate(before, fresh);
    std::ranges::copy(line.last(history.size()), history.begin());

    const Rows out = step.scratch(in.count, linear_.weight.rows);
    step.ops().project(Rows{line.data(), in.count, linear_.weight.columns, inputs_}, linear_, out);
    return out.split(outputs());
  }

 private:
  static size_t extent(const Loader& loader, const std::string& name, size_t dimension) {
    return std::max<size_t>(1, loader.extent(name, dimension).value_or(1));
  }

  CausalConvolution(const Loader& loader, const std::string& name, size_t inputs, size_t outputs, size_t taps,
                    size_t stride, const auto& weight)
      : inputs_(inputs), stride_(stride) {
    const std::vector<float> stored_bias = loader.tensor(name + ".bias", {outputs}).values();
    std::vector<float> matrix, bias;
    matrix.reserve(stride * outputs * taps * inputs);
    for (size_t output = 0; output < stride * outputs; ++output) {
      bias.push_back(stored_bias[output % outputs]);
      for (size_t tap = 0; tap < taps; ++tap) {
        for (size_t input = 0; input < inputs; ++input) matrix.push_back(weight(output, tap, input));
      }
    }
    linear_ = {loader.matrix({Tensor::from(matrix, {taps * inputs, stride * outputs}).named(name + ".weight")}),
               loader.keep(std::move(bias))};
  }

  size_t inputs_, stride_;
  Linear linear_;
};

}  // namespace tfx::detail
