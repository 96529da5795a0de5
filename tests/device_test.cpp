// What holds on every device: the mock and, where there is one, a GPU. `[quick]` cases suit compute-sanitizer.

#include <tfx/runtime/conformance.hpp>
#include <thread>

#include "custom/moving_average.hpp"
#include "custom/policies.hpp"
#include "gpt2/gpt2.hpp"
#include "support/allocations.hpp"
#include "support/current.hpp"
#include "support/devices.hpp"
#include "support/kernel_checks.hpp"
#include "support/own_layouts.hpp"
#include "support/wide_model.hpp"

using namespace test;

namespace {

void check_reference(const std::string& stem, const tfx::Device& device, size_t turn) {
  const Reference reference(stem);
  const fs::path path = fs::is_directory(data_path(stem)) ? data_path(stem) : data_path(stem + ".gguf");
  for (const auto& [name, placement] : in_turn(device, placements(device), turn)) {
    const tfx::LoadOptions options{.threads = 2, .placement = placement};
    const tfx::Model model = stem.ends_with("gpt2") ? tfx::load<Gpt2>(path, options) : tfx::load(path, options);
    for (const size_t chunk : {512U, 7U, 3U, 1U}) {
      CAPTURE(stem, name, chunk);
      CHECK(reference.error(model, chunk) < (stem.starts_with("quant") ? 5e-2 : 1e-2));
    }
  }
}

/// The CPU's results are checked against independent ones elsewhere.
template <class F>
void check_against_cpu(const tfx::Device& device, tfx::RandomModel recipe, size_t length, size_t chunk,
                       double tolerance) {
  const std::vector<tfx::Token> tokens = some_tokens(length, 101);
  const std::vector<float> expected = all_logits(tfx::make_random_model<F>(recipe), tokens);
  for (const auto& [name, placement] : placements(device)) {
    recipe.options.placement = placement;
    const tfx::Model model = tfx::make_random_model<F>(recipe);
    for (const size_t rows : {length, chunk}) {
      CAPTURE(model.info().layers[0], name, rows);
      CHECK(worst_error(all_logits(model, tokens, rows), expected, length) < tolerance);
    }
  }
}

}  // namespace

DEVICE_TEST_CASE("Every kernel of a device matches scalar code", "[quick]") {
  const tfx::Device device = TestType::open();
  for (const auto& [name, check] : kernel_checks()) {
    Rig rig(*tfx::detail::supported_kernels()[0], device, TestType::rounding);
    CAPTURE(name);
    if (const auto format = tfx::Format::find(name); format && !device.accelerator()->reads({*format})) {
      check_fails(tfx::ErrorCode::unsupported, {name, "cannot read"}, [&, &run = check] { run(rig); });
      continue;
    }
    check(rig);
    CHECK(rig.worst() <= 1);
  }
}

DEVICE_TEST_CASE("Every current model matches its reference on a device", "") {
  const tfx::Device device = TestType::open();
  const auto all = placements(device);
  for (CurrentCase each : current_cases()) {
    each.bound += 10 * TestType::rounding;
    // A model's two stored forms, if it has two, get a placement each.
    for (const char* name :
         in_turn(device, std::vector{"whole", "scattered"}, each.path.parent_path().filename() == "hf")) {
      CAPTURE(name);
      each.check(tfx::load(each.path, {.threads = 2, .placement = all.at(name)}),
                 is_thorough(device) || each.path.extension() == ".gguf");
    }
  }
}

DEVICE_TEST_CASE("A device attends with the head sizes of published models", "[quick]") {
  const tfx::Device device = TestType::open();
  for (tfx::AttentionShape shape : {tfx::AttentionShape{.heads = 4, .kv_heads = 1, .key_size = 128, .value_size = 128},
                                    {.heads = 2, .kv_heads = 1, .key_size = 256, .value_size = 256, .quantized = true},
                                    {.heads = 3, .kv_heads = 1, .key_size = 576, .value_size = 512, .latent = true}}) {
    shape.scale = 1 / std::sqrt(static_cast<float>(shape.key_size));
    Rig rig(*tfx::detail::supported_kernels()[0], device, TestType::rounding);
    check_attention(rig, shape);
    CAPTURE(shape.key_size);
    CHECK(rig.worst() <= 1);
  }
}

