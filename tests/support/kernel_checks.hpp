#pragma once

#include <numbers>

#include "support/mixer_checks.hpp"
#include "support/product_checks.hpp"

namespace test {

inline void check_activations(Rig& rig) {
  using tfx::Elementwise;
  const std::vector<std::pair<Elementwise, double (*)(double)>> functions{
      {{Elementwise::silu}, [](double x) { return x * sigmoid(x); }},
      {{Elementwise::gelu}, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
      {{Elementwise::gelu_tanh},
       [](double x) { return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2; }},
      {{Elementwise::relu}, [](double x) { return std::max(x, 0.0); }},
      {{Elementwise::sigmoid}, sigmoid},
      {{Elementwise::soft_cap, 3}, [](double x) { return 3 * std::tanh(x / 3); }}};
  for (const auto& [function, scalar] : functions) {
    const Rows in = rig.rows(2, 301, 3);
    std::ranges::copy(std::array{0.0F, 100.0F, -100.0F, 1e10F, -1e10F}, in[0].begin());
    const Rows out = rig.copy(in);
    rig.ops().activate(function, out);
    for (size_t i = 0; i < 2 * in.width; ++i) {
      const double expected = scalar(in[i % 2][i / 2]);
      rig.expect(out[i % 2][i / 2], expected, 1e-5 * (2 + std::abs(expected)));
    }
  }
}

inline void check_arithmetic(Rig& rig) {
  for (const size_t width : {2U, 16U, 37U}) {
    const Rows a = rig.rows(3, width), b = rig.rows(3, width), c = rig.rows(3, 1), out = rig.rows(3, width);
    rig.ops().copy(a, out, 2);
    rig.ops().copy(b, {out, true}, -3);
    rig.ops().multiply(out, a);
    rig.ops().multiply(out, c);
    for (size_t row = 0; row < 3; ++row) {
      for (size_t i = 0; i < width; ++i) {
        rig.expect(out[row][i], (2.0 * a[row][i] - 3.0 * b[row][i]) * a[row][i] * c[row][0], 1e-5);
      }
    }
  }
}

inline void check_norms(Rig& rig) {
  for (const bool centred : {false, true}) {
    for (const size_t width : {3U, 32U, 77U}) {
      const tfx::Normalization norm{width, 0.01F, centred, rig.vector(centred ? 2 * width : width),
                                    centred ? rig.vector(width) : tfx::Vector{}};
      const Rows in = rig.rows(1, 2 * width), out = rig.rows(1, 2 * width);
      for (float& value : in[0]) value += 2;
      rig.ops().normalize(norm, in, out);
      for (size_t i = 0; i < 2 * width; ++i) {
        const auto run = in[0].subspan(i / width * width, width);
        const auto n = static_cast<double>(width);
        const double mean = centred ? std::accumulate(run.begin(), run.end(), 0.0) / n : 0;
        const double scaled = (in[0][i] - mean) / std::sqrt(dot(run, run) / n - mean * mean + 0.01);
        rig.expect(out[0][i], scaled * norm.weight[i % norm.weight.size()] + (centred ? norm.bias[i % width] : 0),
                   2e-5);
      }
    }
  }
}

inline void check_rotation(Rig& rig) {
  const std::array segments{tfx::Segment{0, 2, 0}, tfx::Segment{2, 1, 9}};
  for (const bool adjacent : {false, true}) {
    for (const size_t pairs : {1U, 16U, 21U}) {
      const tfx::Rotation rotation{2 * pairs + 5, 2, adjacent, 1.5F, rig.vector(pairs)};
      const Rows expected = rig.rows(3, 2 * rotation.head_size), out = rig.copy(expected);
      rig.ops().rotate(rotation, segments, out);
      for (size_t row = 0; row < 3; ++row) {
        for (size_t i = 0; i < 2 * pairs; ++i) {
          const size_t pair = i / 2, first = i % 2 * rotation.head_size + 2 + (adjacent ? 2 * pair : pair);
          float &x = expected[row][first], &y = expected[row][first + (adjacent ? 1 : pairs)];
          const float angle = static_cast<float>(row == 2 ? 9 : row) * rotation.frequencies[pair];
          std::tie(x, y) = std::pair(1.5F * (x * std::cos(angle) - y * std::sin(angle)),
                                     1.5F * (x * std::sin(angle) + y * std::cos(angle)));
        }
        for (size_t i = 0; i < out.width; ++i) rig.expect(out[row][i], expected[row][i], 1e-5);
      }
    }
  }
}

/// Each passes if the rig's `worst()` is then at most 1.
inline auto kernel_checks() {
  std::vector<std::pair<std::string_view, std::function<void(Rig&)>>> checks{{"input rounding", check_input_rounding},
                                                                             {"stacks", check_stacks},
                                                                             {"routed products", check_routed_products},
                                                                             {"attention", check_attention_shapes},
                                                                             {"convolution", check_convolution},
                                                                             {"delta rule", check_delta_rule},
                                                                             {"activations", check_activations},
                                                                             {"arithmetic", check_arithmetic},
                                                                             {"norms", check_norms},
                                                                             {"rotation", check_rotation}};
  for (const tfx::Format format : tfx::Format::all()) {
    checks.emplace_back(format.name(), [format](Rig& rig) { check_products(rig, format); });
  }
  return checks;
}

/// Calls `report(target, kernel, worst)` for every kernel on every target that this CPU runs.
inline void check_kernels(const std::function<void(std::string_view, std::string_view, double)>& report) {
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    for (const auto& [name, check] : kernel_checks()) {
      Rig rig(*kernels);
      check(rig);
      report(kernels->target, name, rig.worst());
    }
  }
}

}  // namespace test
