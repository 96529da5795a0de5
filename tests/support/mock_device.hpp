#pragma once

// A device for machines without one. It computes with the CPU's plainest kernels, in memory that the host cannot touch,
// and as late as it may. So a transfer or a wait that is missing shows as a wrong result.

#include <deque>
#include <set>
#include <tfx/backend/cpu/cpu_ops.hpp>
#include <tfx/backend/cpu/pack.hpp>
#include <tfx/backend/offload/queue.hpp>

#include "support/mock_memory.hpp"

namespace test {

using tfx::Rows;

/// What the engines of a mock device have asked of it.
struct Traffic {
  size_t uploads = 0, downloads = 0, waits = 0, streamed_bytes = 0;
  size_t overlapped_products = 0;           ///< under way when a wait for downloads ended
  std::map<std::string, size_t> kernels{};  ///< launches, by name
};

class MockQueue final : public tfx::detail::DeviceQueue {
 public:
  MockQueue(MockMemory& memory, Traffic& traffic) : memory_(&memory), traffic_(&traffic) {
    const auto pool = std::make_shared<tfx::ThreadPool>(1);
    for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
      by_lanes_.try_emplace(kernels->lanes, tfx::detail::make_cpu_ops(*kernels, pool));
    }
  }

  void upload(std::span<const std::byte> from, std::byte* to) override {
    defer({std::span(to, from.size())}, [this, to, bytes = std::vector(from.begin(), from.end())] {
      std::ranges::copy(bytes, to);
      ++traffic_->uploads;
    });
  }
  void download(const std::byte* from, std::span<std::byte> to) override {
    defer({std::span(from, to.size())}, [this, from, to] {
      std::copy_n(from, to.size(), to.data());
      ++traffic_->downloads;
    });
    through_downloads_ = tasks_.size();
  }
  void submit() override {}
  void receive() override {
    run(through_downloads_);
    memory_->open([&] { traffic_->overlapped_products += products_; });
  }
  void finish() override { run(tasks_.size()); }
  void abandon() noexcept override {
    tasks_.clear();
    through_downloads_ = products_ = 0;
  }

  /// The target is spoilt as early as a real copy might start, and filled as late as it might end.
  void start_transfers(std::span<const tfx::detail::Transfer> transfers) override {
    transfers_.assign(transfers.begin(), transfers.end());
    for (const auto& transfer : transfers_) {
      const std::span to(transfer.to, transfer.from.size());
      defer({to}, [to] { std::ranges::fill(to, std::byte{0xff}); });
    }
  }
  void await_transfers() override {
    for (const auto& transfer : transfers_) {
      defer({}, [this, transfer] {
        std::ranges::copy(transfer.from, transfer.to);
        traffic_->streamed_bytes += transfer.from.size();
      });
    }
  }

  std::byte* table(std::span<const std::byte> values) override {
    return tables_.emplace_back(std::make_shared<Bytes>(values.begin(), values.end()))->data();
  }

  /// Runs the kernel's CPU form, on the device's memory.
  void launch(tfx::detail::KernelRef kernel) override {
    const auto* first = static_cast<const std::byte*>(kernel.object);
    const auto copy = std::make_shared<Bytes>(first, first + kernel.type->size);
    tfx::detail::OperandList list;
    tfx::Operands operands(list);
    kernel.type->operands(copy->data(), operands);
    require(!list.host_only);
    for (const tfx::detail::Operand& operand : list.operands) {
      if (operand.kind != tfx::detail::Operand::table) require_on_device(operand.region);
    }
    defer({}, [this, kernel, copy, tables = std::exchange(tables_, {})] { ops().submit({kernel.type, copy->data()}); });
    memory_->open([&] { ++traffic_->kernels[kernel.type->name()]; });
  }

  void project(tfx::Input in, std::span<const tfx::detail::DeviceProduct> products,
               const std::optional<tfx::detail::Selection>& selection) override {
    const auto norm = keep(in.norm);
    const auto tables = std::exchange(tables_, {});
    for (const tfx::detail::DeviceProduct& product : products) {
      require(!product.activation.needs_host());
      ++products_;
      defer({in.rows, product.out.rows, product.linear.bias, norm ? norm->weight : tfx::Vector{}},
            [=, this, kept = tables] {
              --products_;
              for (size_t row = 0; row < product.out.rows.count; ++row) {
                const size_t matrix = !selection                      ? 0
                                      : selection->choices != nullptr ? selection->choices[row].expert
                                                                      : row % product.linear.weight.count;
                const tfx::detail::Panels& held = product.linear.weight.device;
                const size_t place =
                    selection && selection->slots != nullptr ? selection->slots[matrix] : matrix - held.first;
                if (place >= held.count) continue;
                const tfx::Input x(in.rows.slice(selection ? row / selection->repeats : row, 1), norm.get());
                project_row(x, product, matrix, place, {product.out.rows.slice(row, 1), product.out.add});
              }
            });
    }
  }

