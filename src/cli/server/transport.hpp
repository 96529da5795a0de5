#pragma once

// The sockets under cpp-httplib. Its own take a client that has finished sending for one that has gone, and share a
// fixed pool of threads, which idle connections use up.

#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#include <httplib.h>
#include <poll.h>
#include <sys/resource.h>

#include <future>
#include <list>
#include <optional>

namespace cli {

/// One client's socket. One thread at a time may use it.
class Connection final : public httplib::Stream {
 public:
  explicit Connection(socket_t socket) : socket_(socket) { serving = this; }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override {
    serving = nullptr;
    ::shutdown(socket_, SHUT_RDWR);
    ::close(socket_);
  }

  /// Returns the one whose request this thread is handling. cpp-httplib gives a handler no way to it.
  static Connection& current() { return *serving; }

  /// Whether the next request has begun, or the client has closed, within this time.
  bool await_request(std::chrono::milliseconds patience) {
    unsent_opening_ = opening;
    written_ = {};
    return is_readable() || events(POLLIN, patience) != 0;
  }

  /// Whether the client can still get an answer. One that has closed its socket and one that has only finished sending
  /// look alike until something is sent to them, so `probe` is called now and then to write something harmless.
  template <class Probe>
  bool is_open(const Probe& probe) {
    constexpr std::chrono::seconds quiet(1);
    char next = 0;
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): with MSG_DONTWAIT it does not block
    const ssize_t peeked = ::recv(socket_, &next, 1, MSG_PEEK | MSG_DONTWAIT);
    if (peeked == 0 && (!written_ || Clock::now() - *written_ > quiet)) probe();
    return events(0, {}) == 0;
  }

  /// Does the same before a response has begun. Every response opens alike, so those bytes can be sent ahead.
  bool is_open() {
    return is_open([this] {
      if (!unsent_opening_.empty() && send(unsent_opening_.substr(0, 1)) == 1) {
        unsent_opening_.remove_prefix(1);
        ++sent_ahead_;
      }
    });
  }

  bool is_readable() const override { return !unread_.empty(); }
  bool wait_readable() const override { return is_readable() || events(POLLIN, timeout) != 0; }
  bool wait_writable() const override { return events(POLLOUT, timeout) == POLLOUT; }

  ssize_t read(char* to, size_t size) override {
    if (unread_.empty()) {
      const ssize_t count = wait_readable() ? ::recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT) : -1;
      if (count <= 0) return count;
      unread_ = {buffer_.data(), static_cast<size_t>(count)};
    }
    const size_t count = unread_.copy(to, size);
    unread_.remove_prefix(count);
    return static_cast<ssize_t>(count);
  }

  using Stream::write;
  ssize_t write(const char* from, size_t size) override {
    if (sent_ahead_ == 0) return send({from, size});
    const size_t skipped = std::min(sent_ahead_, size);
    sent_ahead_ -= skipped;
    return static_cast<ssize_t>(skipped);
  }

  // No route asks who the client is, or how long it has taken.
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  time_t duration() const override { return 0; }
  socket_t socket() const override { return socket_; }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::string_view opening = "HTTP/1.1 ";
  static constexpr std::chrono::seconds timeout{5};
  static inline thread_local Connection* serving = nullptr;

  /// Returns those of `wanted` that have come about, and always errors and hang-ups.
  int events(short wanted, std::chrono::milliseconds patience) const {
    pollfd watched{socket_, wanted, 0};
    while (::poll(&watched, 1, static_cast<int>(patience.count())) < 0 && errno == EINTR) {
    }
    return watched.revents;
  }

  ssize_t send(std::string_view bytes) {
    written_ = Clock::now();
    return wait_writable() ? ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT) : -1;
  }

  socket_t socket_;
  std::array<char, 16384> buffer_{};
  std::string_view unread_, unsent_opening_;
  size_t sent_ahead_ = 0;
  std::optional<Clock::time_point> written_;  // This is the time of the last write for this request.
};

/// A queue that gives each connection a thread. One that waits costs only that, and keeps no other from its turn.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    threads_.remove_if([](const std::future<void>& thread) {
      return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    try {
      threads_.push_back(std::async(std::launch::async, std::move(serve)));
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  void shutdown() override { threads_.clear(); }

 private:
  std::list<std::future<void>> threads_;  // The end of each waits for its thread.
};

class HttpServer final : public httplib::Server {
 public:
  HttpServer() {
    new_task_queue = [] { return new ThreadPerConnection; };
    set_tcp_nodelay(true);
    // The default lets a second server take half the connections of the first.
    set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    // The usual soft limit of 1,024 descriptors is there for programs that use `select`.
    if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      ::setrlimit(RLIMIT_NOFILE, &files);
    }
  }

 private:
  bool process_and_close_socket(socket_t socket) override {
    Connection connection(socket);
    bool closed = false;
    for (size_t left = keep_alive_max_count_; left > 0 && !closed && await_request(connection); --left) {
      if (!process_request(connection, {}, 0, {}, 0, left == 1, closed, nullptr)) return false;
    }
    return true;
  }

  bool await_request(Connection& connection) const {
    constexpr std::chrono::milliseconds slice(250);  // It may take this long to notice that the server is stopping.
    for (std::chrono::milliseconds left = std::chrono::seconds(keep_alive_timeout_sec_);
         left.count() > 0 && svr_sock_ != INVALID_SOCKET; left -= slice) {
      if (connection.await_request(slice)) return true;
    }
    return false;
  }
};

}  // namespace cli
