// Modifiers and kernels inside whole models: the built-in ones, and those of examples/own_kernels.

#include <tfx/backend/cpu/export.hpp>
#include <tfx/backend/cpu/turn_table.hpp>
#include <tfx/family/gpt_oss.hpp>
#include <tfx/runtime/conformance.hpp>

#include "own_kernels/family.hpp"
#include "support/allocations.hpp"
#include "support/devices.hpp"
#include "support/kernel_checks.hpp"

using namespace test;

namespace {

/// Gives odd/llama what fixtures/make_modifiers.py gave it.
struct ModifierWeights {
  static void prepare(tfx::Checkpoint& checkpoint) {
    checkpoint.metadata.set(checkpoint.key("context_length"), 256);
    checkpoint.metadata.set(checkpoint.key("attention.chunk_size"), 70);
    checkpoint.metadata.set(checkpoint.key("rope.dimension_sections"), std::vector<int64_t>{3, 2, 2, 0});
  }
};

template <tfx::Name name>
struct PerHead {
  static void prepare(tfx::Checkpoint& checkpoint) {
    const std::vector<float> values = read_floats(data_path(fmt::format("modifiers/{}.f32", std::string_view(name))));
    for (const int layer : {0, 1}) {
      checkpoint.tensors[fmt::format("blk.{}.attn_{}.weight", layer, std::string_view(name))] =
          tfx::Tensor::from(values, {values.size()});
    }
  }
};

template <class... Options>
using LlamaWith = tfx::Family<"llama",
                              tfx::Block<tfx::RmsNorm, tfx::Attention<tfx::Rope<tfx::Adjacent>, Options...>,
                                         tfx::GatedFfn<tfx::Silu>, tfx::Sequential>,
                              tfx::HuggingFace<tfx::LlamaMapping, "llama">, ModifierWeights>;
using OwnLlama = tfx::Extend<LlamaWith<own::SinkAndBias>, PerHead<"sinks">, PerHead<"slopes">>;
using OwnQwen3Next = tfx::Replace<tfx::Qwen3Next, tfx::GatedDeltaNet<tfx::RmsNorm>, own::Recurrence>;

struct WrittenSwiglu {
  static float apply(float gate, float up) {
    gate = std::min(gate, 7.0F);
    return gate / (1 + std::exp(-1.702F * gate)) * (std::clamp(up, -7.0F, 7.0F) + 1);
  }
};

/// Checks a family against independent logits, on the CPU and on every placement.
template <class F>
void check_everywhere(const std::string& model, const std::string& stem, const tfx::Device& device, double bound) {
  const Reference reference(stem);
  auto all = in_turn(device, placements(device), stem.size());
  all["whole"] = {device};
  all["the CPU"] = {};
  for (const auto& [name, placement] : all) {
    const tfx::Model loaded = tfx::load<F>(data_path(model), {.placement = placement});
    for (const size_t chunk : {512U, 7U, 1U}) {
      CAPTURE(stem, name, chunk);
      CHECK(reference.error(loaded, chunk) < bound);
    }
  }
}

}  // namespace

DEVICE_TEST_CASE("Sinks, ALiBi and chunks give transformers' logits", "[quick]") {
  const tfx::Device device = TestType::open();
  const double bound = 1e-3 + 10 * TestType::rounding;
  using Builtin = tfx::Extend<LlamaWith<tfx::Alibi, tfx::Sinks>, PerHead<"sinks">>;
  check_everywhere<Builtin>("odd/llama", "modifiers/sinks_and_alibi", device, bound);
  check_everywhere<LlamaWith<tfx::Chunks>>("odd/llama", "modifiers/chunks", device, bound);
}

DEVICE_TEST_CASE("Rotary positions along several axes give transformers' logits", "[quick]") {
  const auto check = [&]<class Axes>(Axes, const std::string& stem) {
    using Family = tfx::Replace<LlamaWith<>, tfx::Rope<tfx::Adjacent>, tfx::MultiAxisRope<tfx::Adjacent, Axes>>;
    const Reference reference(stem);
    std::vector<std::array<int32_t, tfx::max_axes>> coordinates(reference.tokens.size());
    for (int32_t i = 0; auto& row : coordinates) row = {i / 30, i % 30 / 6, 7 * (i % 6), 0}, ++i;
    for (const tfx::Device& device : {tfx::Device(), TestType::open()}) {
      const tfx::Model model = tfx::load<Family>(data_path("odd/llama"), {.placement = {.device = device}});
      tfx::Engine engine(model);
      tfx::Sequence sequence(model);
      const Rows logits = engine.step({.sequence = &sequence,
                                       .tokens = reference.tokens,
                                       .outputs = coordinates.size(),
                                       .coordinates = coordinates});
      CAPTURE(stem, device.name());
      CHECK(worst_error({logits.data, logits.count * logits.width}, reference.logits, logits.count) <
            1e-3 + 10 * TestType::rounding);
    }
  };
  check(tfx::ContiguousAxes{}, "modifiers/contiguous_axes");
  check(tfx::InterleavedAxes{}, "modifiers/interleaved_axes");
}

DEVICE_TEST_CASE("A user's modifier and kernel give transformers' logits", "[quick]") {
  const tfx::Device device = TestType::open();
  check_everywhere<OwnLlama>("odd/llama", "modifiers/sinks_and_alibi", device, 1e-3 + 10 * TestType::rounding);
  check_everywhere<OwnQwen3Next>("models/qwen3next.gguf", "models/qwen3next", device, 3e-3 + 10 * TestType::rounding);
}

