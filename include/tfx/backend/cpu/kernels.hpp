#pragma once

// The kernels of one SIMD target, as a table of plain functions. Each runs on the calling thread.

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/operations/attention.hpp"

namespace tfx::detail {

/// A packed matrix is a list of panels: as many rows as a vector has float lanes, interleaved so that each lane
/// computes one output. Four panels make a strip, the usual unit of work; rows of zeros fill the last one.
inline constexpr size_t strip_panels = 4;

/// out[token][row] = the dot products of some panels with some prepared inputs.
struct StripProduct {
  const std::byte* weights;
  size_t panels, columns;
  std::span<const std::byte* const> inputs;
  float* out;                       ///< [inputs.size()][panels * lanes], aligned
  size_t begin = 0, end = columns;  ///< The columns that are summed, which are whole blocks.
};

struct ProductKernels {
  /// The bytes that `prepare` needs for each block of a row. A row starts a cache line, and owns all of its last one.
  size_t input_block_bytes;
  /// Turns a row of floats into what `multiply` reads. Formats with the same function can share its result.
  void (*prepare)(std::span<const float> row, std::byte* input);
  void (*multiply)(const StripProduct& product);
};

/// Some queries of one key head against a span of the cache, with a running softmax.
struct AttentionTask {
  const AttentionShape* shape;
  const CachedSegment* segment;
  const ErasedModifier* modifier;
  size_t kv_head;
  size_t first_token;        ///< of the first query, in its segment
  size_t first_head, heads;  ///< each token has a query for each of these heads
  size_t begin, end;         ///< cached positions; `begin` starts a tile
  Rows queries;              ///< already scaled
  Rows sums;                 ///< out: the values weighted by exp(score - peak), padded to whole panels
  float* peaks;              ///< out, per query: a little more than its largest score
  float* totals;             ///< out, per query: the sum of exp(score - peak)
};

/// How many of a key head's `group` queries one task should take, if whole groups make `tasks` tasks. They read their
/// keys together, unless that would leave threads without work.
inline size_t heads_per_task(size_t group, size_t tasks, size_t threads) {
  return std::max<size_t>(1, group / ceil_div(threads, std::max<size_t>(tasks, 1)));
}

/// The fast mode leaves steps of fewer tokens exact, so that guessing some tokens does not change the text.
inline constexpr size_t least_fast_tokens = 16;

struct Kernels {
  std::string_view target;
  int64_t target_number;  ///< Highway's
  size_t lanes;           ///< floats in a vector
  std::span<const ProductKernels> products;

  /// out = scale * in
  void (*scale)(const float* in, float scale, std::span<float> out);
  /// out += scale * in
  void (*add_scaled)(const float* in, float scale, std::span<float> out);
  /// out *= factors
  void (*multiply)(const float* factors, std::span<float> out);
  /// out += a * b
  void (*add_product)(const float* a, const float* b, std::span<float> out);
  void (*activate)(const Elementwise& function, std::span<float> x);
  /// ups = function(gates, ups). It may overwrite the gates.
  void (*gate)(const Elementwise& function, float* gates, std::span<float> ups);
  /// One run; `run` picks its weights.
  void (*normalize)(const Normalization& norm, size_t run, const float* in, float* out);
  /// One head. `turns` holds a cosine for each rotated dimension, then the signed sines.
  void (*rotate)(const Rotation& rotation, const float* turns, float* head);
  /// Saturates, so that one huge value does not turn a whole row to NaN.
  void (*to_half)(std::span<const float> in, Half* out);
  /// Rounds to Q8_0: a level for each value, and a scale for each `KvLayout::block` of them.
  void (*to_levels)(std::span<const float> in, int8_t* levels, Half* scales);
  void (*attend)(const AttentionTask& task, Arena& scratch);
  /// An indexer's scores for one tile of keys: the sum over the rows of `queries` of weight * max(0, query · key). Null
  /// weights are all 1. `products` is scratch memory, with a tile's width for each query.
  void (*score_keys)(Rows queries, const float* weights, const Half* keys, Rows products, float* scores);
  /// How many queries should share the conversion of a tile of the cache.
  size_t attention_block = 48;

  /// Reads `bytes` in several streams and does nothing else.
  void (*read_only)(std::span<const std::byte> bytes, size_t streams);
  /// Runs a 4-bit GEMM tile's multiplications and additions in registers, and returns the number of products.
  size_t (*multiply_only)(size_t rounds);

  /// Asks the system for the right to run these kernels. It is null if they need none.
  bool (*enable)() = nullptr;
  /// Returns the table for `LoadOptions::fast_math`. It is null if this target has nothing faster.
  const Kernels& (*fast)() = nullptr;
  /// The tokens in a step that suit a model with experts, each of which sees only a few of them.
  size_t expert_batch = 512;

  size_t strip_rows() const { return strip_panels * lanes; }
  const ProductKernels& product(Format format) const { return products[format.index()]; }
  const Kernels& in_fast_mode() const { return fast != nullptr ? fast() : *this; }
};

/// Asks for the cache lines of some floats.
[[gnu::always_inline]] inline void prefetch_floats(std::span<const float> values) {
  for (size_t i = 0; i < values.size(); i += 64 / sizeof(float)) __builtin_prefetch(&values[i]);
}

inline void normalize_row(const Kernels& kernels, const Normalization& norm, std::span<const float> in, float* out) {
  for (size_t run = 0; run * norm.width < in.size(); ++run) {
    kernels.normalize(norm, run, &in[run * norm.width], out + run * norm.width);
  }
}

/// The targets that are compiled in and that this CPU has, best first. Never empty. They may not be enabled yet.
std::vector<const Kernels*> offered_kernels();

/// Enables all the offered targets, and returns those that can then run.
inline std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> all = offered_kernels();
  std::erase_if(all, [](const Kernels* kernels) { return kernels->enable != nullptr && !kernels->enable(); });
  return all;
}

}  // namespace tfx::detail

// Highway can compile only one file per target in a translation unit, and in a user's kernel file that is the user's.
#if !defined(TFX_COMPILED) && !defined(TFX_SIMD_SOURCE)
#include "tfx/backend/cpu/kernels-inl.hpp"
#endif
