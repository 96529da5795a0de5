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

  bool chat = false, stream = false, stream_usage = false, scores_prompt = false;
  size_t most_calls = SIZE_MAX;
  size_t copies = 1;  ///< Each input gets this many choices.
  std::vector<Input> inputs;
  std::string cache_salt{};
  tfx::GenerateOptions options;
  Json repeated{};  ///< The answer repeats these fields of the request.
};

inline constexpr size_t most_inputs = 2048;

/// The entries of a field that holds a text, a list of token ids, or a list of up to `most` of either.
std::vector<Field> listed_inputs(const Field& field, size_t most = most_inputs);
std::vector<tfx::Token> read_tokens(const Field& list, const tfx::Model& model);

/// It encodes the images and sounds, while the client is `connected`.
GenerationRequest read_chat_request(const Served& served, const Field& body, const Connected& connected);
GenerationRequest read_completion_request(const Served& served, const Field& body, const Connected& connected);

}  // namespace cli
