// Picking the best logits where the head is.

#include <tfx/backend/operations/shortlist.hpp>

#include "support/devices.hpp"
#include "support/kernel_rig.hpp"

using namespace test;

DEVICE_TEST_CASE("A shortlist has the best logits in the order of their tokens", "[quick]") {
  Rig rig(*tfx::detail::supported_kernels()[0], TestType::open());
  const auto [width, length] =
      GENERATE(table<size_t, size_t>({{1, 1}, {300, 256}, {4095, 40}, {9001, 1}, {9001, 200}}));
  const Rows logits = rig.rows(2, width), out = rig.rows(2, 2 * length);
  for (float& logit : logits[1]) logit = logit > 2 ? std::nanf("") : std::round(logit);  // It has ties, and both zeros.
  rig.ops().run(tfx::op::Shortlist{logits, out});
  for (size_t row = 0; row < 2; ++row) {
    const auto logit_of = [&](size_t token) {
      return std::isnan(logits[row][token]) ? -HUGE_VALF : logits[row][token];
    };
    std::vector<size_t> tokens(width);
    std::iota(tokens.begin(), tokens.end(), 0);
    std::ranges::stable_sort(tokens, std::greater{}, logit_of);
    tokens.resize(length);
    std::ranges::sort(tokens);
    std::vector<float> expected;
    expected.reserve(2 * length);
    for (const size_t token : tokens) expected.push_back(logit_of(token));
    for (const size_t token : tokens) expected.push_back(static_cast<float>(token));
    CAPTURE(width, length, row);
    CHECK(std::ranges::equal(out[row], expected));
  }
}

TEST_CASE("A generation takes shortlists where its sampling allows, and writes the same text") {
  const auto mock = std::make_shared<MockAccelerator>();
  const auto load = [&](bool picks) {
    mock->picks_logits = picks;
    return tfx::load(data_path("models/qwen3.gguf"), {.placement = {tfx::Device(mock)}});
  };
  const tfx::Model whole = load(false), picking = load(true);
  const std::vector<std::pair<tfx::GenerateOptions, bool>> cases{
      {{.sampling = tfx::Sampling::greedy()}, true},
      {{.sampling = {.temperature = 3, .seed = 5}}, true},
      {{.sampling = {.top_k = 0, .seed = 5}}, false},
      {{.sampling = {.repeat_penalty = 2, .seed = 5}}, false},
      {{.sampling = {.stages = {tfx::stage::bias({{9, 20}})}, .seed = 5}}, false},
      {{.sampling = {.seed = 5}, .logprobs = 2}, false}};
  for (auto [options, takes_them] : cases) {
    options.max_tokens = 20;
    mock->traffic = {};
    tfx::Session first(whole), second(picking);
    CHECK(tfx::generate(first, "Once", options).text() == tfx::generate(second, "Once", options).text());
    CHECK(std::ranges::equal(first.tokens(), second.tokens()));
    CHECK(mock->traffic.kernels.contains("op::Shortlist") == takes_them);
  }

  tfx::Sequence sequence(whole);
  check_fails(tfx::ErrorCode::invalid_argument, {"shortlist of 257"},
              [&] { tfx::Engine(whole).step({&sequence, std::array{1}}, {.shortlist = 257}); });
}
