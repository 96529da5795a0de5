#pragma once

#include "cli/server/json.hpp"
#include "cli/server/transport.hpp"

namespace cli {

/// Server-sent events for the client whose request this thread is handling. After a write has failed, it sends nothing.
class EventStream {
 public:
  explicit EventStream(httplib::DataSink& sink) : sink_(&sink) {}

  void write(std::string_view bytes) {
    if (!bytes.empty()) open_ = open_ && sink_->write(bytes.data(), bytes.size());
    written_ = Clock::now();
  }

  void send(std::string_view name, const Json& data) {
    write(fmt::format("{}data: {}\n\n", name.empty() ? "" : fmt::format("event: {}\n", name), to_text(data)));
  }

  /// Returns whether the client is still there. While a long prompt is computed, a comment now and then keeps it and
  /// its proxies from giving up.
  bool keep_alive() {
    constexpr std::chrono::seconds longest_silence(2);
    const auto comment = [this] { write(":\n\n"); };
    if (Clock::now() - written_ > longest_silence) comment();
    return Connection::current().is_open(comment) && open_;
  }

  /// Returns whether all was sent.
  bool finish() {
    if (open_) sink_->done();
    return open_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  httplib::DataSink* sink_;
  Clock::time_point written_ = Clock::now();
  bool open_ = true;
};

}  // namespace cli
