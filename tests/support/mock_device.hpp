#pragma once

// A device for machines without one. It computes with the CPU's plainest kernels, in memory that the host cannot touch,
// and as late as it may. So a transfer or a wait that is missing shows as a wrong result.

#include <deque>
#include <tfx/backend/cpu/cpu_ops.hpp>
#include <tfx/backend/cpu/pack.hpp>
#include <tfx/backend/offload/mirror.hpp>
#include <tfx/backend/offload/offload.hpp>

#include "support/mock_memory.hpp"

namespace test {

using tfx::Rows;

/// What the engines of a mock device have asked of it.
struct Traffic {
  size_t uploads = 0, downloads = 0, waits = 0, streamed_bytes = 0;
  size_t overlapped_products = 0;  ///< under way when a wait for downloads ended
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

  void copy(Rows in, tfx::Output out, float scale) override {
    defer({in, out.rows}, [=, this] { ops().copy(in, out, scale); });
  }
  void multiply(Rows x, Rows factors) override {
    defer({x, factors}, [=, this] { ops().multiply(x, factors); });
  }
  void activate(const tfx::Elementwise& function, Rows x) override {
    require(function.kind != tfx::Elementwise::callback);
    defer({x}, [=, this] { ops().activate(function, x); });
  }
  void normalize(const tfx::Normalization& norm, Rows in, Rows out) override {
    defer({norm.weight, norm.bias, in, out}, [=, this] { ops().normalize(norm, in, out); });
  }
  void rotate(const tfx::Rotation& rotation, std::span<const tfx::Segment> segments, Rows x) override {
    const std::vector kept(segments.begin(), segments.end());
    defer({rotation.frequencies, rotation.long_frequencies, x}, [=, this] { ops().rotate(rotation, kept, x); });
  }

  void project(tfx::Input in, std::span<const tfx::detail::DeviceProduct> products,
               const std::optional<tfx::detail::Selection>& selection) override {
    const auto norm = keep(in.norm);
    for (const tfx::detail::DeviceProduct& product : products) {
      require(product.activation.kind != tfx::Elementwise::callback);
      ++products_;
      defer({in.rows, product.out.rows, product.linear.bias, norm ? norm->weight : tfx::Vector{}}, [=, this] {
        --products_;
        for (size_t row = 0; row < product.out.rows.count; ++row) {
          const size_t matrix = !selection                      ? 0
                                : selection->choices != nullptr ? selection->choices[row].expert
                                                                : row % product.linear.weight.count;
          if (!product.linear.weight.device.holds(matrix)) continue;
          const tfx::Input x(in.rows.slice(selection ? row / selection->repeats : row, 1), norm.get());
          project_row(x, product, matrix, {product.out.rows.slice(row, 1), product.out.add});
        }
      });
    }
  }

  void attend(const tfx::AttentionPass& pass) override {
    const std::vector segments(pass.segments.begin(), pass.segments.end());
    const std::vector caches(pass.caches.begin(), pass.caches.end());
    const auto query_norm = keep(pass.query_norm), key_norm = keep(pass.key_norm);
    const auto rotation = keep(pass.rotation);
    using tfx::detail::KvTiles;
    for (const tfx::KvCache* cache : caches) {
      require(KvTiles::slots(*cache) == 0 || memory_->holds(KvTiles::data(*cache), 1));
    }
    defer({pass.q, pass.k, pass.v, pass.out, rotation ? rotation->frequencies : tfx::Vector{},
           rotation ? rotation->long_frequencies : tfx::Vector{}},
          [=, this] {
            ops().attend({pass.shape, segments, caches, pass.q, pass.k, pass.v, pass.out, query_norm.get(),
                          key_norm.get(), rotation.get()});
          });
  }

  void route(const tfx::RoutingRule& rule, Rows logits, tfx::Routing out) override {
    defer({rule.bias, logits, out.choices}, [=, this] { ops().route(rule, logits, out); });
  }
  void weigh(Rows by_choice, const tfx::Routing& routing, const tfx::detail::Panels& held, tfx::Output out) override {
    defer({by_choice, routing.choices, out.rows}, [=, this] {
      for (size_t row = 0; !out.add && row < out.rows.count; ++row) std::ranges::fill(out.rows[row], 0.0F);
      for (size_t i = 0; i < by_choice.count; ++i) {
        if (!held.holds(routing.choices[i].expert)) continue;
        ops().copy(by_choice.slice(i, 1), {out.rows.slice(i / routing.per_row, 1), true}, routing.choices[i].weight);
      }
    });
  }
  void convolve(tfx::Vector taps, std::span<float> history, Rows in, Rows out) override {
    defer({taps, history, in, out}, [=, this] { ops().convolve(taps, history, in, out); });
  }
  void delta_rule(const tfx::DeltaRule& rule, std::span<float> state) override {
    defer({rule.decay, rule.step_bias, rule.q, rule.k, rule.v, rule.gates, rule.out, state},
          [=, this] { ops().delta_rule(rule, state); });
  }

