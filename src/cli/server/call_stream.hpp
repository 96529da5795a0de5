#pragma once

#include <tfx/text/completion.hpp>

namespace cli {

/// Turns one generation's calls into the pieces that a client gets. A long call comes in several, if they are streamed.
class CallStream {
 public:
  struct Piece {
    size_t index;               ///< among the calls that have been begun
    const tfx::ToolCall* call;  ///< It has the id and the name.
    std::string_view arguments;
    bool is_first, is_last;
  };

  /// The calls after the first `most` are dropped.
  CallStream(size_t most, bool streams) : most_(most), streams_(streams) {}

  /// This many have come to a good end. One that has not has no last piece, and its arguments are no valid JSON.
  size_t whole_calls() const { return whole_; }

  /// The pieces point into `news`.
  std::vector<Piece> pieces(const tfx::Completion& news) {
    std::vector<Piece> all;
    for (const tfx::ToolCall& call : news.tool_calls) add(call, true, all);
    if (streams_ && !news.open_call.arguments.empty()) add(news.open_call, false, all);
    return all;
  }

 private:
  void add(const tfx::ToolCall& call, bool is_whole, std::vector<Piece>& all) {
    if (whole_ == most_) return;
    const bool is_first = call.id != id_;
    if (is_first) {
      id_ = call.id;
      sent_ = 0;
      ++begun_;
    }
    const std::string_view arguments = std::string_view(call.arguments).substr(is_whole ? sent_ : 0);
    sent_ += arguments.size();
    whole_ += is_whole ? 1 : 0;
    all.push_back({begun_ - 1, &call, arguments, is_first, is_whole});
  }

  size_t most_;
  bool streams_;
  size_t begun_ = 0, whole_ = 0;
  std::string id_;   // This is the last call's,
  size_t sent_ = 0;  // and these bytes of its arguments have been sent.
};

}  // namespace cli
