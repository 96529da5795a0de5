#pragma once

// Reads `tokenizer.model`, SentencePiece's protobuf message. The few fields needed do not justify a protobuf library.

#include <algorithm>

#include "tfx/io/parsing/byte_reader.hpp"
#include "tfx/io/parsing/wrong_files.hpp"
#include "tfx/io/token_list.hpp"

namespace tfx::detail {

/// One field of a protobuf message.
struct ProtoField {
  uint64_t number = 0;
  uint64_t integer = 0;    ///< a varint, or the bits of a fixed-width value
  std::string_view bytes;  ///< a string or a nested message
};

inline uint64_t read_varint(ByteReader& in) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = in.read<uint8_t>();
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  throw Error(ErrorCode::bad_file, "not a SentencePiece model");
}

inline std::vector<ProtoField> proto_fields(std::string_view message) {
  std::vector<ProtoField> fields;
  for (ByteReader in(message); in.remaining() > 0;) {
    const uint64_t tag = read_varint(in);
    if (fields.size() > TokenList::max_size) throw Error(ErrorCode::bad_file, "not a SentencePiece model");
    ProtoField& field = fields.emplace_back();
    field.number = tag >> 3;
    switch (tag & 7) {
      case 0: field.integer = read_varint(in); break;
      case 1: field.integer = in.read<uint64_t>(); break;
      case 2: field.bytes = in.take(read_varint(in)); break;
      case 5: field.integer = in.read<uint32_t>(); break;
      default: throw Error(ErrorCode::bad_file, "not a SentencePiece model");
    }
  }
  return fields;
}

inline ProtoField proto_field(const std::vector<ProtoField>& fields, uint64_t number, uint64_t default_integer = 0) {
  const auto found = std::ranges::find(fields, number, &ProtoField::number);
  return found == fields.end() ? ProtoField{number, default_integer, {}} : *found;
}

inline void read_sentencepiece_model(std::string_view bytes, TokenList& tokens, Metadata& metadata) {
  // Field numbers, from sentencepiece_model.proto.
  constexpr uint64_t pieces = 1, trainer_spec = 2, normalizer_spec = 3;
  constexpr uint64_t piece_text = 1, piece_score = 2, piece_type = 3;
  constexpr uint64_t model_type = 3, bpe = 2, whitespace_as_suffix = 24;
  constexpr uint64_t rule_name = 1, charsmap = 2, add_dummy_prefix = 3, remove_extra_whitespaces = 4;

  reject_non_models(bytes);
  const std::vector<ProtoField> model = proto_fields(bytes);
  const std::vector<ProtoField> trainer = proto_fields(proto_field(model, trainer_spec).bytes);
  if (proto_field(trainer, model_type).integer != bpe) {
    throw Error(ErrorCode::unsupported, "only SentencePiece models of the BPE type are supported");
  }
  for (const ProtoField& field : model) {
    if (field.number != pieces) continue;
    const std::vector<ProtoField> piece = proto_fields(field.bytes);
    tokens.define(tokens.texts.size(), std::string(proto_field(piece, piece_text).bytes),
                  static_cast<TokenType>(proto_field(piece, piece_type, 1).integer));
    tokens.scores.back() = std::bit_cast<float>(static_cast<uint32_t>(proto_field(piece, piece_score).integer));
  }
  const std::vector<ProtoField> normalizer = proto_fields(proto_field(model, normalizer_spec).bytes);
  const auto refuse_if = [](bool asked, std::string_view step) {
    if (asked) throw Error(ErrorCode::unsupported, "the tokenizer's normalizer '{}' is not supported", step);
  };
  refuse_if(!proto_field(normalizer, charsmap).bytes.empty(), proto_field(normalizer, rule_name).bytes);
  refuse_if(proto_field(normalizer, remove_extra_whitespaces, 1).integer != 0, "remove_extra_whitespaces");
  refuse_if(proto_field(trainer, whitespace_as_suffix).integer != 0, "treat_whitespace_as_suffix");
  metadata.set("tokenizer.ggml.model", "llama");
  metadata.set("tokenizer.ggml.add_space_prefix", proto_field(normalizer, add_dummy_prefix, 1).integer != 0);
}

}  // namespace tfx::detail
