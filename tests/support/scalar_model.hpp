#pragma once

// Random weights, and layers in plain loops of doubles. They share no code with the library's.

#include <random>

#include "support/common.hpp"

namespace test::scalar {

using Row = std::vector<double>;
using Matrix = std::vector<Row>;  ///< a row for each position

inline Matrix plus(Matrix a, const Matrix& b, double scale = 1) {
  for (size_t t = 0; t < a.size(); ++t) {
    for (size_t i = 0; i < a[t].size(); ++i) a[t][i] += scale * b[t][i];
  }
  return a;
}

inline Matrix each(Matrix x, const std::function<double(double)>& function) {
  for (Row& row : x) std::ranges::transform(row, row.begin(), function);
  return x;
}

inline std::vector<float> flat(const Matrix& x) {
  std::vector<float> values;
  for (const Row& row : x) {
    for (const double value : row) values.push_back(static_cast<float>(value));
  }
  return values;
}

/// Turns each head's pairs (i, i + size / 2) by the position, with a base of 10000.
inline Matrix rotated(Matrix x, size_t size) {
  for (size_t t = 0; t < x.size(); ++t) {
    for (size_t head = 0; head < x[t].size(); head += size) {
      for (size_t i = 0; i < size / 2; ++i) {
        const double angle =
            static_cast<double>(t) * std::pow(1e4, -2 * static_cast<double>(i) / static_cast<double>(size));
        const double a = x[t][head + i], b = x[t][head + i + size / 2];
        x[t][head + i] = a * std::cos(angle) - b * std::sin(angle);
        x[t][head + i + size / 2] = a * std::sin(angle) + b * std::cos(angle);
      }
    }
  }
  return x;
}

/// Whether query t sees key j.
using Sees = std::function<bool(size_t t, size_t j)>;
inline bool causally(size_t t, size_t j) { return j <= t; }
inline bool everything(size_t /*t*/, size_t /*j*/) { return true; }

inline Matrix attended(const Matrix& q, const Matrix& k, const Matrix& v, size_t size, const Sees& sees) {
  const size_t heads = q[0].size() / size, group = heads / (k[0].size() / size);
  Matrix out(q.size(), Row(q[0].size()));
  for (size_t t = 0; t < q.size(); ++t) {
    for (size_t head = 0; head < heads; ++head) {
      Row weights(k.size());
      for (size_t j = 0; j < k.size(); ++j) {
        const double score =
            std::inner_product(&q[t][head * size], &q[t][head * size] + size, &k[j][head / group * size], 0.0);
        weights[j] = sees(t, j) ? std::exp(score / std::sqrt(static_cast<double>(size))) : 0;
      }
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (size_t j = 0; j < k.size(); ++j) {
        for (size_t i = 0; i < size; ++i) out[t][head * size + i] += weights[j] / total * v[j][head / group * size + i];
      }
    }
  }
  return out;
}

/// A model's view, which gains each tensor as the scalar computation first uses it. So the library must take exactly
/// the tensors that the computation did.
class Weights {
 public:
  static constexpr size_t width = 24, vocabulary = 37, hidden = 30, heads = 4, kv_heads = 2, head_size = 6;

  explicit Weights(const std::map<std::string, double>& keys) {
    view.metadata.set("general.architecture", "test");
    std::map<std::string, double> all = keys;
    all.insert({{"context_length", 200},
                {"embedding_length", width},
                {"feed_forward_length", hidden},
                {"attention.head_count", heads},
                {"attention.head_count_kv", kv_heads},
                {"attention.layer_norm_rms_epsilon", epsilon}});
    for (const auto& [key, value] : all) view.metadata.set(view.key(key), value);
  }

  /// Makes the names that follow those of a layer, or of none.
  void enter(std::optional<size_t> layer) { prefix_ = layer ? fmt::format("blk.{}.", *layer) : ""; }

  Matrix tensor(const std::string& name, size_t columns, size_t rows, double mean = 0) {
    const std::string full = prefix_ + name + ".weight";
    if (!view.tensors.contains(full)) {
      std::normal_distribution<double> normal(mean, 1 / std::sqrt(static_cast<double>(columns)));
      std::vector<float> values(rows * columns);
      for (float& value : values) value = static_cast<float>(normal(random_));
      view.tensors[full] = tfx::Tensor::from(values, rows == 1 ? tfx::Shape{columns} : tfx::Shape{columns, rows});
    }
    const std::vector<float> values = view.tensors[full].values();
    Matrix matrix(rows);
    for (size_t row = 0; row < rows; ++row)
      matrix[row].assign(&values[row * columns], &values[row * columns] + columns);
    return matrix;
  }

  Matrix look_up(const std::string& name, std::span<const tfx::Token> ids, size_t columns = width,
                 size_t rows = vocabulary) {
    const Matrix table = tensor(name, columns, rows);
    Matrix x;
    for (const tfx::Token id : ids) x.push_back(table[static_cast<size_t>(id)]);
    return x;
  }

  Matrix linear(const std::string& name, const Matrix& x, size_t outputs) {
    const Matrix weight = tensor(name, x[0].size(), outputs);
    Matrix y(x.size());
    for (size_t t = 0; t < x.size(); ++t) {
      for (const Row& row : weight) y[t].push_back(std::inner_product(row.begin(), row.end(), x[t].begin(), 0.0));
    }
    return y;
  }

  Matrix rms_norm(const std::string& name, Matrix x) {
    const Row weight = tensor(name, width, 1, 1)[0];
    for (Row& row : x) {
      const double scale =
          1 / std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / width + epsilon);
      for (size_t i = 0; i < width; ++i) row[i] *= scale * weight[i];
    }
    return x;
  }

  Matrix relu_mlp(const Matrix& x) {
    return linear("ffn_down", each(linear("ffn_up", x, hidden), [](double v) { return std::max(v, 0.0); }), width);
  }

  struct Keys {
    Matrix k, v;
  };

  Keys keys(const Matrix& x, const std::string& prefix = "", bool rope = true) {
    const Matrix k = linear(prefix + "attn_k", x, kv_heads * head_size);
    return {rope ? rotated(k, head_size) : k, linear(prefix + "attn_v", x, kv_heads * head_size)};
  }

  Matrix attention(const Matrix& x, const Keys& keys, const Sees& sees, const std::string& prefix = "",
                   bool rope = true) {
    const Matrix q = linear(prefix + "attn_q", x, heads * head_size);
    return linear(prefix + "attn_output", attended(rope ? rotated(q, head_size) : q, keys.k, keys.v, head_size, sees),
                  width);
  }

  Matrix attention(const Matrix& x, const std::string& prefix = "") {
    return attention(x, keys(x, prefix), causally, prefix);
  }

  tfx::Checkpoint view;

 private:
  static constexpr double epsilon = 1e-3;

  std::string prefix_;
  std::mt19937_64 random_{std::hash<std::string_view>{}("weights")};
};

}  // namespace test::scalar
