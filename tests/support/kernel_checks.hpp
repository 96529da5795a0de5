#pragma once

#include <numbers>

#include "support/attention_checks.hpp"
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
      {{Elementwise::squared_relu}, [](double x) { return x > 0 ? x * x : 0; }},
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

/// Of seven pairs, Qwen2-VL gives each axis a run, and Qwen3-VL deals them out in turn.
inline void check_axes(Rig& rig) {
  const std::array<std::array<int32_t, tfx::max_axes>, 2> places{{{3, 20, -7, 0}, {4, 1, 90, 0}}};
  const std::array segments{tfx::Segment{0, 1, 11}, tfx::Segment{1, 2, 50, false, places}};
  for (const bool interleaved : {false, true}) {
    const std::string_view axes = interleaved ? "0120100" : "0000112";
    const tfx::Rotation rotation{
        .head_size = 14, .frequencies = rig.vector(7), .sections = {4, 2, 1}, .interleaved = interleaved};
    const Rows in = rig.rows(3, 14), alone = rig.copy(in), fused = rig.copy(in);
    rig.ops().rotate(rotation, segments, alone);
    const tfx::AttentionShape shape{.heads = 1, .kv_heads = 1, .key_size = 14, .value_size = 14};
    std::array owners{tfx::KvCache(shape), tfx::KvCache(shape)};
    const std::array caches{&owners[0], &owners[1]};
    rig.ops().attend({.shape = shape,
                      .segments = segments,
                      .caches = caches,
                      .q = {},
                      .k = fused,
                      .v = in,
                      .out = {},
                      .rotation = &rotation});
    for (size_t i = 0; i < 21; ++i) {
      const size_t row = i / 7, pair = i % 7;
      const float angle =
          static_cast<float>(row == 0 ? 11 : places[row - 1][axes[pair] - '0']) * rotation.frequencies[pair];
      for (const Rows out : {alone, fused}) {
        rig.expect(out[row][pair], in[row][pair] * std::cos(angle) - in[row][pair + 7] * std::sin(angle), 1e-5);
        rig.expect(out[row][pair + 7], in[row][pair] * std::sin(angle) + in[row][pair + 7] * std::cos(angle), 1e-5);
      }
    }
  }
}

/// Experts with biases, under activations that see the gate and the up value, fused and apart.
inline void check_gates(Rig& rig) {
  using tfx::Elementwise;
  constexpr size_t count = 3, width = 19, hidden = 70, tokens = 5;
  const auto difference = [](const float* gates, std::span<float> ups) {
    for (size_t i = 0; i < ups.size(); ++i) ups[i] -= 2 * gates[i];
  };
  const std::vector<std::pair<Elementwise, double (*)(double, double)>> functions{
      {{.kind = Elementwise::clamped_swiglu, .cap = 1.5F, .slope = 1.7F, .offset = 1},
       [](double g, double u) {
         return std::min(g, 1.5) * sigmoid(1.7 * std::min(g, 1.5)) * (std::clamp(u, -1.5, 1.5) + 1);
       }},
      {{.kind = Elementwise::gated_callback, .gated_function = difference},
       [](double g, double u) { return u - 2 * g; }}};
  for (const auto& [function, scalar] : functions) {
    std::array<std::vector<tfx::Tensor>, 3> stacks;
    std::array<tfx::Linear, 3> layers;
    for (size_t i = 0; i < 3; ++i) {
      for (size_t e = 0; e < count; ++e)
        stacks[i].push_back(i < 2 ? rig.float_tensor(width, hidden) : rig.float_tensor(hidden, width));
      layers[i] = {rig.matrix(stacks[i]), rig.vector(count * stacks[i][0].rows())};
    }
    const auto apply = [&](size_t layer, size_t expert, std::span<const float> x) {
      std::vector<float> y = times(stacks[layer][expert], x);
      for (size_t i = 0; i < y.size(); ++i) y[i] += layers[layer].bias[expert * y.size() + i];
      return y;
    };
    std::vector<tfx::Choice> choices(tokens);
    for (uint32_t t = 0; t < tokens; ++t) choices[t] = {(t + 1) % uint32_t{count}, 0.5F};
    const tfx::Routing routing{choices, 1};
    const Rows x = rig.rows(tokens, width), mixed = rig.rows(tokens, width);
    const Rows gates = rig.rows(tokens, hidden), ups = rig.rows(tokens, hidden);
    rig.ops().mix_experts(x, routing, {layers[0], layers[1], layers[2], function}, mixed);
    rig.ops().project_experts(x, routing, layers[0], gates);
    rig.ops().project_experts(x, routing, layers[1], ups);
    rig.ops().gate(function, gates, ups);
    for (size_t t = 0; t < tokens; ++t) {
      std::vector<float> values = apply(0, choices[t].expert, x[t]);
      const std::vector<float> up = apply(1, choices[t].expert, x[t]);
      for (size_t i = 0; i < hidden; ++i)
        rig.expect(ups[t][i], values[i] = static_cast<float>(scalar(values[i], up[i])), 1e-4);
      const std::vector<float> result = apply(2, choices[t].expert, values);
      for (size_t i = 0; i < width; ++i) rig.expect(mixed[t][i], 0.5 * result[i], 2e-4);
    }
  }
}

/// Each passes if the rig's `worst()` is then at most 1. Products with more than `most_outputs` are left out.
inline auto kernel_checks(size_t most_outputs = SIZE_MAX) {
  std::vector<std::pair<std::string_view, std::function<void(Rig&)>>> checks{
      {"input rounding", check_input_rounding},
      {"stacks", check_stacks},
      {"routed products", check_routed_products},
      {"attention", check_attention_shapes},
      {"modifiers", check_modifiers},
      {"skipped tiles", check_skipped_tiles},
      {"bidirectional attention", check_bidirectional},
      {"position axes", check_axes},
      {"gates", check_gates},
      {"convolution", check_convolution},
      {"delta rule", check_delta_rule<tfx::op::DeltaRule>},
      {"channel delta rule", check_channel_delta_rule},
      {"selective scan", check_selective_scan},
      {"activations", check_activations},
      {"arithmetic", check_arithmetic},
      {"norms", check_norms},
      {"rotation", check_rotation}};
  for (const tfx::Format format : tfx::Format::all()) {
    checks.emplace_back(format.name(), [=](Rig& rig) { check_products(rig, format, most_outputs); });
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
