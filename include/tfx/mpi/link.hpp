#pragma once

// A pipeline's calls to MPI.

#include <mpi.h>

#include <array>
#include <functional>
#include <list>
#include <optional>

#include "tfx/core/non_copyable.hpp"
#include "tfx/mpi/packet.hpp"

namespace tfx::detail {

inline void check_mpi(int result) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  throw Error(ErrorCode::device_failure, "MPI failed: {}", text.data());
}

inline bool mpi_is_running() {
  int started = 0, ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

/// Returns a communicator for the library's own messages, whose errors are returned.
inline MPI_Comm duplicate(MPI_Comm shared) {
  if (!mpi_is_running()) throw Error(ErrorCode::invalid_argument, "MPI is not initialised, or already finalised");
  if (shared == MPI_COMM_NULL) throw Error(ErrorCode::invalid_argument, "the communicator is MPI_COMM_NULL");
  int level = 0;
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_MULTIPLE)
    throw Error(ErrorCode::unsupported, "tfx needs MPI_Init_thread with MPI_THREAD_MULTIPLE");
  MPI_Comm own = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(shared, &own));
  MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
  return own;
}

inline std::string host_name() {
  std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  int length = 0;
  check_mpi(MPI_Get_processor_name(name.data(), &length));
  return name.data();
}

/// A hook that calls a function at the start of `MPI_Finalize`, while MPI still works, or else when it is destroyed.
class BeforeFinalize : NonCopyable {
 public:
  explicit BeforeFinalize(std::function<void()> action) : action_(std::move(action)) {
    // The attributes of MPI_COMM_SELF are the first thing that MPI_Finalize deletes.
    const auto on_delete = [](MPI_Comm /*self*/, int /*key*/, void* hook, void* /*extra*/) -> int {
      static_cast<BeforeFinalize*>(hook)->action_();
      return MPI_SUCCESS;
    };
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr));
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key_, this));
  }
  ~BeforeFinalize() override {
    if (!mpi_is_running()) return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }

 private:
  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
};

/// A connection that carries messages of any size, in order, to the next rank and from the one before. Nothing here
/// waits, and nothing moves unless `pump` is called. Buffers go round, so steady traffic allocates nothing. One thread
/// at a time may use it.
class Link : NonCopyable {
 public:
  enum Tag : int { more, message, beat, farewell };  ///< `more` marks each fragment of a message but its last

  explicit Link(MPI_Comm shared) : communicator_(duplicate(shared)) {
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
  }

  size_t rank() const { return static_cast<size_t>(rank_); }
  size_t size() const { return static_cast<size_t>(size_); }
  size_t previous() const { return (rank() + size() - 1) % size(); }

  bool sending() const { return !outbox_.empty(); }
  bool receiving() const { return !arriving_.empty(); }

  /// Takes the bytes, and leaves an empty buffer.
  void send(Tag tag, Bytes& bytes) {
    Parcel& parcel = append(outbox_, sent_);
    parcel.bytes.swap(bytes);
    bytes.clear();
    for (size_t done = 0; parcel.requests.empty() || done < parcel.bytes.size(); done += fragment_bytes) {
      const size_t left = parcel.bytes.size() - done;
      check_mpi(MPI_Isend(parcel.bytes.data() + done, static_cast<int>(std::min(left, fragment_bytes)), MPI_BYTE,
                          next(), left > fragment_bytes ? more : tag, communicator_,
                          &parcel.requests.emplace_back(MPI_REQUEST_NULL)));
    }
  }

  void send_beat() {
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, next(), beat, communicator_, &request));
    check_mpi(MPI_Request_free(&request));
  }

  /// Takes the oldest message that has arrived.
  bool take(Bytes& bytes) {
    if (inbox_.empty()) return false;
    bytes.swap(inbox_.front().bytes);
    recycle(inbox_, taken_);
    return true;
  }

  /// This is the last thing that the rank before sends.
  const std::optional<Bytes>& parting_words() const { return parting_words_; }

  /// Moves what can move now, and says whether anything came in.
  bool pump() {
    while (sending() && outbox_.front().complete()) recycle(outbox_, sent_);
    bool heard = false;
    while (!parting_words_ && (in_fragment_ || start_fragment(heard)) && arriving_.front().complete()) {
      in_fragment_ = false;
      if (tag_ == message) inbox_.splice(inbox_.end(), arriving_);
      if (tag_ == farewell) {
        parting_words_ = std::move(arriving_.front().bytes);
        arriving_.clear();
      }
    }
    return heard;
  }

  /// This must be the last call. MPI may yet touch the buffers of transfers that a lost rank never completed, so those
  /// stay.
  void close() {
    if (!sending() && !receiving() && parting_words_) {
      MPI_Comm_free(&communicator_);
      return;
    }
    outbox_.splice(outbox_.end(), arriving_);
    static_cast<void>(new Parcels(std::move(outbox_)));  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
  }

 private:
  /// MPI counts in `int`; and on a slow network, each fragment is a sign of life.
  static constexpr size_t fragment_bytes = size_t{16} << 20;
  static constexpr size_t largest_kept_buffer = size_t{256} << 20;

  struct Parcel {
    Bytes bytes;
    std::vector<MPI_Request> requests;

    bool complete() {
      int done = 0;
      check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE));
      return done != 0;
    }
  };
  using Parcels = std::list<Parcel>;

  int next() const { return (rank_ + 1) % size_; }

  static Parcel& append(Parcels& queue, Parcels& spare) {
    if (spare.empty()) spare.emplace_back();
    queue.splice(queue.end(), spare, spare.begin());
    return queue.back();
  }

  static void recycle(Parcels& queue, Parcels& spare) {
    Parcel& parcel = queue.front();
    if (parcel.bytes.capacity() > largest_kept_buffer) parcel.bytes = Bytes();
    parcel.bytes.clear();
    parcel.requests.clear();
    spare.splice(spare.begin(), queue, queue.begin());
  }

  bool start_fragment(bool& heard) {
    MPI_Message match = MPI_MESSAGE_NULL;
    MPI_Status status;
    do {
      int found = 0;
      check_mpi(MPI_Improbe(static_cast<int>(previous()), MPI_ANY_TAG, communicator_, &found, &match, &status));
      if (found == 0) return false;
      heard = true;
      if (status.MPI_TAG == beat) check_mpi(MPI_Mrecv(nullptr, 0, MPI_BYTE, &match, MPI_STATUS_IGNORE));
    } while (status.MPI_TAG == beat);

    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    Parcel& parcel = receiving() ? arriving_.front() : append(arriving_, taken_);
    const size_t offset = parcel.bytes.size();
    parcel.bytes.resize(offset + static_cast<size_t>(count));
    parcel.requests.assign(1, MPI_REQUEST_NULL);
    check_mpi(MPI_Imrecv(parcel.bytes.data() + offset, count, MPI_BYTE, &match, parcel.requests.data()));
    tag_ = status.MPI_TAG;
    return in_fragment_ = true;
  }

  MPI_Comm communicator_;
  int rank_ = 0, size_ = 0;
  Parcels outbox_, sent_;
  Parcels arriving_, inbox_, taken_;  // At most one message is arriving.
  bool in_fragment_ = false;
  int tag_ = more;  // This is that fragment's.
  std::optional<Bytes> parting_words_;
};

}  // namespace tfx::detail
