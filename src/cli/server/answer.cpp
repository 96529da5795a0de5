#include "cli/server/answer.hpp"

namespace cli {
namespace {

Json finish_reason(tfx::StopReason reason, size_t calls) {
  if (reason == tfx::StopReason::none) return nullptr;
  if (reason == tfx::StopReason::length || reason == tfx::StopReason::context_full) return "length";
  return calls > 0 ? "tool_calls" : "stop";
}

}  // namespace

Answer::Answer(const Served& served, Generations& generations)
    : served_(&served),
      generations_(&generations),
      request_(&generations.request()),
      id_(random_id(request_->chat ? "chatcmpl-" : "cmpl-")) {}

Json Answer::whole(const Connected& connected) {
  std::vector<tfx::Completion> completions(generations_->choices());
  generations_->follow(connected, [&](size_t index, tfx::Completion& news) {
    tfx::Completion& all = completions[index];
    all.text += news.text;
    all.reasoning += news.reasoning;
    std::ranges::move(news.tool_calls, std::back_inserter(all.tool_calls));
    std::ranges::move(news.logprobs, std::back_inserter(all.logprobs));
    all.reason = news.reason;
  });
  Json listed = Json::array();
  for (const tfx::Completion& all : completions) {
    Progress progress = no_progress();
    listed.push_back(choice(listed.size(), all, progress));
  }
  Json answer = envelope(std::move(listed));
  answer["usage"] = usage();
  return answer;
}

void Answer::stream(const Connected& connected, const SendEvent& send) {
  const auto send_choice = [&](const Json& one) { send({}, envelope(Json::array({one}))); };
  std::vector<Progress> progress(generations_->choices(), no_progress());
  for (size_t index = 0; request_->chat && index < generations_->choices(); ++index) {
    Json opening = choice(index, {}, progress[index]);
    opening["delta"] = {{"role", "assistant"}, {"content", ""}};
    send_choice(opening);
  }
  generations_->follow(connected, [&](size_t index, tfx::Completion& news) {
    // Clients expect the reason in a chunk of its own.
    tfx::Completion end;
    end.reason = std::exchange(news.reason, tfx::StopReason::none);
    if (!news.empty()) send_choice(choice(index, news, progress[index]));
    if (end.reason != tfx::StopReason::none) send_choice(choice(index, end, progress[index]));
  });
  if (!request_->stream_usage) return;
  Json last = envelope(Json::array());
  last["usage"] = usage();
  send({}, last);
}

Json Answer::choice(size_t index, const tfx::Completion& news, Progress& progress) const {
  Json one{{"index", index}};
  if (request_->chat) {
    one[request_->stream ? "delta" : "message"] = message(news, progress);
  } else {
    one["text"] = news.text;
  }
  one["logprobs"] = !request_->options.logprobs ? Json()
                    : request_->chat            ? chat_logprobs(news.logprobs)
                                                : text_logprobs(index, news.logprobs, progress);
  one["finish_reason"] = finish_reason(news.reason, progress.calls.whole_calls());
  return one;
}

Json Answer::message(const tfx::Completion& news, Progress& progress) const {
  Json fields = request_->stream
                    ? Json::object()
                    : Json{{"role", "assistant"}, {"content", news.tool_calls.empty() ? Json("") : Json()}};
  if (!news.text.empty()) fields["content"] = news.text;
  if (!news.reasoning.empty()) fields["reasoning_content"] = news.reasoning;
  for (const CallStream::Piece& piece : progress.calls.pieces(news)) {
    Json entry = piece.is_first
                     ? Json{{"id", piece.call->id}, {"type", "function"}, {"function", {{"name", piece.call->name}}}}
                     : Json::object();
    entry["function"]["arguments"] = piece.arguments;
    if (request_->stream) entry["index"] = piece.index;
    fields["tool_calls"].push_back(std::move(entry));
  }
  return fields;
}

Json Answer::chat_logprobs(const std::vector<tfx::Logprobs>& all) const {
  const auto describe = [&](const tfx::Logprobs::Entry& entry) {
    const std::string_view bytes = spelling(entry.token);
    return Json{
        {"token", bytes}, {"logprob", entry.logprob}, {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const auto& [chosen, best] : all) {
    Json& alternatives = content.emplace_back(describe(chosen))["top_logprobs"] = Json::array();
    for (const tfx::Logprobs::Entry& entry : best) alternatives.push_back(describe(entry));
  }
  return {{"content", std::move(content)}};
}

Json Answer::text_logprobs(size_t index, const std::vector<tfx::Logprobs>& all, Progress& progress) const {
  Json lists;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[name] = Json::array();
  const auto add = [&](tfx::Token token, Json logprob, Json alternatives) {
    lists["tokens"].push_back(spelling(token));
    lists["token_logprobs"].push_back(std::move(logprob));
    lists["top_logprobs"].push_back(std::move(alternatives));
    lists["text_offset"].push_back(progress.text_bytes);
    const bool is_unshown = progress.tokens++ == 0 && token == served_->model.tokenizer().bos();
    progress.text_bytes += is_unshown ? 0 : spelling(token).size();
  };
  // Nothing predicts a prompt's first token.
  if (request_->scores_prompt && progress.tokens == 0)
    add(request_->inputs[index / request_->copies].prompt.tokens[0], {}, {});
  for (const auto& [chosen, best] : all) {
    Json alternatives = Json::object();
    for (const auto& [token, logprob] : best) alternatives.emplace(std::string(spelling(token)), logprob);
    alternatives[std::string(spelling(chosen.token))] = chosen.logprob;
    add(chosen.token, chosen.logprob, std::move(alternatives));
  }
  return lists;
}

/// Models pad their embeddings past their tokenizers.
std::string_view Answer::spelling(tfx::Token token) const {
  const tfx::Tokenizer& tokenizer = served_->model.tokenizer();
  return std::cmp_less(token, tokenizer.size()) ? tokenizer.piece(token) : "";
}

Json Answer::envelope(Json listed) const {
  return {{"id", id_},
          {"object", !request_->chat    ? "text_completion"
                     : request_->stream ? "chat.completion.chunk"
                                        : "chat.completion"},
          {"created", created_},
          {"model", served_->name},
          {"choices", std::move(listed)}};
}

Json Answer::usage() const {
  const auto& [prompt, reused, generated, drafted, accepted, reasoning] = generations_->usage();
  Json counts{{"prompt_tokens", prompt},
              {"completion_tokens", generated},
              {"total_tokens", prompt + generated},
              {"prompt_tokens_details", {{"cached_tokens", reused}}}};
  if (request_->options.drafter || served_->model.info().has_draft_head) {
    counts["completion_tokens_details"] = {{"accepted_prediction_tokens", accepted},
                                           {"rejected_prediction_tokens", drafted - accepted}};
  }
  if (reasoning > 0) counts["completion_tokens_details"]["reasoning_tokens"] = reasoning;
  return counts;
}

}  // namespace cli
