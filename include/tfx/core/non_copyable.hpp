#pragma once

namespace tfx::detail {

/// The base of interfaces that live behind pointers, and are neither copied nor moved.
struct NonCopyable {
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
  virtual ~NonCopyable() = default;
};

}  // namespace tfx::detail
