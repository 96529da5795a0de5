#pragma once

// Dense products on AMX's tiles.

#include <optional>

#include "tfx/backend/cpu/simd/dense/chunks.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE::dense {

/// The roles of the eight tiles: two of inputs times two of weights make four of sums.
enum Tile : uint8_t { sums_00, sums_01, sums_10, sums_11, inputs_0, inputs_1, weights_0, weights_1 };

/// The shapes for `tokens` in each tile of inputs, and `vectors` in each tile of weights.
inline TileConfig tile_shapes(size_t tokens, size_t vectors) {
  TileConfig config;
  config.shape({sums_00, sums_01, sums_10, sums_11}, tokens, vector_bytes);
  config.shape({inputs_0, inputs_1}, tokens, 4 * vectors);
  config.shape({weights_0, weights_1}, vectors, vector_bytes);
  return config;
}

/// The inputs' values from a product's first column on, in evenly spaced rows, which is all that a tile can load.
struct EvenRows {
  const std::byte* first;
  ptrdiff_t stride;

  const std::byte* operator[](size_t token) const { return first + static_cast<ptrdiff_t>(token) * stride; }
};

/// One pass of up to `max_tokens` over a product's weights.
///
/// The two tiles of weights are the two planes of one panel, or else two panels. While the tiles multiply a block, the
/// vector units expand the next chunk and scale the sums of the block before.
template <class Tiles, Form form>
class TilePass {
 public:
  static constexpr size_t max_tokens = 256;

  /// With `resumes`, the sums start from what `product.out` holds.
  static HWY_NOINLINE void run(const Product<form>& product, EvenRows values, bool resumes) {
    TilePass pass(product, values, resumes);
    pass.run();
  }

 private:
  static constexpr size_t panels = 2 / form.planes(), block_steps = form.block / form.step_columns();
  static constexpr size_t step_bytes = form.step_columns() * form.value_bytes();
  using Place = Cursor<form, panels>;
  using Scales = RowScales<form.minima>;

  /// Float sums in memory, with strides in floats.
  struct Sums {
    float* data;
    size_t token_stride, panel_stride;

    float* at(size_t token, size_t panel) const { return data + token * token_stride + panel * panel_stride; }
  };

  /// The tokens [next, end) of the sums in `stored_`, which are still to be scaled and added.
  struct Backlog {
    size_t next = 0, end = 0;
    size_t base = 0;     ///< the token of the first stored row
    size_t factors = 0;  ///< their offset in each input
    Sums from{}, to{};
  };

  /// The steps [next, end) of the following chunk, which are still to be expanded.
  struct Expansion {
    const std::byte* packed[panels];
    Chunk<form>* chunks;
    size_t next, end;
  };

  HWY_INLINE TilePass(const Product<form>& product, EvenRows values, bool resumes)
      : product_(&product),
        values_(values),
        resumes_(resumes),
        tokens_(product.inputs.size()),
        height_(ceil_div(tokens_, ceil_div(tokens_, TileConfig::max_rows))) {}

  HWY_INLINE void run() {
    const TileScope<Tiles> scope(tile_shapes(height_, form.step_vectors()));
    Place place{product_, 0, product_->begin}, ahead = place.after(4);
    start_expansion(place, chunks_[0]);
    for (size_t turn = 0; !place.done(); place = place.after(1), ahead = ahead.after(1), turn ^= 1) {
      while (expansion_.next < expansion_.end) expand_step();
      start_expansion(place.after(1), chunks_[turn ^ 1]);
      Prefetcher<panels> prefetcher(ahead, ceil_div(tokens_, 2 * height_) * place.steps());
      for (size_t token = 0; token < tokens_; token += 2 * height_) multiply(place, chunks_[turn], token, prefetcher);
    }
    add_backlog(max_tokens);
  }