// The sizes give each of a large GPU's blocks several panels, and its warps several slices, the last of them partial.
DEVICE_TEST_CASE("A device multiplies a few rows by large gated matrices in two formats", "[quick]") {
  constexpr size_t rows = 2200, columns = 4384, distinct = 37;
  Rig rig(*tfx::detail::supported_kernels()[0], TestType::open(), TestType::rounding);
  const auto repeated = [&](const char* format) {
    const tfx::Tensor some = random_weights(rig, tfx::Format::named(format), columns, distinct);
    const auto bytes = std::make_shared<std::vector<std::byte>>(rows * some.row_bytes());
    for (size_t i = 0; i < rows; ++i)
      std::copy_n(some.row(i % distinct), some.row_bytes(), &(*bytes)[i * some.row_bytes()]);
    const tfx::Tensor all{some.format(), {columns, rows}, {bytes, bytes->data()}};
    return std::pair(tfx::Linear{rig.matrix({all})}, some.values());
  };
  const auto [gate, gate_values] = repeated("Q4_0");
  const auto [up, up_values] = repeated("Q8_0");
  for (const size_t tokens : {1U, 3U}) {
    const Rows x = exact_inputs(rig, tokens, columns), out = rig.rows(tokens, rows);
    rig.ops().project_gated(x, gate, up, {}, out);
    for (size_t i = 0; i < tokens * rows; ++i) {
      const size_t token = i / rows, first = i % rows % distinct * columns;
      const std::span a(&gate_values[first], columns), b(&up_values[first], columns);
      rig.expect(out[token][i % rows], dot(a, x[token]) * dot(b, x[token]),
                 4e-6 * std::sqrt(dot(a, a) * dot(b, b)) * dot(x[token], x[token]));
    }
  }
  CHECK(rig.worst() <= 1);
}

DEVICE_TEST_CASE("Every reference model matches on every placement", "") {
  const tfx::Device device = TestType::open();
  size_t count = 0;
  for (const std::string folder : {"models", "odd", "quants", "quantized"}) {
    for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(data_path(folder)), {})) {
      if (path.extension() != ".logits") continue;
      check_reference(folder + "/" + path.stem().string(), device, count++);
    }
  }
  CHECK(count == 61);
}

DEVICE_TEST_CASE("A model of each kind matches on every placement", "[quick]") {
  const tfx::Device device = TestType::open();
  for (size_t turn = 0;
       const std::string stem : {"models/gemma2", "models/qwen3next", "models/lfm2moe", "quantized/deepseek2"}) {
    check_reference(stem, device, turn++);
  }
}

DEVICE_TEST_CASE("Matrices in a format with its own layout run on a device that reads it, and else stay on the host",
                 "[quick]") {
  const auto [stem, pattern, format] = GENERATE(table<std::string, std::string, std::string>(
      {{"quants/llama-Q8_0", "blk.#.ffn_down", "IQ2_XXS"}, {"models/qwen3moe", "blk.0.ffn_gate_exps", "F8_E4M3"}}));
  const std::vector<tfx::Token> tokens = Reference(stem).tokens;
  const std::vector<float> expected = all_logits(load_with_format(stem, pattern, format, false), tokens);
  for (const auto& [name, placement] : placements(TestType::open())) {
    const tfx::Model model = load_with_format(stem, pattern, format, false, {.placement = placement});
    CAPTURE(format, name);
    CHECK(model.info().plan.host_only_formats == std::vector(std::same_as<TestType, Mock> ? 1 : 0, format));
    for (const size_t chunk : {512U, 1U}) {
      CHECK(worst_error(all_logits(model, tokens, chunk), expected, tokens.size()) < 5e-2);
    }
  }
}

