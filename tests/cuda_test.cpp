// What only a GPU has, be it real or emulated. Each name ends as those of the device tests do.

#include <tfx/backend/operations/choices.hpp>
#include <tfx/family/deepseek4.hpp>
#include <tfx/family/modern_bert.hpp>
#include <tfx/modality/encoders.hpp>
#include <tfx/modality/transcriber.hpp>
#include <tfx/runtime/conformance.hpp>
#include <tfx/runtime/embedder.hpp>

#include "own_kernels/family.hpp"
#include "support/allocations.hpp"
#include "support/devices.hpp"
#include "support/kernel_checks.hpp"
#include "support/wide_model.hpp"

using namespace test;

namespace {

tfx::Device experimental_gpu() { return Cuda::open(0, tfx::cuda::Kernels::experimental); }

}  // namespace

// A list of launches that has not been seen before is copied, so this also shows that every step replays its graphs.
TEST_CASE("Steady decoding allocates nothing - Cuda") {
  const tfx::Device device = GENERATE(true, false) ? Cuda::open() : experimental_gpu();
  for (size_t turn = 0; const auto& [name, placement] : placements(device)) {
    for (const std::string& stem :
         in_turn(device, std::vector<std::string>{"gemma2", "deepseek3", "qwen3next", "lfm2moe"}, turn++)) {
      tfx::Session session(tfx::load(data_path("models/" + stem + ".gguf"), {.placement = placement}));
      for (tfx::Token token = 0; token < 5; ++token) session.feed(token);
      const size_t before = allocations();
      for (tfx::Token token = 0; token < (is_thorough(device) ? 200 : 70); ++token) session.feed(token);
      const size_t added = allocations() - before;
      CAPTURE(name, stem);
      CHECK(added == 0);
    }
  }
}

TEST_CASE("A GPU that is missing or too small is named - Cuda") {
  const tfx::Device device = Cuda::open();
  check_fails(tfx::ErrorCode::no_device, {"GPU 99"}, [] { tfx::cuda::open(99); });
  check_fails(tfx::ErrorCode::out_of_memory, {"1099511627776", "free"}, [&] { tfx::Buffer(size_t{1} << 40, device); });
  CHECK(Reference("models/llama").error(tfx::load(data_path("models/llama.gguf"), {.placement = {device}})) < 1e-2);
}

TEST_CASE("Every built-in kernel and format, and those of the example, have a form - Cuda") {
  using namespace tfx;
  using namespace tfx::op;
  const Device device = Cuda::open();
  using Kernels =
      boost::mp11::mp_list<ChannelDeltaRule, SelectiveScan, PoolBlocks, SelectKeys, AttendSelected,
                           ConstrainStreamWeights, ReadStreams, WriteStreams, ScaleChoices, TakeWeights,
                           RouteBySqrtSoftplus, Attend<RelativeBias>, Attend<CentredWindow<ModernBertLocal>>,
                           Attend<Combined<Sinks, Chunks>>, own::DeltaRule, Attend<own::SinkAndBias>>;
  boost::mp11::mp_for_each<boost::mp11::mp_transform<std::type_identity, Kernels>>([&]<class K>(std::type_identity<K>) {
    CAPTURE(detail::type_name<K>());
    CHECK(runs_on<K>(device));
  });
  for (const Format format : Format::all()) CHECK(device.accelerator()->reads({format}));
}

