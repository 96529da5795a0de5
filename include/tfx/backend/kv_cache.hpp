#pragma once

#include <algorithm>

#include "tfx/backend/archive.hpp"
#include "tfx/core/half.hpp"

namespace tfx {

/// The heads of one attention, and the rules by which they score and cache.
struct AttentionShape {
  size_t heads = 0, kv_heads = 0;
  size_t key_size = 0, value_size = 0;
  float scale = 1;         ///< multiplies q·k
  float cap = 0;           ///< a score becomes cap * tanh(score / cap); 0 for none
  size_t window = 0;       ///< position i sees j when 0 <= i - j < window; 0 for all
  bool latent = false;     ///< a value is the first `value_size` elements of its key, and is stored once
  bool quantized = false;  ///< the cache holds Q8_0, not F16
  bool causal = true;      ///< otherwise a position also sees all the later ones that are in the cache

  /// The earliest position that the window lets this one see.
  constexpr size_t first_visible(size_t position) const {
    return window == 0 || position < window ? 0 : position + 1 - window;
  }
};

namespace detail {

/// The cache is a ring of tiles. A tile holds, head by head, the keys and then the values of 64 positions in F16.
/// Both are cut into panels 16 wide, which the kernels read front to back without a shuffle:
///   keys   [position / 16][dimension][position % 16]
///   values [dimension / 16][position][dimension % 16]
/// A latent cache has the second part only, as wide as the key.
///
/// A quantised cache has a byte in place of each F16, and after them an F16 scale for every 32 dimensions:
///   keys   [position / 16][dimension / 32][position % 16]
///   values [dimension / 32][position]
struct KvLayout {
  static constexpr size_t tile = 64, panel = 16, block = 32;

  explicit KvLayout(const AttentionShape& shape)
      : key_depth(shape.latent ? 0 : shape.key_size),
        value_depth(round_up(shape.latent ? shape.key_size : shape.value_size, panel)),
        key_elements(tile * key_depth),
        head_elements(key_elements + tile * value_depth),
        key_scales(tile * ceil_div(key_depth, block)),
        head_bytes(shape.quantized ? head_elements + (key_scales + tile * ceil_div(value_depth, block)) * sizeof(Half)
                                   : head_elements * sizeof(Half)),
        tile_bytes(shape.kv_heads * head_bytes) {}

  constexpr size_t key_index(size_t position, size_t i) const {
    return (position % tile / panel * key_depth + i) * panel + position % panel;
  }
  constexpr size_t value_index(size_t position, size_t i) const {
    return key_elements + (i / panel * tile + position % tile) * panel + i % panel;
  }
  constexpr size_t key_scale_index(size_t position, size_t i) const {
    return (position % tile / panel * (key_scales / tile) + i / block) * panel + position % panel;
  }
  constexpr size_t value_scale_index(size_t position, size_t i) const {
    return key_scales + i / block * tile + position % tile;
  }

  bool operator==(const KvLayout&) const = default;

  size_t key_depth, value_depth, key_elements, head_elements, key_scales, head_bytes, tile_bytes;
};

struct KvTiles;

}  // namespace detail

/// The keys and values of one sequence in one layer. It grows with use, up to what its window needs.
class KvCache {
 public:
  /// It never takes room for more than `context` positions in advance.
  explicit KvCache(const AttentionShape& shape, Device device = {}, size_t context = UINT32_MAX);

  KvCache(const KvCache& other) : KvCache(other, other.device()) {}
  /// A copy on the CPU, or one of the CPU's on a device.
  KvCache(const KvCache& other, Device device);
  KvCache(KvCache&&) = default;
  KvCache& operator=(const KvCache& other) { return *this = KvCache(other); }
  KvCache& operator=(KvCache&&) = default;
  ~KvCache() = default;

  /// Where it lives.
  const Device& device() const { return memory_.device(); }
  /// The shape that it was made for.
  const AttentionShape& shape() const { return shape_; }
  /// The number of positions that it has been given.
  size_t size() const { return size_; }

  /// The memory that a sequence of `tokens` keeps in use.
  static size_t bytes(const AttentionShape& shape, size_t tokens) {
    const size_t kept = shape.window == 0 ? tokens : std::min(tokens, shape.window + tile);
    return detail::ceil_div(kept, tile) * detail::KvLayout(shape).tile_bytes;
  }

  /// Forgets the positions from `position` on. Fails if its window has already been overwritten.
  bool rewind(size_t position) {
    if (position == 0) first_tile_ = 0;
    if (shape_.first_visible(position) / tile < first_tile_) return false;
    size_ = position;
    return true;
  }

  void archive(Archive& archive) { this->archive(archive, archive.position()); }
  /// The same for a cache that holds `positions` entries, and not one for each token.
  void archive(Archive& archive, size_t positions);

 private:
  friend struct detail::KvTiles;

  static constexpr size_t tile = detail::KvLayout::tile;

  size_t slots() const { return memory_.size() / layout_.tile_bytes; }
  size_t end_tile() const { return detail::ceil_div(size_, tile); }
  std::byte* slot(size_t index) const { return memory_.data() + index % slots() * layout_.tile_bytes; }

  void extend(size_t position, size_t rows);

  /// Doubles, so that it seldom moves; but a ring touches all its slots, so it gets only one spare.
  size_t slots_for(size_t needed) const;

  void adopt(const KvCache& other, size_t slot_count);

  AttentionShape shape_;
  detail::KvLayout layout_;
  size_t context_;
  Buffer memory_;
  size_t first_tile_ = 0;  // the oldest that is still held
  size_t size_ = 0;        // positions
};

/// A cache as backends see it. Tile t is in slot t % `slots` of `memory`.
struct detail::KvTiles {
  /// Makes room for positions [position, position + rows), and keeps all that they can see.
  static void extend(KvCache& cache, size_t position, size_t rows) { cache.extend(position, rows); }

  /// Whether it still has the position, and all after it.
  static bool holds(const KvCache& cache, size_t position) { return position / KvLayout::tile >= cache.first_tile_; }
  static const KvLayout& layout(const KvCache& cache) { return cache.layout_; }
  static size_t slots(const KvCache& cache) { return cache.slots(); }

  /// The slots that have been used.
  static StateView memory(const KvCache& cache) {
    const size_t bytes = std::min(cache.slots(), cache.end_tile()) * cache.layout_.tile_bytes;
    return {{reinterpret_cast<float*>(cache.memory_.data()), bytes / sizeof(float)}, cache.device()};
  }
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/backend/kv_cache-inl.hpp"
#endif
