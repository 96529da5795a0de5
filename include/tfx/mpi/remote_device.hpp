#pragma once

// Another rank's device, as rank 0 sees it. It multiplies, and does little else.

#include <mutex>

#include "tfx/mpi/device_calls.hpp"

namespace tfx::detail {

/// The calls to one `DeviceServer`, which any thread may make.
class DeviceCaller {
 public:
  DeviceCaller(MPI_Comm communicator, int rank) : exchange_(communicator, rank), rank_(static_cast<size_t>(rank)) {}

  /// `write` adds the arguments, and `read` takes any result.
  void call(DeviceCall what, size_t queue, FunctionRef<void(Packer)> write, FunctionRef<void(Unpacker)> read) {
    const std::scoped_lock lock(mutex_);
    if (ended_) throw Error(ErrorCode::device_failure, "rank {} has ended, with MPI", rank_);
    ended_ = what == DeviceCall::end;
    message_.clear();
    const Packer out(message_);
    out.value(what);
    out.value(queue);
    write(out);
    exchange_.send(message_);
    if (!is_answered(what)) return;
    exchange_.receive(message_);
    Unpacker in(message_);
    if (const std::span<const std::byte> error = in.field(); !error.empty()) throw on_rank(rank_, unpack_error(error));
    read(in);
  }

  template <class... Arguments>
  void tell(DeviceCall what, size_t queue, const Arguments&... arguments) {
    call(what, queue, [&]([[maybe_unused]] Packer out) { (out.value(arguments), ...); }, [](Unpacker /*in*/) {});
  }

  template <class Result, class... Arguments>
  Result ask(DeviceCall what, size_t queue, const Arguments&... arguments) {
    Result result{};
    call(
        what, queue, [&]([[maybe_unused]] Packer out) { (out.value(arguments), ...); },
        [&](Unpacker in) { result = in.value<Result>(); });
    return result;
  }

  /// Brings bytes to the device.
  void send(DeviceCall what, size_t queue, std::span<const std::byte> from, std::byte* to) {
    call(what, queue, [&](Packer out) { out.value(to), out.field(from); }, [](Unpacker /*in*/) {});
  }

  /// This is for destructors. If the other rank is gone, so is all that it held.
  template <class... Arguments>
  void tell_if_alive(DeviceCall what, size_t queue, const Arguments&... arguments) noexcept try {
    tell(what, queue, arguments...);
  } catch (const std::exception&) {
    return;
  }

 private:
  Exchange exchange_;
  size_t rank_;
  std::mutex mutex_;
  Bytes message_;
  bool ended_ = false;
};

class RemoteQueue final : public DeviceQueue {
 public:
  RemoteQueue(DeviceCaller& caller, size_t id)
      : caller_(&caller), id_(id), can_link_(caller.ask<bool>(DeviceCall::open_queue, id)) {}
  ~RemoteQueue() override { caller_->tell_if_alive(DeviceCall::close_queue, id_); }

  void upload(std::span<const std::byte> from, std::byte* to) override {
    caller_->send(DeviceCall::upload, id_, from, to);
  }
  void download(const std::byte* from, std::span<std::byte> to) override {
    caller_->tell(DeviceCall::download, id_, std::span(from, to.size()));
    arrivals_.push_back(to);
  }
  void submit() override { caller_->tell(DeviceCall::submit, id_); }
  void receive() override { await(DeviceCall::receive); }
  void finish() override { await(DeviceCall::finish); }
  void abandon() noexcept override {
    arrivals_.clear();
    caller_->tell_if_alive(DeviceCall::abandon, id_);
  }

  void start_transfers(std::span<const Transfer> /*transfers*/) override { refuse("streamed layers"); }
  void await_transfers() override { refuse("streamed layers"); }
  std::byte* table(std::span<const std::byte> /*values*/) override { return nullptr; }

  void launch(KernelRef kernel) override {
    if (const auto* copy = kernel.as<op::Copy>()) return caller_->tell(DeviceCall::copy_rows, id_, *copy);
    if (const auto* weigh = kernel.as<op::Weigh>()) return caller_->tell(DeviceCall::weigh, id_, *weigh);
    refuse(kernel.type->name());
  }

