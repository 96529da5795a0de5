#pragma once

// Policies as Google Benchmark cases, on generated weights. Link `benchmark::benchmark` to use this header.

#include <benchmark/benchmark.h>

#include "tfx/runtime/ceilings.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/random_model.hpp"

namespace tfx {

struct BenchmarkShape {
  /// The sizes, as in `RandomModel::keys`. Give `block_count` enough layers to outgrow the CPU's cache, as a model
  /// does.
  std::map<std::string, double, std::less<>> keys{};
  Format format = Format::named("Q4_K");
  std::vector<size_t> rows{1, 256};  ///< tokens in a step; each is a case
  size_t depth = 0;                  ///< tokens already in the sequence
  size_t threads = 0;
  std::string label{};  ///< goes before the policy's name
};

namespace detail {

/// Fills the slot that is not being measured.
struct PassThrough {
  struct State {};
  explicit PassThrough(const Loader& /*loader*/) {}
  static State make_state() { return {}; }
  static bool rewind(State& /*state*/, size_t /*position*/) { return true; }
  static void forward(Step& step, Rows in, Rows out, States<State> /*states*/ = {}) { step.ops().copy(in, out); }
};

/// The least block that runs `P`.
template <class P>
auto block_around() {
  if constexpr (mp::mp_similar<P, Block<None, None, None, None>>::value || mp::mp_similar<P, Branches<>>::value) {
    return P{};
  } else if constexpr (MixerPolicy<P>) {
    return Block<RmsNorm, P, PassThrough, Sequential>{};
  } else if constexpr (NormPolicy<P>) {
    return Block<P, PassThrough, PassThrough, Sequential>{};
  } else if constexpr (FfnPolicy<P>) {
    return Block<RmsNorm, PassThrough, P, Sequential>{};
  } else if constexpr (PositionPolicy<P>) {
    return block_around<Attention<P>>();
  } else if constexpr (ActivationPolicy<P>) {
    return block_around<GatedFfn<P>>();
  } else if constexpr (RouterPolicy<P>) {
    return block_around<Moe<P, Silu>>();
  } else {
    return Block<RmsNorm, PassThrough, PassThrough, P>{};
  }
}

/// Makes a policy's model and times it.
class PolicyBench {
 public:
  PolicyBench(Model (*make)(const RandomModel&), BenchmarkShape shape) : make_(make), shape_(std::move(shape)) {}

  void run(benchmark::State& state, size_t rows) const {
    const auto pool = std::make_shared<ThreadPool>(shape_.threads);
    const Ceilings ceilings = ceilings_of(*pool);
    RandomModel recipe{.keys = shape_.keys, .format = shape_.format};
    recipe.keys["context_length"] = static_cast<double>(shape_.depth + rows);
    recipe.keys.insert({"attention.sliding_window", 0});
    Engine engine(make_(recipe), pool);
    const Model& model = engine.model();

    const auto vocabulary = static_cast<Token>(model.info().vocabulary);
    std::vector<Token> tokens(shape_.depth + rows);
    for (Token& token : tokens) token = static_cast<Token>(&token - tokens.data()) % vocabulary;
    Sequence sequence(model);
    if (shape_.depth > 0) engine.step({&sequence, std::span(tokens).first(shape_.depth), {}, 0});
    sequence.checkpoint();

    const auto step = [&](Profile* profile) {
      for (Token& token : std::span(tokens).last(rows)) {
        token = (token + 1) % vocabulary;  // Routers get to choose anew.
      }
      const auto start = std::chrono::steady_clock::now();
      engine.step({&sequence, std::span(tokens).last(rows), {}, rows}, {.hidden_states = true, .profile = profile});
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      if (sequence.rewind(shape_.depth) != shape_.depth) {
        engine.step({&sequence, std::span(tokens).first(shape_.depth), {}, 0});
      }
      return elapsed.count();
    };
    Profile profile;
    step(&profile);
    const auto layers = static_cast<double>(model.info().layers.size());
    double seconds = 0;
    for ([[maybe_unused]] auto iteration : state) {
      const double elapsed = step(nullptr);
      state.SetIterationTime(elapsed);
      seconds += elapsed;
    }

    const double steps = static_cast<double>(state.iterations()) / seconds;  // per second
    const double bytes = static_cast<double>(profile.workload.bytes) * steps,
                 products = static_cast<double>(profile.workload.products) * steps;
    const size_t context = model.info().context;
    state.counters["tokens/s"] = static_cast<double>(rows) * steps * layers;
    state.counters["GB/s"] = bytes / 1e9;
    state.counters["ceiling%"] =
        100 * std::max(bytes / ceilings.bytes_per_second, products / ceilings.products_per_second);
    state.counters["state_B/token"] =
        static_cast<double>(model.state_bytes(context)) / static_cast<double>(context) / layers;
  }

 private:
  /// Measured once for each number of threads.
  static Ceilings ceilings_of(ThreadPool& pool) {
    thread_local std::map<size_t, Ceilings> measured;
    if (!measured.contains(pool.size())) measured[pool.size()] = measure_ceilings(pool);
    return measured[pool.size()];
  }

  Model (*make_)(const RandomModel&);
  BenchmarkShape shape_;
};

}  // namespace detail

/// Registers a case for each policy and each of `shape.rows`. A policy is of any kind, a `Block` or `Branches`, or an
/// `mp_list` of those, such as `mp_product<Block, Norms, Mixers, Ffns, Residuals>`. The counters are per layer:
/// tokens/s, GB/s of weights and state, the share of whichever ceiling is nearer, and bytes of state per token.
template <class... Policies>
void add_benchmarks(const BenchmarkShape& shape) {
  namespace mp = boost::mp11;
  using Each = mp::mp_transform<mp::mp_identity, mp::mp_flatten<mp::mp_list<Policies...>>>;
  mp::mp_for_each<Each>([&]<class P>(mp::mp_identity<P>) {
    using Layer = decltype(detail::block_around<P>());
    const detail::PolicyBench bench(make_random_model<Family<"benchmark", Layer, OutputNorm<RmsNorm>>>, shape);
    for (const size_t rows : shape.rows) {
      const std::string name =
          fmt::format("{}{}{}/rows:{}", shape.label, shape.label.empty() ? "" : "/", detail::type_name<P>(), rows);
      const auto run = [bench, rows](benchmark::State& state) { bench.run(state, rows); };
      // Google Benchmark 1.7 takes only a C string, and owns what it allocates here.
      // NOLINTNEXTLINE(readability-redundant-string-cstr,clang-analyzer-cplusplus.NewDeleteLeaks)
      benchmark::RegisterBenchmark(name.c_str(), run)->UseManualTime()->Unit(benchmark::kMillisecond);
    }
  });
}

}  // namespace tfx
