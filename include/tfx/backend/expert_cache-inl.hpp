#pragma once

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/backend/expert_cache.hpp"

namespace tfx::detail {

TFX_INLINE void ExpertCache::add(const Matrix& stack, size_t layer, const Device& device, size_t slots) {
  Layer& own = layers_[layer];
  stacks_[stack.source.id] = {&own, own.stacks.size()};
  own.stacks.push_back({stack, Buffer(slots * packed_bytes(device.accelerator()->lanes(), stack), device)});
  own.slots.assign(stack.count, no_slot);
  own.experts.assign(slots, no_slot);
  own.uses.assign(stack.count, 0);
}

TFX_INLINE void ExpertCache::fill(ThreadPool& pool) {
  for (auto& entry : layers_) {
    Layer& layer = entry.second;
    pool.run(layer.experts.size(), [&](size_t begin, size_t end, size_t /*worker*/) {
      Arena scratch;
      for (size_t slot = begin; slot < end; ++slot) {
        load(layer, slot, static_cast<uint32_t>(layer.stacks[0].matrix.host.first + slot), scratch);
      }
    });
  }
}

/// If a copy fails, the slot is left empty.
TFX_INLINE void ExpertCache::load(Layer& layer, size_t slot, uint32_t expert, Arena& scratch) {
  if (const uint32_t old = std::exchange(layer.experts[slot], no_slot); old != no_slot) layer.slots[old] = no_slot;
  for (auto& [matrix, memory] : layer.stacks) {
    const Arena::Scope scope(scratch);
    Accelerator& device = *memory.device().accelerator();
    const std::span<std::byte> panels = scratch.take<std::byte>(packed_bytes(device.lanes(), matrix));
    repack(matrix, expert, device.lanes(), panels, scratch);
    device.copy(panels.data(), memory.data() + slot * panels.size(), panels.size());
  }
  layer.experts[slot] = expert;
  layer.slots[expert] = static_cast<uint32_t>(slot);
}

TFX_INLINE void ExpertCache::begin_step() {
  const std::scoped_lock lock(mutex_);
  ++running_steps_;
}

TFX_INLINE void ExpertCache::end_step() noexcept {
  const std::scoped_lock lock(mutex_);
  --running_steps_;
}

TFX_INLINE std::optional<Linear> ExpertCache::find(Linear stack) const {
  const auto found = stacks_.find(stack.weight.source.id);
  if (found == stacks_.end()) return std::nullopt;
  const Layer& layer = *found->second.first;
  const Stack& own = layer.stacks[found->second.second];
  if (own.matrix.host.data != stack.weight.host.data) return std::nullopt;  // An adapter numbers its own matrices.
  const Accelerator* device = own.memory.device().accelerator();
  stack.weight.device = {own.memory.data(), device->lanes(), 0, layer.experts.size(), device};
  stack.weight.shards = {};
  stack.weight.host.slots = layer.slots;
  return stack;
}

TFX_INLINE std::optional<Experts> ExpertCache::find(const Experts& experts) const {
  const std::optional<Linear> gate = find(experts.gate), up = find(experts.up), down = find(experts.down);
  if (!gate || !up || !down) return std::nullopt;
  return Experts{*gate, *up, *down, experts.activation};
}

TFX_INLINE void ExpertCache::count(const Matrix& stack, const Routing& routing) {
  constexpr size_t half_life = 64;  // in uses of the average expert
  if (!find(Linear{stack})) return;
  Layer& layer = *stacks_.at(stack.source.id).first;
  const std::scoped_lock lock(mutex_);
  for (const Choice& choice : routing.choices) ++layer.uses.at(choice.expert);
  layer.choices += routing.choices.size();
  if (layer.choices < half_life * layer.uses.size()) return;
  layer.choices = 0;
  for (uint32_t& uses : layer.uses) uses /= 2;
}

/// Copying an expert takes several times as long as using it once, so the newcomer must be well ahead.
TFX_INLINE bool ExpertCache::improve(Layer& layer) {
  const auto uses_of = [&](uint32_t expert) { return expert == no_slot ? 0 : layer.uses[expert]; };
  const auto coldest = std::ranges::min_element(layer.experts, {}, uses_of);
  uint32_t hottest = no_slot;
  for (auto expert = static_cast<uint32_t>(layer.stacks[0].matrix.host.first); expert < layer.uses.size(); ++expert) {
    if (layer.slots[expert] == no_slot && uses_of(expert) > uses_of(hottest)) hottest = expert;
  }
  if (uses_of(hottest) < uses_of(*coldest) * 3 / 2 + 8) return false;
  load(layer, static_cast<size_t>(coldest - layer.experts.begin()), hottest, scratch_);
  return true;
}

TFX_INLINE void ExpertCache::rebalance() {
  constexpr size_t most_moves = 2;  // These delay the next step.
  const std::scoped_lock lock(mutex_);
  for (size_t tried = 0, moves = 0; running_steps_ == 0 && tried < layers_.size() && moves < most_moves; ++tried) {
    auto layer = layers_.lower_bound(next_layer_);
    if (layer == layers_.end()) layer = layers_.begin();
    next_layer_ = layer->first + 1;
    if (improve(layer->second)) ++moves;
  }
}

}  // namespace tfx::detail