 private:
  using Bytes = std::vector<std::byte>;

  static void require(bool holds) {
    if (!holds) throw std::logic_error("the device was given something that only the host can use");
  }

  template <class T>
  static std::shared_ptr<const T> keep(const T* given) {
    return given != nullptr ? std::make_shared<T>(*given) : nullptr;
  }

  tfx::Ops& ops() { return *by_lanes_.begin()->second; }

  void require_on_device(tfx::detail::Region region) const {
    require(region.extent().empty() || memory_->holds(region.data, region.extent().size()));
  }

  void defer(std::initializer_list<tfx::detail::Region> operands, std::function<void()> task) {
    for (const tfx::detail::Region& region : operands) require_on_device(region);
    tasks_.push_back(std::move(task));
  }

  void run(size_t count) {
    through_downloads_ = 0;
    memory_->open([&] {
      traffic_->waits += count > 0 ? 1 : 0;
      for (; count > 0; --count, tasks_.pop_front()) tasks_.front()();
    });
  }

  void project_row(tfx::Input x, const tfx::detail::DeviceProduct& product, size_t matrix, size_t place,
                   tfx::Output out) {
    std::vector<float> values(2 * out.rows.width);
    const Rows both{values.data(), 2, out.rows.width, out.rows.width};
    const auto apply = [&](tfx::Linear linear, Rows result) {
      const tfx::detail::Panels panels = linear.weight.device;
      const size_t bytes = tfx::detail::packed_bytes(panels.lanes, linear.weight);
      linear.weight.count = 1;
      if (!linear.bias.empty()) linear.bias = linear.bias.subspan(matrix * result.width, result.width);
      linear.weight.host = {panels.data + place * bytes, panels.lanes, 0, 1};
      require(memory_->holds(linear.weight.host.data, bytes));
      by_lanes_.at(panels.lanes)->project(x, linear, result);
    };
    const Rows first = both.slice(0, 1), second = both.slice(1, 1);
    apply(product.linear, first);
    if (product.up) apply(*product.up, second);
    product.up ? ops().gate(product.activation, first, second) : ops().activate(product.activation, first);
    ops().copy(product.up ? second : first, out);
  }

  MockMemory* memory_;
  Traffic* traffic_;
  std::map<size_t, std::unique_ptr<tfx::Ops>> by_lanes_;
  std::deque<std::function<void()>> tasks_;
  std::vector<tfx::detail::Transfer> transfers_;
  std::vector<std::shared_ptr<Bytes>> tables_;  // of the kernel that is launched next
  size_t through_downloads_ = 0;                // the tasks up to the last download
  size_t products_ = 0;                         // among the tasks
};

class MockAccelerator final : public tfx::detail::Accelerator {
 public:
  explicit MockAccelerator(size_t capacity = size_t{1} << 30) : memory(capacity) {}

  std::string name() const override { return "the mock"; }
  size_t free_bytes() const override { return memory.free(); }
  size_t lanes() const override { return tfx::detail::supported_kernels().back()->lanes; }
  bool reads(const tfx::Matrix& matrix) const override { return !matrix.format.has_own_layout(); }
  bool shortlists() const override { return picks_logits; }
  std::byte* allocate(size_t bytes) override { return memory.allocate(bytes); }
  void release(std::byte* first) noexcept override { memory.release(first); }
  void copy(const std::byte* from, std::byte* to, size_t bytes) override {
    memory.open([&] { std::copy_n(from, bytes, to); });
  }
  void read_only(const std::byte* first, size_t bytes) override {
    memory.open([&] { tfx::detail::supported_kernels()[0]->read_only({first, bytes}, 1); });
  }
  std::shared_ptr<void> pin(std::span<std::byte> /*memory*/) override { return nullptr; }

  bool runs(const tfx::detail::KernelType& kernel) const override { return !missing_forms.contains(kernel.name()); }
  std::unique_ptr<tfx::detail::DeviceQueue> make_queue(const tfx::Device& /*self*/) override {
    return std::make_unique<MockQueue>(memory, traffic);
  }

  MockMemory memory;
  Traffic traffic;
  bool picks_logits = false;
  std::set<std::string> missing_forms;  ///< the names of the kernels that it cannot run
};

}  // namespace test
