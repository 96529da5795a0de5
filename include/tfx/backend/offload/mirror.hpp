#pragma once

#include "tfx/backend/offload/device_arena.hpp"
#include "tfx/backend/offload/queue.hpp"
#include "tfx/core/arena.hpp"

namespace tfx::detail {

enum class Access : uint8_t { read, update, overwrite };

inline Access access_of(const Output& out) { return out.add ? Access::update : Access::overwrite; }

/// The bytes from the first value of some rows to the last.
inline std::span<std::byte> extent(Rows rows) {
  if (rows.count == 0 || rows.width == 0) return {};
  return std::as_writable_bytes(std::span(rows.data, (rows.count - 1) * rows.stride + rows.width));
}

/// Choices, as memory to be moved.
inline Rows as_rows(const Routing& routing) {
  const size_t floats = routing.choices.size_bytes() / sizeof(float);
  return {reinterpret_cast<float*>(routing.choices.data()), 1, floats, floats};
}

/// Gives each piece of scratch memory a twin on the device, and knows which of the two has its current values.
/// Any other host memory is lent to the device for one operation.
class Mirror {
 public:
  struct Mark {
    size_t pieces = 0;
    DeviceArena::Mark memory{};
  };

  Mirror(DeviceQueue& queue, const Device& device) : queue_(&queue), memory_(device) {}

  void track(std::span<std::byte> scratch, bool current_on_host) {
    if (!scratch.empty()) pieces_.push_back({scratch, memory_.take<std::byte>(scratch.size()), current_on_host});
  }

  Mark mark() const { return {pieces_.size(), memory_.mark()}; }
  /// Forgets the pieces that were tracked after `mark`.
  void release(const Mark& mark) {
    if (mark.pieces < pieces_.size()) receive();  // A download must not land in memory that has been reused.
    pieces_.resize(mark.pieces);
    memory_.release(mark.memory);
  }
  /// With the queue idle.
  void clear() {
    pieces_.clear();
    loans_.clear();
    arriving_ = false;
    memory_.clear();
  }

  /// Whether an operation that reads `rows` can run on the device without a transfer.
  bool is_on_device(Rows rows) {
    const Piece* piece = find(rows);
    return piece != nullptr && piece->on_device;
  }

  /// The same rows at their device address. After queueing the operation that writes them, call `return_loans`.
  Rows to_device(Rows rows, Access access) {
    const std::span<std::byte> bytes = extent(rows);
    Piece* piece = find(rows);
    Rows twin = rows;
    if (piece == nullptr) {
      twin.data = reinterpret_cast<float*>(lend(bytes));
      if (access != Access::read && !bytes.empty()) loans_.emplace_back(rows, twin);
      return twin;
    }
    if (!piece->on_device && piece->on_host && !replaces(rows, access, *piece)) {
      queue_->upload(piece->host, piece->device);
    }
    piece->on_device = true;
    piece->on_host &= access == Access::read;
    twin.data = reinterpret_cast<float*>(piece->device + (bytes.data() - piece->host.data()));
    return twin;
  }

  /// A copy on the device that lasts until the next `release`.
  std::byte* lend(std::span<const std::byte> bytes) {
    if (bytes.empty()) return nullptr;
    auto* copy = memory_.take<std::byte>(bytes.size());
    queue_->upload(bytes, copy);
    return copy;
  }

  void return_loans() {
    for (const auto& [rows, twin] : loans_) {
      // The gaps between the rows belong to someone else, so they must not come back.
      const Arena::Scope scope(landing_);
      const std::span<float> values = landing_.take<float>(extent(rows).size() / sizeof(float));
      queue_->download(extent(twin).data(), std::as_writable_bytes(values));
      queue_->receive();
      for (size_t row = 0; row < rows.count; ++row)
        std::copy_n(&values[row * rows.stride], rows.width, rows[row].data());
    }
    loans_.clear();
  }

  /// Starts to make `rows` current on the host. They are there after `receive`.
  void to_host(Rows rows, Access access) {
    if (Piece* piece = find(rows)) fetch(*piece, replaces(rows, access, *piece), access);
  }

  /// Hands the pieces before `mark` to host code, which may change any of them, and declares the others dead.
  void expose(const Mark& mark) {
    for (size_t i = 0; i < pieces_.size(); ++i) fetch(pieces_[i], i >= mark.pieces, Access::update);
    receive();
  }

  void receive() {
    if (std::exchange(arriving_, false)) queue_->receive();
  }

 private:
  /// One that is current on neither side has not been written yet.
  struct Piece {
    std::span<std::byte> host;
    std::byte* device = nullptr;
    bool on_host = false, on_device = false;
  };

  Piece* find(Rows rows) {
    const std::span<std::byte> bytes = extent(rows);
    if (bytes.empty()) return nullptr;
    for (size_t i = pieces_.size(); i-- > 0;) {
      const std::span<std::byte> host = pieces_[i].host;
      const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(host.data());
      if (offset >= host.size()) continue;
      if (bytes.size() <= host.size() - offset) return &pieces_[i];
      throw Error(ErrorCode::invalid_argument, "{} rows of {} overrun the scratch memory that they start in",
                  rows.count, rows.width);
    }
    return nullptr;
  }

  static bool replaces(Rows rows, Access access, const Piece& piece) {
    return access == Access::overwrite && rows.count * rows.width * sizeof(float) == piece.host.size();
  }

  void fetch(Piece& piece, bool unwanted, Access access) {
    if (!piece.on_host && piece.on_device && !unwanted) {
      queue_->download(piece.device, piece.host);
      arriving_ = true;
    }
    piece.on_host = true;
    piece.on_device &= access == Access::read;
  }

  DeviceQueue* queue_;
  DeviceArena memory_;
  Arena landing_;
  std::vector<Piece> pieces_;
  std::vector<std::pair<Rows, Rows>> loans_;  // written on the device: the host's rows, and their twins
  bool arriving_ = false;
};

}  // namespace tfx::detail
