#pragma once

// OpenAI's requests, in tfx's terms. Whatever would change the answer and is not supported is refused.

#include <tfx/tfx.hpp>

#include "cli/encoders.hpp"
#include "cli/server/client_watch.hpp"
#include "cli/server/json.hpp"

namespace cli {

/// What a request starts from.
struct Served {
  tfx::Model model;
  std::string name;
  std::optional<tfx::ChatTemplate> chat_template;  ///< It takes the place of the model's.
  tfx::ChatOptions chat;
  tfx::GenerateOptions options;
  std::shared_ptr<Encoders> encoders;
  Json variables;  ///< These are those of `chat`, parsed.
};

struct GenerationRequest {
  struct Input {
    tfx::Prompt prompt;
    std::string echo{};
  };

  bool chat = false, stream = false, stream_usage = false;
  size_t most_calls = SIZE_MAX;
  size_t copies = 1;  ///< Each input gets this many choices.
  std::vector<Input> inputs;
  std::string cache_salt{};
  tfx::GenerateOptions options;
};

struct EmbeddingRequest {
  std::vector<std::vector<tfx::Token>> inputs;
  bool base64 = false;
};

/// It encodes the images and sounds, while the client is `connected`.
GenerationRequest read_chat_request(const Served& served, const Field& body, const Connected& connected);
GenerationRequest read_completion_request(const Served& served, const Field& body, const Connected& connected);
EmbeddingRequest read_embedding_request(const Served& served, const Field& body);

}  // namespace cli
