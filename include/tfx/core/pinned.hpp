#pragma once

namespace tfx::detail {

/// Base of the interfaces that live behind pointers.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  virtual ~Pinned() = default;
};

}  // namespace tfx::detail
