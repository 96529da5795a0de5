#pragma once

#include <cmath>

#include "tfx/text/grammar/rules.hpp"

namespace tfx::detail::grammar {

/// The decimal spellings, of up to 15 digits, of the numbers from `low` to `high`.
class NumberRange {
 public:
  NumberRange(Rules& rules, double low, double high) : rules_(&rules), low_(low), high_(high) {}

  Symbol with_decimals_up_to(size_t most) {
    for (size_t decimals = 0; decimals <= most; ++decimals) {
      // In units of the last digit. A reader divides as these tests do.
      const double unit = std::pow(10.0, static_cast<double>(decimals));
      double first = std::round(std::clamp(low_ * unit, -largest, largest));
      double last = std::round(std::clamp(high_ * unit, -largest, largest));
      if (first / unit < low_) ++first;
      if (last / unit > high_) --last;
      add("", std::max(first, 0.0), last, decimals);
      add("-", std::max(-last, 1.0), -first, decimals);
    }
    return rules_->choice(std::move(options_));
  }

 private:
  static constexpr double largest = 1e15 - 1;

  void add(std::string_view sign, double first, double last, size_t decimals) {
    const auto spell = [&](double units, size_t digits) {
      std::string text = fmt::format("{:0{}}", static_cast<int64_t>(units), digits);
      return decimals == 0 ? text : text.insert(digits - decimals, ".");
    };
    for (size_t digits = decimals + 1; first <= last; ++digits) {
      const double nines = std::pow(10.0, static_cast<double>(digits)) - 1;
      if (first > nines) continue;
      options_.push_back(
          {rules_->literal(sign), rules_->between(spell(first, digits), spell(std::min(last, nines), digits),
                                                  spell(0, digits), spell(nines, digits))});
      first = nines + 1;
    }
  }

  Rules* rules_;
  double low_, high_;
  std::vector<Sequence> options_;
};

}  // namespace tfx::detail::grammar
