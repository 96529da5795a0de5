#pragma once

// The fixtures of encoders and decoders keep a few of each stage's values, evenly spread.

#include "support/common.hpp"

namespace test {

inline void check_spread(std::span<const float> all, const std::vector<float>& wanted) {
  REQUIRE(!all.empty());
  std::vector<float> spread(wanted.size());
  for (size_t i = 0; i < spread.size(); ++i) spread[i] = all[i * all.size() / spread.size()];
  CHECK(worst_error(spread, wanted, 1) < 1e-2);
}

/// What an observer saw outside the layers and in the first, by name.
struct Stages {
  std::map<std::string, std::vector<float>, std::less<>> values;
  tfx::Observer recorder{[this](const tfx::Intermediate& value) {
    if (value.layer.value_or(0) != 0) return;
    std::copy_n(value.values.data, value.values.count * value.values.width,
                std::back_inserter(values[std::string(value.name)]));
  }};

  void check(const std::map<std::string, std::vector<float>>& reference) const {
    for (const auto& [name, wanted] : reference) {
      INFO("the stage " << name);
      check_spread(values.at(name), wanted);
    }
  }
};

}  // namespace test
