// GEMV and GEMM over packed strips, for any format.

#if defined(TFX_SIMD_PRODUCT) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_PRODUCT
#undef TFX_SIMD_PRODUCT
#else
#define TFX_SIMD_PRODUCT
#endif

#include "tfx/backend/cpu/extensions.hpp"
#include "tfx/backend/cpu/simd/float_tile.hpp"
#include "tfx/backend/cpu/simd/integer_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// The blocks [begin, end) of rows that have `count`.
struct BlockRange {
  size_t count, begin, end;
};

/// The most tokens for which decoding in registers beats decoding to memory. A decoder of whole runs needs more of
/// them.
template <class Packed>
inline constexpr size_t gemv_tokens = small_tiles                         ? 1
                                      : lanes < 16 || DecodesRuns<Packed> ? 4
                                                                          : 8;

/// The prefetcher of `gemv`. It asks for, a part at a time, as many bytes as one block of each stream consumes.
template <class Packed, size_t streams, size_t block_bytes>
struct StreamAhead {
  static constexpr size_t distance = streams == 1 ? 2560 : streams == 2 ? 1024 : 384;  // bytes
  const Packed* sources;

  template <size_t parts>
  HWY_INLINE void fetch(size_t part) const {
    constexpr size_t part_bytes = ceil_div(block_bytes, parts);
    TFX_UNROLL
    for (size_t s = 0; s < streams; ++s) prefetch<part_bytes>(sources[s].block, distance + part * part_bytes);
  }
};

/// Multiplies up to `tokens` tokens, which is bound by memory or nearly so, and decodes the weights in registers. It
/// cuts the panels into streams, because distant addresses keep more cache misses in flight than neighbouring ones.
/// A tile that is short of tokens or of panels does its last one again. A decoder of whole runs fills the registers by
/// itself.
template <class Tile, class Packed, size_t block_bytes, size_t tokens,
          size_t streams = DecodesRuns<Packed> ? 1 : Tile::streams(tokens)>
HWY_NOINLINE void gemv(const StripProduct& product, BlockRange blocks) {
  const size_t length = ceil_div(product.panels, streams), count = product.inputs.size();
  const typename Tile::Input* inputs[tokens];
  TFX_UNROLL
  for (size_t t = 0; t < tokens; ++t) {
    inputs[t] = reinterpret_cast<const typename Tile::Input*>(product.inputs[std::min(t, count - 1)]);
  }

  for (size_t first = 0; first < length; ++first) {
    const auto panel = [&](size_t s) { return std::min(s * length + first, product.panels - 1); };
    Packed sources[streams];
    Sized<Floats> sums[tokens][streams];
    TFX_UNROLL
    for (size_t s = 0; s < streams; ++s) {
      sources[s] = {product.weights + (panel(s) * blocks.count + blocks.begin) * block_bytes};
    }
    TFX_UNROLL
    for (size_t i = 0; i < tokens * streams; ++i) sums[i / streams][i % streams] = hn::Zero(f32);
    const StreamAhead<Packed, streams, block_bytes> ahead{sources};
    for (size_t b = blocks.begin; b < blocks.end; ++b) {
      Tile::accumulate(sources, inputs, b, sums, ahead);
      TFX_UNROLL
      for (Packed& source : sources) source.block += block_bytes;
    }
    TFX_UNROLL
    for (size_t i = 0; i < tokens * streams; ++i) {
      const size_t t = i / streams, s = i % streams;
      hn::Store(sums[t][s], f32, product.out + (std::min(t, count - 1) * product.panels + panel(s)) * lanes);
    }
  }
}

inline constexpr size_t gemm_panels = 2;

/// The prefetcher of `gemm`. It asks for the next chunk evenly over the work on this one. In bursts, the misses would
/// stall the arithmetic.
struct ChunkAhead {
  const std::byte* chunk;
  size_t panel_bytes;
  size_t per_block;  ///< bytes of each panel
  size_t due = 0, fetched = 0;

