#pragma once

// Attention with modifiers, and with keys that are shared, not kept, or seen in both directions.

#include <tfx/policy/modifiers.hpp>

#include "support/mixer_checks.hpp"

namespace test {

/// What attention should do, in plain terms. `score` returns minus infinity for a key that is not seen.
struct AttentionOracle {
  tfx::AttentionShape shape;
  Rows q, k, v;
  size_t first_position = 0;  ///< of the queries
  std::function<double(double score, size_t position, size_t head, size_t key)> score = [](double s, auto...) {
    return s;
  };
  std::function<double(size_t head)> sink = [](size_t) { return -HUGE_VAL; };

  std::vector<double> weights(size_t row, size_t head) const {
    const size_t size = shape.key_size, position = first_position + row,
                 kv_head = head / (shape.heads / shape.kv_heads);
    std::vector<double> result(shape.causal ? position + 1 : k.count);
    double total = std::exp(sink(head));
    for (size_t j = shape.window == 0 || position < shape.window ? 0 : position + 1 - shape.window; j < result.size();
         ++j) {
      const double raw = shape.scale * dot(q[row].subspan(head * size, size), k[j].subspan(kv_head * size, size));
      total += result[j] =
          std::exp(score(shape.cap > 0 ? shape.cap * std::tanh(raw / shape.cap) : raw, position, head, j));
    }
    for (double& weight : result) weight = total > 0 ? weight / total : 0;
    return result;
  }

  void expect(Rig& rig, Rows out) const {
    for (size_t row = 0; row < out.count; row += row < 140 || row + 10 > out.count ? 1 : 11) {
      for (size_t head = 0; head < shape.heads; ++head) {
        const std::vector<double> by_key = weights(row, head);
        const size_t first = head / (shape.heads / shape.kv_heads) * shape.value_size;
        for (size_t i = 0; i < shape.value_size; ++i) {
          double sum = 0;
          for (size_t j = 0; j < by_key.size(); ++j) sum += by_key[j] * v[j][first + i];
          rig.expect(out[row][head * shape.value_size + i], sum, 1e-4 + 4 * rig.rounding());
        }
      }
    }
  }
};

/// Random queries, keys and values that the cache holds exactly.
inline AttentionOracle random_heads(Rig& rig, const tfx::AttentionShape& shape, size_t queries, size_t keys) {
  const Rows q = rig.rows(queries, shape.heads * shape.key_size), k = rig.rows(keys, shape.kv_heads * shape.key_size);
  const Rows v = shape.latent ? k : rig.rows(keys, shape.kv_heads * shape.value_size);
  round_for_cache(q, shape.key_size, false);
  round_for_cache(k, shape.key_size, shape.quantized);
  if (!shape.latent) round_for_cache(v, shape.value_size, shape.quantized);
  return {shape, q, k, v};
}

inline constexpr size_t modified_length = 593;

/// Feeds the oracle's rows in steps of many sizes. `modifier_at(position)` gives the modifier for the step that starts
/// there.
template <class Make>
void check_modifier(Rig& rig, const AttentionOracle& oracle, const Make& modifier_at) {
  const tfx::AttentionShape& shape = oracle.shape;
  const Rows out = rig.rows(modified_length, shape.heads * shape.value_size),
             last = rig.rows(shape.heads, modified_length);
  tfx::KvCache cache(shape);
  const std::array caches{&cache};
  for (size_t position = 0; const size_t rows : {1U, 6U, 130U, 2U, 450U, 1U, 3U}) {
    const tfx::Segment segment{0, rows, position};
    const auto part = [&](Rows all) { return all.slice(position, rows); };
    const tfx::AttentionPass pass{shape,          {&segment, 1},  caches,   part(oracle.q),
                                  part(oracle.k), part(oracle.v), part(out)};
    rig.ops().attend(pass, modifier_at(position));
    if (position + rows == modified_length) rig.ops().attention_weights(pass, rows - 1, last, modifier_at(position));
    position += rows;
  }
  oracle.expect(rig, out);
  for (size_t head = 0; head < shape.heads; ++head) {
    const std::vector<double> weights = oracle.weights(modified_length - 1, head);
    for (size_t j = 0; j < modified_length; ++j) rig.expect(last[head][j], weights[j], 1e-5);
  }
}

/// It has every part that a modifier can have. Every seventh query of head 1 sees nothing.
struct Scattered {
  tfx::Vector bias;  ///< by distance

