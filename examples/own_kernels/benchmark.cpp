// Times the modifier and the kernel beside their built-in twins, on Qwen3-0.6B's heads at a depth of 1024.
//
// A case's time is that of its kernel alone, from the profile. The products around it are the same in both twins, and
// would only hide a difference.

#include <benchmark/benchmark.h>

#include <tfx/runtime/random_model.hpp>

#include "own_kernels/family.hpp"

namespace {

constexpr size_t depth = 1024;

template <class Mixer>
tfx::Model model_of() {
  using Layer = tfx::Block<tfx::RmsNorm, Mixer, tfx::GatedFfn<tfx::Silu>, tfx::Sequential>;
  return tfx::make_random_model<tfx::Family<"twin", Layer>>(
      {.keys = {{"block_count", 8},
                {"context_length", 2 * depth},
                {"embedding_length", 1024},
                {"feed_forward_length", 256},
                {"attention.head_count", 16},
                {"attention.head_count_kv", 8},
                {"attention.key_length", 128},
                {"attention.value_length", 128},
                {"rope.dimension_count", 128},
                {"ssm.time_step_rank", 16},
                {"ssm.group_count", 8},
                {"ssm.state_size", 128},
                {"ssm.inner_size", 16 * 128}},
       .means = {{"ssm_a.weight", -0.5F}, {"attn_slopes.weight", 0}},
       .format = tfx::Format::named("Q8_0")});
}

/// A sequence at the depth, and tokens to go on with.
struct Deep {
  explicit Deep(const tfx::Model& model) : engine(model), sequence(model), tokens(depth + 64) {
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<tfx::Token>(i * i % model.info().vocabulary);
    engine.step({&sequence, std::span(tokens).first(depth), {}, 0});
    sequence.checkpoint();
  }

  tfx::Engine engine;
  tfx::Sequence sequence;
  std::vector<tfx::Token> tokens;
};

template <class Mixer>
Deep& deep_with() {
  static Deep deep(model_of<Mixer>());
  return deep;
}

/// Reports the time of the kernels whose names contain `kernel`, summed over the layers.
template <class Mixer>
void time_kernel(benchmark::State& state, std::string_view kernel, size_t rows) {
  auto& [engine, sequence, tokens] = deep_with<Mixer>();
  for ([[maybe_unused]] auto iteration : state) {
    tfx::Profile profile;
    engine.step({&sequence, std::span(tokens).last(rows), {}, 0}, {.profile = &profile});
    double seconds = 0;
    for (const auto& [name, operation] : profile.operations)
      seconds += name.find(kernel) != std::string::npos ? operation.time.count() : 0;
    state.SetIterationTime(seconds);
    if (seconds == 0 || sequence.rewind(depth) != depth) return state.SkipWithError("the step cannot be timed again");
  }
}

template <class Own, class Builtin>
void add_twins(std::string_view name, std::string_view kernel) {
  for (const auto& [phase, rows] : {std::pair("prefill", size_t{64}), std::pair("decode", size_t{1})}) {
    for (const auto& [twin, time] :
         {std::pair("own", &time_kernel<Own>), std::pair("builtin", &time_kernel<Builtin>)}) {
      // Google Benchmark 1.7 takes only a C string, and owns what it allocates here.
      // NOLINTNEXTLINE(readability-redundant-string-cstr,clang-analyzer-cplusplus.NewDeleteLeaks)
      benchmark::RegisterBenchmark(fmt::format("{}/{}/{}", name, phase, twin).c_str(), time, kernel, rows)
          ->UseManualTime()
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  add_twins<own::Attention, tfx::Attention<tfx::Rope<tfx::Halves>, tfx::QkNorm<tfx::RmsNorm>>>("attention", "Attend");
  add_twins<own::Recurrence, tfx::GatedDeltaNet<tfx::RmsNorm>>("recurrence", "DeltaRule");
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
