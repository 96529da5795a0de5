#pragma once

#include "tfx/text/grammar/rules.hpp"
#include "tfx/text/grammar/schema_reader.hpp"

namespace tfx::detail::grammar {

/// The decimal spellings, of up to 15 digits, of the numbers in an interval that are multiples of some others.
class NumberRange {
 public:
  NumberRange(Rules& rules, Interval interval, std::vector<Decimal> divisors)
      : rules_(&rules), interval_(interval), divisors_(std::move(divisors)) {}

  /// `types` are integers, fractions or both.
  Symbol of_types(Types types) {
    constexpr size_t most_decimals = 8;
    ends_in_zero_ = (types & integer_type) != 0;
    std::vector<Sequence> options;
    for (decimals_ = ends_in_zero_ ? 0 : 1; decimals_ <= (types == integer_type ? 0 : most_decimals); ++decimals_) {
      if (!choose_modulus()) break;
      // In units of the last digit. A reader divides as these tests do.
      const double unit = std::pow(10.0, static_cast<double>(decimals_));
      double first = std::round(std::clamp(interval_.low * unit, -largest, largest));
      double last = std::round(std::clamp(interval_.high * unit, -largest, largest));
      if (first / unit < interval_.low) ++first;
      if (last / unit > interval_.high) --last;
      add(options, "", std::max(first, 0.0), last);
      add(options, "-", std::max(-last, 1.0), -first);
    }
    return rules_->choice(std::move(options));
  }

 private:
  static constexpr double largest = 1e15 - 1;
  static constexpr uint64_t beyond_all = 1'000'000'000'000'000;

  /// Returns false if more decimals could only be zeros, beyond the one of 5.0 or the two of 0.50.
  bool choose_modulus() {
    whole_.clear();
    modulus_ = 1;
    const int decimals = static_cast<int>(decimals_);
    const auto is_too_fine = [&](const Decimal& divisor) { return decimals > std::max(-divisor.exponent, 0) + 1; };
    if (std::ranges::any_of(divisors_, is_too_fine)) return false;
    for (const Decimal& divisor : divisors_) {
      const uint64_t own = std::min(divisor.modulus(-decimals), beyond_all), more = own / std::gcd(own, modulus_);
      modulus_ = more > beyond_all / modulus_ ? beyond_all : modulus_ * more;
    }
    return true;
  }

  void add(std::vector<Sequence>& options, std::string_view sign, double first, double last) {
    uint64_t limit = 10;  // This is the least number that has more than `count` digits.
    for (size_t count = 1; first <= last; ++count, limit *= 10) {
      if (count <= decimals_ || first >= static_cast<double>(limit)) continue;
      const uint64_t high = std::min(static_cast<uint64_t>(last), limit - 1);
      if (const auto all = digits(count, limit, static_cast<uint64_t>(first), high, 0))
        options.push_back({rules_->literal(sign), *all});
      first = static_cast<double>(limit);
    }
  }

  /// Matches `count` digits whose value is from `low` to `high`, and leaves this `remainder`. `limit` is 10 ^ `count`.
  std::optional<Symbol> digits(size_t count, uint64_t limit, uint64_t low, uint64_t high, uint64_t remainder) {
    if (low + (remainder + modulus_ - low % modulus_) % modulus_ > high) return std::nullopt;
    if (count == 0) return rules_->literal("");
    const bool is_whole = low == 0 && high == limit - 1;
    if (const auto known = whole_.find({count, remainder}); is_whole && known != whole_.end()) return known->second;

    const uint64_t unit = limit / 10;
    std::vector<Sequence> options;
    for (uint64_t digit = std::max<uint64_t>(low / unit, count == 1 && !ends_in_zero_ ? 1 : 0); digit <= high / unit;
         ++digit) {
      const uint64_t base = digit * unit;
      const std::optional<Symbol> rest =
          digits(count - 1, unit, std::max(low, base) - base, std::min(high - base, unit - 1),
                 (remainder + modulus_ - base % modulus_) % modulus_);
      if (!rest) continue;
      const auto character = static_cast<uint8_t>('0' + digit);
      if (!options.empty() && options.back()[0].high + 1 == character &&
          (count == 1 || options.back()[1].index == rest->index)) {
        options.back()[0].high = character;
      } else {
        options.push_back({{Symbol::bytes, character, character}, *rest});
      }
    }
    Symbol made = rules_->choice(std::move(options));
    if (count == decimals_) made = rules_->sequence({rules_->literal("."), made});
    if (is_whole) whole_.emplace(std::pair(count, remainder), made);
    return made;
  }

  Rules* rules_;
  Interval interval_;
  std::vector<Decimal> divisors_;
  bool ends_in_zero_ = true;  // Without this, each spelling is that of a fraction.
  size_t decimals_ = 0;
  uint64_t modulus_ = 1;                                 // The digits, without the point, are a multiple of this.
  std::map<std::pair<size_t, uint64_t>, Symbol> whole_;  // These are the rules without bounds, by count and remainder.
};

}  // namespace tfx::detail::grammar
