#pragma once

#include <fmt/format.h>

#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "tfx/core/config.hpp"

namespace tfx {

enum class ErrorCode : uint8_t {
  io,                ///< A file is missing, or cannot be read or written.
  bad_file,          ///< A file is cut, damaged or of another kind.
  bad_model,         ///< A key or tensor is missing, left over, or contradicts another.
  unsupported,       ///< A valid family, format or feature that this build does not run.
  invalid_argument,  ///< The caller passed a value outside its range.
  context_full,      ///< The tokens do not fit the context.
  bad_template,      ///< A chat template does not parse, or fails on these messages.
  out_of_memory,     ///< Memory or threads ran out, on the host or on a device.
  no_device,         ///< There is no driver, or no such GPU, or one that this build cannot use.
  device_failure,    ///< A GPU or its driver reported an error.
  cancelled,         ///< A stop token was triggered.
  queue_full,        ///< A scheduler has as many requests waiting as it may.
};

/// The exception for every failure of the library. The message names the file, key or tensor at fault.
class Error : public std::runtime_error {
 public:
  // Inlined at each of its hundreds of call sites, the formatting would only slow the build.
  template <class... Args>
  [[gnu::cold, gnu::noinline]] Error(ErrorCode code, fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)), code_(code) {}

  /// The kind of the failure.
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

namespace detail {

/// This error is made in advance, because there may be no memory for a message. Copying it takes none.
inline const Error no_memory_left(ErrorCode::out_of_memory, "out of memory");

[[noreturn]] inline void throw_out_of_memory() { throw Error(no_memory_left); }

/// The handler that ends a public function's try block, so that a failed allocation leaves it as an `Error`. It is a
/// macro because only a function try block can guard a constructor's member initialisers.
#define TFX_CATCH_OUT_OF_MEMORY         \
  catch (const std::bad_alloc&) {       \
    tfx::detail::throw_out_of_memory(); \
  }

/// Does what `throw;` does, for a handler that may have caught `std::bad_alloc`.
[[noreturn]] inline void rethrow() try { throw; }
TFX_CATCH_OUT_OF_MEMORY

/// Calls `body`; any failure leaves as an `Error` whose message starts with `subject`.
template <class Body>
decltype(auto) naming(std::string_view subject, const Body& body) try {
  try {
    return body();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(subject)) throw;
    throw Error(error.code(), "{}: {}", subject, error.what());
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::out_of_memory, "{}: out of memory", subject);
  }
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace detail
}  // namespace tfx