DEVICE_TEST_CASE("Expert biases and activations of gate and up give gpt-oss's logits", "[quick]") {
  const tfx::Device device = TestType::open();
  const double bound = 3e-3 + 10 * TestType::rounding;
  check_everywhere<tfx::GptOss>("current/gpt-oss.gguf", "current/gpt-oss", device, bound);
  check_everywhere<tfx::Replace<tfx::GptOss, tfx::ClampedSwiglu, WrittenSwiglu>>("current/gpt-oss.gguf",
                                                                                 "current/gpt-oss", device, bound);
}

TEST_CASE("A user's kernel matches scalar code on every SIMD target") {
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    Rig rig(*kernels);
    check_delta_rule<own::DeltaRule>(rig);
    CAPTURE(kernels->target);
    CHECK(rig.worst() <= 1);
  }
}

TEST_CASE("A kernel runs its best form that is no better than the engine's target") {
  const tfx::detail::Kernels& kernels = *tfx::detail::supported_kernels()[0];
  tfx::detail::TurnTable turns;
  const auto form_for = [&](int64_t engine) {
    tfx::Cpu cpu(kernels, engine, turns, std::make_shared<tfx::ThreadPool>(1));
    int64_t ran = 0;
    const auto form = [&](int64_t target) {
      return tfx::detail::target_form(target, [&ran, target](int /*kernel*/, tfx::Cpu& /*cpu*/) { ran += target; });
    };
    tfx::detail::run_best_form(0, cpu, form(4), form(64), form(16), form(64));
    return ran;
  };
  CHECK(form_for(1) == 4);
  CHECK(form_for(16) == 16);
  CHECK(form_for(32) == 64);
  CHECK(form_for(128) == 64);
}

DEVICE_TEST_CASE("A family with its own kernels conforms on every placement", "") {
  const tfx::Device device = TestType::open();
  auto all = in_turn(device, placements(device));
  all["the CPU"] = {};
  for (const auto& [name, placement] : all) {
    tfx::RandomModel recipe;
    if (!is_thorough(device)) recipe.keys = {{"context_length", 70}};
    recipe.options = {.threads = 2, .placement = placement};
    const tfx::Conformance result = tfx::check_conformance<own::Hybrid>(recipe);
    INFO(name << "\n" << result.report());
    CHECK(result.passed());
  }
}

TEST_CASE("Own kernels ignore threads and batches, allocate nothing in decoding, and are in the profile") {
  const tfx::Model model = tfx::make_random_model<own::Hybrid>({.keys = {{"context_length", 1024}}});
  std::vector<tfx::Token> tokens(600);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<tfx::Token>(i * i % 101);
  CHECK(all_logits(model, tokens, 600, 1) == all_logits(model, tokens, 7, 3));

  tfx::Engine engine(model);
  tfx::Sequence sequence(model);
  tfx::Profile profile;
  engine.step({&sequence, std::span(tokens).first(70)}, {.profile = &profile});
  CHECK(profile.operations.at("own::DeltaRule").time.count() > 0);
  CHECK(profile.operations.at("op::Attend<own::SinkAndBias>").time.count() > 0);

  engine.step({&sequence, std::span(tokens).first(1)});
  const size_t before = allocations();
  for (size_t i = 0; i < 100; ++i) engine.step({&sequence, std::span(tokens).subspan(i, 1)});
  const size_t added = allocations() - before;
  CHECK(added == 0);
}

TEST_CASE("Own kernels run on a device that has their forms, and else on the host with their state") {
  for (const bool has_forms : {true, false}) {
    const auto mock = std::make_shared<MockAccelerator>();
    if (!has_forms) mock->missing_forms = {"own::DeltaRule", "op::Attend<own::SinkAndBias>"};
    const tfx::LoadOptions options{.placement = {.device = tfx::Device(mock)}};
    CHECK(Reference("models/qwen3next").error(tfx::load<OwnQwen3Next>(data_path("models/qwen3next.gguf"), options), 7) <
          3e-3);
    CHECK(Reference("modifiers/sinks_and_alibi").error(tfx::load<OwnLlama>(data_path("odd/llama"), options), 7) < 1e-3);
    CHECK(mock->traffic.kernels.contains("own::DeltaRule") == has_forms);
    CHECK(mock->traffic.kernels.contains("op::Attend<own::SinkAndBias>") == has_forms);
  }
}

TEST_CASE("Attention refuses caches that do not fit its rows") {
  Rig rig(*tfx::detail::supported_kernels()[0]);
  const tfx::AttentionShape shape{.heads = 1, .kv_heads = 1, .key_size = 8, .value_size = 8};
  tfx::KvCache empty(shape), wider({.heads = 1, .kv_heads = 1, .key_size = 40, .value_size = 8});
  const Rows x = rig.rows(2, 8), out = rig.rows(2, 8);
  const tfx::Segment later{0, 2, 5};
  const auto fails = [&](std::string_view words, std::vector<tfx::KvCache*> caches, Rows keys) {
    check_fails(tfx::ErrorCode::invalid_argument, {words},
                [&] { rig.ops().attend({shape, {&later, 1}, caches, x, keys, keys, out}); });
  };
  fails("lacks positions", {&empty}, {});
  fails("another shape", {&wider}, x);
  fails("whole sequence", {}, x);
  fails("needs one cache", {}, {});
}