TEST_CASE("Encoders of text, images and sound give what they give on the CPU - Cuda") {
  std::vector<uint8_t> pixels(size_t{3} * 90 * 70);
  std::vector<float> sound(9000);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<uint8_t>(i * i / 97);
  for (size_t i = 0; i < sound.size(); ++i) sound[i] = 0.3F * std::sin(static_cast<float>(i * i % 7919));
  const auto results = [&](const tfx::Placement& placement) {
    std::map<std::string, std::vector<float>> all;
    for (const char* name : {"bert-dense", "mpnet", "modernbert", "nomic-bert", "gemma", "qwen3"}) {
      all[name] = tfx::Embedder(tfx::load(data_path("retrieval") / name, {.placement = placement}))
                      .embed("The quick brown fox jumps over the lazy dog, and then over another one.");
    }
    const auto see = [&]<class Encoder>(std::type_identity<Encoder>, const char* model, const char* tower) {
      const Encoder encoder(tfx::load(data_path(model), {.context = 2048}), data_path(tower), {.placement = placement});
      all[tower] = *encoder.encode({90, 70, pixels}).insets.at(0).rows;
    };
    see(std::type_identity<tfx::Lfm2Vision>{}, "vision/model", "vision/mmproj.gguf");
    see(std::type_identity<tfx::Qwen35Vision>{}, "towers/qwen35", "towers/mmproj-qwen35.gguf");
    see(std::type_identity<tfx::SmolVlmVision>{}, "towers/smolvlm", "towers/mmproj-smolvlm.gguf");
    const fs::path audio = fs::path(TFX_AUDIO_MODELS) / "model";
    all["audio"] = *tfx::Lfm2Audio(tfx::load(audio), audio, {.placement = placement}).encode({sound}).insets.at(0).rows;
    return all;
  };
  const auto expected = results({});
  for (const auto& [name, values] : results({Cuda::open()})) {
    CAPTURE(name);
    CHECK(worst_error(values, expected.at(name), 1) < 1e-3 + 10 * Cuda::rounding);
  }

  const auto transcript = [&](const tfx::Placement& placement) {
    const fs::path folder = data_path("whisper/model");
    return tfx::Transcriber(tfx::load(folder, {.placement = placement}), folder, {.placement = placement})
        .transcribe({sound})
        .text();
  };
  CHECK(transcript({Cuda::open()}) == transcript({}));
}

TEST_CASE("The experimental kernels match scalar code - Cuda", "[quick]") {
  const std::set<std::string_view> changed{"input rounding", "stacks", "attention", "position axes", "Q4_K",
                                           "Q5_K",           "Q6_K",   "Q4_0",      "Q8_0",          "MXFP4"};
  for (const auto& [name, check] : kernel_checks()) {
    if (!changed.contains(name)) continue;
    Rig rig(*tfx::detail::supported_kernels()[0], experimental_gpu(), Cuda::rounding);
    rig.least_rounded_rows = 2;
    check(rig);
    CAPTURE(name);
    CHECK(rig.worst() <= 1);
  }
}

TEST_CASE("Models match their references with the experimental kernels - Cuda", "[quick]") {
  const tfx::Placement placement{experimental_gpu()};
  for (const std::string stem :
       {"models/gemma2", "models/qwen3next", "quants/llama-Q4_K_M", "quants/llama-Q8_0", "current/gpt-oss-QMXFP4"}) {
    const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.placement = placement});
    for (const size_t chunk : {512U, 3U, 1U}) {
      CAPTURE(stem, chunk);
      CHECK(Reference(stem).error(model, chunk) < (stem.starts_with("models") ? 1e-2 : 5e-2));
    }
  }
  const tfx::Conformance result = tfx::check_conformance<tfx::Gemma2>(
      {.keys = {{"context_length", 70}}, .options = {.threads = 1, .placement = placement}});
  INFO(result.report());
  CHECK(result.passed());
}

// The context ends in the second and in the fourth tile, so that decoding merges splits.
TEST_CASE("The experimental kernels decode wide matrices deep in a context - Cuda", "[quick]") {
  const std::vector<tfx::Token> tokens = some_tokens(196, 101);
  const std::vector<float> expected = all_logits(wide_model("Q4_K", true), tokens);
  tfx::Session session(
      wide_model("Q4_K", false, {.quantized_cache = GENERATE(false, true), .placement = {experimental_gpu()}}));
  for (size_t done = 0; const size_t rows : {63U, 1U, 1U, 2U, 64U, 60U, 1U, 1U, 3U}) {
    const std::span<const float> logits = session.feed(std::span(tokens).subspan(done, rows));
    done += rows;
    CAPTURE(done);
    CHECK(worst_error(logits, std::span(expected).subspan((done - 1) * 101, 101), 1) < 5e-2);
  }
}
