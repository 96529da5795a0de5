#pragma once

// Families that use listed parts and all that a step carries beside the residual stream, each with a scalar computation
// of its logits.

#include <tfx/family/bert.hpp>
#include <tfx/policy/cross_attention.hpp>

#include "custom/hyper_connection.hpp"
#include "custom/moving_average.hpp"
#include "custom/per_layer_inputs.hpp"
#include "support/scalar_model.hpp"

namespace wide {

using namespace tfx;
using test::scalar::Weights;
namespace scalar = test::scalar;

inline constexpr size_t width = Weights::width, vocabulary = Weights::vocabulary, length = 70;

inline std::vector<Token> ids_below(size_t limit, size_t count = length) {
  std::vector<Token> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = static_cast<Token>((i * i + i / 3 + 1) % limit);
  return ids;
}

inline std::vector<float> values_of(Rows rows) { return {rows.data, rows.data + rows.count * rows.width}; }

template <Name name>
using Rms = NamedNorm<name, RmsNorm>;
using SelfAttention = Attention<Rope<Halves>>;
using Attend = Add<Rms<"attn_norm">, SelfAttention>;

// ---- Listed parts

using TwoMixers = Branches<Add<Rms<"average_norm">, MovingAverage>,
                           Add<Renamed<"second_*", SelfAttention>, Rms<"post_norm">, Scale<1, 2>>, Add<Recall<"skip">>,
                           Mlp<Relu>, If<InLayers<3>, Rms<"last_norm">>>;
using Listed = Family<
    "test",
    OneOf<When<InLayers<0>, Branches<Attend, Keep<"skip">>>,
          When<InLayers<1>, Branches<Add<Rms<"ffn_norm">, Mlp<Relu>>>>, When<InLayers<2>, Branches<>>, TwoMixers>,
    Prologue<Add<MovingAverage>>, OutputNorm<None>>;

inline scalar::Matrix moving_average(Weights& w, scalar::Matrix x) {
  const scalar::Row memory = w.tensor("average_memory", width, 1, 1)[0];
  for (size_t t = 0; t < length; ++t) {
    for (size_t i = 0; i < width; ++i) {
      const double before = t == 0 ? 0 : x[t - 1][i];
      x[t][i] = before + (x[t][i] - before) / (1 + std::abs(memory[i]));
    }
  }
  return w.linear("average_output", x, width);
}

inline scalar::Matrix listed_logits(Weights& w) {
  scalar::Matrix x = w.look_up("token_embd", ids_below(vocabulary));
  x = scalar::plus(x, moving_average(w, x));
  w.enter(0);
  const scalar::Matrix skip = x = scalar::plus(x, w.attention(w.rms_norm("attn_norm", x)));
  w.enter(1);
  x = scalar::plus(x, w.relu_mlp(w.rms_norm("ffn_norm", x)));
  w.enter(3);
  x = scalar::plus(x, moving_average(w, w.rms_norm("average_norm", x)));
  x = scalar::plus(x, w.rms_norm("post_norm", w.attention(x, "second_")), 0.5);
  x = w.rms_norm("last_norm", w.relu_mlp(scalar::plus(x, skip)));
  w.enter({});
  return w.linear("output", x, vocabulary);
}

// ---- Values for each layer, and tokens

/// A row for each token, as a layer that routes by a hash of it would read them.
class TokenBias {
 public:
  explicit TokenBias(const Loader& loader) : table_(loader.table("token_bias", {width, vocabulary})) {
    if (loader.get<bool>("declare_tokens", true)) loader.depend_on_tokens();
  }
  void forward(Step& step, Rows /*in*/, Rows out) const { step.ops().look_up(table_, step.tokens(), out); }

