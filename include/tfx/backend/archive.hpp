#pragma once

#include <vector>

#include "tfx/backend/buffer.hpp"

namespace tfx {

/// Takes a sequence's state to a session file, or brings it back. A mixer lists the same members for both:
/// `archive(state.history, state.memory)`. When restoring, the state is fresh from `make_state`.
class Archive {
 public:
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  virtual ~Archive() = default;

  /// Whether the values are being read, and not written.
  bool restoring() const { return restoring_; }
  /// How many tokens the state has seen.
  size_t position() const { return position_; }

  /// Numbers, `KvCache`s, and `Buffer`s and vectors whose size never changes.
  template <class... Members>
  void operator()(Members&... members) {
    (member(members), ...);
  }

  /// A vector whose size changes. When restoring, the size comes from the file: `require` what you rely on.
  template <class T>
  void resizable(std::vector<T>& values) {
    size_t size = values.size();
    member(size);
    require(size <= available() / sizeof(T));
    values.resize(size);
    member(values);
  }

  /// Unless it holds, the saved state is dropped, and computed again from the tokens.
  static void require(bool holds) {
    if (!holds) throw Error(ErrorCode::bad_file, "the saved state does not fit the model");
  }

  /// For states: some bytes at an address on `device`.
  void bytes(const Device& device, std::span<std::byte> memory);

  /// When restoring, a bound on the bytes still to come.
  virtual size_t available() const = 0;

 protected:
  Archive(bool restoring, size_t position) : restoring_(restoring), position_(position) {}

 private:
  /// One field. When restoring, it must have this size.
  virtual void transfer(std::span<std::byte> host) = 0;

  template <class T>
    requires std::is_arithmetic_v<T>
  void member(T& number) {
    transfer(std::as_writable_bytes(std::span(&number, 1)));
  }
  template <class T>
    requires std::is_arithmetic_v<T>
  void member(std::vector<T>& values) {
    transfer(std::as_writable_bytes(std::span(values)));
  }
  void member(Buffer& buffer) { bytes(buffer.device(), {buffer.data(), buffer.size()}); }
  template <class T>
    requires requires(T& object, Archive& archive) { object.archive(archive); }
  void member(T& object) {
    object.archive(*this);
  }

  bool restoring_;
  size_t position_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/backend/archive-inl.hpp"
#endif
