#pragma once

#include <tfx/tfx.hpp>

/// Attention to an encoder's rows, as in Whisper's decoder. They come with a sequence's first step, as the input
/// "encoder_output", and their keys and values stay in the cache.
class CrossAttention {
 public:
  using State = tfx::KvCache;

  explicit CrossAttention(const tfx::Loader& loader)
      : shape_(tfx::load_attention_shape(loader)),
        qkv_(tfx::load_qkv(loader, shape_)),
        output_(loader.linear("attn_output", shape_.heads * shape_.value_size, loader.width())),
        encoded_(loader.rows_input("encoder_output", loader.width(), tfx::Required::at_start)),
        device_(loader.state_device()) {
    shape_.causal = false;
  }

  State make_state() const { return tfx::KvCache(shape_, device_); }
  /// The cache does not depend on the sequence's own rows.
  static bool rewind(State& /*cache*/, size_t /*position*/) { return true; }

  void forward(tfx::Step& step, tfx::Input in, tfx::Output out, tfx::States<State> caches) const {
    for (size_t s = 0; s < caches.size(); ++s) {
      if (step.segments()[s].position == 0) store(step, step.input(encoded_, s), caches.subspan(s, 1));
    }
    const tfx::Rows q = step.scratch(in.rows.count, qkv_[0].weight.rows);
    const tfx::Rows mixed = step.scratch(in.rows.count, output_.weight.columns);
    step.ops().project(in, qkv_[0], q);
    step.ops().attend({shape_, step.segments(), caches, q, {}, {}, mixed});
    step.ops().project(mixed, output_, out);
  }

 private:
  void store(tfx::Step& step, tfx::Rows encoded, tfx::States<State> cache) const {
    const tfx::Rows k = step.scratch(encoded.count, qkv_[1].weight.rows);
    const tfx::Rows v = step.scratch(encoded.count, qkv_[2].weight.rows);
    const tfx::Segment whole{0, encoded.count};
    step.ops().project(encoded, {{&qkv_[1], k}, {&qkv_[2], v}});
    step.ops().attend({shape_, {&whole, 1}, cache, {}, k, v, {}});
  }

  tfx::AttentionShape shape_;
  std::vector<tfx::Linear> qkv_;
  tfx::Linear output_;
  tfx::RowsInput encoded_;
  tfx::Device device_;
};

template <>
inline constexpr bool tfx::portable<CrossAttention> = true;
