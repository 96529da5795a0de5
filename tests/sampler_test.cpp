#include <random>
#include <tfx/text/sampling/softmax_weights.hpp>

#include "support/common.hpp"

using namespace test;
using tfx::Sampler;
using tfx::Sampling;

namespace {

/// Sampling from probabilities of 0.1, 0.4, 0.2 and 0.3 must give tokens in proportion to `weights`.
void check_distribution(const std::function<void(Sampling&)>& configure, std::array<double, 4> weights) {
  constexpr int draws = 40'000;
  Sampling settings{.top_k = 0, .top_p = 1, .min_p = 0, .temperature = 1, .seed = 1};
  configure(settings);
  Sampler sampler(settings);
  const std::array logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  std::array<double, 4> counts{};
  for (int i = 0; i < draws; ++i) ++counts.at(static_cast<size_t>(sampler.sample(logits, std::array{3, 1, 1, 2})));
  for (size_t i = 0; i < 4; ++i) {
    const double p = weights[i] / std::accumulate(weights.begin(), weights.end(), 0.0);
    CHECK(std::abs(counts[i] - draws * p) <= 4 * std::sqrt(draws * p * (1 - p)));
  }
}

/// Top-p, min-p and the draw as they are defined, with a full sort and no estimate. `share` is the random number.
tfx::Token sample_plainly(std::span<const float> logits, float top_p, float min_p, double share) {
  std::vector<tfx::Token> tokens;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] > -HUGE_VALF) tokens.push_back(static_cast<tfx::Token>(i));
  }
  const auto logit = [&](tfx::Token token) { return logits[static_cast<size_t>(token)]; };
  const float best = logit(std::ranges::max(tokens, {}, logit));
  const auto weight = [&](tfx::Token token) { return std::exp(logit(token) - best); };
  const auto total = [&] {
    return std::accumulate(tokens.begin(), tokens.end(), 0.0,
                           [&](double sum, auto token) { return sum + weight(token); });
  };
  if (top_p < 1) {
    const double wanted = top_p * total();
    std::ranges::sort(tokens, {}, [&](tfx::Token token) { return std::pair(-logit(token), token); });
    size_t kept = 0;
    for (double sum = 0; sum < wanted; ++kept) sum += weight(tokens[kept]);
    tokens.resize(kept);
  }
  std::erase_if(tokens, [&](tfx::Token token) { return logit(token) < best + std::log(min_p); });
  double rest = share * total();
  return *std::ranges::find_if(tokens, [&](tfx::Token token) { return (rest -= weight(token)) < 0; });
}

/// The first number of SplitMix64, between 0 and 1.
double first_draw(uint64_t seed) {
  seed += 0x9E3779B97F4A7C15U;
  seed = (seed ^ (seed >> 30)) * 0xBF58476D1CE4E5B9U;
  seed = (seed ^ (seed >> 27)) * 0x94D049BB133111EBU;
  return std::ldexp(static_cast<double>((seed ^ (seed >> 31)) >> 11), -53);
}

}  // namespace

TEST_CASE("Each sampling setting shapes the distribution as defined") {
  check_distribution([](Sampling&) {}, {1, 4, 2, 3});
  check_distribution([](Sampling& s) { s.temperature = 0; }, {0, 1, 0, 0});
  check_distribution([](Sampling& s) { s.temperature = 0.5F; }, {1, 16, 4, 9});
  check_distribution([](Sampling& s) { s.top_k = 2; }, {0, 4, 0, 3});
  check_distribution([](Sampling& s) { s.top_p = 0.75F; }, {0, 4, 2, 3});
  check_distribution([](Sampling& s) { s.top_p = 0; }, {0, 1, 0, 0});
  check_distribution([](Sampling& s) { s.min_p = 0.6F; }, {0, 4, 0, 3});
  check_distribution([](Sampling& s) { s.repeat_penalty = 2; }, {0.1, 0.16, 0.04, 0.09});
  check_distribution([](Sampling& s) { s.frequency_penalty = std::log(4.0F); }, {1, 0.25, 0.5, 0.75});
  check_distribution([](Sampling& s) { s.presence_penalty = std::log(4.0F), s.penalty_window = 3; }, {1, 1, 0.5, 3});
}

