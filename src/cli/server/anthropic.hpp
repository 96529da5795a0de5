#pragma once

// Anthropic's Messages API. A request is translated into one for chat completions.

#include "cli/server/blocks.hpp"

namespace cli {

GenerationRequest read_messages_request(const Served& served, const Field& body, const Connected& connected);
Json anthropic_error(const HttpError& error);

/// It has the members of `Answer`, and those that `follow_blocks` calls.
class MessageAnswer {
 public:
  MessageAnswer(const Served& served, Generations& generations);

  Json whole(const Connected& connected);
  void stream(const Connected& connected, const SendEvent& send);
  static void fail(const HttpError& error, const SendEvent& send) { send("error", anthropic_error(error)); }
  static constexpr std::string_view closing{};

  void open(const Block& block) const;
  void extend(const Block& block, std::string_view piece) const;
  void close(const Block& block);

 private:
  void emit(std::string_view type, const Json& fields) const;
  size_t index() const { return message_.at("content").size(); }

  Generations* generations_;
  Json message_;
  SendEvent send_;
};

}  // namespace cli
