#include <random>

#include "support/common.hpp"

using namespace test;
using tfx::Format;

TEST_CASE("Every format dequantises exactly") {
  const tfx::Checkpoint blocks = tfx::open_checkpoint(data_path("quants/blocks.gguf"));
  REQUIRE(blocks.tensors.size() == 2 * Format::all().size());
  for (const Format format : Format::all()) {
    const std::string name(format.name());
    CAPTURE(name);
    CHECK(blocks.tensors.at(name).format() == format);
    CHECK((blocks.tensors.at(name).values() == blocks.tensors.at(name + ".expected").values()));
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
  check_fails(tfx::ErrorCode::unsupported, {"Q9", "Q4_K"}, [] { Format::named("Q9"); });
  check_fails(tfx::ErrorCode::unsupported, {"IQ4_XS"},
              [] { tfx::load(data_path("hf/llama"), {.quantize = Format::named("IQ4_XS")}); });
}
