#pragma once

// llama.cpp's routes that show what the model would read, and Anthropic's that counts it. None of them generates.

#include "cli/server/anthropic.hpp"

namespace cli {

/// With `with_pieces`, a piece that is not whole characters comes as a list of bytes.
inline Json tokenize_route(const Served& served, const Field& body, const Connected& /*connected*/) {
  const tfx::Tokenizer& tokenizer = served.model.tokenizer();
  const bool add_special = body["add_special"].flag(), with_pieces = body["with_pieces"].flag();
  const auto control = body["parse_special"].flag(true) ? tfx::ControlTokens::parse : tfx::ControlTokens::as_text;
  constexpr size_t most_bytes = size_t{1} << 20;  // The answer takes up to hundreds of times as much.
  body["content"].require(body["content"].view().size() <= most_bytes,
                          fmt::format("may have up to {} bytes", most_bytes));
  Json tokens = Json::array();
  for (const tfx::Token token : tokenizer.encode(body["content"].view(), {add_special, control, add_special})) {
    if (!with_pieces) {
      tokens.push_back(token);
      continue;
    }
    const std::string_view bytes = tokenizer.piece(token);
    const bool is_text = Json::parse(to_text(bytes)).get<std::string>() == bytes;
    tokens.push_back(
        {{"id", token}, {"piece", is_text ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()))}});
  }
  return {{"tokens", std::move(tokens)}};
}

inline Json detokenize_route(const Served& served, const Field& body, const Connected& /*connected*/) {
  return {{"content", served.model.tokenizer().decode(read_tokens(body["tokens"], served.model))}};
}

/// It leaves out the BOS that `/v1/completions` would add.
inline Json apply_template_route(const Served& served, const Field& body, const Connected& connected) {
  const tfx::Tokenizer& tokenizer = served.model.tokenizer();
  const std::vector<tfx::Token> tokens =
      std::move(read_chat_request(served, body, connected).inputs.at(0).prompt.tokens);
  const size_t added = std::min(tokens.size(), tokenizer.encode("", {.add_bos = true}).size());
  return {{"prompt", tokenizer.decode(std::span(tokens).subspan(added))}};
}

inline Json count_tokens_route(const Served& served, const Field& body, const Connected& connected) {
  return {{"input_tokens", read_messages_request(served, body, connected).inputs.at(0).prompt.tokens.size()}};
}

}  // namespace cli
