#pragma once

#include "tfx/policy/attention.hpp"

namespace tfx {

/// The name of the `NamedInput` from which `CrossAttention` takes an encoder's rows.
inline constexpr std::string_view encoder_output_input = "encoder_output";

/// Attention to an encoder's rows, as in Whisper's decoder. They come with a sequence's first step, and their keys and
/// values stay in the cache.
class CrossAttention {
 public:
  using State = KvCache;

  explicit CrossAttention(const Loader& loader)
      : shape_(load_attention_shape(loader)),
        qkv_(load_qkv(loader, shape_)),
        output_(loader.linear("attn_output", shape_.heads * shape_.value_size, loader.width())),
        encoded_(loader.rows_input(encoder_output_input, loader.width(), Required::at_start)),
        device_(loader.state_device()) {
    shape_.causal = false;
  }

  State make_state() const { return KvCache(shape_, device_); }
  /// The cache does not depend on the sequence's own rows.
  static bool rewind(State& /*cache*/, size_t /*position*/) { return true; }

  void forward(Step& step, Input in, Output out, States<State> caches) const {
    for (size_t s = 0; s < caches.size(); ++s) {
      if (step.segments()[s].position == 0) store(step, step.input(encoded_, s), caches.subspan(s, 1));
    }
    const Rows q = step.scratch(in.rows.count, qkv_[0].weight.rows);
    const Rows mixed = step.scratch(in.rows.count, output_.weight.columns);
    step.ops().project(in, qkv_[0], q);
    step.ops().attend({shape_, step.segments(), caches, q, {}, {}, mixed});
    step.ops().project(mixed, output_, out);
  }

 private:
  void store(Step& step, Rows encoded, States<State> cache) const {
    const Rows k = step.scratch(encoded.count, qkv_[1].weight.rows);
    const Rows v = step.scratch(encoded.count, qkv_[2].weight.rows);
    const Segment whole{0, encoded.count};
    step.ops().project(encoded, {{&qkv_[1], k}, {&qkv_[2], v}});
    step.ops().attend({shape_, {&whole, 1}, cache, {}, k, v, {}});
  }

  AttentionShape shape_;
  std::vector<Linear> qkv_;
  Linear output_;
  RowsInput encoded_;
  Device device_;
};

template <>
inline constexpr bool portable<CrossAttention> = true;

}  // namespace tfx