 private:
  Tensor table_;
};

using PerLayer =
    Family<"test", Branches<Attend, Add<PerLayerGate>, Add<TokenBias>>, Prologue<PerLayerInputs>, OutputNorm<RmsNorm>>;
constexpr size_t per_layer_size = 5, layers = 3;

inline scalar::Matrix per_layer_logits(Weights& w) {
  const std::vector<Token> tokens = ids_below(vocabulary);
  scalar::Matrix x = w.look_up("token_embd", tokens);
  const scalar::Matrix inputs = scalar::plus(w.look_up("per_layer_token_embd", tokens, layers * per_layer_size),
                                             w.linear("per_layer_model_proj", x, layers * per_layer_size));
  for (size_t layer = 0; layer < layers; ++layer) {
    w.enter(layer);
    x = scalar::plus(x, w.attention(w.rms_norm("attn_norm", x)));
    scalar::Matrix gated = w.linear("inp_gate", x, per_layer_size);
    for (size_t t = 0; t < length; ++t) {
      for (size_t i = 0; i < per_layer_size; ++i) {
        gated[t][i] = std::max(gated[t][i], 0.0) * inputs[t][layer * per_layer_size + i];
      }
    }
    x = scalar::plus(scalar::plus(x, w.linear("proj", gated, width)), w.look_up("token_bias", tokens));
  }
  w.enter({});
  return w.linear("output", w.rms_norm("output_norm", x), vocabulary);
}

// ---- Several residual streams

using Hyper = Family<"test",
                     Branches<HyperConnection<Rms<"attn_norm">, SelfAttention>,
                              Renamed<"*_1", HyperConnection<Rms<"ffn_norm">, Mlp<Relu>>>>,
                     Prologue<ExpandStreams>, Epilogue<SumStreams>, OutputNorm<RmsNorm>>;
constexpr size_t stream_count = 3;

inline scalar::Matrix hyper_logits(Weights& w) {
  std::vector<scalar::Matrix> streams(stream_count, w.look_up("token_embd", ids_below(vocabulary)));
  const auto mixed = [&](const scalar::Row& shares) {
    scalar::Matrix sum(length, scalar::Row(width));
    for (size_t i = 0; i < stream_count; ++i) sum = scalar::plus(sum, streams[i], shares[i]);
    return sum;
  };
  const auto connect = [&](const std::string& suffix, const auto& branch) {
    const scalar::Matrix result = branch(mixed(w.tensor("hc_read" + suffix, stream_count, 1, 1)[0]));
    const scalar::Matrix mix = w.tensor("hc_mix" + suffix, stream_count, stream_count);
    const scalar::Row write = w.tensor("hc_write" + suffix, stream_count, 1, 1)[0];
    std::vector<scalar::Matrix> next(stream_count);
    for (size_t i = 0; i < stream_count; ++i) next[i] = scalar::plus(mixed(mix[i]), result, write[i]);
    streams = next;
  };
  for (size_t layer = 0; layer < 2; ++layer) {
    w.enter(layer);
    connect("", [&](const scalar::Matrix& x) { return w.attention(w.rms_norm("attn_norm", x)); });
    connect("_1", [&](const scalar::Matrix& x) {
      const scalar::Matrix up = w.linear("ffn_up_1", w.rms_norm("ffn_norm_1", x), Weights::hidden);
      return w.linear("ffn_down_1", scalar::each(up, [](double v) { return std::max(v, 0.0); }), width);
    });
  }
  w.enter({});
  return w.linear("output", w.rms_norm("output_norm", mixed(scalar::Row(stream_count, 1))), vocabulary);
}

// ---- Shared keys, and an encoder's

using Sharing = Family<
    "test",
    Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow, If<InLastLayers<"attention.shared_kv_layers">, SharedKeys>>,
          Mlp<Relu>, Sequential>>;

/// Layers 3 and 4 share: the one has the window of layers 0 and 2, and the other sees all, as layer 1 does.
inline scalar::Matrix sharing_logits(Weights& w) {
  const std::vector<int64_t> windows{9, 0, 9, 9, 0};
  w.view.metadata.set("test.attention.sliding_window", windows);
  scalar::Matrix x = w.look_up("token_embd", ids_below(vocabulary));
  std::map<int64_t, Weights::Keys> latest;
  for (size_t layer = 0; layer < windows.size(); ++layer) {
    w.enter(layer);
    const int64_t window = windows[layer];
    const scalar::Matrix normed = w.rms_norm("attn_norm", x);
    if (layer < 3) latest[window] = w.keys(normed);
    const auto sees = [&](size_t t, size_t j) { return j <= t && (window == 0 || std::cmp_less(t - j, window)); };
    x = scalar::plus(x, w.attention(normed, latest[window], sees));
    x = scalar::plus(x, w.relu_mlp(w.rms_norm("ffn_norm", x)));
  }
  w.enter({});
  return w.linear("output", w.rms_norm("output_norm", x), vocabulary);
}

using Decoder =
    Family<"test", Branches<Attend, Renamed<"cross_*", Add<Rms<"attn_norm">, CrossAttention>>>, OutputNorm<None>>;

inline scalar::Matrix decoder_logits(Weights& w, const scalar::Matrix& encoded) {
  scalar::Matrix x = w.look_up("token_embd", ids_below(vocabulary));
  for (size_t layer = 0; layer < 2; ++layer) {
    w.enter(layer);
    x = scalar::plus(x, w.attention(w.rms_norm("attn_norm", x)));
    const Weights::Keys keys = w.keys(encoded, "cross_", /*rope=*/false);
    x = scalar::plus(x,
                     w.attention(w.rms_norm("cross_attn_norm", x), keys, scalar::everything, "cross_", /*rope=*/false));
  }
  w.enter({});
  return w.linear("output", x, vocabulary);
}

// ---- Coordinates and named inputs

/// Adds a row for each row's type, the sines of its coordinates, and the last of its sequence's notes.
class Annotations {
 public:
  static constexpr size_t types = 3;

  explicit Annotations(const Loader& loader)
      : table_(loader.table("token_types", {width, types})),
        types_(loader.id_input("types", types)),
        notes_(loader.rows_input("notes", width, Required::always)) {}

