#pragma once

#include <benchmark/benchmark.h>

#include "tfx/runtime/ceilings.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/random_model.hpp"

namespace tfx::detail {

/// One policy at one point of a sweep.
struct PolicyCase {
  std::string label, policy;
  size_t rows, depth, threads;
  RandomModel recipe;
  Model (*make)(const RandomModel&);
  bool is_whole;  ///< A whole family is timed with its head, and counted as one. Any other case is counted per layer.

  size_t width() const { return static_cast<size_t>(recipe.keys.at("embedding_length")); }
  std::string title() const { return label.empty() ? policy : label + '/' + policy; }
  std::string point() const {
    return fmt::format("rows:{}/depth:{}/width:{}/format:{}", rows, depth, width(), recipe.format.name());
  }
  std::string name() const { return title() + '/' + point(); }
};

/// The cases in the order of their registration. Like Google Benchmark's own list, it belongs to the program.
inline std::vector<std::shared_ptr<const PolicyCase>> policy_cases;

/// A case's model, with a sequence at its depth.
class CaseRig {
 public:
  explicit CaseRig(const PolicyCase& timed)
      : case_(&timed),
        pool_(std::make_shared<ThreadPool>(timed.threads)),
        engine_(timed.make(timed.recipe), pool_),
        sequence_(engine_.model()),
        tokens_(timed.depth + timed.rows) {
    for (Token& token : tokens_) token = static_cast<Token>(&token - tokens_.data()) % vocabulary();
    fill();
    sequence_.checkpoint();
    step(&profile_);  // This also warms up.
  }

  /// Google Benchmark calls a case several times to find its number of iterations, so the last rig is kept. Any more
  /// would fill the memory.
  static CaseRig& of(const PolicyCase& timed) {
    thread_local std::optional<CaseRig> last;
    if (!last || last->case_ != &timed) last.emplace(timed);
    return *last;
  }

  void run(benchmark::State& state) {
    double seconds = 0;
    for ([[maybe_unused]] auto iteration : state) {
      const double elapsed = step(nullptr);
      state.SetIterationTime(elapsed);
      seconds += elapsed;
    }
    count(state.counters, static_cast<double>(state.iterations()) / seconds);
  }

 private:
  Token vocabulary() const { return static_cast<Token>(engine_.model().info().vocabulary); }

  void fill() {
    if (case_->depth > 0) engine_.step({&sequence_, std::span(tokens_).first(case_->depth), {}, 0});
  }

  /// Returns the seconds taken, and leaves the sequence at the depth.
  double step(Profile* profile) {
    const std::span<Token> fresh = std::span(tokens_).last(case_->rows);
    for (Token& token : fresh) token = (token + 1) % vocabulary();  // Routers get to choose anew.
    const bool has_logits = case_->is_whole && engine_.model().info().kind == ModelKind::language_model;
    const auto start = std::chrono::steady_clock::now();
    engine_.step({&sequence_, fresh, {}, has_logits ? 1 : fresh.size()},
                 {.hidden_states = !has_logits, .profile = profile});
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (sequence_.rewind(case_->depth) != case_->depth) fill();
    return elapsed.count();
  }

  void count(benchmark::UserCounters& counters, double steps_per_second) const {
    const Model& model = engine_.model();
    const Ceilings ceilings = ceilings_of(*pool_);
    const double layers = case_->is_whole ? 1 : static_cast<double>(model.info().layers.size());
    const double bytes = static_cast<double>(profile_.workload.bytes) * steps_per_second,
                 products = static_cast<double>(profile_.workload.products) * steps_per_second;
    const double state = static_cast<double>(model.state_bytes(tokens_.size())) / layers;
    counters["tokens/s"] = static_cast<double>(case_->rows) * steps_per_second * layers;
    counters["GB/s"] = bytes / 1e9;
    counters["GMAC/s"] = products / 1e9;
    counters["ceiling%"] = 100 * std::max(bytes / ceilings.bytes_per_second, products / ceilings.products_per_second);
    counters["state_B"] = state;
    counters["state_B/token"] = state / static_cast<double>(tokens_.size());
    counters["most_GB/s"] = ceilings.bytes_per_second / 1e9;
    counters["most_GMAC/s"] = ceilings.products_per_second / 1e9;
  }

  /// They are measured once for each number of threads.
  static Ceilings ceilings_of(ThreadPool& pool) {
    thread_local std::map<size_t, Ceilings> measured;
    if (!measured.contains(pool.size())) measured[pool.size()] = measure_ceilings(pool);
    return measured[pool.size()];
  }

  const PolicyCase* case_;
  std::shared_ptr<ThreadPool> pool_;
  Engine engine_;
  Sequence sequence_;
  std::vector<Token> tokens_;
  Profile profile_;
};

inline void register_case(PolicyCase added) {
  const auto timed = policy_cases.emplace_back(std::make_shared<const PolicyCase>(std::move(added)));
  const auto run = [timed](benchmark::State& state) {
    try {
      CaseRig::of(*timed).run(state);
    } catch (const Error& error) {
      throw Error(error.code(), "{}: {}", timed->name(), error.what());
    }
  };
  // Google Benchmark 1.7 takes only a C string, and owns what it allocates here.
  // NOLINTNEXTLINE(readability-redundant-string-cstr,clang-analyzer-cplusplus.NewDeleteLeaks)
  benchmark::RegisterBenchmark(timed->name().c_str(), run)->UseManualTime()->Unit(benchmark::kMillisecond);
}

}  // namespace tfx::detail