 private:
  struct Operand {
    Operand(Rows rows) : bytes(tfx::detail::extent(rows)) {}
    template <class T>
    Operand(std::span<T> values) : bytes(std::as_bytes(values)) {}
    std::span<const std::byte> bytes;
  };

  static void require(bool holds) {
    if (!holds) throw std::logic_error("the device was given something that only the host can use");
  }

  template <class T>
  static std::shared_ptr<const T> keep(const T* given) {
    return given != nullptr ? std::make_shared<T>(*given) : nullptr;
  }

  tfx::Ops& ops() { return *by_lanes_.begin()->second; }

  void defer(std::initializer_list<Operand> operands, std::function<void()> task) {
    for (const auto& [bytes] : operands) require(bytes.empty() || memory_->holds(bytes.data(), bytes.size()));
    tasks_.push_back(std::move(task));
  }

  void run(size_t count) {
    through_downloads_ = 0;
    memory_->open([&] {
      traffic_->waits += count > 0 ? 1 : 0;
      for (; count > 0; --count, tasks_.pop_front()) tasks_.front()();
    });
  }

  void project_row(tfx::Input x, const tfx::detail::DeviceProduct& product, size_t matrix, tfx::Output out) {
    std::vector<float> values(2 * out.rows.width);
    const Rows both{values.data(), 2, out.rows.width, out.rows.width};
    const auto apply = [&](tfx::Linear linear, Rows result, const tfx::Elementwise& activation) {
      const tfx::detail::Panels panels = linear.weight.device;
      const size_t bytes = tfx::detail::packed_bytes(panels.lanes, linear.weight);
      linear.weight.count = 1;
      linear.weight.host = {panels.data + (matrix - panels.first) * bytes, panels.lanes, 0, 1};
      require(memory_->holds(linear.weight.host.data, bytes));
      by_lanes_.at(panels.lanes)->project(x, {{&linear, result, activation}});
    };
    apply(product.linear, both.slice(0, 1), product.activation);
    if (product.up) {
      apply(*product.up, both.slice(1, 1), {});
      ops().multiply(both.slice(0, 1), both.slice(1, 1));
    }
    ops().copy(both.slice(0, 1), out);
  }

  MockMemory* memory_;
  Traffic* traffic_;
  std::map<size_t, std::unique_ptr<tfx::Ops>> by_lanes_;
  std::deque<std::function<void()>> tasks_;
  std::vector<tfx::detail::Transfer> transfers_;
  size_t through_downloads_ = 0;  // the tasks up to the last download
  size_t products_ = 0;           // among the tasks
};

class MockAccelerator final : public tfx::detail::Accelerator {
 public:
  explicit MockAccelerator(size_t capacity = size_t{1} << 30) : memory(capacity) {}

  std::string name() const override { return "the mock"; }
  size_t free_bytes() const override { return memory.free(); }
  size_t lanes() const override { return tfx::detail::supported_kernels().back()->lanes; }
  std::byte* allocate(size_t bytes) override { return memory.allocate(bytes); }
  void release(std::byte* first) noexcept override { memory.release(first); }
  void copy(const std::byte* from, std::byte* to, size_t bytes) override {
    memory.open([&] { std::copy_n(from, bytes, to); });
  }
  void read_only(const std::byte* first, size_t bytes) override {
    memory.open([&] { tfx::detail::supported_kernels()[0]->read_only({first, bytes}, 1); });
  }
  std::shared_ptr<void> pin(std::span<std::byte> /*memory*/) override { return nullptr; }

  std::unique_ptr<tfx::detail::PlacedOps> make_ops(std::unique_ptr<tfx::Ops> host,
                                                   const tfx::detail::WeightStore& weights) override {
    return tfx::detail::make_placed_ops(std::make_unique<MockQueue>(memory, traffic), std::move(host), weights);
  }

  MockMemory memory;
  Traffic traffic;
};

}  // namespace test
