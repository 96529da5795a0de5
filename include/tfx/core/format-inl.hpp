#pragma once

#include <cctype>
#include <cstring>
#include <string>

#include "tfx/core/error.hpp"
#include "tfx/core/format.hpp"
#include "tfx/core/formats/all_formats.hpp"
#include "tfx/core/formats/element_types.hpp"
#include "tfx/core/formats/quantize.hpp"

namespace tfx {
namespace detail {

template <class Block>
void decode_blocks(const std::byte* stored, std::span<float> values) {
  if constexpr (std::is_same_v<Block, F32>) {
    std::copy_n(stored, values.size_bytes(), std::as_writable_bytes(values).data());
    return;
  }
  for (size_t i = 0; i < values.size(); i += block_weights<Block>, stored += sizeof(Block)) {
    Block block{};
    std::memcpy(&block, stored, sizeof block);
    if constexpr (CodedBlock<Block>) {
      Codes<Block::coding> codes;
      block.unpack(codes);
      codes.dequantize(&values[i]);
    } else if constexpr (OwnLayoutBlock<Block>) {
      Block::dequantize(block.repack(), &values[i]);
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

enum class FormatKind : uint8_t { floats, coded, own_layout, elements };

/// A row of the table of formats.
struct FormatEntry {
  uint32_t id;
  std::string_view name;
  FormatKind kind;
  size_t block_size, block_bytes;
  void (*decode)(const std::byte*, std::span<float>) = nullptr;
  void (*encode)(std::span<const float>, std::byte*) = nullptr;
};

template <class Block>
constexpr FormatEntry format_entry() {
  static_assert(FloatBlock<Block> || CodedBlock<Block> || OwnLayoutBlock<Block>,
                "a format needs a Coding and unpack(), or else Fields, repack() and dequantize()");
  constexpr FormatKind kind = FloatBlock<Block>   ? FormatKind::floats
                              : CodedBlock<Block> ? FormatKind::coded
                                                  : FormatKind::own_layout;
  FormatEntry entry{Block::id, Block::name, kind, block_weights<Block>, sizeof(Block), decode_blocks<Block>};
  if constexpr (FloatBlock<Block> || requires { &Block::pack; }) entry.encode = encode_blocks<Block>;
  return entry;
}

template <class T>
constexpr FormatEntry element_entry(std::string_view name, uint32_t id = no_gguf_id) {
  return {id, name, FormatKind::elements, 1, sizeof(T), decode_blocks<Element<T>>};
}

inline constexpr size_t weight_format_count = boost::mp11::mp_size<AllBlocks>::value;

/// The weight formats come first, so that the tables of the kernels need no entry for the others.
inline constexpr auto format_table = []<class... Block>(boost::mp11::mp_list<Block...>) {
  return std::array{format_entry<Block>()...,
                    element_entry<int8_t>("I8", 24),
                    element_entry<int16_t>("I16", 25),
                    element_entry<int32_t>("I32", 26),
                    element_entry<int64_t>("I64", 27),
                    element_entry<double>("F64", 28),
                    element_entry<uint8_t>("BOOL"),
                    element_entry<uint8_t>("U8"),
                    element_entry<uint16_t>("U16"),
                    element_entry<uint32_t>("U32"),
                    element_entry<uint64_t>("U64"),
                    element_entry<FloatE5M2>("F8_E5M2"),
                    element_entry<FloatE8M0>("F8_E8M0"),
                    FormatEntry{no_gguf_id, "F4", FormatKind::elements, 2, 1},
                    FormatEntry{no_gguf_id, "C64", FormatKind::elements, 1, 8}};
}(AllBlocks{});

}  // namespace detail

TFX_INLINE std::vector<Format> Format::all() {
  std::vector<Format> formats;
  formats.reserve(detail::weight_format_count);
  for (size_t i = 0; i < detail::weight_format_count; ++i) formats.push_back(Format(i));
  return formats;
}

TFX_INLINE std::string detail::format_advice() {
  std::string advice = "the formats are";
  for (const Format format : Format::all()) advice += fmt::format(" {}", format.name());
  return advice + "; docs/formats.md shows how to add one";
}

TFX_INLINE std::optional<Format> Format::find(std::string_view name) {
  const auto same_letter = [](unsigned char given, unsigned char upper) { return std::toupper(given) == upper; };
  for (size_t i = 0; i < detail::format_table.size(); ++i) {
    if (std::ranges::equal(name, detail::format_table[i].name, same_letter)) return Format(i);
  }
  return std::nullopt;
}

TFX_INLINE Format Format::named(std::string_view name) {
  if (const std::optional<Format> format = find(name)) return *format;
  throw Error(ErrorCode::unsupported, "unknown weight format '{}'; {}", name, detail::format_advice());
}

TFX_INLINE std::optional<Format> Format::from_gguf_id(uint32_t id) {
  for (size_t i = 0; id != detail::no_gguf_id && i < detail::format_table.size(); ++i) {
    if (detail::format_table[i].id == id) return Format(i);
  }
  return std::nullopt;
}

TFX_INLINE bool Format::holds_weights() const { return index_ < detail::weight_format_count; }
TFX_INLINE bool Format::has_own_layout() const {
  return detail::format_table[index_].kind == detail::FormatKind::own_layout;
}
TFX_INLINE bool Format::is_quantized() const {
  return detail::format_table[index_].kind == detail::FormatKind::coded || has_own_layout();
}

TFX_INLINE std::string_view Format::name() const { return detail::format_table[index_].name; }
TFX_INLINE uint32_t Format::gguf_id() const { return detail::format_table[index_].id; }
TFX_INLINE size_t Format::block_size() const { return detail::format_table[index_].block_size; }
TFX_INLINE bool Format::can_encode() const { return detail::format_table[index_].encode != nullptr; }

TFX_INLINE size_t Format::row_bytes(size_t columns) const {
  return columns / block_size() * detail::format_table[index_].block_bytes;
}

TFX_INLINE void Format::decode(const std::byte* stored, std::span<float> values) const {
  if (detail::format_table[index_].decode == nullptr) {
    throw Error(ErrorCode::unsupported, "tfx cannot read {} values as floats", name());
  }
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