  void operands(tfx::Operands& operands) { operands.read(bias); }
  float score(float score, tfx::Query query, int32_t key) const { return score / 2 + bias[query.position - key]; }
  static bool sees(tfx::Query query, int32_t key) {
    return key / 100 % 3 != 1 && (key + query.position) % 5 != 0 && (query.head != 1 || query.position % 7 != 0);
  }
  static float sink(tfx::Query query) { return query.head == 0 ? 3 : -HUGE_VALF; }
};

inline void check_modifiers(Rig& rig) {
  for (const tfx::AttentionShape& shape :
       {tfx::AttentionShape{.heads = 4, .kv_heads = 2, .key_size = 18, .value_size = 20, .scale = 0.25F, .cap = 3},
        {.heads = 2,
         .kv_heads = 1,
         .key_size = 41,
         .value_size = 35,
         .scale = 0.15F,
         .latent = true,
         .quantized = true}}) {
    const Scattered scattered{rig.vector(modified_length)};
    AttentionOracle oracle = random_heads(rig, shape, modified_length, modified_length);
    oracle.sink = [](size_t head) { return head == 0 ? 3 : -HUGE_VAL; };
    oracle.score = [&](double score, size_t position, size_t head, size_t key) {
      const bool seen = key / 100 % 3 != 1 && (key + position) % 5 != 0 && (head != 1 || position % 7 != 0);
      return seen ? score / 2 + scattered.bias[position - key] : -HUGE_VAL;
    };
    check_modifier(rig, oracle, [&](size_t /*position*/) { return scattered; });

    // Each row selects about a quarter of the keys in every other tile, and its chunk cuts those down.
    constexpr size_t tiles = 9, chunk = 200;
    std::vector<uint64_t> words(modified_length * tiles);
    std::uniform_int_distribution<uint64_t> bits;
    for (size_t i = 0; i < words.size(); ++i) {
      const uint64_t half = bits(rig.random());
      words[i] = i % tiles % 2 == 0 ? half & bits(rig.random()) : 0;
    }
    oracle = {shape, oracle.q, oracle.k, oracle.v};
    oracle.score = [&](double score, size_t position, size_t /*head*/, size_t key) {
      const bool chosen = key / 64 < tiles && (words[position * tiles + key / 64] >> key % 64 & 1) != 0;
      return chosen && key / chunk == position / chunk ? score : -HUGE_VAL;
    };
    check_modifier(rig, oracle, [&](size_t position) {
      return tfx::Modifiers<tfx::Chunks, tfx::SelectedKeys>(tfx::Chunks(chunk),
                                                            {std::span(words).subspan(position * tiles), tiles});
    });
  }
}

/// A tile that holds NaN would spoil the result if it were read, even with weights of zero.
inline void check_skipped_tiles(Rig& rig) {
  const tfx::AttentionShape shape{.heads = 2, .kv_heads = 1, .key_size = 16, .value_size = 16, .scale = 0.25F};
  AttentionOracle oracle = random_heads(rig, shape, 20, 212);
  tfx::KvCache cache(shape);
  const std::array caches{&cache};
  const tfx::Segment all{0, 212, 0}, last{0, 20, 192};
  rig.ops().attend({shape, {&all, 1}, caches, {}, oracle.k, oracle.v, {}});
  const std::span<float> tiles = tfx::detail::KvTiles::memory(cache).values;
  std::ranges::fill(std::as_writable_bytes(tiles.first(tiles.size() / 2)), std::byte{0xff});

  const Rows out = rig.rows(20, 32);
  rig.ops().attend({shape, {&last, 1}, caches, oracle.q, {}, {}, out}, tfx::Chunks(128));
  oracle.first_position = last.position;
  oracle.score = [](double score, size_t, size_t, size_t key) { return key >= 128 ? score : -HUGE_VAL; };
  oracle.expect(rig, out);
}

inline void check_bidirectional(Rig& rig) {
  for (const bool latent : {false, true}) {
    const tfx::AttentionShape shape{
        .heads = 3, .kv_heads = 1, .key_size = 21, .value_size = 10, .scale = 0.2F, .latent = latent, .causal = false};

    // Two whole sequences and an empty one, without caches.
    const AttentionOracle both = random_heads(rig, shape, 135, 135);
    const std::array segments{tfx::Segment{0, 130}, tfx::Segment{130, 0}, tfx::Segment{130, 5}};
    const Rows out = rig.rows(135, 30);
    rig.ops().attend({shape, segments, {}, both.q, both.k, both.v, out});
    for (const tfx::Segment& one : segments) {
      AttentionOracle{shape, both.q.slice(one), both.k.slice(one), both.v.slice(one)}.expect(rig, out.slice(one));
    }

    // Cross-attention: keys are stored once, and queries come later from positions of their own.
    AttentionOracle cross = random_heads(rig, shape, 3, 600);
    tfx::KvCache cache(shape);
    const std::array caches{&cache};
    const tfx::Segment keys{0, 600}, queries{0, 3, 700};
    rig.ops().attend({shape, {&keys, 1}, caches, {}, cross.k, cross.v, {}});
    rig.ops().attend({shape, {&queries, 1}, caches, cross.q, {}, {}, out.slice(0, 3)});
    cross.expect(rig, out.slice(0, 3));
  }
}

}  // namespace test