DEVICE_TEST_CASE("Layers stream from the panels of every SIMD target", "[quick]") {
  const tfx::Placement placement{.device = TestType::open(), .layers = 0, .stream_threshold = 1};
  for (const std::string& simd : tfx::simd_targets()) {
    for (const std::string stem : {"quants/llama-Q4_K_M", "quants/llama-Q4_0", "models/mixtral"}) {
      const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.simd = simd, .placement = placement});
      CAPTURE(simd, stem);
      CHECK(Reference(stem).error(model, 13) < (stem.starts_with("quant") ? 5e-2 : 1e-2));
    }
  }
}

DEVICE_TEST_CASE("Long prompts on wide matrices match dequantised weights on the CPU", "") {
  const tfx::Device device = TestType::open();
  const std::vector<tfx::Token> tokens = some_tokens(500, 101);
  for (size_t turn = 5; const auto& [format, tolerance] : {std::pair("F16", 1e-2), {"Q8_0", 5e-2}, {"Q4_K", 5e-2}}) {
    const std::vector<float> expected = all_logits(wide_model(format, true), tokens);
    for (const auto& [name, placement] : in_turn(device, placements(device), turn += 2)) {
      const tfx::Model model = wide_model(format, false, {.placement = placement});
      for (const size_t rows : {500U, 100U}) {
        CAPTURE(format, name, rows);
        CHECK(worst_error(all_logits(model, tokens, rows), expected, tokens.size()) < tolerance);
      }
    }
  }
}

DEVICE_TEST_CASE("A Q8_0 cache gives on a device what it gives on the CPU", "[quick]") {
  const tfx::Device device = TestType::open();
  for (size_t turn = 0; const std::string stem : {"models/gemma2", "models/deepseek3", "current/deepseek4"}) {
    const std::vector<tfx::Token> tokens = Reference(stem).tokens;
    const auto expected = all_logits(tfx::load(data_path(stem + ".gguf"), {.quantized_cache = true}), tokens);
    for (const auto& [name, placement] : in_turn(device, placements(device), 5 - turn++)) {
      const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.quantized_cache = true, .placement = placement});
      CAPTURE(stem, name);
      CHECK(worst_error(all_logits(model, tokens, 7), expected, tokens.size()) < 5e-2);
    }
  }
}

DEVICE_TEST_CASE("Batching, rewinding, forking and saving work on every placement", "") {
  const tfx::Device device = TestType::open();
  const std::array families{tfx::check_conformance<tfx::Qwen3Next>, tfx::check_conformance<tfx::Lfm2>,
                            tfx::check_conformance<tfx::Gemma2>, tfx::check_conformance<tfx::DeepSeek2>};
  const size_t family = GENERATE(0U, 1U, 2U, 3U), gemma2 = 2;
  // With a cache on the host, both sides attend to it.
  const std::string streamed = "layer-wise prefill";
  auto all = in_turn(device, placements(device), family + 2);
  all[streamed] = placements(device).at(streamed);
  for (const auto& [name, placement] : all) {
    const double context = is_thorough(device) || (name == streamed && family == gemma2) ? 512 : 70;
    const tfx::Conformance result =
        families.at(family)({.keys = {{"context_length", context}}, .options = {.threads = 1, .placement = placement}});
    INFO(family << ", " << name << "\n" << result.report());
    CHECK(result.passed());
  }
}