  /// Multiplies a chunk by one or two tiles of inputs. A tile that would pass the last token starts earlier.
  HWY_INLINE void multiply(const Place& place, const Chunk<form>* chunks, size_t token,
                           Prefetcher<panels>& prefetcher) {
    const size_t first = std::min(token, tokens_ - height_), second = std::min(token + height_, tokens_ - height_);
    const size_t end = second + height_, steps = place.steps();
    const size_t offset = (place.column - product_->begin) * form.value_bytes();
    const size_t share = ceil_div(std::min(tokens_, 2 * height_), block_steps);
    const bool both = second > first;
    const InputLayout& layout = product_->layout;
    const Sums running{running_, panels * lanes, lanes};
    const Sums before = !place.is_first() ? running : resumes_ ? results(place) : Sums{zeros_, 0, 0};
    const Sums after = place.is_last() ? results(place) : running;

    for (size_t block = 0, step = 0; step < steps; ++block) {
      Tiles::template zero<sums_00>();
      Tiles::template zero<sums_01>();
      if (both) {
        Tiles::template zero<sums_10>();
        Tiles::template zero<sums_11>();
      }
      for (const size_t stop = std::min(steps, step + block_steps); step < stop; ++step) {
        const size_t at = offset + step * step_bytes;
        multiply_step(chunks, step, values_[first] + at, both ? values_[second] + at : nullptr);
        prefetcher.fetch_part();
        if (expansion_.next < expansion_.end) expand_step();
        add_backlog(step + 1 < stop ? share : max_tokens);
      }

      Tiles::template store<sums_00>(&stored_[0][0], sizeof stored_[0]);
      Tiles::template store<sums_01>(&stored_[0][1], sizeof stored_[0]);
      if (both) {
        Tiles::template store<sums_10>(&stored_[second - first][0], sizeof stored_[0]);
        Tiles::template store<sums_11>(&stored_[second - first][1], sizeof stored_[0]);
      }
      const size_t factors = layout.factors + (place.column / form.block + block) * layout.factor_bytes_per_block;
      backlog_ = {token, end, first, factors, block == 0 ? before : running, step == steps ? after : running};
      if constexpr (form.low != WeightType::bfloat) {
        for (size_t p = 0; p < panels; ++p) scales_[p] = chunks[p].scales[block];
      }
    }
  }

  /// `second` is null if there is one tile of inputs.
  HWY_INLINE void multiply_step(const Chunk<form>* chunks, size_t step, const std::byte* first,
                                const std::byte* second) {
    // Many inputs would push the weights out of L1. But a step of half a cache line must leave it for the next step.
    constexpr bool streamed = step_bytes == 64;
    if (second != nullptr) {
      Tiles::template load<inputs_0, streamed>(first, values_.stride);
    } else {
      Tiles::template load<inputs_0>(first, values_.stride);
    }
    Tiles::template load<weights_0>(chunks[0].weights[0][step], vector_bytes);
    Tiles::template multiply<form.low, sums_00, inputs_0, weights_0>();
    Tiles::template load<weights_1>(chunks[panels - 1].weights[form.planes() - 1][step], vector_bytes);
    Tiles::template multiply<form.high, sums_01, inputs_0, weights_1>();
    if (second == nullptr) return;
    Tiles::template load<inputs_1, streamed>(second, values_.stride);
    Tiles::template multiply<form.low, sums_10, inputs_1, weights_0>();
    Tiles::template multiply<form.high, sums_11, inputs_1, weights_1>();
  }

  Sums results(const Place& place) const {
    return {product_->out + place.panel * lanes, product_->panels * lanes,
            (place.panel_at(panels - 1) - place.panel) * lanes};
  }

  HWY_INLINE void start_expansion(const Place& place, Chunk<form>* chunks) {
    expansion_ = {{}, chunks, 0, place.steps()};
    for (size_t p = 0; p < panels; ++p) expansion_.packed[p] = place.packed(p);
  }

  HWY_INLINE void expand_step() {
    for (size_t p = 0; p < panels; ++p) product_->expand(expansion_.packed[p], expansion_.next, expansion_.chunks[p]);
    ++expansion_.next;
  }

  /// Scales and adds the stored sums of up to `count` tokens.
  HWY_INLINE void add_backlog(size_t count) {
    // Copies can stay in registers, although vector stores may alias anything.
    const Backlog backlog = backlog_;
    const size_t end = std::min(backlog.end, backlog.next + count);
    if (backlog.next == end) return;
    backlog_.next = end;
    const std::byte* const* inputs = product_->inputs.data();
    [[maybe_unused]] Scales scales[panels];
    if constexpr (form.low != WeightType::bfloat) {
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) scales[p] = scales_[p];
    }

    for (size_t token = backlog.next; token < end; ++token) {
      const Sized<Ints>* stored = stored_[token - backlog.base];
      Sized<Floats> sums[panels];
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) {
        sums[p] = hn::LoadU(f32, backlog.from.at(token, p));
        if constexpr (form.low == WeightType::bfloat) {
          sums[p] = hn::Add(sums[p], hn::BitCast(f32, stored[p]));
        } else {
          const Ints whole = form.planes() == 1 ? stored[p] : hn::Add(stored[0], hn::ShiftLeft<form.shift>(stored[1]));
          sums[p] = add_block(sums[p], whole, scales[p], inputs[token] + backlog.factors);
        }
      }
      TFX_UNROLL
      for (size_t p = 0; p < panels; ++p) hn::StoreU(sums[p], f32, backlog.to.at(token, p));
    }
  }

  Chunk<form> chunks_[2][panels];
  Sized<Ints> stored_[2 * TileConfig::max_rows][2];
  Scales scales_[panels];  // of the backlog
  // The rows of `product.out` may be a power of two apart, and would then compete for a few cache sets.
  alignas(64) float running_[max_tokens * panels * lanes];
  alignas(64) float zeros_[lanes] = {};
  const Product<form>* product_;
  EvenRows values_;
  bool resumes_;
  size_t tokens_, height_;  // in all, and in each tile
  Backlog backlog_;
  Expansion expansion_{};
};

