#pragma once

// Spells the keys and the tensor list of a GGUF file. `Metadata` forgets how a number was stored, and llama.cpp refuses
// a key of any type but the one it expects, so the key's name decides.

#include <algorithm>
#include <utility>

#include "tfx/core/tensor.hpp"
#include "tfx/io/metadata.hpp"

namespace tfx::detail {

/// The header of a GGUF file that is being written.
class GgufHeader {
 public:
  static constexpr size_t alignment = 32;  // the format's default

  /// `add` must follow for each of the `tensors`.
  GgufHeader(const Metadata& metadata, size_t tensors) {
    put(uint32_t{3}, tensors, metadata.entries().size());
    for (const auto& entry : metadata.entries()) {
      put(entry.first);
      std::visit([&](const auto& value) { put_value(entry.first, value); }, entry.second);
    }
  }

  void add(const std::string& name, const Shape& shape, Format format, size_t offset) {
    put(name, static_cast<uint32_t>(shape.size()));
    for (const size_t extent : shape) put(extent);
    put(format.gguf_id(), offset);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  enum Type : uint32_t { u8 = 0, u32 = 4, i32 = 5, f32 = 6, boolean = 7, string = 8, array = 9, u64 = 10, i64 = 11 };

  static bool ends_in(std::string_view key, std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return key.ends_with(ending); });
  }
  static bool is_flag(std::string_view key) {
    return key.starts_with("tokenizer.ggml.add_") ||
           ends_in(key,
                   {".use_parallel_residual", ".expert_weights_norm", ".causal", ".finetuned", ".nfc", ".ignore_merges",
                    ".remove_extra_whitespaces", ".lowercase", ".strip_accents", ".kpool_select_tail"});
  }
  static bool is_real(std::string_view key) {
    return ends_in(key, {"epsilon", "freq_base", "freq_base_swa", ".factor", "attn_factor", "_softcapping",
                         "_weights_scale", "_lower_bound"});
  }

  void put_value(std::string_view key, int64_t value) {
    if (is_flag(key)) return put(boolean, value != 0);
    if (is_real(key)) return put(f32, static_cast<float>(value));
    if (std::in_range<uint32_t>(value) || (value == -1 && key.ends_with("_token_id"))) {
      return put(u32, static_cast<uint32_t>(value));
    }
    put(i64, value);
  }

  void put_value(std::string_view key, double value) {
    if (ends_in(key, {"_length", "_count"}) && std::abs(value) < 0x1p53 && value == std::floor(value)) {
      return put_value(key, static_cast<int64_t>(value));
    }
    put(f32, static_cast<float>(value));
  }

  void put_value(std::string_view /*key*/, const std::string& text) { put(string, text); }
  void put_value(std::string_view /*key*/, const std::vector<double>& values) { put_array<float>(f32, values); }
  void put_value(std::string_view /*key*/, const std::vector<std::string>& texts) {
    put_array<std::string>(string, texts);
  }
  void put_value(std::string_view key, const std::vector<int64_t>& values) {
    if (ends_in(key, {".layer_multipliers", ".head_offsets", ".head_vocab_sizes"}))
      return put_array<uint64_t>(u64, values);
    if (key.ends_with(".precompiled_charsmap")) return put_array<uint8_t>(u8, values);
    const bool narrow = std::ranges::all_of(values, [](int64_t value) { return std::in_range<int32_t>(value); });
    narrow ? put_array<int32_t>(i32, values) : put_array<int64_t>(i64, values);
  }

  template <class Stored, class Held>
  void put_array(Type type, const std::vector<Held>& values) {
    put(array, type, values.size());
    for (const Held& value : values) put(static_cast<Stored>(value));
  }

  template <class... Fields>
  void put(const Fields&... fields) {
    (append(fields), ...);
  }
  void append(const std::string& text) {
    append(text.size());
    bytes_ += text;
  }
  template <class Number>
  void append(Number number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  std::string bytes_ = "GGUF";
};

}  // namespace tfx::detail