  void project(Input in, std::span<const DeviceProduct> products, const std::optional<Selection>& selection) override {
    const auto write = [&](Packer out) {
      out.value(in.rows);
      out.field(std::span(in.norm, in.norm != nullptr ? 1 : 0));
      out.field(products);
      out.value(selection);
    };
    caller_->call(DeviceCall::project, id_, write, [](Unpacker /*in*/) {});
  }

  bool can_link() override { return can_link_; }
  std::unique_ptr<PeerLink> open_link(const PeerLink::Name& name, size_t end) override {
    caller_->tell(DeviceCall::open_link, id_, name, end);
    return std::make_unique<End>(*this, links_++);
  }

 private:
  class End final : public PeerLink {
   public:
    End(const RemoteQueue& queue, size_t index) : queue_(&queue), index_(index) {}
    void send(std::span<const std::byte> from) override {
      queue_->caller_->tell(DeviceCall::link_send, queue_->id_, index_, from);
    }
    void receive(std::span<std::byte> to) override {
      queue_->caller_->tell(DeviceCall::link_receive, queue_->id_, index_, to);
    }

   private:
    const RemoteQueue* queue_;
    size_t index_;
  };

  [[noreturn]] static void refuse(std::string_view work) {
    throw Error(ErrorCode::unsupported, "a device of another rank cannot run {}", work);
  }

  void await(DeviceCall what) {
    caller_->call(
        what, id_, [](Packer /*out*/) {},
        [&](Unpacker in) {
          for (const std::span<std::byte> to : arrivals_) std::ranges::copy(in.field(), to.begin());
        });
    arrivals_.clear();
  }

  DeviceCaller* caller_;
  size_t id_, links_ = 0;
  bool can_link_;
  std::vector<std::span<std::byte>> arrivals_;
};

class RemoteAccelerator final : public Accelerator {
 public:
  RemoteAccelerator(std::shared_ptr<const MPI_Comm> communicator, int rank)
      : communicator_(std::move(communicator)),
        caller_(*communicator_, rank),
        ending_([this] { caller_.tell_if_alive(DeviceCall::end, 0); }) {
    caller_.call(
        DeviceCall::describe, 0, [](Packer /*out*/) {},
        [&](Unpacker in) {
          traits_ = in.value<DeviceTraits>();
          name_ = fmt::format("{} of rank {}", in.text(), rank);
        });
  }

  std::string name() const override { return name_; }
  size_t free_bytes() const override { return caller_.ask<size_t>(DeviceCall::free_bytes, 0); }
  size_t lanes() const override { return traits_.lanes; }
  bool reads(const Matrix& matrix) const override {
    return (traits_.formats.at(matrix.scale_columns > 0 ? 1 : 0) >> matrix.format.index() & 1) != 0;
  }
  bool is_remote() const override { return true; }

  std::byte* allocate(size_t bytes) override { return caller_.ask<std::byte*>(DeviceCall::allocate, 0, bytes); }
  void release(std::byte* memory) noexcept override { caller_.tell_if_alive(DeviceCall::release, 0, memory); }
  /// It holds only weights, so every copy comes from the host.
  void copy(const std::byte* from, std::byte* to, size_t bytes) override {
    caller_.send(DeviceCall::write, 0, {from, bytes}, to);
  }
  void read_only(const std::byte* /*memory*/, size_t /*bytes*/) override {
    throw Error(ErrorCode::unsupported, "the bandwidth of {} can be measured only there", name_);
  }
  std::shared_ptr<void> pin(std::span<std::byte> /*memory*/) override { return nullptr; }

  /// The two kernels that belong with a product are given to it all the same.
  bool runs(const KernelType& /*kernel*/) const override { return false; }
  std::unique_ptr<DeviceQueue> make_queue(const Device& /*self*/) override {
    return std::make_unique<RemoteQueue>(caller_, ++queues_);
  }

 private:
  std::shared_ptr<const MPI_Comm> communicator_;
  mutable DeviceCaller caller_;
  BeforeFinalize ending_;
  DeviceTraits traits_{};
  std::string name_;
  std::atomic<size_t> queues_ = 0;
};

}  // namespace tfx::detail
