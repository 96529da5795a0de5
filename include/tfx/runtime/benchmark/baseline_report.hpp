#pragma once

#include <cmath>
#include <ostream>

#include "tfx/runtime/benchmark/policy_case.hpp"

namespace tfx::detail {

/// A geometric mean, and the half-width of its 95% confidence interval as a share of it.
struct Estimate {
  double value, noise;

  static Estimate of(std::span<const double> samples) {
    // These are Student's t for 1 to 9 degrees of freedom. The formula is within 1% for more.
    constexpr std::array<double, 9> t{12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26};
    const auto n = static_cast<double>(samples.size());
    double mean = 0, squares = 0;
    for (const double sample : samples) mean += std::log(sample) / n;
    for (const double sample : samples) squares += std::pow(std::log(sample) - mean, 2);
    if (samples.size() < 2) return {std::exp(mean), HUGE_VAL};
    const double factor = samples.size() - 2 < t.size() ? t[samples.size() - 2] : 1.96 + 2.6 / (n - 1);
    return {std::exp(mean), factor * std::sqrt(squares / (n - 1) / n)};
  }

  Estimate over(const Estimate& base) const { return {value / base.value, std::hypot(noise, base.noise)}; }
  std::string_view verdict() const {
    return std::abs(std::log(value)) <= noise ? "within noise" : value > 1 ? "faster" : "slower";
  }
};

/// Collects the repetitions of the policy cases, and ends with a table of each against its baseline.
class BaselineReport final : public benchmark::BenchmarkReporter {
 public:
  explicit BaselineReport(std::string baseline) : baseline_(std::move(baseline)) {
    const auto is_it = [&](const auto& timed) { return is_baseline(*timed); };
    if (baseline_.empty() || std::ranges::any_of(policy_cases, is_it)) return;
    std::set<std::string> titles;
    for (const auto& timed : policy_cases) titles.insert(timed->title());
    std::string choices;
    for (const std::string& title : titles) choices += "\n  " + title;
    throw Error(ErrorCode::invalid_argument, "there is no policy '{}' to be the baseline; there are{}", baseline_,
                choices);
  }

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      for (const auto& [name, counter] : run.counters) samples_[run.run_name.function_name][name].push_back(counter);
    }
    if (!runs.empty() && runs[0].run_type == Run::RT_Iteration)
      GetErrorStream() << "[timed " << runs[0].run_name.function_name << "]\n";
  }

  void Finalize() override {
    std::ostream& out = GetOutputStream();
    out << "| rows | depth | width | format | policy | tokens/s | against the baseline | of the ceiling | state |\n"
           "|---:|---:|---:|---|---|---:|---|---:|---:|\n";
    std::set<const PolicyCase*> printed;
    for (const auto& first : policy_cases) {
      for (const auto& timed : policy_cases) {
        if (timed->label != first->label || timed->point() != first->point() || !has_run(*timed)) continue;
        if (printed.insert(timed.get()).second) out << row_of(*timed);
      }
    }
    out << "\nRates are geometric means of interleaved repetitions, and ± is their 95% confidence interval. A policy's "
           "are per layer.\n";
  }

 private:
  bool is_baseline(const PolicyCase& timed) const { return timed.policy == baseline_ || timed.title() == baseline_; }
  bool has_run(const PolicyCase& timed) const { return samples_.contains(timed.name()); }
  std::span<const double> samples(const PolicyCase& timed, const char* counter) const {
    return samples_.at(timed.name()).at(counter);
  }

  /// It is at the same point of the sweep, and if possible has the same label. Without a name, it is the label's first.
  const PolicyCase* baseline_of(const PolicyCase& timed) const {
    const PolicyCase* found = nullptr;
    for (const auto& other : policy_cases) {
      if (other->point() != timed.point() || !has_run(*other) || !(baseline_.empty() || is_baseline(*other))) continue;
      if (other->label == timed.label) return other.get();
      if (found == nullptr) found = other.get();
    }
    return found;
  }

  std::string row_of(const PolicyCase& timed) const {
    const Estimate rate = Estimate::of(samples(timed, "tokens/s"));
    const PolicyCase* base = baseline_of(timed);
    std::string against = base == &timed ? "baseline" : "";
    if (base != nullptr && base != &timed) {
      const Estimate ratio = rate.over(Estimate::of(samples(*base, "tokens/s")));
      against = fmt::format("{:.2f}× ± {:.1f}%, {}", ratio.value, 100 * ratio.noise, ratio.verdict());
    }
    return fmt::format("| {} | {} | {} | {} | {} | {:.0f} ± {:.1f}% | {} | {:.0f}% | {:.0f} B |\n", timed.rows,
                       timed.depth, timed.width(), timed.recipe.format.name(), timed.title(), rate.value,
                       100 * rate.noise, against, Estimate::of(samples(timed, "ceiling%")).value,
                       samples(timed, "state_B")[0]);
  }

  std::string baseline_;
  std::map<std::string, std::map<std::string, std::vector<double>>> samples_;  // by case and by counter
};

}  // namespace tfx::detail
