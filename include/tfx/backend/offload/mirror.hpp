#pragma once

#include "tfx/backend/offload/device_arena.hpp"
#include "tfx/backend/offload/queue.hpp"
#include "tfx/core/arena.hpp"

namespace tfx::detail {

/// Gives each piece of scratch memory a twin on one device, and knows which of the two has its current values.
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
  /// Forgets everything. The queue must be idle.
  void clear() {
    pieces_.clear();
    loans_.clear();
    arriving_ = false;
    memory_.clear();
  }

  /// Whether an operation that reads `region` can run on the device without a transfer.
  bool is_on_device(Region region) {
    const Piece* piece = find(region);
    return piece != nullptr && piece->on_device;
  }

  /// The twin of the piece that has `region`, if this device has changed it since the host last had it.
  std::span<std::byte> changed_twin(Region region) {
    const Piece* piece = find(region);
    return piece != nullptr && piece->on_device && !piece->on_host ? std::span(piece->device, piece->host.size())
                                                                   : std::span<std::byte>{};
  }

  /// The twin that `to_device` would have to fill first. It is empty if there is no such need.
  std::span<std::byte> stale_twin(Region region, Access access) {
    const Piece* piece = find(region);
    const bool is_stale = piece != nullptr && !piece->on_device && !replaces(region, access, *piece);
    return is_stale ? std::span(piece->device, piece->host.size()) : std::span<std::byte>{};
  }

  // These two follow a copy between devices, of the piece that has `region`.

  void note_arrival(Region region) { find(region)->on_device = true; }
  void note_change_elsewhere(Region region) { fetch(*find(region), true, Access::update); }

  /// The device address of `region`. After queueing the operation that writes it, call `return_loans`.
  std::byte* to_device(Region region, Access access) {
    const std::span<std::byte> bytes = region.extent();
    if (bytes.empty()) return nullptr;
    if (access == Access::temporary) return memory_.take<std::byte>(bytes.size());
    Piece* piece = find(region);
    if (piece == nullptr) {
      std::byte* twin = lend(bytes);
      if (access != Access::read) loans_.emplace_back(region, twin);
      return twin;
    }
    if (!piece->on_device && piece->on_host && !replaces(region, access, *piece)) {
      queue_->upload(piece->host, piece->device);
    }
    piece->on_device = true;
    piece->on_host &= access == Access::read;
    return piece->device + (bytes.data() - piece->host.data());
  }

  /// A copy on the device that lasts until the next `release`.
  std::byte* lend(std::span<const std::byte> bytes) {
    auto* copy = memory_.take<std::byte>(bytes.size());
    queue_->upload(bytes, copy);
    return copy;
  }

  /// Brings back what the device has written to lent memory.
  void return_loans() {
    for (const auto& [region, twin] : loans_) {
      // The gaps between the rows belong to someone else, so they must not come back.
      const Arena::Scope scope(landing_);
      const std::span<std::byte> values =
          region.has_gaps() ? landing_.take<std::byte>(region.extent().size()) : region.extent();
      queue_->download(twin, values);
      queue_->receive();
      for (size_t row = 0; region.has_gaps() && row < region.rows; ++row) {
        std::copy_n(&values[row * region.stride], region.row_bytes, region.data + row * region.stride);
      }
    }
    loans_.clear();
  }

  /// Starts to make `region` current on the host. It is there after `receive`.
  void to_host(Region region, Access access) {
    if (Piece* piece = find(region)) fetch(*piece, replaces(region, access, *piece), access);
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
  /// One allocation of scratch memory. A piece that is current on neither side has not been written yet.
  struct Piece {
    std::span<std::byte> host;
    std::byte* device = nullptr;
    bool on_host = false, on_device = false;
  };

  Piece* find(Region region) {
    const std::span<std::byte> bytes = region.extent();
    if (bytes.empty()) return nullptr;
    for (size_t i = pieces_.size(); i-- > 0;) {
      const std::span<std::byte> host = pieces_[i].host;
      const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(host.data());
      if (offset >= host.size()) continue;
      if (bytes.size() <= host.size() - offset) return &pieces_[i];
      throw Error(ErrorCode::invalid_argument, "{} rows of {} bytes overrun the scratch memory that they start in",
                  region.rows, region.row_bytes);
    }
    return nullptr;
  }

  static bool replaces(Region region, Access access, const Piece& piece) {
    return access >= Access::overwrite && region.rows * region.row_bytes == piece.host.size();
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
  std::vector<std::pair<Region, std::byte*>> loans_;  // the host memory that the device writes, with its twins
  bool arriving_ = false;
};

}  // namespace tfx::detail
