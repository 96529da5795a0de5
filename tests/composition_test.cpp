#include <tfx/runtime/conformance.hpp>

#include "custom/moving_average.hpp"
#include "custom/policies.hpp"
#include "support/common.hpp"

using namespace test;
using namespace tfx;

namespace {

struct PlainSilu {
  static float apply(float x) { return x / (1 + std::exp(-x)); }
};

/// A built-in policy with its fused forms hidden, as a user's would be.
template <class P>
class Unfused {
 public:
  template <class... Site>
  explicit Unfused(const Loader& loader, const Site&... site) : policy_(loader, site...) {}

  void forward(Step& step, Rows x) const { policy_.forward(step, x); }
  void forward(Step& step, Rows in, Rows out) const { policy_.forward(step, in, out); }

 private:
  P policy_;
};

/// Forgets its state between steps.
struct Forgetful : MovingAverage {
  using MovingAverage::MovingAverage;
  void forward(Step& step, Rows in, Rows out, States<State> states) const {
    for (State* state : states) *state = make_state();
    MovingAverage::forward(step, in, out, states);
  }
};

void check_passes(const Conformance& result) {
  INFO(result.report());
  CHECK(result.checks.size() == 20);
  CHECK(result.passed());
}

}  // namespace

TEST_CASE("Every built-in family conforms") {
  // The library's own instantiations, which saves compiling each family again.
  for (const detail::Variant& variant : detail::builtin_variants()) {
    // These need keys of their own, so the reference test checks them on their files.
    if (fs::exists(data_path(fmt::format("current/{}.gguf", variant.name)))) continue;
    if (variant.name == "eagle3") continue;  // It runs only beside a target, as in predictor_test.cpp.
    for (const size_t offset : {0U, 1U}) {
      const Conformance result = check_conformance(Model(detail::generate_model(variant, {.choice_offset = offset})));
      INFO(variant.name << "\n" << result.report());
      CHECK(result.passed());
    }
  }
}

TEST_CASE("Users' policies of every kind conform, and a faulty one does not") {
  using Layer = Block<TanhNorm, OneOf<When<InLayers<0>, MovingAverage>, Attention<Sinusoidal, QkNorm<TanhNorm>>>,
                      OneOf<Moe<BestOfEachGroup, Relu2>, Bilinear>, Sequential>;
  check_passes(check_conformance<Family<"custom", Layer, InputPosition<Sinusoidal>>>());
  check_passes(check_conformance<Replace<Averaging, Sequential, PostNorm>>());
  CHECK_FALSE(check_conformance<Replace<Averaging, MovingAverage, Forgetful>>().passed());
}

TEST_CASE("Unfused policies give the reference logits") {
  using Plain = Replace<Replace<Qwen3, Silu, PlainSilu>, GatedFfn<PlainSilu>, Unfused<GatedFfn<PlainSilu>>>;
  using Mine =
      Replace<Replace<Plain, RmsNorm, Unfused<RmsNorm>, InLayers<0>>, Rope<Halves>, Unfused<Rope<Halves>>, InLayers<1>>;
  CHECK(Reference("models/qwen3").error(load<Mine>(data_path("models/qwen3.gguf")), 7) < 1e-2);
}

TEST_CASE("Replace reaches the chosen layers only, and keeps an alternative's condition") {
  static_assert(std::same_as<Replace<Attention<Rope<Halves>, QkNorm<RmsNorm>>, Halves, Adjacent>,
                             Attention<Rope<Adjacent>, QkNorm<RmsNorm>>>);
  static_assert(std::same_as<Replace<OneOf<ShortConv, None>, ShortConv, MovingAverage>,
                             OneOf<When<ShortConv, MovingAverage>, None>>);
  const Model model = load<Replace<Qwen2, Silu, Relu2, InLayers<1>>>(data_path("models/qwen2.gguf"));
  CHECK(
      model.info().layers ==
      std::vector<std::string>{"Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>, GatedFfn<Silu>, Sequential>",
                               "Block<RmsNorm, Attention<Rope<Halves>, SlidingWindow>, GatedFfn<Relu2>, Sequential>"});
  CHECK(Reference("models/qwen2").error(model) > 0.1);
}

TEST_CASE("A list runs its own families, and the later of two wins") {
  using Mine = With<Families<Qwen2>, Replace<Qwen2, Silu, Relu2, InLayers<1>>>;
  CHECK(inspect<Mine>(data_path("models/qwen2.gguf")).layers[1].find("Relu2") != std::string::npos);
  check_fails(ErrorCode::unsupported, {"llama", "qwen2"}, [] { load<Mine>(data_path("models/llama.gguf")); });
}

TEST_CASE("An observer sees each layer's hidden states, experts and attention") {
  const Reference reference("models/smallthinker");
  std::map<std::string, size_t> counts;
  const Observer observer{
      [&](const Intermediate& seen) {
        ++counts[std::string(seen.name)];
        if (seen.name == "hidden") CHECK((seen.values.count == 40 && seen.values.width == 64));
        if (seen.name == "experts") CHECK((seen.values[39][0] != seen.values[39][1] && seen.values[39][0] < 4));
        if (!seen.name.ends_with("_weights")) return;
        const std::span<float> weights = seen.values[1];
        CHECK(std::abs(std::accumulate(weights.begin(), weights.end(), 0.0) - 1) < 1e-5);
        if (seen.name == "expert_weights" || seen.segments[0].position != 39) return;
        CHECK(std::ranges::count(weights, 0.0F) == (*seen.layer % 4 == 0 ? 0 : 32));  // a window of 8
      },
      true};
  Session session(load(data_path("models/smallthinker.gguf")), {.observer = &observer});
  CHECK(worst_error(session.feed(reference.tokens), std::span(reference.logits).last(304), 1) < 1e-2);
  CHECK(counts ==
        std::map<std::string, size_t>{
            {"embedding", 1}, {"hidden", 5}, {"experts", 5}, {"expert_weights", 5}, {"attention_weights", 200}});
}
