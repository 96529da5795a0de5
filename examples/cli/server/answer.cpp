#include "cli/server/answer.hpp"

#include <random>

namespace cli {
namespace {

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

Json finish_reason(tfx::StopReason reason, size_t calls) {
  if (reason == tfx::StopReason::none) return nullptr;
  if (reason == tfx::StopReason::length || reason == tfx::StopReason::context_full) return "length";
  return calls > 0 ? "tool_calls" : "stop";
}

}  // namespace

Answer::Answer(const Served& served, tfx::Scheduler& scheduler, size_t width, GenerationRequest request)
    : served_(&served),
      scheduler_(&scheduler),
      width_(width),
      request_(std::move(request)),
      id_(random_id(request_.chat ? "chatcmpl" : "cmpl")),
      created_(std::time(nullptr)) {
  submit_more();
}

Json Answer::whole(const Connected& connected) {
  std::vector<tfx::Completion> completions(choices());
  follow(connected, [&](size_t index, tfx::Completion& news) {
    tfx::Completion& all = completions[index];
    all.text += news.text;
    all.reasoning += news.reasoning;
    std::ranges::move(news.tool_calls, std::back_inserter(all.tool_calls));
    std::ranges::move(news.logprobs, std::back_inserter(all.logprobs));
    all.reason = news.reason;
  });
  Json listed = Json::array();
  for (const tfx::Completion& all : completions) {
    Progress progress;
    listed.push_back(choice(listed.size(), all, progress));
  }
  Json answer = envelope(std::move(listed));
  answer["usage"] = usage();
  return answer;
}

void Answer::stream(const Connected& connected, const std::function<void(const Json&)>& send) {
  const auto send_choice = [&](const Json& one) { send(envelope(Json::array({one}))); };
  std::vector<Progress> progress(choices());
  for (size_t index = 0; request_.chat && index < choices(); ++index) {
    Json opening = choice(index, {}, progress[index]);
    opening["delta"] = {{"role", "assistant"}, {"content", ""}};
    send_choice(opening);
  }
  follow(connected, [&](size_t index, tfx::Completion& news) {
    // Clients expect the reason in a chunk of its own.
    tfx::Completion end;
    end.reason = std::exchange(news.reason, tfx::StopReason::none);
    if (!news.empty()) send_choice(choice(index, news, progress[index]));
    if (end.reason != tfx::StopReason::none) send_choice(choice(index, end, progress[index]));
  });
  if (!request_.stream_usage) return;
  Json last = envelope(Json::array());
  last["usage"] = usage();
  send(last);
}

void Answer::submit_more() {
  for (; submitted_ < choices() && running_.size() < width_; ++submitted_) {
    const auto& [prompt, echo] = request_.inputs[submitted_ / request_.copies];
    running_.push_back({submitted_, scheduler_->submit(prompt, request_.options, request_.cache_salt), echo});
    if (auto& seed = request_.options.sampling.seed) ++*seed;
  }
}

void Answer::follow(const Connected& connected, const std::function<void(size_t, tfx::Completion&)>& receive) {
  for (; !running_.empty(); submit_more()) {
    if (!connected()) throw tfx::Error(tfx::ErrorCode::cancelled, "cancelled");
    // One step advances them all, so it is enough to wait for the oldest.
    std::chrono::milliseconds patience(50);
    for (auto one = running_.begin(); one != running_.end();) {
      tfx::Completion news = one->job.next(std::exchange(patience, {}));
      if (news.reason == tfx::StopReason::cancelled) throw tfx::Error(tfx::ErrorCode::cancelled, "cancelled");
      const bool ended = news.reason != tfx::StopReason::none;
      if (ended) {
        generated_tokens_ += news.generated_tokens;
        drafted_tokens_ += news.drafted_tokens;
        accepted_tokens_ += news.accepted_tokens;
      }
      if (ended && one->index % request_.copies == 0) {
        prompt_tokens_ += news.prompt_tokens;
        reused_tokens_ += news.reused_tokens;
      }
      news.text.insert(0, std::exchange(one->echo, {}));
      receive(one->index, news);
      one = ended ? running_.erase(one) : std::next(one);
    }
  }
}

Json Answer::choice(size_t index, const tfx::Completion& news, Progress& progress) const {
  Json one{{"index", index}};
  if (request_.chat) {
    one[streams() ? "delta" : "message"] = message(news, progress);
  } else {
    one["text"] = news.text;
  }
  one["logprobs"] = !request_.options.logprobs ? Json()
                    : request_.chat            ? chat_logprobs(news.logprobs)
                                               : text_logprobs(news.logprobs, progress);
  one["finish_reason"] = finish_reason(news.reason, progress.calls);
  return one;
}

Json Answer::message(const tfx::Completion& news, Progress& progress) const {
  Json fields = streams() ? Json::object()
                          : Json{{"role", "assistant"}, {"content", news.tool_calls.empty() ? Json("") : Json()}};
  if (!news.text.empty()) fields["content"] = news.text;
  if (!news.reasoning.empty()) fields["reasoning_content"] = news.reasoning;
  for (const tfx::ToolCall& call : news.tool_calls) {
    if (progress.calls == request_.most_calls) break;
    Json entry{
        {"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (streams()) entry["index"] = progress.calls;
    fields["tool_calls"].push_back(std::move(entry));
    ++progress.calls;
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

Json Answer::text_logprobs(const std::vector<tfx::Logprobs>& all, Progress& progress) const {
  Json lists;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[name] = Json::array();
  for (const auto& [chosen, best] : all) {
    lists["tokens"].push_back(spelling(chosen.token));
    lists["token_logprobs"].push_back(chosen.logprob);
    Json& alternatives = lists["top_logprobs"].emplace_back(Json::object());
    for (const auto& [token, logprob] : best) alternatives.emplace(std::string(spelling(token)), logprob);
    alternatives[std::string(spelling(chosen.token))] = chosen.logprob;
    lists["text_offset"].push_back(progress.text_bytes);
    progress.text_bytes += spelling(chosen.token).size();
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
          {"object", !request_.chat ? "text_completion"
                     : streams()    ? "chat.completion.chunk"
                                    : "chat.completion"},
          {"created", created_},
          {"model", served_->name},
          {"choices", std::move(listed)}};
}

Json Answer::usage() const {
  Json counts{{"prompt_tokens", prompt_tokens_},
              {"completion_tokens", generated_tokens_},
              {"total_tokens", prompt_tokens_ + generated_tokens_},
              {"prompt_tokens_details", {{"cached_tokens", reused_tokens_}}}};
  if (request_.options.drafter || served_->model.info().has_draft_head) {
    counts["completion_tokens_details"] = {{"accepted_prediction_tokens", accepted_tokens_},
                                           {"rejected_prediction_tokens", drafted_tokens_ - accepted_tokens_}};
  }
  return counts;
}

}  // namespace cli
