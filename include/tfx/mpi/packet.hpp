#pragma once

// How values lie in a message: in 8-byte words, as in a session file. A field is its length in bytes, and then those
// bytes, padded with zeros.

#include <cstring>
#include <span>
#include <vector>

#include "tfx/core/error.hpp"

namespace tfx::detail {

using Bytes = std::vector<std::byte>;

/// A writer that appends to a message.
class Packer {
 public:
  explicit Packer(Bytes& message) : message_(&message) {}

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void value(const T& object) const {
    padded(std::as_bytes(std::span(&object, 1)));
  }

  /// Writes a field of text, or of any other contiguous values.
  void field(const std::ranges::contiguous_range auto& values) const {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    value(bytes.size());
    padded(bytes);
  }

 private:
  void padded(std::span<const std::byte> bytes) const {
    message_->insert(message_->end(), bytes.begin(), bytes.end());
    message_->resize(round_up(message_->size(), sizeof(uint64_t)));
  }

  Bytes* message_;
};

/// A reader that goes through a message front to back. Fields are views of it.
class Unpacker {
 public:
  explicit Unpacker(std::span<const std::byte> message) : rest_(message) {}

  std::span<const std::byte> rest() const { return rest_; }

  template <class T>
  T value() {
    T object;
    std::memcpy(static_cast<void*>(&object), padded(sizeof object).data(), sizeof object);
    return object;
  }

  template <class T = std::byte>
  std::span<const T> field() {
    return view_as<T>(padded(value<size_t>()));
  }
  std::string text() { return std::string(as_string(field())); }

  template <class T>
  static std::span<const T> view_as(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  static std::string_view as_string(std::span<const std::byte> bytes) {
    return {view_as<char>(bytes).data(), bytes.size()};
  }

 private:
  std::span<const std::byte> padded(size_t size) {
    if (size > rest_.size() / sizeof(uint64_t) * sizeof(uint64_t)) {
      throw Error(ErrorCode::bad_file, "a message between ranks ends early");
    }
    return std::exchange(rest_, rest_.subspan(round_up(size, sizeof(uint64_t)))).first(size);
  }

  std::span<const std::byte> rest_;
};

/// The exception that is being handled, in a form that can travel.
inline Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::out_of_memory, "out of memory"};
  } catch (const std::exception& error) {
    return {ErrorCode::device_failure, "{}", error.what()};
  } catch (...) {
    return {ErrorCode::device_failure, "an unknown exception was thrown"};
  }
}

inline Error on_rank(size_t rank, const Error& error) { return {error.code(), "rank {}: {}", rank, error.what()}; }

inline Bytes pack_error(const Error& error) {
  Bytes message;
  const Packer out(message);
  out.value(error.code());
  out.field(std::string_view(error.what()));
  return message;
}

inline Error unpack_error(std::span<const std::byte> message) {
  Unpacker in(message);
  const auto code = in.value<ErrorCode>();
  return {code, "{}", in.text()};
}

}  // namespace tfx::detail
