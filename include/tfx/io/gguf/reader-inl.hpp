#pragma once

#include <limits>

#include "tfx/io/gguf/reader.hpp"
#include "tfx/io/parsing/byte_reader.hpp"
#include "tfx/io/parsing/tensor_extents.hpp"
#include "tfx/io/parsing/wrong_files.hpp"

namespace tfx::detail {

enum class GgufType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

/// Describes a type of tensor that tfx lacks, by its name if llama.cpp or ik_llama.cpp has given it one.
inline std::string describe_gguf_type(uint32_t id) {
  constexpr auto names = std::to_array<std::pair<uint32_t, std::string_view>>(
      {{4, "Q4_2"},      {5, "Q4_3"},      {9, "Q8_1"},      {15, "Q8_K"},    {31, "Q4_0_4_4"},
       {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {133, "Q6_0"},    {134, "IQ1_BN"}, {135, "IQ2_BN"},
       {137, "IQ2_K"},   {138, "IQ3_K"},   {139, "IQ4_K"},   {140, "IQ5_K"},  {141, "IQ6_K"},
       {144, "IQ4_KS"},  {145, "IQ2_KS"},  {146, "IQ4_KSS"}, {152, "IQ5_KS"}, {153, "IQ2_KT"},
       {154, "IQ3_KT"},  {155, "IQ4_KT"},  {156, "IQ3_KS"},  {157, "IQ2_KL"}, {158, "IQ1_KT"}});
  for (const auto& [known, name] : names) {
    if (known == id) return fmt::format("{} (GGUF type {})", name, id);
  }
  return fmt::format("GGUF type {}", id);
}

/// A parser of the header of one file.
class GgufParser {
 public:
  GgufParser(std::span<const std::byte> file, std::shared_ptr<const void> owner)
      : file_(file), owner_(std::move(owner)), in_(as_text(file)) {}

  /// Returns the file's keys, and adds its tensors to `tensors`. Without those, the file may end after its header.
  Metadata parse(Checkpoint::Tensors* tensors) {
    check_signature();
    const size_t tensor_count = count("tensors", 24, max_entries);
    const size_t key_count = count("keys", 13, max_entries);
    Metadata metadata;
    for (size_t i = 0; i < key_count; ++i) {
      std::string key(text());
      if (metadata.contains(key)) throw Error(ErrorCode::bad_file, "the key '{}' occurs twice", key);
      const auto type = in_.read<GgufType>();
      auto parsed = type == GgufType::array ? array(0) : values(type, std::nullopt);
      if (parsed) metadata.set(std::move(key), *std::move(parsed));
    }
    read_tensors(tensor_count, metadata.find<uint32_t>("general.alignment").value_or(32), tensors);
    return metadata;
  }

 private:
  static constexpr size_t max_entries = size_t{1} << 20;   // keys or tensors
  static constexpr size_t max_elements = size_t{1} << 24;  // in all arrays together
  static constexpr size_t max_nesting = 8;

  void check_signature() {
    const std::string_view bytes = as_text(file_);
    if (!bytes.starts_with("GGUF")) {
      for (const std::string_view magic : {"lmgg", "fmgg", "tjgg", "algg"}) {
        if (bytes.starts_with(magic)) {
          throw Error(ErrorCode::unsupported, "this GGML file predates GGUF; convert it again");
        }
      }
      if (bytes.size() > 9 && bytes.substr(8, 2) == "{\"") {
        throw Error(ErrorCode::bad_file, "this is a safetensors file, not GGUF; give its folder, with config.json");
      }
      refuse_as("GGUF", bytes);
    }
    in_.take(4);
    const auto file_version = in_.read<uint32_t>();
    if (file_version != 0 && (file_version & 0xffffU) == 0) {
      throw Error(ErrorCode::unsupported, "this GGUF file is big-endian");
    }
    if (file_version != 2 && file_version != 3) {
      throw Error(ErrorCode::unsupported, "GGUF version {} is not supported, only 2 and 3", file_version);
    }
  }

  /// Reads a count, and checks it before anything is allocated for it.
  size_t count(std::string_view what, size_t least_bytes_each, size_t limit) {
    const auto n = in_.read<uint64_t>();
    if (n > in_.remaining() / least_bytes_each) {
      throw Error(ErrorCode::bad_file, "the file is cut or damaged: {} {} do not fit in its {} bytes", n, what,
                  file_.size());
    }
    if (n > limit) throw Error(ErrorCode::bad_file, "{} {} are more than the limit of {}", n, what, limit);
    return n;
  }

  std::string_view text() { return in_.take(in_.read<uint64_t>()); }

  template <class Held, class Stored>
  Held one() {
    if constexpr (std::is_same_v<Stored, std::string>) {
      return std::string(text());
    } else if constexpr (std::is_same_v<Stored, uint64_t>) {  // Saturates: no key that tfx reads is so large.
      return static_cast<Held>(std::min<uint64_t>(in_.read<Stored>(), std::numeric_limits<Held>::max()));
    } else {
      return in_.read<Stored>();
    }
  }

  template <class Held, class Stored>
  Metadata::Value one_or_many(std::optional<size_t> length) {
    if (!length) return one<Held, Stored>();
    std::vector<Held> elements;
    elements.reserve(*length);
    for (size_t i = 0; i < *length; ++i) elements.push_back(one<Held, Stored>());
    return elements;
  }

  std::optional<Metadata::Value> values(GgufType type, std::optional<size_t> length) {
    switch (type) {
      case GgufType::boolean:
      case GgufType::u8: return one_or_many<int64_t, uint8_t>(length);
      case GgufType::i8: return one_or_many<int64_t, int8_t>(length);
      case GgufType::u16: return one_or_many<int64_t, uint16_t>(length);
      case GgufType::i16: return one_or_many<int64_t, int16_t>(length);
      case GgufType::u32: return one_or_many<int64_t, uint32_t>(length);
      case GgufType::i32: return one_or_many<int64_t, int32_t>(length);
      case GgufType::u64: return one_or_many<int64_t, uint64_t>(length);
      case GgufType::i64: return one_or_many<int64_t, int64_t>(length);
      case GgufType::f32: return one_or_many<double, float>(length);
      case GgufType::f64: return one_or_many<double, double>(length);
      case GgufType::string: return one_or_many<std::string, std::string>(length);
      default:
        throw Error(ErrorCode::bad_file, "unknown value type {} before byte {}", static_cast<uint32_t>(type),
                    in_.offset());
    }
  }

  /// Arrays of arrays are legal, but no model's behaviour depends on one: they are skipped.
  std::optional<Metadata::Value> array(size_t depth) {
    if (depth > max_nesting) throw Error(ErrorCode::bad_file, "arrays nest more than {} deep", max_nesting);
    const auto type = in_.read<GgufType>();
    const size_t length = count("array elements", type == GgufType::string ? 8 : 1, elements_left_);
    elements_left_ -= length;
    if (type != GgufType::array) return values(type, length);
    for (size_t i = 0; i < length; ++i) array(depth + 1);
    return std::nullopt;
  }

  void read_tensors(size_t tensor_count, size_t alignment, Checkpoint::Tensors* tensors) {
    struct Entry {
      std::string_view name;
      Format format;
      Shape shape;
      size_t offset;
    };
    if (alignment == 0) throw Error(ErrorCode::bad_file, "the key 'general.alignment' is 0");
    std::vector<Entry> entries;
    std::vector<TensorExtent> extents;
    for (size_t i = 0; i < tensor_count; ++i) {
      const std::string_view name = text();
      const auto rank = in_.read<uint32_t>();
      if (rank > 4) throw Error(ErrorCode::bad_file, "the tensor '{}' has {} dimensions", name, rank);
      Shape shape(rank);
      for (size_t& extent : shape) extent = in_.read<uint64_t>();
      const auto id = in_.read<uint32_t>();
      const std::optional<Format> format = Format::from_gguf_id(id);
      if (!format) {
        throw Error(ErrorCode::unsupported, "the tensor '{}' has an unsupported format, {}; {}", name,
                    describe_gguf_type(id), format_advice());
      }
      const auto offset = in_.read<uint64_t>();
      if (offset >> 60 != 0) throw Error(ErrorCode::bad_file, "the tensor '{}' has an impossible offset", name);
      extents.push_back({name, offset, offset + checked_bytes(name, *format, shape)});
      entries.push_back({name, *format, std::move(shape), offset});
    }
    if (tensors == nullptr) return;
    const size_t data_start = round_up(in_.offset(), alignment);
    check_extents(std::move(extents), data_start, file_.size());
    for (Entry& entry : entries) {
      Tensor tensor(entry.format, std::move(entry.shape), {owner_, file_.data() + data_start + entry.offset});
      if (!tensors->emplace(entry.name, std::move(tensor)).second) {
        throw Error(ErrorCode::bad_file, "the tensor '{}' occurs twice", entry.name);
      }
    }
  }

  std::span<const std::byte> file_;
  std::shared_ptr<const void> owner_;
  ByteReader in_;
  size_t elements_left_ = max_elements;
};

TFX_INLINE Metadata add_gguf_file(const std::filesystem::path& path, Checkpoint& checkpoint) {
  return naming(path.native(), [&] {
    const std::shared_ptr<const Pages> file = checkpoint.files.map(path);
    return GgufParser({file->data(), file->size()}, file).parse(&checkpoint.tensors);
  });
}

TFX_INLINE Metadata read_gguf_header(std::span<const std::byte> start) { return GgufParser(start, {}).parse(nullptr); }

/// Returns what the names of a split model's parts share, given part `index` of `count`. The others may lie beside a
/// symbolic link to it, or beside its target.
inline std::string split_stem(const std::filesystem::path& path, size_t index, size_t count) {
  const std::string ending = fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
  std::error_code absent;
  std::optional<std::string> lone;
  for (const std::string& name : {path.string(), std::filesystem::canonical(path, absent).string()}) {
    if (!name.ends_with(ending)) continue;
    std::string stem = name.substr(0, name.size() - ending.size());
    const std::string other = fmt::format("{}-{:05}-of-{:05}.gguf", stem, index == 0 ? 2 : 1, count);
    if (std::filesystem::exists(other, absent)) return stem;
    if (!lone) lone = std::move(stem);
  }
  if (lone) return *lone;
  throw Error(
      ErrorCode::bad_file,
      "this is part {} of {}; to find the others its name must end in '{}', and parts must not be joined with `cat`",
      index + 1, count, ending);
}

TFX_INLINE Checkpoint open_gguf(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner) {
  return naming("the model in memory", [&] {
    Checkpoint checkpoint;
    // Tensors tell by their owner whether they are views of one file, so there has to be one.
    checkpoint.metadata = GgufParser(bytes, owner ? owner : std::make_shared<char>()).parse(&checkpoint.tensors);
    if (const size_t parts = checkpoint.metadata.find<size_t>("split.count").value_or(1); parts > 1) {
      throw Error(ErrorCode::unsupported, "this is one of {} parts; a split model loads from its files", parts);
    }
    return checkpoint;
  });
}

TFX_INLINE Checkpoint open_gguf(const std::filesystem::path& path) {
  Checkpoint checkpoint;
  checkpoint.metadata = add_gguf_file(path, checkpoint);
  const size_t parts = checkpoint.metadata.find<size_t>("split.count").value_or(1);
  if (parts <= 1) return checkpoint;

  const auto given = checkpoint.metadata.get<size_t>("split.no");
  const std::string stem = split_stem(path, given, parts);
  for (size_t part = 0; part < parts; ++part) {
    if (part == given) continue;
    const std::string name = fmt::format("{}-{:05}-of-{:05}.gguf", stem, part + 1, parts);
    if (std::error_code ignored; !std::filesystem::exists(name, ignored)) {
      throw Error(ErrorCode::io, "part {} of {} is missing: {}", part + 1, parts, name);
    }
    Metadata metadata = add_gguf_file(name, checkpoint);
    if (metadata.find<size_t>("split.no") != part) {
      throw Error(ErrorCode::bad_file, "{} is not part {}", name, part + 1);
    }
    if (part == 0) checkpoint.metadata = std::move(metadata);
  }
  const size_t found = checkpoint.tensors.size();
  const size_t expected = checkpoint.metadata.find<size_t>("split.tensors.count").value_or(found);
  if (found != expected) throw Error(ErrorCode::bad_file, "the parts hold {} tensors, but declare {}", found, expected);
  return checkpoint;
}

}  // namespace tfx::detail
