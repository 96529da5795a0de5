#pragma once

// A model with random weights, whose matrices are wide enough for every format and for several blocks of a GPU.

#include <random>

#include "support/common.hpp"

namespace test {

/// Its matrices are in `format`, or with `dequantized` hold the values of that in F32.
inline tfx::Model wide_model(const char* format, bool dequantized, const tfx::LoadOptions& options = {},
                             size_t layers = 2) {
  constexpr size_t width = 512, hidden = 768, head = 128, vocabulary = 101;
  tfx::Checkpoint checkpoint;
  checkpoint.metadata.set("general.architecture", "qwen3");
  for (const auto& [key, value] : std::map<std::string, size_t>{{"block_count", layers},
                                                                {"context_length", 1024},
                                                                {"embedding_length", width},
                                                                {"feed_forward_length", hidden},
                                                                {"attention.head_count", 6},
                                                                {"attention.head_count_kv", 2},
                                                                {"attention.key_length", head},
                                                                {"attention.value_length", head}}) {
    checkpoint.metadata.set("qwen3." + key, value);
  }
  checkpoint.metadata.set("qwen3.attention.layer_norm_rms_epsilon", 1e-5);

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto add = [&](const std::string& name, size_t columns, size_t rows = 0) {
    std::normal_distribution<float> normal(rows == 0 ? 1 : 0,
                                           rows == 0 ? 0.1F : 1 / std::sqrt(static_cast<float>(columns)));
    std::vector<float> values(columns * std::max<size_t>(rows, 1));
    for (float& value : values) value = normal(random);
    tfx::Tensor tensor = tfx::Tensor::from(values, rows == 0 ? tfx::Shape{columns} : tfx::Shape{columns, rows});
    if (const tfx::Format stored = tfx::Format::named(format); rows > 0) {
      const auto bytes = std::make_shared<std::vector<std::byte>>(stored.row_bytes(values.size()));
      stored.encode(values, bytes->data());
      tensor = {stored, tensor.shape(), {bytes, bytes->data()}};
    }
    checkpoint.tensors[name + ".weight"] = dequantized ? tfx::Tensor::from(tensor.values(), tensor.shape()) : tensor;
  };
  for (const char* name : {"token_embd", "output"}) add(name, width, vocabulary);
  add("output_norm", width);
  for (size_t index = 0; index < layers; ++index) {
    const std::string layer = fmt::format("blk.{}.", index);
    for (const char* name : {"attn_norm", "ffn_norm"}) add(layer + name, width);
    for (const char* name : {"attn_q_norm", "attn_k_norm"}) add(layer + name, head);
    for (const char* name : {"attn_k", "attn_v"}) add(layer + name, width, 2 * head);
    for (const char* name : {"ffn_gate", "ffn_up"}) add(layer + name, width, hidden);
    add(layer + "attn_q", width, 6 * head);
    add(layer + "attn_output", 6 * head, width);
    add(layer + "ffn_down", hidden, width);
  }
  return tfx::build_model<tfx::Qwen3>(checkpoint, options);
}

inline std::vector<tfx::Token> some_tokens(size_t count, size_t vocabulary) {
  std::vector<tfx::Token> tokens(count);
  for (size_t i = 0; i < count; ++i) tokens[i] = static_cast<tfx::Token>((i * i + i / 7) % vocabulary);
  return tokens;
}

}  // namespace test
