// NCCL's sending and receiving, between emulated devices. Between processes, each message is a file.

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "parts.hpp"

namespace emulator {
namespace {

struct UniqueId {
  std::array<char, 128> text;
};

struct Member {
  std::string id;
  int rank, device;
  std::map<int, size_t> sent{}, received{};  // These count the messages, by peer.
};

/// A message inside this process. Its bytes are there once the sender's stream has reached the mark.
struct Message {
  Mark sent;
  Bytes bytes;
};

thread_local int open_groups = 0;
std::map<std::pair<std::string, int>, Member*> members;
std::map<std::string, Message> messages;

std::string name_of(const Member& member, int from, int to, size_t number) {
  return fmt::format("tfx-nccl-{}-{}-{}-{}", member.id, from, to, number);
}

/// One thread that serves both ends would wait for itself, unless its calls are in a group.
bool is_here(const Member& member, int peer, cudaStream_t stream) {
  if (stream->stream->device != member.device) fail("a communicator is used with another device's stream");
  const bool found = members.contains({member.id, peer});
  if (found && open_groups == 0) fail("two devices of one thread exchange a message outside a group");
  return found;
}

void read_file(const std::filesystem::path& path, void* to, size_t bytes) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!std::filesystem::exists(path)) {
    if (std::chrono::steady_clock::now() > deadline) fail("a message from another process has not come");
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  if (std::filesystem::file_size(path) != bytes) fail("a message has another size than its receiver expects");
  std::ifstream(path, std::ios::binary).read(static_cast<char*>(to), static_cast<std::streamsize>(bytes));
  std::filesystem::remove(path);
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int /*result*/) { return "no error"; }
int ncclGroupStart() { return ++open_groups, 0; }
int ncclGroupEnd() { return --open_groups, 0; }

int ncclGetUniqueId(UniqueId* id) {
  static size_t count = 0;
  const std::scoped_lock held(lock());
  *id = {};
  fmt::format_to_n(id->text.data(), id->text.size() - 1, "{}-{}-{}", ::getpid(),
                   std::chrono::steady_clock::now().time_since_epoch().count(), count++);
  return 0;
}

int ncclCommInitRank(Member** member, int /*size*/, UniqueId id, int rank) {
  const std::scoped_lock held(lock());
  int device = 0;
  cudaGetDevice(&device);
  *member = members[{id.text.data(), rank}] = new Member{id.text.data(), rank, device};
  return 0;
}

int ncclCommAbort(Member* member) {
  const std::scoped_lock held(lock());
  members.erase({member->id, member->rank});
  delete member;
  return 0;
}

int ncclSend(const void* from, size_t bytes, int /*type*/, int peer, Member* member, cudaStream_t stream) {
  const std::scoped_lock held(lock());
  if (owner_of(from) != member->device) fail("a message is not in its sender's memory");
  totals.bytes_between_devices += bytes;
  const std::string name = name_of(*member, member->rank, peer, member->sent[peer]++);
  const auto* first = static_cast<const std::byte*>(from);
  if (is_here(*member, peer, stream)) {
    stream->stream->add(make_task([=] { messages.at(name).bytes.assign(first, first + bytes); }));
    messages[name].sent = stream->end();
    return 0;
  }
  // Another process cannot make this stream run.
  stream->end().await();
  const std::filesystem::path path = std::filesystem::temp_directory_path() / name, part = path.string() + ".part";
  std::ofstream(part, std::ios::binary).write(static_cast<const char*>(from), static_cast<std::streamsize>(bytes));
  std::filesystem::rename(part, path);
  return 0;
}

int ncclRecv(void* to, size_t bytes, int /*type*/, int peer, Member* member, cudaStream_t stream) {
  const std::scoped_lock held(lock());
  if (owner_of(to) != member->device) fail("a message is not received into its receiver's memory");
  const std::string name = name_of(*member, peer, member->rank, member->received[peer]++);
  stream->stream->add(make_task([=, is_near = is_here(*member, peer, stream)] {
    if (!is_near) return read_file(std::filesystem::temp_directory_path() / name, to, bytes);
    if (!messages.contains(name)) fail("a message is awaited that has not been sent");
    messages[name].sent.await();
    if (messages[name].bytes.size() != bytes) fail("a message has another size than its receiver expects");
    std::memcpy(to, messages[name].bytes.data(), bytes);
    messages.erase(name);
  }));
  return 0;
}
}

}  // namespace emulator
