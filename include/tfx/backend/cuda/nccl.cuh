#pragma once

// Links between GPUs. NCCL is looked up when it is first needed, so a program neither builds against it nor needs it to
// start.

#include <dlfcn.h>

#include "tfx/backend/cuda/channel.cuh"

namespace tfx::detail::gpu {

/// The few functions of NCCL 2.7 or later that a link needs. Each returns 0 for success.
struct Nccl {
  struct Communicator;
  static constexpr int bytes_type = 0;  // ncclChar

  /// Returns null if the program has not loaded it and the system does not have it.
  static const Nccl* find() {
    static const std::optional<Nccl> found = load();
    return found ? &*found : nullptr;
  }

  void check(int result) const {
    if (result != 0) throw Error(ErrorCode::device_failure, "NCCL failed: {}", describe(result));
  }

  PeerLink::Name unique_id() const {
    PeerLink::Name name{};
    check(get_unique_id(&name));
    return name;
  }

  void group(FunctionRef<void()> calls) const {
    check(group_start());
    try {
      calls();
    } catch (...) {
      group_end();
      throw;
    }
    check(group_end());
  }

  const char* (*describe)(int);
  int (*get_unique_id)(PeerLink::Name*);
  int (*join)(Communicator**, int size, PeerLink::Name, int rank);
  int (*abort)(Communicator*);
  int (*group_start)();
  int (*group_end)();
  int (*send)(const void*, size_t, int type, int peer, Communicator*, cudaStream_t);
  int (*receive)(void*, size_t, int type, int peer, Communicator*, cudaStream_t);

 private:
  static std::optional<Nccl> load() {
    void* library = RTLD_DEFAULT;
    if (::dlsym(library, "ncclSend") == nullptr) library = ::dlopen("libnccl.so.2", RTLD_NOW);
    const auto take = [&]<class Function>(Function& function, const char* name) {
      return (function = reinterpret_cast<Function>(::dlsym(library, name))) != nullptr;
    };
    Nccl nccl{};
    const bool whole = take(nccl.describe, "ncclGetErrorString") && take(nccl.get_unique_id, "ncclGetUniqueId") &&
                       take(nccl.join, "ncclCommInitRank") && take(nccl.abort, "ncclCommAbort") &&
                       take(nccl.group_start, "ncclGroupStart") && take(nccl.group_end, "ncclGroupEnd") &&
                       take(nccl.send, "ncclSend") && take(nccl.receive, "ncclRecv");
    return whole ? std::optional(nccl) : std::nullopt;
  }
};

/// One end of a communicator of two.
class NcclLink final : public PeerLink {
 public:
  NcclLink(Channel& channel, const Name& name, int rank) : channel_(&channel), peer_(1 - rank) {
    const Gpu::Scope scope(channel_->gpu());
    nccl_->check(nccl_->join(&communicator_, 2, name, rank));
  }
  /// The queue is idle by now. Unlike destroying a communicator, aborting it does not wait for the other end.
  ~NcclLink() override {
    if (communicator_ != nullptr) nccl_->abort(communicator_);
  }

  void send(std::span<const std::byte> from) override { transfer(nccl_->send, from); }
  void receive(std::span<std::byte> to) override { transfer(nccl_->receive, to); }

 private:
  void transfer(auto call, auto bytes) {
    const Gpu::Scope scope(channel_->gpu());
    channel_->submit();
    nccl_->check(call(bytes.data(), bytes.size(), Nccl::bytes_type, peer_, communicator_, channel_->stream()));
  }

  const Nccl* nccl_ = Nccl::find();
  Channel* channel_;
  Nccl::Communicator* communicator_ = nullptr;
  int peer_;
};

}  // namespace tfx::detail::gpu