  template <size_t parts>
  HWY_INLINE void fetch(size_t /*part*/) {
    for (due += ceil_div(per_block, parts); fetched < due; fetched += 64) {
      TFX_UNROLL
      for (size_t p = 0; p < gemm_panels; ++p) prefetch<1>(chunk, p * panel_bytes + fetched);
    }
  }
};

/// Two panels' worth of decoded blocks, which stay in L1 while every token passes over them.
template <class Tile>
struct Chunk {
  static constexpr size_t capacity = (size_t{22} << 10) / (gemm_panels * sizeof(typename Tile::Expanded));
  static_assert(capacity > 0, "a format's block is too large: two decoded panels of it must fit in L1");

  typename Tile::Expanded expanded[capacity][gemm_panels];
  size_t first, blocks;
  bool starts;         ///< It is the first chunk to be added to the sums.
  size_t next_output;  ///< The floats from one panel's sums to the next's. A lone panel is done twice, and has 0.

  /// Adds this chunk's share to `out`, for the first few of `count` tokens, and returns how many it took.
  template <size_t tokens = Tile::max_tokens>
  HWY_INLINE size_t multiply(const std::byte* const* inputs, size_t count, float* out, size_t stride,
                             ChunkAhead& ahead) const {
    if constexpr (tokens > 2) {
      if (count <= tokens - 2) return multiply<tokens - 2>(inputs, count, out, stride, ahead);
    }
    ahead = tile<tokens>(inputs, std::min(count, tokens), out, stride, ahead);
    return std::min(count, tokens);
  }

 private:
  /// Tiles come in even sizes, which halves their number. One that is a token short does its last token twice.
  template <size_t tokens>
  // NOLINTNEXTLINE(readability-non-const-parameter): `out` is written through `results`
  HWY_NOINLINE ChunkAhead tile(const std::byte* const* inputs, size_t count, float* out, size_t stride,
                               ChunkAhead ahead) const {
    const typename Tile::Input* rows[tokens];
    float* results[tokens];
    Sized<Floats> sums[tokens][gemm_panels];
    TFX_UNROLL
    for (size_t t = 0; t < tokens; ++t) {
      const size_t token = t + 1 < tokens ? t : count - 1;
      rows[t] = reinterpret_cast<const typename Tile::Input*>(inputs[token]) + first;
      results[t] = out + token * stride;
      TFX_UNROLL
      for (size_t p = 0; p < gemm_panels; ++p) {
        sums[t][p] = starts ? hn::Zero(f32) : hn::Load(f32, results[t] + p * next_output);
      }
    }
    for (size_t b = 0; b < blocks; ++b) Tile::accumulate(expanded[b], rows, b, sums, ahead);
    TFX_UNROLL
    for (size_t i = 0; i < tokens * gemm_panels; ++i) {
      hn::Store(sums[i / gemm_panels][i % gemm_panels], f32, results[i / gemm_panels] + i % gemm_panels * next_output);
    }
    return ahead;
  }
};

