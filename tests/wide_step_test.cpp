// Layers that list their parts, and all that a step carries beside the residual stream. Each family is compared with a
// scalar computation, on the CPU and under every placement.

#include <nlohmann/json.hpp>
#include <tfx/runtime/conformance.hpp>

#include "support/allocations.hpp"
#include "support/devices.hpp"
#include "support/wide_families.hpp"

namespace wide {
namespace {

using enum ErrorCode;
using test::check_fails;

/// Keys and values are cached as F16, and a GPU also multiplies in it. Any missing term is above 1e-1.
constexpr double tolerance = 5e-3;

template <class F>
void under_each_placement(const Weights& weights, const Device& device,
                          const std::function<void(const Model&)>& check) {
  auto all = test::in_turn(device, test::placements(device));
  all["on the CPU"] = {};
  for (const auto& [name, placement] : all) {
    CAPTURE(name);
    check(build_model<F>(weights.view, {.threads = 1, .placement = placement}));
  }
}

void check_conforms(const Model& model) {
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

TEST_CASE("Layers that keep nothing run only on the rows that are wanted", "[wide]") {
  static std::vector<size_t> counts;
  struct Counted : Mlp<Relu> {
    using Mlp::Mlp;
    void forward(Step& step, Rows in, Rows out) const {
      counts.push_back(in.count);
      Mlp::forward(step, in, out);
    }
  };
  using Shared = Attention<Rope<Halves>, If<InLastLayers<"attention.shared_kv_layers">, SharedKeys>>;
  const Model model = make_random_model<Family<"test", Block<RmsNorm, Shared, Counted, Sequential>>>(
      {.keys = {{"block_count", 4}, {"attention.shared_kv_layers", 2}}});
  const std::vector<Token> tokens = ids_below(vocabulary, 20);
  const std::vector<float> all = values_of(Session(model).feed(tokens, tokens.size()));
  counts.clear();
  const std::vector<float> last = values_of(Session(model).feed(tokens, 3));
  CHECK(counts == std::vector<size_t>{20, 3, 3, 3});
  CHECK(std::ranges::equal(last, std::span(all).last(last.size())));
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

DEVICE_TEST_CASE("BERT matches transformers, and keeps no cache", "[wide]") {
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
