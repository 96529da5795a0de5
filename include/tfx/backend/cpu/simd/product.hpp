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

/// Prefetches, a part at a time, as many bytes as one block of each stream consumes.
template <size_t streams, size_t block_bytes>
struct StreamAhead {
  static constexpr size_t distance = 768;
  const std::byte* block;
  size_t stream_bytes;

  template <size_t parts>
  HWY_INLINE void fetch(size_t part) const {
    constexpr size_t part_bytes = ceil_div(block_bytes, parts);
    TFX_UNROLL
    for (size_t s = 0; s < streams; ++s) prefetch<part_bytes>(block, s * stream_bytes + distance + part * part_bytes);
  }
};

struct NothingAhead {
  template <size_t parts>
  HWY_INLINE void fetch(size_t /*part*/) const {}
};

/// One token is bound by memory. It decodes in registers, and reads four distant streams, which keeps more cache misses
/// in flight than one would.
template <class Tile, class Packed, size_t block_bytes>
void gemv(const StripProduct& product, size_t blocks) {
  constexpr size_t streams = strip_panels;
  const auto* input = reinterpret_cast<const typename Tile::Input*>(product.inputs[0]);
  const size_t stream_bytes = product.strips * blocks * block_bytes;
  const std::byte* at = product.weights;
  for (size_t panel = 0; panel < product.strips; ++panel) {
    Floats sums[1][streams];
    TFX_UNROLL
    for (Floats& sum : sums[0]) sum = hn::Zero(f32);
    for (size_t b = 0; b < blocks; ++b, at += block_bytes) {
      Packed source[streams];
      TFX_UNROLL
      for (size_t s = 0; s < streams; ++s) source[s] = {at + s * stream_bytes};
      Tile::accumulate(source, &input, b, sums, StreamAhead<streams, block_bytes>{at, stream_bytes});
    }
    TFX_UNROLL
    for (size_t s = 0; s < streams; ++s) hn::Store(sums[0][s], f32, product.out + (s * product.strips + panel) * lanes);
  }
}

inline constexpr size_t gemm_panels = 2;

/// Two panels' worth of decoded blocks, which stay in L1 while every token passes over them.
template <class Tile>
struct Chunk {
  static constexpr size_t capacity = (size_t{22} << 10) / (gemm_panels * sizeof(typename Tile::Expanded));

  typename Tile::Expanded expanded[capacity][gemm_panels];
  size_t first, blocks;

  /// Adds this chunk's share to `out`, for the first few of `count` tokens, and returns how many it took.
  template <size_t tokens = Tile::max_tokens>
  HWY_INLINE size_t multiply(const std::byte* const* inputs, size_t count, float* out, size_t stride) const {
    if constexpr (tokens > 2) {  // Never leaves a single token, for which there is no tile.
      if (count < tokens || count == tokens + 1) return multiply<tokens - 1>(inputs, count, out, stride);
    }
    tile<tokens>(inputs, out, stride);
    return tokens;
  }

 private:
  template <size_t tokens>
  HWY_NOINLINE void tile(const std::byte* const* inputs, float* out, size_t stride) const {
    const typename Tile::Input* rows[tokens];
    Floats sums[tokens][gemm_panels];
    TFX_UNROLL
    for (size_t t = 0; t < tokens; ++t) {
      rows[t] = reinterpret_cast<const typename Tile::Input*>(inputs[t]) + first;
      TFX_UNROLL
      for (size_t p = 0; p < gemm_panels; ++p)
        sums[t][p] = first == 0 ? hn::Zero(f32) : hn::Load(f32, out + t * stride + p * lanes);
    }
    for (size_t b = 0; b < blocks; ++b) Tile::accumulate(expanded[b], rows, b, sums, NothingAhead{});
    TFX_UNROLL
    for (size_t i = 0; i < tokens * gemm_panels; ++i) {
      hn::Store(sums[i / gemm_panels][i % gemm_panels], f32, out + i / gemm_panels * stride + i % gemm_panels * lanes);
    }
  }
};

/// Several tokens are bound by arithmetic, so each weight is decoded once for all of them.
template <class Tile, class Packed, size_t block_bytes>
void gemm(const StripProduct& product, size_t blocks) {
  const size_t panel_bytes = blocks * block_bytes;
  const size_t panels = product.strips * strip_panels;
  const size_t tokens = product.inputs.size();
  const size_t chunk_blocks = ceil_div(blocks, ceil_div(blocks, Chunk<Tile>::capacity));
  Chunk<Tile> chunk;
  for (size_t panel = 0; panel < panels; panel += gemm_panels) {
    for (chunk.first = 0; chunk.first < blocks; chunk.first += chunk_blocks) {
      chunk.blocks = std::min(chunk_blocks, blocks - chunk.first);
      const std::byte* at = product.weights + panel * panel_bytes + chunk.first * block_bytes;
      for (size_t b = 0; b < chunk.blocks; ++b, at += block_bytes) {
        for (size_t p = 0; p < gemm_panels; ++p) chunk.expanded[b][p].assign(Packed{at + p * panel_bytes});
      }

      // The next chunk arrives from memory while this one is multiplied.
      const size_t next = chunk.first + chunk.blocks == blocks ? (gemm_panels - 1) * panel_bytes : 0;
      const size_t next_bytes = chunk_blocks * block_bytes;
      const size_t bytes_per_token = ceil_div(next_bytes, tokens);
      for (size_t t = 0, fetched = 0; t < tokens;) {
        for (; fetched < std::min(next_bytes, (t + Tile::max_tokens) * bytes_per_token); fetched += 64) {
          for (size_t p = 0; p < gemm_panels; ++p) prefetch<1>(at, next + p * panel_bytes + fetched);
        }
        t += chunk.multiply(&product.inputs[t], tokens - t, product.out + (t * panels + panel) * lanes, panels * lanes);
      }
    }
  }
}

template <class Block>
struct Scheme {
  using Tile = FloatTile;
  using Packed = PackedFloats<Block>;
};

template <CodedBlock Block>
struct Scheme<Block> {
  using Tile = IntegerTile<arithmetic_of(Block::coding)>;
  using Packed = PackedCodes<Block>;
};

template <class Block>
void multiply_strips(const StripProduct& product) {
  using Tile = typename Scheme<Block>::Tile;
  using Packed = typename Scheme<Block>::Packed;
  constexpr size_t block_bytes = packed_block_bytes<Block> * lanes;
  const size_t blocks = product.columns / block_weights<Block>;
  if (product.inputs.size() == 1) {
    gemv<Tile, Packed, block_bytes>(product, blocks);
  } else {
    gemm<Tile, Packed, block_bytes>(product, blocks);
  }
}

template <class... Block>
constexpr std::array<ProductKernels, sizeof...(Block)> product_kernels(boost::mp11::mp_list<Block...> /*formats*/) {
  return {ProductKernels{sizeof(typename Scheme<Block>::Tile::Input), Scheme<Block>::Tile::Input::prepare,
                         multiply_strips<Block>}...};
}

}  // namespace tfx::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