TEST_CASE("A seed fixes the tokens, and top-k holds on a large vocabulary") {
  std::vector<float> logits(50'000);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = static_cast<float>(i * 7919 % logits.size()) / 1000;
  const auto draw = [&](uint64_t seed) {
    Sampler sampler({.seed = seed});
    std::vector<tfx::Token> tokens(50);
    for (tfx::Token& token : tokens) token = sampler.sample(logits);
    return tokens;
  };
  CHECK(draw(1) == draw(1));
  CHECK(draw(1) != draw(2));
  for (const tfx::Token token : draw(3)) CHECK(logits[static_cast<size_t>(token)] > 49.9595F);
}

TEST_CASE("Without top-k, a large vocabulary gives the tokens of the plain definition") {
  const float top_p = GENERATE(0.9F, 1.0F), min_p = GENERATE(0.0F, 0.05F);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<float> normal;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    std::vector<float> logits(5003);
    for (float& logit : logits) logit = normal(random) * static_cast<float>(1 + seed % 3);
    if (seed % 2 == 1) {
      for (float& logit : logits) logit = std::round(logit);  // This makes ties, and zeros of both signs.
    }
    logits[seed] = NAN;
    logits[5002 - seed] = -HUGE_VALF;
    Sampler sampler({.top_k = 0, .top_p = top_p, .min_p = min_p, .temperature = 1, .seed = seed});
    CHECK(sampler.sample(logits) == sample_plainly(logits, top_p, min_p, first_draw(seed)));
  }
}

TEST_CASE("A quantile at the very edge of a token is not left to an estimate") {
  std::vector<tfx::Candidates::Entry> entries(1000);
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = {static_cast<tfx::Token>(i), static_cast<float>(i % 7) / 3};
  const tfx::detail::SoftmaxWeights weights(entries);
  double sum = 0;
  for (size_t i = 0; i + 1 < entries.size(); ++i) {
    sum += weights.of(entries[i]);
    if (i % 37 != 0) continue;
    CHECK(weights.find_quantile(sum / weights.total() - 1e-12) == &entries[i]);
    CHECK(weights.find_quantile(sum / weights.total() + 1e-12) == &entries[i + 1]);
  }
}

TEST_CASE("A sampler refuses nonsense") {
  using tfx::ErrorCode;
  check_fails(ErrorCode::invalid_argument, {"temperature"}, [] { Sampler sampler({.temperature = -1}); });
  check_fails(ErrorCode::invalid_argument, {"top-p"}, [] { Sampler sampler({.top_p = NAN}); });
  check_fails(ErrorCode::invalid_argument, {"no token"}, [] { Sampler().sample(std::array{NAN, -HUGE_VALF}); });
  CHECK(Sampler().sample(std::array{NAN, 0.0F, -HUGE_VALF}) == 1);
}

TEST_CASE("Stages compose in the order given, a user's among them") {
  namespace stage = tfx::stage;
  const tfx::SamplingStage not_the_last = [](tfx::Candidates& candidates) {
    candidates.drop_if([&](const auto& entry) { return entry.token == candidates.history().back(); });
  };
  const auto only = [](const std::vector<tfx::SamplingStage>& stages) {
    return [=](Sampling& s) { s.stages = stages; };
  };
  check_distribution(only({stage::bias({{0, std::log(5.0F)}, {3, -HUGE_VALF}})}), {5, 4, 2, 0});
  check_distribution(only({stage::top_k(3), not_the_last}), {0, 4, 0, 3});
  check_distribution(only({not_the_last, stage::top_k(3)}), {1, 4, 0, 3});
  check_distribution(only({stage::temperature(0.5F), stage::min_p(0.3F)}), {0, 16, 0, 9});
  check_distribution(only({stage::min_p(0.3F), stage::temperature(0.5F)}), {0, 16, 4, 9});
  check_distribution(only({stage::top_k(2), stage::bias({{3, std::log(4.0F)}, {0, 9}})}), {0, 4, 0, 12});
}

TEST_CASE("A mask acts before top-k") {
  std::vector<float> logits(200);
  std::iota(logits.begin(), logits.end(), 0.0F);
  const std::array<uint64_t, 2> mask{0b110, 1};
  CHECK(Sampler(Sampling::greedy()).sample(logits, {}, mask) == 64);
  CHECK(Sampler(Sampling::only({})).sample(logits, {}, mask) == 64);
}

TEST_CASE("Log-probabilities are the model's own") {
  const Reference reference("models/qwen2");
  const auto last = std::span(reference.logits).last(304);
  double total = 0;
  for (const float logit : last) total += std::exp(logit);
  tfx::Session session(tfx::load(data_path("models/qwen2.gguf")));
  const Sampling biased{.stages = {tfx::stage::bias({{70, 99}})}};
  tfx::Generation generation(session, reference.tokens, {.max_tokens = 1, .sampling = biased, .logprobs = 3});
  generation.text();
  const auto& [chosen, best] = generation.logprobs().at(0);
  CHECK(chosen.token == 70);
  CHECK(best.at(0).token == std::ranges::max_element(last) - last.begin());
  for (const auto& [token, logprob] : {chosen, best.at(0), best.at(2)}) {
    CHECK(std::abs(logprob - (last[static_cast<size_t>(token)] - std::log(total))) < 2e-2);
  }
}