  void forward(Step& step, Rows /*in*/, Rows out) const {
    step.ops().look_up(table_, step.input(types_), out);
    for (size_t s = 0; s < step.segments().size(); ++s) {
      const Segment& segment = step.segments()[s];
      const Rows notes = step.input(notes_, s);
      for (size_t t = 0; t < segment.rows; ++t) {
        for (size_t i = 0; i < width; ++i) {
          const float place = segment.coordinates.empty() ? static_cast<float>(segment.position + t)
                                                          : static_cast<float>(segment.coordinates[t][i % max_axes]);
          out[segment.first_row + t][i] += std::sin(place) + notes[notes.count - 1][i];
        }
      }
    }
  }

 private:
  Tensor table_;
  IdInput types_;
  RowsInput notes_;
};

using Annotated = Family<"test", Branches<Attend, Add<Annotations>>, OutputNorm<None>, Head<None>>;

/// A sequence with all its inputs.
struct AnnotatedText {
  AnnotatedText(size_t count, size_t note_count) : tokens(ids_below(vocabulary, count)), types(ids_below(3, count)) {
    for (int32_t t = 0; std::cmp_less(t, count); ++t) coordinates.push_back({t / 5, t % 5, -t, 7});
    for (size_t i = 0; i < note_count * width; ++i) notes.push_back(std::cos(static_cast<float>(i)));
  }

  scalar::Matrix hidden(Weights& w) const {
    w.enter({});
    scalar::Matrix x = w.look_up("token_embd", tokens);
    for (size_t layer = 0; layer < 2; ++layer) {
      w.enter(layer);
      x = scalar::plus(x, w.attention(w.rms_norm("attn_norm", x)));
      x = scalar::plus(x, w.look_up("token_types", types, width, Annotations::types));
      for (size_t t = 0; t < x.size(); ++t) {
        for (size_t i = 0; i < width; ++i) x[t][i] += std::sin(coordinates[t][i % 4]) + notes[notes.size() - width + i];
      }
    }
    return x;
  }

  Work work(Sequence& sequence, size_t outputs) {
    inputs = {{.name = "types", .ids = types}, {.name = "notes", .rows = notes}};
    return {.sequence = &sequence, .tokens = tokens, .outputs = outputs, .coordinates = coordinates, .inputs = inputs};
  }

  std::vector<Token> tokens, types;
  std::vector<Coordinates> coordinates;
  std::vector<float> notes;
  std::vector<NamedInput> inputs;
};

// ---- Positions of one's own

/// Turns the end of each head, where `Rope` turns its start.
class TrailingRope {
 public:
  TrailingRope(const Loader& loader, size_t head_size)
      : rotation_(load_rotation(loader, head_size, /*adjacent=*/true)) {
    rotation_.offset = head_size - 2 * rotation_.frequencies.size();
  }
  void forward(Step& step, Rows x) const { step.ops().rotate(rotation_, step.segments(), x); }

 private:
  Rotation rotation_;
};

// ---- Ends of one's own

/// Makes one row of each two rows of features.
class PairEmbedding {
 public:
  explicit PairEmbedding(const Loader& loader) : linear_(loader.linear("pair_embd", 2 * features(), width)) {}
  static size_t features() { return 5; }
  static size_t rows_for(size_t feature_rows) { return feature_rows / 2; }

  void forward(Step& step, Rows input, Rows out) const {
    step.ops().project(Rows{input.data, out.count, 2 * input.width, 2 * input.width}, linear_, out);
  }

 private:
  Linear linear_;
};

/// Scores the first row of each sequence.
class FirstRowHead {
 public:
  explicit FirstRowHead(const Loader& loader) : linear_(loader.linear("score", width, outputs())) {}
  static size_t outputs() { return 3; }
  static size_t rows_for(size_t /*rows*/) { return 1; }

  void forward(Step& step, Rows in, Rows out) const {
    for (size_t s = 0; s < out.count; ++s) {
      step.ops().project(in.slice(step.segments()[s].first_row, 1), linear_, out.slice(s, 1));
    }
  }

 private:
  Linear linear_;
};

using Classifier = Family<"test", Block<RmsNorm, Attention<Rope<Halves>, Bidirectional>, Mlp<Relu>, Sequential>,
                          Embed<PairEmbedding>, Head<FirstRowHead>>;

inline scalar::Row classifier_scores(Weights& w, const scalar::Matrix& pairs) {
  w.enter({});
  scalar::Matrix x = w.linear("pair_embd", pairs, width);
  for (size_t layer = 0; layer < 2; ++layer) {
    w.enter(layer);
    const scalar::Matrix normed = w.rms_norm("attn_norm", x);
    x = scalar::plus(x, w.attention(normed, w.keys(normed), scalar::everything));
    x = scalar::plus(x, w.relu_mlp(w.rms_norm("ffn_norm", x)));
  }
  w.enter({});
  return w.linear("score", w.rms_norm("output_norm", x), 3)[0];
}

inline scalar::Matrix some_rows(size_t count, size_t columns) {
  scalar::Matrix x(count, scalar::Row(columns));
  for (size_t i = 0; i < count * columns; ++i)
    x[i / columns][i % columns] = std::sin(static_cast<double>(i * i + count));
  return x;
}

}  // namespace wide
