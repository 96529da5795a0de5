#pragma once

#include "tfx/backend/offload/device_list.hpp"
#include "tfx/backend/ops.hpp"

namespace tfx::detail {

/// Chooses where a kernel runs, from the operands that it lists, and brings them there. It knows no kernel by name.
class KernelRouter {
 public:
  KernelRouter(DeviceList& devices, Ops& host) : devices_(&devices), host_(&host) {}

  /// Runs a kernel where its state is, and without state, where its rows are. In a step that streams the host's
  /// layers, the device takes the host's share too. A device that lacks a form of the kernel leaves it to the host.
  void run(KernelRef kernel) {
    const KernelRef copy = list_operands(kernel);
    if (has_no_rows()) return;
    DeviceContext* place = list_.host_only ? nullptr : nearest_device();
    run_listed(copy, place != nullptr && place->accelerator->runs(*kernel.type) ? place : nullptr);
  }

  template <Kernel K>
  void run(const K& kernel) {
    run(KernelRef::to(kernel));
  }
  /// For a built-in kernel that belongs with a product on that device.
  template <Kernel K>
  void run_on(DeviceContext& device, const K& kernel) {
    run_listed(list_operands(KernelRef::to(kernel)), &device);
  }

 private:
  /// State that is on the host for one kernel, because it lives on another device than the kernel runs on.
  struct StagedState {
    Accelerator* device;
    std::byte* original;
    std::span<std::byte> copy;
  };

  /// Returns a copy of the kernel, whose members the list can point elsewhere.
  KernelRef list_operands(KernelRef kernel) {
    std::byte* copy = devices_->scratch().take<std::byte>(kernel.type->size).data();
    std::copy_n(static_cast<const std::byte*>(kernel.object), kernel.type->size, copy);
    list_.operands.clear();
    list_.host_only = false;
    Operands operands(list_);
    kernel.type->operands(copy, operands);
    return {kernel.type, copy};
  }

  /// The last layer may be left with none.
  bool has_no_rows() const {
    const auto is_rows = [](const Operand& operand) { return operand.kind == Operand::rows; };
    const auto has_rows = [&](const Operand& operand) { return is_rows(operand) && !operand.region.extent().empty(); };
    return std::ranges::any_of(list_.operands, is_rows) && std::ranges::none_of(list_.operands, has_rows);
  }

  DeviceContext* nearest_device() {
    for (const Operand& operand : list_.operands) {
      if (operand.kind != Operand::state) continue;
      return operand.device != nullptr ? &devices_->of(operand.device) : devices_->streaming();
    }
    for (const Operand& operand : list_.operands) {
      if (operand.kind != Operand::rows || operand.access >= Access::overwrite) continue;
      if (DeviceContext* holder = devices_->holding(operand.region)) return holder;
      break;
    }
    return devices_->streaming();
  }

  /// `place` is null for the host.
  void run_listed(KernelRef kernel, DeviceContext* place) {
    stage_state(place != nullptr ? place->accelerator : nullptr);
    if (place == nullptr) {
      move_operands([&](const Operand& operand) { devices_->to_host(operand.region, operand.access); });
      devices_->receive();
      host_->submit(kernel);
    } else {
      devices_->workload += kernel.type->workload(kernel.object);
      move_operands([&](Operand& operand) { operand.point_to(address_on(*place, operand)); });
      place->queue->launch(kernel);
      place->mirror.return_loans();
    }
    for (const StagedState& state : written_) state.device->copy(state.copy.data(), state.original, state.copy.size());
  }

  /// Copies to the host the state that lives on any device but `place`.
  void stage_state(const Accelerator* place) {
    written_.clear();
    for (Operand& operand : list_.operands) {
      if (operand.device == nullptr || operand.device == place || operand.region.extent().empty()) continue;
      const std::span<std::byte> original = operand.region.extent();
      const std::span<std::byte> copy = devices_->scratch().take<std::byte>(original.size());
      devices_->of(operand.device).queue->finish();
      operand.device->copy(original.data(), copy.data(), copy.size());
      if (operand.access != Access::read) written_.push_back({operand.device, original.data(), copy});
      operand.point_to(copy.data());
      operand.device = nullptr;
    }
  }

  /// What is overwritten comes after what is read, as they may be the same rows. Tables come last, as their entries may
  /// hold the addresses of other operands.
  template <class Move>
  void move_operands(const Move& move) {
    const auto rank = [](const Operand& operand) {
      return operand.kind == Operand::table ? 2 : operand.access >= Access::overwrite ? 1 : 0;
    };
    for (const int turn : {0, 1, 2}) {
      for (Operand& operand : list_.operands) {
        if (rank(operand) == turn && operand.device == nullptr) move(operand);
      }
    }
  }

  std::byte* address_on(DeviceContext& place, const Operand& operand) {
    const std::span<std::byte> bytes = operand.region.extent();
    if (bytes.empty()) return nullptr;
    return operand.kind == Operand::table ? place.table(bytes)
                                          : devices_->to_device(place, operand.region, operand.access);
  }

  DeviceList* devices_;
  Ops* host_;
  // These are kept between calls, so that steady decoding allocates nothing.
  OperandList list_;
  std::vector<StagedState> written_;
};

}  // namespace tfx::detail
