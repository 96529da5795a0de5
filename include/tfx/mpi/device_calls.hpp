#pragma once

// The messages by which rank 0 uses the device of another rank. Both run the same program, so structures travel as they
// lie in memory. Each message starts with a `DeviceCall` and the number of a queue.

#include <thread>

#include "tfx/backend/offload/queue.hpp"
#include "tfx/backend/operations/rowwise.hpp"
#include "tfx/mpi/link.hpp"

namespace tfx::detail {

enum class DeviceCall : uint8_t {
  // These get an answer: a field with an error, which is empty if there is none, and then the result.
  describe,
  free_bytes,
  allocate,
  write,
  open_queue,
  receive,
  finish,
  // These do not. An error waits for the next answer about their queue.
  release,
  close_queue,
  upload,
  download,
  submit,
  abandon,
  copy_rows,
  weigh,
  project,
  open_link,
  link_send,
  link_receive,
  end
};

constexpr bool is_answered(DeviceCall call) { return call <= DeviceCall::finish; }

/// What rank 0 learns of a device.
struct DeviceTraits {
  size_t lanes;
  std::array<uint64_t, 2> formats;  ///< a bit for each that it reads, without and with scales
};

/// A blocking connection between two ranks.
class Exchange {
 public:
  Exchange(MPI_Comm communicator, int peer) : communicator_(communicator), peer_(peer) {}

  void send(const Bytes& message) const {
    if (message.size() > INT32_MAX) throw Error(ErrorCode::unsupported, "a message between ranks exceeds 2 GiB");
    check_mpi(MPI_Send(message.data(), static_cast<int>(message.size()), MPI_BYTE, peer_, 0, communicator_));
  }

  /// It spins while messages are frequent, and sleeps once they are not.
  void receive(Bytes& message) const {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    MPI_Status status;
    for (int found = 0; check_mpi(MPI_Iprobe(peer_, 0, communicator_, &found, &status)), found == 0;) {
      std::chrono::steady_clock::now() - start < 50ms ? std::this_thread::yield() : std::this_thread::sleep_for(1ms);
    }
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    message.resize(static_cast<size_t>(size));
    check_mpi(MPI_Recv(message.data(), size, MPI_BYTE, peer_, 0, communicator_, MPI_STATUS_IGNORE));
  }

 private:
  MPI_Comm communicator_;
  int peer_;
};

}  // namespace tfx::detail
