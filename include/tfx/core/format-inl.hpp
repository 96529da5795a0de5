#pragma once

#include <cctype>
#include <cstring>
#include <string>

#include "tfx/core/error.hpp"
#include "tfx/core/format.hpp"
#include "tfx/core/formats/blocks.hpp"
#include "tfx/core/formats/quantize.hpp"

namespace tfx {
namespace detail {

template <class Block>
void decode_blocks(const std::byte* stored, std::span<float> values) {
  for (size_t i = 0; i < values.size(); i += block_weights<Block>, stored += sizeof(Block)) {
    Block block{};
    std::memcpy(&block, stored, sizeof block);
    if constexpr (CodedBlock<Block>) {
      Codes<Block::coding> codes;
      block.unpack(codes);
      codes.dequantize(&values[i]);
    } else {
      values[i] = static_cast<float>(block.value);
    }
  }
}

template <class Block>
void encode_blocks(std::span<const float> values, std::byte* stored) {
  for (size_t i = 0; i < values.size(); i += block_weights<Block>, stored += sizeof(Block)) {
    Block block{};
    if constexpr (CodedBlock<Block>) {
      block.pack(quantize_block<Block::coding>(&values[i]));
    } else if constexpr (std::is_same_v<Block, F32>) {
      block.value = values[i];
    } else {
      block.value = decltype(block.value)::from(values[i]);
    }
    std::memcpy(stored, &block, sizeof block);
  }
}

struct FormatEntry {
  uint32_t id;
  std::string_view name;
  size_t block_size, block_bytes;
  void (*decode)(const std::byte*, std::span<float>);
  void (*encode)(std::span<const float>, std::byte*) = nullptr;
};

template <class Block>
constexpr FormatEntry format_entry() {
  FormatEntry entry{Block::id, Block::name, block_weights<Block>, sizeof(Block), decode_blocks<Block>};
  if constexpr (!CodedBlock<Block> || requires { &Block::pack; }) entry.encode = encode_blocks<Block>;
  return entry;
}

inline constexpr auto format_table = []<class... Block>(boost::mp11::mp_list<Block...>) {
  return std::array{format_entry<Block>()...};
}(Blocks{});

}  // namespace detail

TFX_INLINE std::vector<Format> Format::all() {
  std::vector<Format> formats;
  formats.reserve(detail::format_table.size());
  for (size_t i = 0; i < detail::format_table.size(); ++i) formats.push_back(Format(i));
  return formats;
}

TFX_INLINE Format Format::named(std::string_view name) {
  const auto same_letter = [](unsigned char given, unsigned char upper) { return std::toupper(given) == upper; };
  std::string known;
  for (const Format format : all()) {
    if (std::ranges::equal(name, format.name(), same_letter)) return format;
    known += fmt::format(" {}", format.name());
  }
  throw Error(ErrorCode::unsupported, "unknown weight format '{}'; the formats are{}", name, known);
}

TFX_INLINE std::optional<Format> Format::from_gguf_id(uint32_t id) {
  for (size_t i = 0; i < detail::format_table.size(); ++i) {
    if (detail::format_table[i].id == id) return Format(i);
  }
  return std::nullopt;
}

TFX_INLINE std::string_view Format::name() const { return detail::format_table[index_].name; }
TFX_INLINE uint32_t Format::gguf_id() const { return detail::format_table[index_].id; }
TFX_INLINE size_t Format::block_size() const { return detail::format_table[index_].block_size; }
TFX_INLINE bool Format::can_encode() const { return detail::format_table[index_].encode != nullptr; }

TFX_INLINE size_t Format::row_bytes(size_t columns) const {
  return columns / block_size() * detail::format_table[index_].block_bytes;
}

TFX_INLINE void Format::decode(const std::byte* stored, std::span<float> values) const {
  if (values.size() % block_size() != 0) {
    throw Error(ErrorCode::invalid_argument, "{} values do not fill whole {} blocks", values.size(), name());
  }
  detail::format_table[index_].decode(stored, values);
}

TFX_INLINE void Format::encode(std::span<const float> values, std::byte* stored) const {
  if (!can_encode()) throw Error(ErrorCode::unsupported, "tfx reads {} but cannot write it", name());
  if (values.size() % block_size() != 0) {
    throw Error(ErrorCode::invalid_argument, "{} values do not fill whole {} blocks", values.size(), name());
  }
  detail::format_table[index_].encode(values, stored);
}

}  // namespace tfx
