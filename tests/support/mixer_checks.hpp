#pragma once

#include "support/kernel_rig.hpp"

namespace test {

/// Rounds as the cache will, so that the cache itself loses nothing.
inline void round_for_cache(Rows x, size_t head_size, bool quantized) {
  for (size_t row = 0; row < x.count; ++row) {
    for (size_t i = 0; i < x.width; ++i) {
      float& value = x[row][i];
      value = !quantized ? static_cast<float>(tfx::detail::Half::from(value))
                         : (i % head_size % 32 == 0 ? 127 : std::clamp(std::round(32 * value), -127.0F, 127.0F)) /
                               (row % 2 == 0 ? 32.0F : 64.0F);
    }
  }
}

inline std::vector<double> scalar_weights(const tfx::AttentionShape& shape, Rows q, Rows k, size_t position,
                                          size_t head) {
  const size_t size = shape.key_size, kv_head = head / (shape.heads / shape.kv_heads);
  std::vector<double> weights(position + 1);
  for (size_t j = 0; j <= position; ++j) {
    const double score = shape.scale * dot(q[position].subspan(head * size, size), k[j].subspan(kv_head * size, size));
    if (shape.window == 0 || position - j < shape.window) {
      weights[j] = std::exp(shape.cap > 0 ? shape.cap * std::tanh(score / shape.cap) : score);
    }
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  return weights;
}

inline void check_attention(Rig& rig, const tfx::AttentionShape& shape) {
  const std::vector<size_t> steps{1, 1, 5, 130, 2, 1, 450, 1, 3};  // The last ones split the context.
  const size_t length = std::accumulate(steps.begin(), steps.end(), size_t{0});
  const Rows q = rig.rows(length, shape.heads * shape.key_size), k = rig.rows(length, shape.kv_heads * shape.key_size);
  const Rows v = shape.latent ? k : rig.rows(length, shape.kv_heads * shape.value_size),
             out = rig.rows(length, shape.heads * shape.value_size);
  if (rig.rounding() > 0) round_for_cache(q, shape.key_size, false);
  round_for_cache(k, shape.key_size, shape.quantized);
  if (!shape.latent) round_for_cache(v, shape.value_size, shape.quantized);

  tfx::KvCache cache(shape);
  const std::array caches{&cache};
  const Rows last_weights = rig.rows(shape.heads, length);
  for (size_t position = 0; const size_t rows : steps) {
    const tfx::Segment segment{0, rows, position};
    const tfx::AttentionPass pass{shape,
                                  {&segment, 1},
                                  caches,
                                  q.slice(position, rows),
                                  k.slice(position, rows),
                                  v.slice(position, rows),
                                  out.slice(position, rows)};
    rig.ops().attend(pass);
    position += rows;
    if (position == length) rig.ops().attention_weights(pass, rows - 1, last_weights);
    if (rows == 2) cache = tfx::KvCache(cache);
  }

  for (size_t position = 0; position < length; position += position < 140 || position > length - 20 ? 1 : 13) {
    for (size_t head = 0; head < shape.heads; ++head) {
      const std::vector<double> weights = scalar_weights(shape, q, k, position, head);
      for (size_t i = 0; i < shape.value_size; ++i) {
        double sum = 0;
        for (size_t j = 0; j <= position; ++j) {
          sum += weights[j] * v[j][head / (shape.heads / shape.kv_heads) * shape.value_size + i];
        }
        // The fast exp is within 7e-6, tensor cores round each weight, and values reach 4.
        rig.expect(out[position][head * shape.value_size + i], sum, 1e-4 + 4 * rig.rounding());
      }
      for (size_t j = 0; position + 1 == length && j < length; ++j) rig.expect(last_weights[head][j], weights[j], 1e-5);
    }
  }
}

inline void check_attention_shapes(Rig& rig) {
  for (const bool quantized : {false, true}) {
    for (tfx::AttentionShape shape : {tfx::AttentionShape{.heads = 2, .kv_heads = 2, .key_size = 64, .value_size = 64},
                                      {.heads = 7, .kv_heads = 1, .key_size = 5, .value_size = 83, .cap = 2},
                                      {.heads = 4, .kv_heads = 2, .key_size = 34, .value_size = 3, .window = 70},
                                      {.heads = 3, .kv_heads = 1, .key_size = 8, .value_size = 8, .window = 1},
                                      {.heads = 5, .kv_heads = 1, .key_size = 41, .value_size = 35, .latent = true}}) {
      shape.scale = 1 / std::sqrt(static_cast<float>(shape.key_size));
      shape.quantized = quantized;
      check_attention(rig, shape);
    }
  }
}

inline void check_convolution(Rig& rig) {
  constexpr size_t width = 21, length = 4, tokens = 9;
  for (const bool plain : {true, false}) {
    const tfx::Vector taps = rig.vector(length * width), bias = plain ? tfx::Vector{} : rig.vector(width);
    const tfx::Elementwise activation{plain ? tfx::Elementwise::identity : tfx::Elementwise::silu};
    const Rows in = rig.rows(tokens, width), out = rig.rows(tokens, width);
    std::vector<float> history((length - 1) * width);
    for (const tfx::Segment& part : {tfx::Segment{0, 2}, {2, 1}, {3, 5}, {8, 1}}) {
      rig.ops().run(tfx::op::Convolve{taps, history, in.slice(part), out.slice(part), bias, activation});
    }
    for (size_t t = 0; t < tokens; ++t) {
      for (size_t i = 0; i < width; ++i) {
        double sum = plain ? 0 : bias[i];
        for (size_t back = 0; back < length && back <= t; ++back) {
          sum += taps[(length - 1 - back) * width + i] * in[t - back][i];
        }
        // A SiLU has the tolerance that it has alone.
        rig.expect(out[t][i], plain ? sum : sum * sigmoid(sum), plain ? 1e-5 : 1e-5 * (2 + std::abs(sum)));
      }
    }
  }
}

/// `Rule` has the members of `op::DeltaRule`.
template <class Rule>
void check_delta_rule(Rig& rig) {
  constexpr size_t tokens = 6, key_size = 7, value_size = 77, heads = 4;
  const std::vector<float> decay{-0.1F, -0.5F, -1, -2};
  std::vector<float> state(heads * key_size * value_size);
  const Rule rule{2,
                  heads,
                  decay,
                  rig.vector(heads),
                  rig.rows(tokens, 2 * key_size),
                  rig.rows(tokens, 2 * key_size, 0.3F),
                  rig.rows(tokens, heads * value_size),
                  rig.rows(tokens, 2 * heads),
                  rig.rows(tokens, heads * value_size),
                  state};
  rig.ops().run(rule);
  for (size_t column = 0; column < heads * value_size; ++column) {
    const size_t head = column / value_size, gate = head / 2 * 4 + head % 2;
    std::vector<float> memory(key_size);
    for (size_t t = 0; t < tokens; ++t) {
      const auto k = rule.k[t].subspan(head / 2 * key_size, key_size);
      for (float& cell : memory) {
        cell *= std::exp(decay[head] * std::log1p(std::exp(rule.gates[t][gate + 2] + rule.step_bias[head])));
      }
      const double update = sigmoid(rule.gates[t][gate]) * (rule.v[t][column] - dot(memory, k));
      for (size_t i = 0; i < key_size; ++i) memory[i] += static_cast<float>(k[i] * update);
      rig.expect(rule.out[t][column], dot(memory, rule.q[t].subspan(head / 2 * key_size, key_size)), 1e-5);
    }
  }
}

inline double softplus(double x) { return std::log1p(std::exp(x)); }

/// These steps cover 14 tokens. The longest works on copies of the state's strips, and the others in place.
inline constexpr std::array<tfx::Segment, 3> recurrent_steps{{{0, 1}, {1, 10}, {11, 3}}};

inline void check_channel_delta_rule(Rig& rig) {
  constexpr size_t tokens = 14, size = 77, heads = 3, width = heads * size;
  const std::vector<float> decay{-0.1F, -1, -90};
  for (const float bound : {0.0F, -1.5F}) {
    const tfx::Vector bias = rig.vector(width);
    const Rows q = rig.rows(tokens, width, 0.1F), k = rig.rows(tokens, width, 0.1F), v = rig.rows(tokens, width);
    const Rows steps = rig.rows(tokens, width, 3), strengths = rig.rows(tokens, heads), out = rig.rows(tokens, width);
    std::vector<float> state(size * width);
    for (const tfx::Segment& part : recurrent_steps) {
      rig.ops().run(tfx::op::ChannelDeltaRule{decay, bias, bound, q.slice(part), k.slice(part), v.slice(part),
                                              steps.slice(part), strengths.slice(part), out.slice(part), state});
    }
    for (size_t column = 0; column < width; ++column) {
      const size_t head = column / size, first = head * size;
      std::vector<float> memory(size);
      for (size_t t = 0; t < tokens; ++t) {
        for (size_t i = 0; i < size; ++i) {
          const double x = steps[t][first + i] + bias[first + i];
          memory[i] *=
              static_cast<float>(std::exp(bound != 0 ? bound * sigmoid(-decay[head] * x) : decay[head] * softplus(x)));
        }
        const double update = sigmoid(strengths[t][head]) * (v[t][column] - dot(memory, k[t].subspan(first, size)));
        for (size_t i = 0; i < size; ++i) memory[i] += static_cast<float>(k[t][first + i] * update);
        rig.expect(out[t][column], dot(memory, q[t].subspan(first, size)), 1e-5);
      }
    }
  }
}

inline void check_selective_scan(Rig& rig) {
  constexpr size_t tokens = 14, head_size = 77, state_size = 7, heads = 4, groups = 2, width = heads * head_size;
  const std::vector<float> decay{-0.1F, -0.5F, -2, -90};
  const tfx::Vector bias = rig.vector(heads), skip = rig.vector(heads);
  const Rows b = rig.rows(tokens, groups * state_size, 0.3F), c = rig.rows(tokens, groups * state_size, 0.3F);
  const Rows x = rig.rows(tokens, width), steps = rig.rows(tokens, heads), out = rig.rows(tokens, width);
  std::vector<float> state(state_size * width);
  for (const tfx::Segment& part : recurrent_steps) {
    rig.ops().run(tfx::op::SelectiveScan{groups, decay, bias, skip, x.slice(part), b.slice(part), c.slice(part),
                                         steps.slice(part), out.slice(part), state});
  }
  for (size_t column = 0; column < width; ++column) {
    const size_t head = column / head_size, first = head / (heads / groups) * state_size;
    std::vector<float> memory(state_size);
    for (size_t t = 0; t < tokens; ++t) {
      const double step = softplus(steps[t][head] + bias[head]);
      for (size_t i = 0; i < state_size; ++i) {
        memory[i] =
            static_cast<float>(memory[i] * std::exp(decay[head] * step) + step * b[t][first + i] * x[t][column]);
      }
      rig.expect(out[t][column], dot(memory, c[t].subspan(first, state_size)) + skip[head] * x[t][column], 1e-5);
    }
  }
}

}  // namespace test