/// The driver of dense products that runs them on tiles.
template <class Tiles>
struct OnTiles {
  template <Form form>
  static HWY_NOINLINE void multiply(const Product<form>& product) {
    const size_t tokens = product.inputs.size();
    const std::optional<ptrdiff_t> stride = even_stride(product.inputs);
    const size_t most = stride ? TilePass<Tiles, form>::max_tokens : max_gathered_tokens;
    const size_t each = ceil_div(tokens, ceil_div(tokens, most));
    for (size_t first = 0; first < tokens; first += each) {
      Product<form> part = product;
      part.inputs = product.inputs.subspan(first, std::min(each, tokens - first));
      part.out += first * product.panels * lanes;
      if (stride) {
        TilePass<Tiles, form>::run(part, {values_of(part, 0), *stride}, false);
      } else {
        gather_and_multiply(part);
      }
    }
  }

  /// Runs tile products without loads, as `Kernels::multiply_only`.
  static size_t multiply_only(size_t rounds) {
    constexpr size_t rows = TileConfig::max_rows, row_bytes = TileConfig::max_row_bytes;
    const TileScope<Tiles> scope(tile_shapes(rows, row_bytes / 4));
    alignas(64) std::array<uint8_t, rows * row_bytes> operand{};  // Zeros would draw less power than weights do.
    for (size_t i = 0; i < operand.size(); ++i) operand[i] = static_cast<uint8_t>(i * 37);
    Tiles::template load<inputs_0>(operand.data(), row_bytes);
    Tiles::template load<inputs_1>(operand.data(), row_bytes);
    Tiles::template load<weights_0>(operand.data(), row_bytes);
    Tiles::template load<weights_1>(operand.data(), row_bytes);
    for (size_t round = 0; round < rounds; ++round) {
      Tiles::template multiply<WeightType::int8, sums_00, inputs_0, weights_0>();
      Tiles::template multiply<WeightType::int8, sums_01, inputs_0, weights_1>();
      Tiles::template multiply<WeightType::int8, sums_10, inputs_1, weights_0>();
      Tiles::template multiply<WeightType::int8, sums_11, inputs_1, weights_1>();
    }
    return rounds * 4 * rows * row_bytes * lanes;
  }

 private:
  static constexpr size_t max_gathered_tokens = 64;

  static std::optional<ptrdiff_t> even_stride(std::span<const std::byte* const> rows) {
    const auto gap = [&](size_t i) {
      return static_cast<ptrdiff_t>(reinterpret_cast<uintptr_t>(rows[i]) - reinterpret_cast<uintptr_t>(rows[i - 1]));
    };
    for (size_t i = 2; i < rows.size(); ++i) {
      if (gap(i) != gap(1)) return std::nullopt;
    }
    return rows.size() > 1 ? gap(1) : 0;
  }

  template <Form form>
  static const std::byte* values_of(const Product<form>& product, size_t token) {
    return product.inputs[token] + product.layout.values + product.begin * form.value_bytes();
  }

  /// The tokens of an expert lie anywhere. They are copied together, as many whole chunks at a time as there is room
  /// for.
  template <Form form>
  static HWY_NOINLINE void gather_and_multiply(const Product<form>& product) {
    constexpr size_t line = 64, chunk_bytes = chunk_columns * form.value_bytes();
    alignas(line) std::byte room[max_gathered_tokens * (2 * chunk_columns + line)];
    const size_t tokens = product.inputs.size(), chunks = (sizeof room / tokens - line) / chunk_bytes;
    const size_t stride = chunks * chunk_bytes + line;  // An odd number of lines spreads the rows over all cache sets.
    for (Product<form> part = product; part.begin < product.end; part.begin = part.end) {
      part.end = std::min(product.end, part.begin + chunks * chunk_columns);
      for (size_t t = 0; t < tokens; ++t) {
        std::memcpy(room + t * stride, values_of(part, t), (part.end - part.begin) * form.value_bytes());
      }
      TilePass<Tiles, form>::run(part, {room, static_cast<ptrdiff_t>(stride)}, part.begin != product.begin);
    }
  }
};

}  // namespace tfx::detail::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();
