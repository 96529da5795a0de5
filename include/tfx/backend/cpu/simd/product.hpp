// GEMV and GEMM over packed strips, for any format.

#if defined(TFX_SIMD_PRODUCT) == defined(HWY_TARGET_TOGGLE)
#ifdef TFX_SIMD_PRODUCT
#undef TFX_SIMD_PRODUCT
#else
#define TFX_SIMD_PRODUCT
#endif

#include "tfx/backend/cpu/simd/float_tile.hpp"
#include "tfx/backend/cpu/simd/integer_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace tfx::detail::HWY_NAMESPACE {

/// The blocks [begin, end) of rows that have `count`.
struct BlockRange {
  size_t count, begin, end;
};

/// The prefetcher of `gemv`. It asks for, a part at a time, as many bytes as one block of each stream consumes.
template <size_t streams, size_t block_bytes>
struct StreamAhead {
  /// A stream that takes turns with others asks for its next turn's block.
  static constexpr size_t distance = streams > 1 ? 384 : std::max<size_t>(block_bytes, 1024);
  const std::byte* block;
  size_t stream_bytes;

  template <size_t parts>
  HWY_INLINE void fetch(size_t part) const {
    constexpr size_t part_bytes = ceil_div(block_bytes, parts);
    TFX_UNROLL
    for (size_t s = 0; s < streams; ++s) prefetch<part_bytes>(block, s * stream_bytes + distance + part * part_bytes);
  }
};

/// Multiplies one token by `streams` runs of `length` panels each, from panel `first` on. That is bound by memory. It
/// decodes in registers, and reading distant streams keeps more cache misses in flight than one would. Of these,
/// `together` share a tile; if a decoder fills the registers by itself, the streams take turns.
template <class Tile, class Packed, size_t block_bytes, size_t together>
HWY_NOINLINE void gemv(const StripProduct& product, BlockRange blocks, size_t first, size_t streams, size_t length) {
  constexpr size_t most_turns = together > 1 ? 1 : strip_panels;
  const size_t turns = together > 1 ? 1 : streams, stream_bytes = length * blocks.count * block_bytes;
  const auto* input = reinterpret_cast<const typename Tile::Input*>(product.inputs[0]);
  for (size_t panel = first; panel < first + length; ++panel) {
    Sized<Floats> sums[most_turns][1][together];
    TFX_UNROLL
    for (size_t s = 0; s < most_turns * together; ++s) sums[s / together][0][s % together] = hn::Zero(f32);
    const std::byte* at = product.weights + (panel * blocks.count + blocks.begin) * block_bytes;
    for (size_t b = blocks.begin; b < blocks.end; ++b, at += block_bytes) {
#pragma GCC unroll 1
      for (size_t turn = 0; turn < turns; ++turn) {
        Packed source[together];
        TFX_UNROLL
        for (size_t s = 0; s < together; ++s) source[s] = {at + (turn + s) * stream_bytes};
        const StreamAhead<together, block_bytes> ahead{source[0].block, stream_bytes};
        Tile::accumulate(source, &input, b, sums[turn], ahead);
      }
    }
    TFX_UNROLL
    for (size_t s = 0; s < turns * together; ++s) {
      hn::Store(sums[s / together][0][s % together], f32, product.out + (s * length + panel) * lanes);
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

/// Multiplies several tokens. That is bound by arithmetic, so each weight is decoded once for all of them.
template <class Tile, class Packed, size_t block_bytes>
void gemm(const StripProduct& product, BlockRange range) {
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
template <class Block>
struct Scheme {
  using Tile = FloatTile<block_weights<Block>>;
  using Packed = PackedFloats<Block>;
};

template <CodedBlock Block>
struct Scheme<Block> {
  using Tile = IntegerTile<arithmetic_of(Block::coding)>;
  using Packed = PackedCodes<Block>;
};

template <OwnIntegerBlock Block>
struct Scheme<Block> {
  using Tile = IntegerTile<PackedLevels<Block>::math>;
  using Packed = PackedLevels<Block>;
};

template <class Block>
void multiply_panels(const StripProduct& product) {
  using Tile = typename Scheme<Block>::Tile;
  using Packed = typename Scheme<Block>::Packed;
  constexpr size_t block_bytes = packed_block_bytes<Block> * lanes;
  constexpr size_t size = block_weights<Block>;
  const BlockRange blocks{product.columns / size, product.begin / size, product.end / size};
  if (product.inputs.size() > 1) return gemm<Tile, Packed, block_bytes>(product, blocks);
  constexpr size_t together = DecodesRuns<Packed> ? 1 : strip_panels;
  const size_t length = product.panels / strip_panels, rest = product.panels % strip_panels;
  gemv<Tile, Packed, block_bytes, together>(product, blocks, 0, strip_panels, length);
  if (rest > 0) gemv<Tile, Packed, block_bytes, 1>(product, blocks, product.panels - rest, rest, 1);
}

template <class... Block>
constexpr std::array<ProductKernels, sizeof...(Block)> product_kernels(boost::mp11::mp_list<Block...> /*formats*/) {
  return {ProductKernels{sizeof(typename Scheme<Block>::Tile::Input), Scheme<Block>::Tile::Input::prepare,
                         multiply_panels<Block>}...};
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
