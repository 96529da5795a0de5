// Layers that list their parts, and all that a step carries beside the residual stream. Each family is compared with a
// scalar computation, on the CPU and under every placement.

#include <nlohmann/json.hpp>
#include <tfx/runtime/conformance.hpp>

#include "custom/bert.hpp"
#include "custom/cross_attention.hpp"
#include "custom/hyper_connection.hpp"
#include "custom/moving_average.hpp"
#include "custom/per_layer_inputs.hpp"
#include "support/allocations.hpp"
#include "support/devices.hpp"
#include "support/scalar_model.hpp"

namespace wide {
namespace {

using namespace tfx;
using enum ErrorCode;
using test::check_fails;
using test::scalar::Weights;
namespace scalar = test::scalar;

constexpr size_t width = Weights::width, vocabulary = Weights::vocabulary, length = 70;
/// Keys and values are cached as F16, and a GPU also multiplies in it. Any missing term is above 1e-1.
constexpr double tolerance = 5e-3;

std::vector<Token> ids_below(size_t limit, size_t count = length) {
  std::vector<Token> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = static_cast<Token>((i * i + i / 3 + 1) % limit);
  return ids;
}

std::vector<float> values_of(Rows rows) { return {rows.data, rows.data + rows.count * rows.width}; }

template <class F>
void under_each_placement(const Weights& weights, const Device& device,
                          const std::function<void(const Model&)>& check) {
  auto all = test::placements(device);
  all["on the CPU"] = {};
  for (const auto& [name, placement] : all) {
    CAPTURE(name);
    check(build_model<F>(weights.view, {.threads = 1, .placement = placement}));
  }
}

void check_conforms(const Model& model) {
  if (model.info().plan.stream_threshold != SIZE_MAX) return;  // See `Conformance::tolerance`.
  const Conformance result = check_conformance(model);
  INFO(result.report());
  CHECK(result.passed());
}

/// Compares whole and chunked runs, and one that asks for its last rows only, with the scalar logits.
void check_logits(const Model& model, const scalar::Matrix& logits) {
  const std::vector<Token> tokens = ids_below(vocabulary);
  const std::vector<float> expected = scalar::flat(logits);
  for (const size_t chunk : {length, size_t{7}}) {
    CHECK(test::worst_error(test::all_logits(model, tokens, chunk, 2), expected, length) < tolerance);
  }
  Session session(model, {.threads = 1});
  CHECK(test::worst_error(values_of(session.feed(tokens, 40)), std::span(expected).last(40 * vocabulary), 40) <
        tolerance);
  check_conforms(model);
}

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

scalar::Matrix moving_average(Weights& w, scalar::Matrix x) {
  const scalar::Row memory = w.tensor("average_memory", width, 1, 1)[0];
  for (size_t t = 0; t < length; ++t) {
    for (size_t i = 0; i < width; ++i) {
      const double before = t == 0 ? 0 : x[t - 1][i];
      x[t][i] = before + (x[t][i] - before) / (1 + std::abs(memory[i]));
    }
  }
  return w.linear("average_output", x, width);
}

scalar::Matrix listed_logits(Weights& w) {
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

scalar::Matrix per_layer_logits(Weights& w) {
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

scalar::Matrix hyper_logits(Weights& w) {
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
scalar::Matrix sharing_logits(Weights& w) {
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

scalar::Matrix decoder_logits(Weights& w, const scalar::Matrix& encoded) {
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

scalar::Row classifier_scores(Weights& w, const scalar::Matrix& pairs) {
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

scalar::Matrix some_rows(size_t count, size_t columns) {
  scalar::Matrix x(count, scalar::Row(columns));
  for (size_t i = 0; i < count * columns; ++i)
    x[i / columns][i % columns] = std::sin(static_cast<double>(i * i + count));
  return x;
}

}  // namespace

using test::Mock;
#ifdef TFX_HAVE_CUDA
using test::Cuda;
#endif

DEVICE_TEST_CASE("A layer runs the parts that it lists, be they none or several mixers", "[wide]") {
  Weights weights({{"block_count", 4}});
  const scalar::Matrix logits = listed_logits(weights);
  under_each_placement<Listed>(weights, TestType::open(), [&](const Model& model) { check_logits(model, logits); });
}

TEST_CASE("Replace and choices reach every listed part", "[wide]") {
  static_assert(
      std::same_as<Replace<Branches<Add<Rms<"a">, Renamed<"*_1", Mlp<Relu>>>, Rms<"b">>, RmsNorm, LayerNorm>,
                   Branches<Add<NamedNorm<"a", LayerNorm>, Renamed<"*_1", Mlp<Relu>>>, NamedNorm<"b", LayerNorm>>>);
  using Changed =
      Replace<Family<"test", Branches<Renamed<"*_1", Mlp<Relu>>>, OutputNorm<None>>, Relu, Silu, InLayers<1>>;
  const ModelInfo info = make_random_model<Changed>({.keys = {{"block_count", 2}}}).info();
  CHECK(info.layers ==
        std::vector<std::string>{R"(Branches<Renamed<"*_1", Mlp<Relu>>>)", R"(Branches<Renamed<"*_1", Mlp<Silu>>>)"});
}

DEVICE_TEST_CASE("Layers read their own embeddings and the tokens", "[wide]") {
  Weights weights({{"block_count", layers}, {"embedding_length_per_layer_input", per_layer_size}});
  const scalar::Matrix logits = per_layer_logits(weights);
  under_each_placement<PerLayer>(weights, TestType::open(), [&](const Model& model) { check_logits(model, logits); });
}

TEST_CASE("Shared values and tokens pass between steps over ranges of layers", "[wide]") {
  Weights weights({{"block_count", layers}, {"embedding_length_per_layer_input", per_layer_size}});
  const std::vector<float> expected = scalar::flat(per_layer_logits(weights));
  const std::vector<Token> tokens = ids_below(vocabulary);
  const auto layer_by_layer = [&](const Model& model) {
    Engine engine(model);
    Sequence sequence(model);
    Rows rows = engine.step({&sequence, tokens, {}, all_rows}, {.end_layer = 1});
    CHECK(rows.width == model.info().stream_width);
    for (size_t layer = 1; layer < layers; ++layer) {  // Each step reads the last one's result where it lies.
      rows = engine.step({&sequence, {}, {rows.data, rows.count * rows.width}, all_rows},
                         {.first_layer = layer, .end_layer = layer + 1});
    }
    return values_of(rows);
  };
  const Model model = build_model<PerLayer>(weights.view);
  CHECK(model.info().stream_width == width + layers * per_layer_size + 1);
  CHECK(test::worst_error(layer_by_layer(model), expected, length) < tolerance);

  Sequence sequence(model);
  check_fails(invalid_argument, {"do not end in tokens"}, [&] {
    Engine(model).step({&sequence, {}, std::vector<float>(model.info().stream_width, 1e9F)}, {.first_layer = 1});
  });
  weights.view.metadata.set("test.declare_tokens", false);
  check_fails(invalid_argument, {"depend_on_tokens"}, [&] { layer_by_layer(build_model<PerLayer>(weights.view)); });
  check_fails(bad_model, {"'skip'", "no earlier policy"},
              [] { make_random_model<Listed>({.keys = {{"block_count", 4}}, .choice_offset = 3}); });
}

DEVICE_TEST_CASE("Hyper-connections keep several residual streams", "[wide]") {
  Weights weights({{"block_count", 2}, {"hyper_connection.count", stream_count}});
  const scalar::Matrix logits = hyper_logits(weights);
  under_each_placement<Hyper>(weights, TestType::open(), [&](const Model& model) { check_logits(model, logits); });
}

DEVICE_TEST_CASE("Layers that share keys read the latest cache of their kind", "[wide]") {
  Weights weights({{"block_count", 5}, {"attention.shared_kv_layers", 2}});
  const scalar::Matrix logits = sharing_logits(weights);
  under_each_placement<Sharing>(weights, TestType::open(), [&](const Model& model) { check_logits(model, logits); });
}

TEST_CASE("Shared keys are stored once, and must be at hand", "[wide]") {
  const auto sharing = [](double layer_count, double sharers) {
    return make_random_model<Sharing>(
        {.keys = {{"block_count", layer_count}, {"attention.shared_kv_layers", sharers}}});
  };
  const Model model = sharing(4, 3);
  CHECK(model.state_bytes(300) == sharing(1, 0).state_bytes(300));
  check_fails(bad_model, {"layer 0 shares keys"}, [&] { sharing(2, 2); });

  Engine engine(model);
  Sequence sequence(model);
  const std::vector<Token> tokens = ids_below(vocabulary, 4);
  const std::vector<float> rows = values_of(engine.step({&sequence, tokens, {}, all_rows}, {.end_layer = 1}));
  engine.step({&sequence, tokens}, {.end_layer = 1});
  check_fails(invalid_argument, {"layer 1 reads the state of layer 0"},
              [&] { engine.step({&sequence, {}, rows}, {.first_layer = 1}); });
}

TEST_CASE("Decoding with shared keys, values and streams allocates nothing", "[wide]") {
  const RandomModel recipe{.keys = {{"embedding_length", width},
                                    {"vocab_size", vocabulary},
                                    {"attention.shared_kv_layers", 2},
                                    {"attention.sliding_window", 0},
                                    {"embedding_length_per_layer_input", per_layer_size},
                                    {"hyper_connection.count", stream_count}}};
  for (const Model& model :
       {make_random_model<Sharing>(recipe), make_random_model<PerLayer>(recipe), make_random_model<Hyper>(recipe)}) {
    Session session(model, {.threads = 1});
    session.feed(ids_below(vocabulary, 10));
    session.feed(1);
    const size_t before = test::allocations();
    for (Token token = 0; token < 20; ++token) session.feed(token);
    CHECK(test::allocations() == before);
  }
}

DEVICE_TEST_CASE("A decoder attends to the rows that came with its first step", "[wide]") {
  Weights weights({{"block_count", 2}});
  const scalar::Matrix encoded = some_rows(67, width);
  const std::vector<float> expected = scalar::flat(decoder_logits(weights, encoded)), rows = scalar::flat(encoded);
  const std::vector<Token> tokens = ids_below(vocabulary);
  const NamedInput input{.name = "encoder_output", .rows = rows};

  under_each_placement<Decoder>(weights, TestType::open(), [&](const Model& model) {
    Engine engine(model);
    Sequence sequence(model);
    check_fails(invalid_argument, {"needs the input 'encoder_output'"}, [&] { engine.step({&sequence, tokens}); });
    std::vector<float> logits = values_of(engine.step(
        {.sequence = &sequence, .tokens = std::span(tokens).first(3), .outputs = all_rows, .inputs = {&input, 1}}));
    std::ranges::copy(values_of(engine.step({&sequence, std::span(tokens).subspan(3), {}, all_rows})),
                      std::back_inserter(logits));
    CHECK(test::worst_error(logits, expected, length) < tolerance);
    check_conforms(model);
  });
}

DEVICE_TEST_CASE("A user's BERT matches transformers, and keeps no cache", "[wide]") {
  const auto texts = nlohmann::json::parse(test::read_file(test::data_path("encoders/bert.json")));
  const std::vector<Token> tokens = texts[0].at("tokens"), types = texts[0].at("types"),
                           untyped = texts[1].at("tokens");
  const std::vector<float> expected = texts[0].at("hidden"), of_untyped = texts[1].at("hidden");
  std::vector<float> mean(width);
  for (size_t i = 0; i < of_untyped.size(); ++i) mean[i % width] += of_untyped[i] / static_cast<float>(untyped.size());

  auto all = test::placements(TestType::open());
  all["on the CPU"] = {};
  for (const auto& [name, placement] : all) {
    CAPTURE(name);
    const Model model = load<Bert>(test::data_path("encoders/bert"), {.threads = 1, .placement = placement});
    Engine engine(model);
    Sequence sequence(model);
    const NamedInput input{.name = "token_types", .ids = types};
    const Work work{.sequence = &sequence, .tokens = tokens, .outputs = all_rows, .inputs = {&input, 1}};
    const Rows hidden = engine.step(work, {.hidden_states = true});
    CHECK(test::worst_error(values_of(hidden), expected, tokens.size()) < tolerance);
    CHECK(test::worst_error(Embedder(model, {.batch = 4}).embed(untyped, {.normalize = false}), mean, 1) < tolerance);
    CHECK(model.state_bytes(80) == 0);
    check_conforms(model);
  }
}

DEVICE_TEST_CASE("Coordinates and named inputs reach each sequence's rows", "[wide]") {
  Weights weights({{"block_count", 2}});
  AnnotatedText first(23, 2), second(9, 1);
  const scalar::Matrix of_first = first.hidden(weights), of_second = second.hidden(weights);
  scalar::Matrix wanted(of_first.end() - 4, of_first.end());
  wanted.insert(wanted.end(), of_second.begin(), of_second.end());

  under_each_placement<Annotated>(weights, TestType::open(), [&](const Model& model) {
    Engine engine(model);
    Sequence one(model), other(model);
    const std::array batch{first.work(one, 4), second.work(other, all_rows)};
    CHECK(test::worst_error(values_of(engine.step(batch, {.hidden_states = true})), scalar::flat(wanted), 13) <
          tolerance);
    check_conforms(model);
  });
}

TEST_CASE("A step with a wrong input names it, and changes nothing", "[wide]") {
  Weights weights({{"block_count", 2}});
  AnnotatedText text(9, 1);
  const std::vector<float> expected = scalar::flat(text.hidden(weights));
  const Model model = build_model<Annotated>(weights.view);
  Engine engine(model);
  Sequence sequence(model);
  const auto refuses = [&](std::initializer_list<std::string_view> words, const std::function<void(Work&)>& spoil) {
    Work work = text.work(sequence, all_rows);
    spoil(work);
    check_fails(invalid_argument, words, [&] { engine.step(work, {.hidden_states = true}); });
  };
  refuses({"no input 'kinds'"}, [&](Work&) { text.inputs[0].name = "kinds"; });
  refuses({"'types' twice"}, [&](Work&) { text.inputs[1] = text.inputs[0]; });
  refuses({"'types' has 2 ids for 9 rows"}, [&](Work&) { text.inputs[0].ids = text.inputs[0].ids.first(2); });
  refuses({"'types' has the id", "there are 3"}, [&](Work&) { text.inputs[0].ids = text.tokens; });
  refuses({"'notes' is not whole rows of 24"}, [&](Work&) { text.inputs[1].rows = text.inputs[1].rows.first(5); });
  refuses({"needs the input 'notes'"}, [](Work& work) { work.inputs = work.inputs.first(1); });
  refuses({"3 coordinates for 9 rows"}, [](Work& work) { work.coordinates = work.coordinates.first(3); });
  refuses({"takes no features"}, [&](Work& work) { work = {.sequence = &sequence, .features = text.notes}; });
  check_fails(invalid_argument, {"no head"}, [&] { engine.step(text.work(sequence, 1)); });

  const Work work = text.work(sequence, all_rows);
  CHECK(test::worst_error(values_of(engine.step(work, {.hidden_states = true})), expected, 9) < tolerance);
}

TEST_CASE("A position of one's own gets YaRN's frequencies and magnitude", "[wide]") {
  constexpr size_t pairs = 8;
  constexpr double factor = 4, original = 512, base = 1e4;
  Weights weights({{"block_count", 1},
                   {"rope.dimension_count", 2 * pairs},
                   {"rope.scaling.factor", factor},
                   {"rope.scaling.original_context_length", original}});
  weights.view.metadata.set("test.rope.scaling.type", "yarn");

  // The ramp runs from pair 0, the last that turns over 32 times in 512 positions, to pair 4, the first under once.
  const scalar::Matrix rows = some_rows(length, width);
  scalar::Matrix turned = rows;
  for (size_t t = 0; t < length; ++t) {
    for (size_t i = 0; i < pairs; ++i) {
      const double slowed = std::min(1.0, static_cast<double>(i) / 4),
                   plain = std::pow(base, -static_cast<double>(i) / pairs);
      const double angle = static_cast<double>(t) * plain * (1 - slowed + slowed / factor),
                   size = 1 + 0.1 * std::log(factor);
      const size_t at = width - 2 * pairs + 2 * i;
      turned[t][at] = size * (rows[t][at] * std::cos(angle) - rows[t][at + 1] * std::sin(angle));
      turned[t][at + 1] = size * (rows[t][at] * std::sin(angle) + rows[t][at + 1] * std::cos(angle));
    }
  }

  using Bare = Family<"test", Branches<>, Embed<None>, InputPosition<TrailingRope>, OutputNorm<None>, Head<None>>;
  const Model model = build_model<Bare>(weights.view);
  Engine engine(model);
  Sequence sequence(model);
  const Rows result = engine.step({&sequence, {}, scalar::flat(rows), all_rows}, {.hidden_states = true});
  CHECK(test::worst_error(values_of(result), scalar::flat(turned), length) < 1e-5);
}

DEVICE_TEST_CASE("An encoder takes features, and its head pools each sequence", "[wide]") {
  Weights weights({{"block_count", 2}});
  const scalar::Matrix one = some_rows(length, 10), other = some_rows(3, 10);
  const std::vector<float> expected =
      scalar::flat({classifier_scores(weights, one), classifier_scores(weights, other)});
  const std::vector<float> long_features = scalar::flat(one), short_features = scalar::flat(other);

  under_each_placement<Classifier>(weights, TestType::open(), [&](const Model& model) {
    CHECK((!model.info().causal && model.info().features == 5 && model.info().outputs == 3));
    Engine engine(model);
    Sequence first(model), second(model);
    const std::array batch{Work{.sequence = &first, .outputs = all_rows, .features = long_features},
                           Work{.sequence = &second, .outputs = all_rows, .features = short_features}};
    CHECK(test::worst_error(values_of(engine.step(batch)), expected, 2) < tolerance);
  });
}

TEST_CASE("A model that is not causal takes whole sequences only", "[wide]") {
  const Model model = make_random_model<Extend<Classifier, Embed<TokenEmbedding>, Head<LinearHead>>>();
  const std::vector<Token> tokens = ids_below(vocabulary, 30);
  check_conforms(model);
  check_conforms(make_random_model<Extend<Classifier, Embed<TokenEmbedding>>>({.keys = {{"embedding_length", width}}}));

  Engine engine(model);
  Sequence sequence(model);
  const Work first_chunk{.sequence = &sequence, .tokens = std::span(tokens).first(16), .length = 30};
  check_fails(invalid_argument, {"not causal", "30", "16"}, [&] { engine.step(first_chunk); });
  const std::vector<float> whole = values_of(engine.step({&sequence, tokens, {}, all_rows}));
  check_fails(invalid_argument, {"not causal", "30", "31"}, [&] { engine.step({&sequence, std::array{1}}); });

  // A session takes no chunks, whatever its batch, and computes everything again when it grows.
  Session session(model, {.batch = 16});
  session.feed(std::span(tokens).first(29));
  CHECK(values_of(session.feed(std::span(tokens).last(1), 30)) == whole);

  // A shared beginning is not kept, because it has seen the old ending.
  const std::span<const Token> start = std::span(tokens).first(20);
  CHECK(values_of(session.assign(start, 20)) == values_of(Session(model).feed(start, 20)));
  CHECK(values_of(session.assign(tokens, 30)) == whole);
}

TEST_CASE("An embedder neither chunks nor cuts a text for a model that is not causal", "[wide]") {
  const Model model = make_random_model<Extend<Classifier, Embed<TokenEmbedding>, Head<LinearHead>>>();
  const std::vector texts{ids_below(vocabulary, 30), ids_below(7, 5), ids_below(11, 9), ids_below(13, 17)};
  Engine engine(model);
  Embedder embedder(model, {.batch = 16});
  for (const Pooling pooling : {Pooling::mean, Pooling::first, Pooling::last}) {
    const auto vectors = embedder.embed_batch(texts, {pooling, false});
    for (size_t i = 0; i < texts.size(); ++i) {
      Sequence sequence(model);
      Rows rows = engine.step({&sequence, texts[i], {}, all_rows}, {.hidden_states = true});
      if (pooling != Pooling::mean) rows = rows.slice(pooling == Pooling::first ? 0 : rows.count - 1, 1);
      std::vector<float> expected(rows.width);
      for (size_t column = 0; column < rows.width; ++column) {
        double sum = 0;
        for (size_t row = 0; row < rows.count; ++row) sum += rows[row][column];
        expected[column] = static_cast<float>(sum / static_cast<double>(rows.count));
      }
      CHECK(vectors[i] == expected);
    }
  }
  const size_t limit = model.info().context;
  check_fails(context_full, {std::to_string(limit + 1), std::to_string(limit)},
              [&] { embedder.embed(std::vector<Token>(limit + 1), {Pooling::first}); });
}

}  // namespace wide
