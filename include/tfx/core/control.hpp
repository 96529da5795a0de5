#pragma once

#include <functional>
#include <stop_token>

#include "tfx/core/error.hpp"

namespace tfx {

/// The means to cancel long work, and to follow its progress.
struct Control {
  /// Ends the work within about one layer's time. Any thread may request it.
  std::stop_token stop{};
  /// This is called on the thread that started the work. It counts bytes for files, and tokens for prompts. `total` is
  /// above 0.
  std::function<void(size_t done, size_t total)> progress{};
};

/// How much a line of the `Log` matters.
enum class LogLevel : uint8_t { info, warning };

/// A callback that is told what tfx decides on its own. Without one, tfx is silent.
using Log = std::function<void(LogLevel level, std::string_view message)>;

namespace detail {

inline void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error(ErrorCode::cancelled, "cancelled");
}

/// Calls `work`, and returns false if that was cancelled. Any other failure is passed on.
template <class Work>
bool ran_to_end(const Work& work) try {
  work();
  return true;
} catch (const Error& error) {
  if (error.code() != ErrorCode::cancelled) throw;
  return false;
}

inline void report(const Control& control, size_t done, size_t total) {
  if (control.progress && total > 0) control.progress(done, total);
}

template <class... Args>
void note(const Log& log, LogLevel level, fmt::format_string<Args...> message, Args&&... args) {
  if (log) log(level, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace detail
}  // namespace tfx
