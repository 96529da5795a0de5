#pragma once

#include <tfx/text/standard_reply_parser.hpp>

#include "support/common.hpp"

namespace test {

/// Returns "reasoning|text|name arguments;...".
inline std::string summary_of(const tfx::Completion& reply) {
  std::string all = reply.reasoning + '|' + reply.text + '|';
  for (const tfx::ToolCall& call : reply.tool_calls) all += call.name + ' ' + call.arguments + ';';
  return all;
}

/// Reads a reply, which must not depend on how it is cut into pieces.
inline tfx::Completion read_reply(std::string_view reply, const tfx::Prompt& prompt) {
  std::vector<tfx::Completion> results;
  for (const size_t step : {reply.size(), size_t{1}, size_t{3}, size_t{16}}) {
    tfx::StandardReplyParser parser({prompt});
    tfx::Completion& out = results.emplace_back();
    for (size_t i = 0; i < reply.size(); i += step) parser.push(reply.substr(i, step), out);
    parser.finish(out);
    CAPTURE(step);
    CHECK(summary_of(out) == summary_of(results[0]));
  }
  return results[0];
}

struct Wished {
  tfx::Message message;
  std::string written;  ///< all tokens before the end token, spelt out
  size_t control_tokens = 0;
};

/// The reply of a model that writes `wish` in the longest tokens for as long as it may, and then ends as soon as it
/// may.
inline Wished wish_for(const tfx::Model& model, const std::string& wish, const tfx::Prompt& prompt,
                       tfx::GenerateOptions options) {
  const tfx::Tokenizer& tokenizer = model.tokenizer();
  const tfx::SamplingStage stubborn = [&](tfx::Candidates& candidates) {
    const std::string written = tokenizer.decode(candidates.history().subspan(prompt.tokens.size()));
    const std::string rest = wish.starts_with(written) ? wish.substr(written.size()) : "";
    for (auto& [token, logit] : candidates.all()) {
      if (logit == -HUGE_VALF) continue;
      const std::string_view piece = tokenizer.piece(token);
      logit = rest.starts_with(piece) ? 1 + static_cast<float>(piece.size()) : tokenizer.is_end(token) ? 1 : 0;
    }
  };
  options.max_tokens = 500;
  options.sampling = {.stages = {stubborn}, .temperature = 0};
  options.logprobs = 0;
  tfx::Session session(model, {.threads = 1});
  Wished result;
  tfx::Generation reply(session, prompt, options, &result.message);
  reply.text();
  for (const tfx::Logprobs& entry : reply.logprobs()) {
    result.written += tokenizer.piece(entry.chosen.token);
    result.control_tokens += tokenizer.is_control(entry.chosen.token) ? 1U : 0U;
  }
  return result;
}

}  // namespace test
