#include <random>
#include <tfx/backend/cpu/pack.hpp>

#include "support/kernel_rig.hpp"
#include "support/own_layouts.hpp"

using namespace test;
using tfx::Format;

TEST_CASE("Every format dequantises exactly") {
  const tfx::Checkpoint blocks = reference_blocks();
  REQUIRE(blocks.tensors.size() == 2 * Format::all().size());
  for (const Format format : Format::all()) {
    const std::string name(format.name());
    CAPTURE(name);
    CHECK(blocks.tensors.at(name).format() == format);
    CHECK((blocks.tensors.at(name).values() == blocks.tensors.at(name + ".expected").values()));
  }
  // This file has blocks of its own for two of those formats.
  const tfx::Checkpoint current = tfx::open_checkpoint(data_path("current/blocks.gguf"));
  for (const std::string name : {"IQ2_XXS", "F8_E4M3"}) {
    CHECK((current.tensors.at(name).values() == current.tensors.at(name + ".expected").values()));
  }
}

TEST_CASE("A format with its own layout runs as its values do in floats, for any threads and batch size") {
  const std::string format = GENERATE("IQ2_XXS", "F8_E4M3");
  const std::string stem = "quants/llama-Q8_0";
  const std::vector<tfx::Token> tokens = Reference(stem).tokens;
  for (const std::string& simd : tfx::simd_targets()) {
    CAPTURE(format, simd);
    const auto load = [&](bool as_floats, bool repack) {
      return load_with_format(stem, "blk.#.ffn_down", format, as_floats, {.simd = simd, .repack = repack});
    };
    const tfx::Model model = load(false, true);
    const std::vector<float> logits = all_logits(model, tokens, 512, 1);
    // Integer products round their inputs, which every quantised reference model is allowed this much for.
    CHECK(worst_error(logits, all_logits(load(true, true), tokens), tokens.size()) <= (format == "F8_E4M3" ? 0 : 5e-2));
    CHECK((all_logits(model, tokens, 1, 3) == logits));
    CHECK((all_logits(model, tokens, 7, 2) == logits));
    CHECK((all_logits(load(false, false), tokens) == logits));
  }
}

TEST_CASE("Every format takes at most 1.1 times its stored size") {
  for (const Format format : Format::all()) {
    for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
      CAPTURE(format.name(), kernels->target);
      CHECK(10 * tfx::detail::packed_bytes(kernels->lanes, {format, 1024, 256}) <= format.row_bytes(1024) * 256 * 11);
    }
  }
}

TEST_CASE("The logits of low-bit and scaled models do not depend on threads, batch size or repacking") {
  const std::string name = GENERATE("llama-QIQ-mix.gguf", "llama-QLOW-mix.gguf", "hf/qwen3-QNVFP4", "qwen3-QFP8");
  const std::vector<tfx::Token> tokens = Reference("current/qwen3-QFP8").tokens;
  for (const std::string& simd : tfx::simd_targets()) {
    CAPTURE(name, simd);
    const tfx::Model model = tfx::load(data_path("current/" + name), {.simd = simd});
    const std::vector<float> logits = all_logits(model, tokens, 512, 1);
    CHECK((all_logits(model, tokens, 1, 3) == logits));
    CHECK((all_logits(model, tokens, 7, 2) == logits));
    CHECK((all_logits(tfx::load(data_path("current/" + name), {.simd = simd, .repack = false}), tokens) == logits));
  }
}

TEST_CASE("The NaN of F8_E4M3 reaches its row's result, and no other") {
  constexpr std::array<uint8_t, 4> codes{0x7F, 0xFF, 0x7E, 0xFE};
  const tfx::Tensor weights(Format::named("F8_E4M3"), {1, codes.size()},
                            {std::shared_ptr<void>(), reinterpret_cast<const std::byte*>(codes.data())});
  const auto check = [](std::span<const float> values) {
    CHECK((std::isnan(values[0]) && std::isnan(values[1]) && values[2] == 448 && values[3] == -448));
  };
  check(weights.values());
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    CAPTURE(kernels->target);
    Rig rig(*kernels);
    const Rows one = rig.rows(1, 1), out = rig.rows(1, codes.size());
    one[0][0] = 1;
    rig.ops().project(one, {rig.matrix({weights})}, out);
    check(out[0]);
  }
}

TEST_CASE("Halves round to nearest even") {
  using tfx::detail::Half;
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const auto low = static_cast<float>(Half{bits}), high = static_cast<float>(Half{static_cast<uint16_t>(bits + 1)});
    const float middle = (low + high) / 2;
    if (Half::from(low).bits != bits || Half::from(middle).bits != bits + bits % 2 ||
        Half::from(std::nextafter(middle, high)).bits != bits + 1) {
      FAIL("wrong near " << low);
    }
  }
  CHECK(Half::from(-65520).bits == 0xFC00);
  CHECK(std::isnan(static_cast<float>(Half::from(NAN))));
}

TEST_CASE("Quantising is as accurate as llama.cpp's") {
  // The RMS error of ggml_quantize_chunk on standard normal values.
  const auto [name, limit] = GENERATE(table<const char*, double>(
      {{"Q8_0", 0.00536}, {"Q4_0", 0.086}, {"Q5_0", 0.0428}, {"Q4_K", 0.0714}, {"Q5_K", 0.0361}, {"Q6_K", 0.0177}}));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<float> normal;
  std::vector<float> values(size_t{256} * 1024);
  for (float& value : values) value = normal(random);
  CAPTURE(name);
  CHECK(worst_error(tfx::Tensor::from(values, {256, 1024}, Format::named(name)).values(), values, 1) < 1.01 * limit);
}

TEST_CASE("Quantising keeps zero, constant and lopsided blocks") {
  for (const Format format : Format::all()) {
    if (!format.can_encode()) continue;
    CAPTURE(format.name());
    std::vector<float> values(256);
    CHECK((tfx::Tensor::from(values, {256}, format).values() == values));
    for (const float constant : {0.5F, -3.0F}) {
      std::ranges::fill(values, constant);
      CHECK(worst_error(tfx::Tensor::from(values, {256}, format).values(), values, 1) < 0.01);
      values[7] = 2 * constant;
      CHECK(worst_error(tfx::Tensor::from(values, {256}, format).values(), values, 1) < 0.08);
    }
  }
}

TEST_CASE("Formats are named") {
  CHECK(Format::named("q4_k").row_bytes(512) == 288);
  check_fails(tfx::ErrorCode::unsupported, {"Q9", "Q4_K", "docs/formats.md"}, [] { Format::named("Q9"); });
  check_fails(tfx::ErrorCode::unsupported, {"IQ4_XS"},
              [] { tfx::load(data_path("hf/llama"), {.quantize = Format::named("IQ4_XS")}); });
}
