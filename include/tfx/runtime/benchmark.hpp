#pragma once

// Policies as Google Benchmark cases, on generated weights. Link `benchmark::benchmark` to use this header.

#include "tfx/runtime/benchmark/baseline_report.hpp"

namespace tfx {

/// The sizes at which policies are timed. Every combination of the rows, depths, widths and formats is a case.
struct BenchmarkShape {
  /// The sizes, as in `RandomModel::at_size`. Give `block_count` enough layers to outgrow the CPU's cache, as a model
  /// does.
  std::map<std::string, double, std::less<>> keys{};
  Format format = Format::named("Q4_K");
  std::vector<size_t> rows{1, 256};  ///< tokens in a step
  size_t depth = 0;                  ///< tokens already in the sequence
  size_t threads = 0;
  std::string label{};  ///< goes before the policy's name

  std::vector<size_t> depths{};   ///< if any, in place of `depth`
  std::vector<size_t> widths{};   ///< if any, in place of the key `embedding_length`
  std::vector<Format> formats{};  ///< if any, in place of `format`
  /// Those of the `keys` that grow in proportion to the width.
  std::vector<std::string> scaled_keys{
      "feed_forward_length", "expert_feed_forward_length", "attention.head_count", "attention.head_count_kv",
      "ssm.inner_size",      "ssm.time_step_rank",         "ssm.group_count"};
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

/// Google Benchmark's least time has a unit since version 1.8, which also brought this member.
template <class State>
inline constexpr bool wants_unit = requires(State& state) { state.SkipWithMessage(""); };

template <class P>
inline constexpr bool is_family = false;
template <Name name, class Layer, class... Options>
inline constexpr bool is_family<Family<name, Layer, Options...>> = true;

/// A width of 0 is the shape's own.
inline RandomModel recipe_at(const BenchmarkShape& shape, size_t width) {
  auto keys = shape.keys;
  if (width == 0) return RandomModel::at_size(std::move(keys));
  const auto wanted = static_cast<double>(width);
  const double factor = wanted / std::exchange(keys.try_emplace("embedding_length", wanted).first->second, wanted);
  for (const std::string& key : shape.scaled_keys) {
    if (keys.contains(key)) keys[key] = std::max(1.0, std::round(keys[key] * factor));
  }
  return RandomModel::at_size(std::move(keys));
}

inline void add_cases(const BenchmarkShape& shape, const std::string& policy, Model (*make)(const RandomModel&),
                      bool is_whole) {
  const auto or_else = []<class T>(const std::vector<T>& sweep, T one) {
    return sweep.empty() ? std::vector{one} : sweep;
  };
  for (const Format format : or_else(shape.formats, shape.format)) {
    for (const size_t width : or_else(shape.widths, size_t{0})) {
      RandomModel recipe = recipe_at(shape, width);
      recipe.format = format;
      if (!is_whole) recipe.layer_tensors.clear();
      for (const size_t depth : or_else(shape.depths, shape.depth)) {
        for (const size_t rows : shape.rows) {
          recipe.keys["context_length"] = static_cast<double>(depth + rows);
          register_case({shape.label, policy, rows, depth, shape.threads, recipe, make, is_whole});
        }
      }
    }
  }
}

}  // namespace detail

/// Registers a case for each policy at each point of the shape. A policy is of any kind, a `Block` or `Branches`, a
/// whole `Family`, or an `mp_list` of those, such as `mp_product<Block, Norms, Mixers, Ffns, Residuals>`.
template <class... Policies>
void add_benchmarks(const BenchmarkShape& shape) {
  namespace mp = boost::mp11;
  using Each = mp::mp_transform<mp::mp_identity, mp::mp_flatten<mp::mp_list<Policies...>>>;
  mp::mp_for_each<Each>([&]<class P>(mp::mp_identity<P>) {
    if constexpr (detail::is_family<P>) {
      detail::add_cases(shape, std::string(P::name), make_random_model<P>, true);
    } else {
      using Around = Family<"benchmark", decltype(detail::block_around<P>()), OutputNorm<RmsNorm>>;
      detail::add_cases(shape, detail::type_name<P>(), make_random_model<Around>, false);
    }
  });
}

/// Is all of a benchmark's `main` but `add_benchmarks`. It runs the cases in interleaved repetitions, and prints each
/// against the policy called `baseline`, or else against the first of its label. `--baseline=NAME` overrides that, and
/// Google Benchmark's flags apply, such as `--benchmark_out=FILE` for `tfx-report`. Returns the exit status.
inline int run_benchmarks(int argc, char** argv, std::string baseline = {}) try {
  constexpr std::string_view flag = "--baseline=";
  const char* time = detail::wants_unit<benchmark::State> ? "--benchmark_min_time=0.1s" : "--benchmark_min_time=0.1";
  std::array<std::string, 3> defaults{"--benchmark_repetitions=7", "--benchmark_enable_random_interleaving=true", time};
  std::vector<char*> words{argv[0], defaults[0].data(), defaults[1].data(), defaults[2].data()};
  for (char* word : std::span(argv + 1, argv + argc)) {
    std::string_view(word).starts_with(flag) ? void(baseline = word + flag.size()) : words.push_back(word);
  }
  auto count = static_cast<int>(words.size());
  words.push_back(nullptr);
  benchmark::Initialize(&count, words.data());
  if (benchmark::ReportUnrecognizedArguments(count, words.data())) return 2;
  detail::BaselineReport report(std::move(baseline));
  return benchmark::RunSpecifiedBenchmarks(&report) > 0 ? 0 : 1;
} catch (const Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}

}  // namespace tfx
