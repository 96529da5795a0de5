#pragma once

// Anthropic's messages and OpenAI's responses both tell an answer as a list of blocks, each of one kind.

#include "cli/server/call_stream.hpp"
#include "cli/server/generations.hpp"

namespace cli {

struct Block {
  enum class Kind : uint8_t { reasoning, text, call };

  Kind kind;
  std::string text{};  ///< of a call, its arguments
  std::string call_id{}, name{};
  bool is_whole = true;  ///< A streamed call is not, if it has been cut off or has turned out to be broken.
};

/// How a generation has ended.
struct Ending {
  bool is_cut = false;  ///< by a limit on its tokens
  size_t calls = 0;
  std::string stop_string;
};

/// Follows a request's one generation. For each block in turn it calls `writer.open(block)`, then
/// `writer.extend(block, piece)` for each piece of its text, and then `writer.close(block)` with all of that text.
template <class Writer>
Ending follow_blocks(Generations& generations, const Connected& connected, Writer& writer) {
  Ending ending;
  std::optional<Block> open;
  const auto close = [&] {
    if (open) writer.close(*open);
    open.reset();
  };
  const auto add = [&](Block block, std::string_view piece) {
    if (piece.empty()) return;
    if (open && (open->kind != block.kind || open->call_id != block.call_id)) close();
    if (!open) writer.open(open.emplace(std::move(block)));
    open->text += piece;
    writer.extend(*open, piece);
  };
  const auto add_call = [&](const CallStream::Piece& piece) {
    add({Block::Kind::call, {}, piece.call->id, piece.call->name, false}, piece.arguments);
    if (!piece.is_last || !open) return;
    open->is_whole = true;
    close();
  };
  CallStream calls(generations.request().most_calls, generations.request().stream);
  generations.follow(connected, [&](size_t /*choice*/, const tfx::Completion& news) {
    // The rest of a call that has been begun comes before all else.
    const std::vector<CallStream::Piece> pieces = calls.pieces(news);
    const auto begun = std::ranges::find_if(pieces, &CallStream::Piece::is_first);
    std::for_each(pieces.begin(), begun, add_call);
    add({Block::Kind::reasoning}, news.reasoning);
    add({Block::Kind::text}, news.text);
    std::for_each(begun, pieces.end(), add_call);
    ending.calls = calls.whole_calls();
    ending.is_cut = news.reason == tfx::StopReason::length || news.reason == tfx::StopReason::context_full;
    ending.stop_string = news.stop_string;
  });
  close();
  return ending;
}

/// Copies the fields of these names that a request has.
inline void copy_fields(const Field& from, Json& to, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const Field field = from[name]) to[name] = field.json();
  }
}

/// Copies tfx's own fields, which mean the same in every protocol.
inline void copy_extensions(const Field& from, Json& to) {
  copy_fields(from, to, {"seed", "top_k", "min_p", "repeat_penalty", "grammar", "chat_template_kwargs", "cache_salt"});
}

// These are parts of a request for chat completions.

inline Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }
inline Json image_part(std::string url) { return {{"type", "image_url"}, {"image_url", {{"url", std::move(url)}}}}; }
inline Json function_call(std::string_view id, std::string_view name, std::string_view arguments) {
  return {{"id", id}, {"function", {{"name", name}, {"arguments", arguments}}}};
}
inline Json named_function(const Field& name) { return {{"type", "function"}, {"function", {{"name", name.view()}}}}; }

}  // namespace cli
