#pragma once

// OpenAI's Responses API, without stored state. A request is translated into one for chat completions.

#include "cli/server/blocks.hpp"

namespace cli {

GenerationRequest read_responses_request(const Served& served, const Field& body, const Connected& connected);

/// It has the members of `Answer`, and those that `follow_blocks` calls.
class ResponseAnswer {
 public:
  ResponseAnswer(const Served& served, Generations& generations);

  Json whole(const Connected& connected);
  void stream(const Connected& connected, const SendEvent& send);
  void fail(const HttpError& error, const SendEvent& send);
  static constexpr std::string_view closing{};

  void open(const Block& block);
  void extend(const Block& block, std::string_view piece);
  void close(const Block& block);

 private:
  void emit(std::string_view what, const Json& fields);
  /// Emits an event about the text of the open item.
  void emit_within(const Block& block, std::string_view what, Json fields);
  size_t index() const { return response_.at("output").size(); }

  Generations* generations_;
  Json response_;
  SendEvent send_;
  std::string item_id_;
  size_t events_ = 0;
};

}  // namespace cli