/// Multiplies many tokens. That is bound by arithmetic, so each weight is decoded once for all of them.
template <class Tile, class Packed, size_t block_bytes>
HWY_NOINLINE void gemm(const StripProduct& product, BlockRange range) {
  const size_t blocks = range.end - range.begin, panel_bytes = range.count * block_bytes;
  const size_t panels = product.panels;
  const size_t tokens = product.inputs.size();
  const size_t chunk_blocks = ceil_div(blocks, ceil_div(blocks, Chunk<Tile>::capacity));
  Chunk<Tile> chunk;
  for (size_t panel = 0; panel < panels; panel += gemm_panels) {
    const size_t next = panel + 1 < panels ? 1 : 0;
    chunk.next_output = next * lanes;
    for (chunk.first = range.begin; chunk.first < range.end; chunk.first += chunk_blocks) {
      chunk.blocks = std::min(chunk_blocks, range.end - chunk.first);
      chunk.starts = chunk.first == range.begin;
      const std::byte* at = product.weights + panel * panel_bytes + chunk.first * block_bytes;
      for (size_t b = 0; b < chunk.blocks; ++b, at += block_bytes) {
        for (size_t p = 0; p < gemm_panels; ++p) chunk.expanded[b][p].assign(Packed{at + p * next * panel_bytes});
      }

      const size_t skipped = chunk.first + chunk.blocks == range.count && panel + gemm_panels < panels
                                 ? (gemm_panels - 1) * panel_bytes
                                 : 0;
      ChunkAhead ahead{at + skipped, panel_bytes, ceil_div(block_bytes, ceil_div(tokens, Tile::max_tokens))};
      for (size_t t = 0; t < tokens;) {
        t += chunk.multiply(&product.inputs[t], tokens - t, product.out + (t * panels + panel) * lanes, panels * lanes,
                            ahead);
      }
    }
  }
}

/// The inner loop of a format's products, and the reader of its panels.
template <class Block, class Dot = BaseDot>
struct Scheme {
  using Tile = FloatTile<block_weights<Block>>;
  using Packed = PackedFloats<Block>;
};

template <CodedBlock Block, class Dot>
struct Scheme<Block, Dot> {
  using Packed = PackedCodes<Block, Dot>;
  using Tile = IntegerTile<Packed::math, Dot>;
};

template <OwnIntegerBlock Block, class Dot>
struct Scheme<Block, Dot> {
  using Packed = PackedLevels<Block, Dot>;
  using Tile = IntegerTile<Packed::math, Dot>;
};

/// `GemmTile<Tile>::type` is the inner loop for many tokens. It reads the same inputs, and gives the same bits.
template <class Block, class Dot = BaseDot, template <class> class GemmTile = std::type_identity>
void multiply_panels(const StripProduct& product) {
  using Tile = typename Scheme<Block, Dot>::Tile;
  using Packed = typename Scheme<Block, Dot>::Packed;
  constexpr size_t block_bytes = packed_block_bytes<Block> * lanes;
  constexpr size_t size = block_weights<Block>;
  const BlockRange blocks{product.columns / size, product.begin / size, product.end / size};
  const size_t tokens = product.inputs.size();
#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
  if constexpr (CodedBlock<Block>) {
    if (tokens == 1 && prefers_one_stream()) return gemv<Tile, Packed, block_bytes, 1, 1>(product, blocks);
  }
#endif
  if (tokens == 1) return gemv<Tile, Packed, block_bytes, 1>(product, blocks);
  if constexpr (gemv_tokens<Packed> >= 4) {
    if (tokens <= 2) return gemv<Tile, Packed, block_bytes, 2>(product, blocks);
    if (tokens <= 4) return gemv<Tile, Packed, block_bytes, 4>(product, blocks);
  }
  if constexpr (gemv_tokens<Packed> >= 8) {
    if (tokens <= 8) return gemv<Tile, Packed, block_bytes, 8>(product, blocks);
  }
  gemm<typename GemmTile<Tile>::type, Packed, block_bytes>(product, blocks);  // NOLINT(modernize-type-traits)
}

template <class Dot, template <class> class GemmTile, class... Block>
constexpr std::array<ProductKernels, sizeof...(Block)> product_kernels(boost::mp11::mp_list<Block...> /*formats*/) {
  return {ProductKernels{sizeof(typename Scheme<Block, Dot>::Tile::Input), Scheme<Block, Dot>::Tile::Input::prepare,
                         multiply_panels<Block, Dot, GemmTile>}...};
}

/// The products of every format.
template <class Dot, template <class> class GemmTile = std::type_identity>
inline constexpr auto products_with = product_kernels<Dot, GemmTile>(AllBlocks{});

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