DEVICE_TEST_CASE("A session that is saved on one placement goes on on the next", "") {
  const TemporaryFolder folder;
  for (const std::string stem : {"models/qwen3next", "models/gemma2", "models/deepseek2"}) {
    const Reference reference(stem);
    tfx::Session(tfx::load(data_path(stem + ".gguf"))).save(folder / "session");
    size_t position = 0;
    for (const auto& [name, placement] : placements(TestType::open())) {
      size_t rows = 0;
      const tfx::Observer counter{
          [&](const tfx::Intermediate& value) { rows += value.name == "embedding" ? value.values.count : 0; }};
      tfx::Session session(tfx::load(data_path(stem + ".gguf"), {.placement = placement}), {.observer = &counter});
      session.restore(folder / "session");
      const auto logits = session.feed(std::span(reference.tokens).subspan(position, 6));
      position += 6;
      CAPTURE(stem, name);
      CHECK(worst_error(logits, std::span(reference.logits).subspan((position - 1) * 304, 304), 1) < 1e-2);
      CHECK(rows == 6);
      session.save(folder / "session");
    }
  }
}

DEVICE_TEST_CASE("Policies that touch rows themselves run inside a device's model", "[quick]") {
  using namespace tfx;
  using Mixed =
      Family<"mixed",
             Block<TanhNorm, OneOf<When<InLayers<0>, MovingAverage>, Attention<Sinusoidal>>,
                   OneOf<When<InLayers<0, 1>, Bilinear>, When<InLayers<2>, Mlp<Relu2>>, GatedFfn<Relu2>>, Sequential>>;
  using Routed =
      Family<"routed", Block<RmsNorm, Attention<Rope<Halves>>, Moe<BestOfEachGroup, Relu2, SharedExpert<Silu>>,
                             OneOf<When<InLayers<1>, PostNorm>, Sandwich>>>;
  const Device device = TestType::open();
  check_against_cpu<Mixed>(device, RandomModel(), 20, 1, 1e-2);
  check_against_cpu<Routed>(device, RandomModel(), 20, 1, 1e-2);
}

DEVICE_TEST_CASE("An observer sees on a device what it sees on the CPU", "") {
  const auto observed = [](const tfx::Placement& placement) {
    std::map<std::string, std::vector<float>> seen;
    const tfx::Observer observer{[&](const tfx::Intermediate& value) {
                                   for (size_t row = 0; row < value.values.count; ++row) {
                                     std::ranges::copy(value.values[row],
                                                       std::back_inserter(seen[std::string(value.name)]));
                                   }
                                 },
                                 true};
    tfx::Session(tfx::load(data_path("models/mixtral.gguf"), {.placement = placement}), {.observer = &observer})
        .feed(some_tokens(9, 300));
    return seen;
  };
  const auto expected = observed({}), actual = observed({.device = TestType::open()});
  REQUIRE(actual.size() == 5);
  for (const auto& [name, values] : expected) {
    CAPTURE(name);
    CHECK(worst_error(actual.at(name), values, 1) < 1e-2);
  }
}

DEVICE_TEST_CASE("A step that throws midway leaves every placement usable", "[quick]") {
  const Reference reference("models/qwen3next");
  for (const auto& [name, placement] : placements(TestType::open())) {
    bool failing = true;
    const tfx::Observer saboteur{[&](const tfx::Intermediate& value) {
      if (failing && value.layer == 1U) throw std::range_error("thrown");
    }};
    tfx::Session session(tfx::load(data_path("models/qwen3next.gguf"), {.placement = placement}),
                         {.observer = &saboteur});
    CHECK_THROWS_AS(session.feed(reference.tokens), std::range_error);
    failing = false;
    CAPTURE(name);
    CHECK(worst_error(session.feed(reference.tokens), std::span(reference.logits).last(304), 1) < 1e-2);
  }
}

DEVICE_TEST_CASE("Sessions on many threads share a model on a device", "") {
  const Reference reference("models/deepseek3");
  const tfx::Model model = tfx::load(data_path("models/deepseek3.gguf"),
                                     {.placement = placements(TestType::open()).at("some experts on the CPU")});
  std::array<std::vector<float>, 4> logits;
  {
    std::array<std::jthread, 4> threads;
    for (size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] { logits[i] = all_logits(model, reference.tokens, 1 + i * i, 1); });
    }
  }
  for (const std::vector<float>& own : logits) CHECK(worst_error(own, reference.logits, 40) < 1e-2);
}
