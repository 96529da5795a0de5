#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <functional>
#include <optional>

#include "cli/files.hpp"

namespace cli {

/// A bar on the last line of a terminal, for work that has taken more than a moment. It writes nothing elsewhere.
class ProgressBar {
 public:
  /// `label` makes the words before the bar from the total.
  explicit ProgressBar(std::function<std::string(size_t total)> label) : label_(std::move(label)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Returns a callback for `tfx::Control::progress`.
  std::function<void(size_t, size_t)> callback() {
    return [this](size_t done, size_t total) { show(done, total); };
  }

  bool is_visible() const { return terminal_; }

  /// Frees the line for other output, until the next report.
  void clear() {
    if (std::exchange(shown_, {})) static_cast<void>(std::fputs("\r\033[K", stderr));
  }

 private:
  void show(size_t done, size_t total) {
    constexpr double moment = 0.25;  // seconds
    constexpr size_t width = 25;
    const size_t percent = done * 100 / total;
    if (!terminal_ || shown_ == percent || clock_.seconds() < moment) return;
    shown_ = percent;
    fmt::print(stderr, "\r{} [{:<{}}] {}%", label_(total), std::string(percent * width / 100, '='), width, percent);
  }

  std::function<std::string(size_t)> label_;
  Stopwatch clock_;
  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::optional<size_t> shown_;
};

}  // namespace cli
