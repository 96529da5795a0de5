#pragma once

#include <algorithm>

#include "tfx/runtime/chat.hpp"

namespace tfx {

TFX_INLINE Chat::Chat(const Model& model, const ChatOptions& options) try
    : template_(options.chat_template.empty() ? model.chat_template() : ChatTemplate(options.chat_template)),
      prompt_options_{.variables = options.variables, .tools = options.tools},
      room_(options.drop_turns_for),
      log_(options.session.log),
      session_(model, options.session) {
  if (!options.system.empty()) messages_.push_back({"system", options.system});
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Chat::Chat(const Chat& other)
    : template_(other.template_),
      prompt_options_(other.prompt_options_),
      room_(other.room_),
      log_(other.log_),
      session_(other.session_.fork()),
      messages_(other.messages_) {}

TFX_INLINE Chat::Chat(Chat&&) noexcept = default;
TFX_INLINE Chat& Chat::operator=(Chat&&) noexcept = default;
TFX_INLINE Chat::~Chat() = default;

TFX_INLINE Chat Chat::fork() const try { return Chat(*this); }
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Generation Chat::reply(std::string_view text, const GenerateOptions& options) try {
  return reply_to({{"user", std::string(text)}}, options);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Generation Chat::reply_to(const std::vector<Message>& news, const GenerateOptions& options) try {
  std::vector<Message> all = messages_;
  all.insert(all.end(), news.begin(), news.end());
  Prompt prompt = render(all);
  if (!fits(prompt)) prompt = render(all = shortened(all));
  all.push_back({"assistant", ""});
  Generation answer(session_, prompt, options, &all.back());
  messages_ = std::move(all);
  return answer;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Prompt Chat::render(std::span<const Message> messages) const {
  return template_.prompt(session_.model().tokenizer(), messages, prompt_options_);
}

TFX_INLINE bool Chat::fits(const Prompt& prompt) const {
  const size_t context = session_.model().info().context;
  return !room_ || prompt.tokens.size() <= context - std::min(context, *room_);
}

/// A turn is a user's message and all up to the next, so a call never loses its result. All that is kept has to be
/// computed again, so half go at once, and the turns to come find room.
TFX_INLINE std::vector<Message> Chat::shortened(const std::vector<Message>& all) const {
  const auto opening = std::ranges::find_if(all, [](const Message& message) { return message.role != "system"; });
  std::vector<ptrdiff_t> turns;
  for (auto message = opening; message != all.end(); ++message) {
    if (message->role == "user") turns.push_back(message - all.begin());
  }
  if (turns.empty()) return all;
  const auto from = [&](ptrdiff_t turn) {
    std::vector<Message> kept(all.begin(), opening);
    kept.insert(kept.end(), all.begin() + turn, all.end());
    return kept;
  };
  std::vector<Message> kept = from(*std::partition_point(turns.begin() + std::ssize(turns) / 2, turns.end() - 1,
                                                         [&](ptrdiff_t turn) { return !fits(render(from(turn))); }));
  if (kept.size() < all.size())
    detail::note(log_, LogLevel::info, "dropping the {} oldest messages", all.size() - kept.size());
  return kept;
}

}  // namespace tfx
