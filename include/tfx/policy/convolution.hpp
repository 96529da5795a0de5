#pragma once

#include "tfx/policy/mixer.hpp"

namespace tfx {

/// Loads a depthwise convolution, from the [channel][tap] that files store to the [tap][channel] of `op::Convolve`.
inline Vector load_taps(const Loader& loader, std::string_view name, size_t length, size_t channels) {
  return loader.keep(
      Tensor::from(loader.tensor(name, {length, channels}).values(), {length, channels}).transposed().values());
}

/// LFM2's gated short convolution: [B | C | X] = in_proj(x); out_proj(C * convolve(B * X)).
class ShortConv {
 public:
  /// The last `shortconv.l_cache` - 1 rows of B * X.
  using State = Buffer;

  static bool matches(const Loader& loader) { return loader.find<size_t>("attention.head_count_kv") == 0U; }

  explicit ShortConv(const Loader& loader)
      : width_(loader.width()),
        in_(loader.linear("shortconv.in_proj", width_, 3 * width_)),
        taps_(load_taps(loader, "shortconv.conv", loader.size("shortconv.l_cache"), width_)),
        out_(loader.linear("shortconv.out_proj", width_, width_)),
        device_(loader.state_device()) {}

  State make_state() const { return {state_bytes(0), device_}; }
  void archive(State& history, Archive& archive) const { archive(history); }
  size_t state_bytes(size_t /*tokens*/) const { return (taps_.size() - width_) * sizeof(float); }

  void forward(Step& step, Input in, Output out, States<State> histories) const {
    const Rows parts = step.scratch(in.rows.count, 3 * width_), mixed = step.scratch(in.rows.count, width_);
    const Rows gated = parts.columns(0, width_);
    step.ops().project(in, in_, parts);
    step.ops().multiply(gated, parts.columns(2 * width_, width_));
    for (size_t s = 0; s < histories.size(); ++s) {
      const Segment& segment = step.segments()[s];
      step.recur(s, op::Convolve{taps_, histories[s]->floats(), gated.slice(segment), mixed.slice(segment)});
    }
    step.ops().multiply(mixed, parts.columns(width_, width_));
    step.ops().project(mixed, out_, out);
  }

 private:
  size_t width_;
  Linear in_;
  Vector taps_;
  Linear out_;
  Device device_;
};

template <>
inline constexpr bool portable<ShortConv> = true;
template <>
inline constexpr bool rolls_back<ShortConv> = true;

}  // namespace tfx
