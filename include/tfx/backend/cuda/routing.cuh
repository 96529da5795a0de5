#pragma once

#include "tfx/backend/cuda/rowwise.cuh"
#include "tfx/backend/operations/choices.hpp"

namespace tfx::detail::gpu {

/// How many of the scores beat score `index`; the lower index wins a tie. Ranking all at once needs no sort.
__device__ inline uint32_t rank_of(const float* scores, uint32_t count, uint32_t index) {
  const float own = scores[index];
  uint32_t rank = 0;
#pragma unroll 8
  for (uint32_t i = 0; i < count; ++i) rank += scores[i] > own || (scores[i] == own && i < index) ? 1 : 0;
  return rank;
}

/// Sinks the scores of all experts outside the best groups. `sorted` has room for a score each, and one for each group.
__device__ inline void keep_best_groups(const RoutingRule& rule, float* scores, uint32_t experts, float* sorted) {
  const uint32_t groups = low(rule.groups), size = experts / groups;
  float* group_scores = sorted + experts;
  for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) {
    sorted[e / size * size + rank_of(scores + e / size * size, size, e % size)] = scores[e];
  }
  __syncthreads();
  for (uint32_t g = threadIdx.x; g < groups; g += blockDim.x) {
    group_scores[g] = 0;
    for (uint32_t i = 0; i < min(size, low(rule.group_score_terms)); ++i) group_scores[g] += sorted[g * size + i];
  }
  __syncthreads();
  for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) {
    if (rank_of(group_scores, groups, e / size) >= rule.groups_kept) scores[e] = -INFINITY;
  }
  __syncthreads();
}

__device__ inline void list_best(const float* scores, uint32_t experts, uint32_t* best, uint32_t used) {
  for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) {
    if (const uint32_t rank = rank_of(scores, experts, e); rank < used) best[rank] = e;
  }
  __syncthreads();
}

/// Writes those of the block's row.
__device__ inline void write_choices(const Routing& out, const uint32_t* best, const float* weights, float scale,
                                     bool renormalize) {
  const uint32_t used = low(out.per_row);
  for (uint32_t i = threadIdx.x; i < used; i += blockDim.x) {
    float chosen = 1e-20F;  // Every weight may have underflowed.
    for (uint32_t j = 0; j < used; ++j) chosen += weights[best[j]];
    out.choices.data()[blockIdx.x * used + i] = {best[i], weights[best[i]] * (renormalize ? scale / chosen : scale)};
  }
}

/// A block for each row.
__global__ void route_rows(const __grid_constant__ op::Route task) {
  begin_kernel();
  const RoutingRule& rule = task.rule;
  const uint32_t experts = low(task.logits.width), used = low(task.out.per_row);
  float *weights = shared_memory<float>(), *scores = weights + experts, *spare = scores + experts;
  const auto for_experts = [&](const auto& visit) {
    for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) visit(e);
  };

  float peak = -INFINITY, total = 0;
  for_experts([&](uint32_t e) { peak = fmaxf(peak, weights[e] = row_of(task.logits, blockIdx.x)[e]); });
  if (!rule.sigmoid) peak = BlockTeam::max(peak);
  for_experts([&](uint32_t e) { total += weights[e] = rule.sigmoid ? sigmoid(weights[e]) : expf(weights[e] - peak); });
  total = rule.sigmoid ? 1 : BlockTeam::sum(total);
  for_experts([&](uint32_t e) {
    weights[e] /= total;
    // NaN has no rank, and would leave choices unwritten.
    scores[e] = fmaxf(weights[e] + (rule.bias.empty() ? 0 : rule.bias.data()[e]), -INFINITY);
  });
  __syncthreads();
  if (rule.groups > 1) keep_best_groups(rule, scores, experts, spare);

  auto* best = reinterpret_cast<uint32_t*>(spare);
  list_best(scores, experts, best, used);
  write_choices(task.out, best, weights, rule.scale, rule.renormalize);
}

inline Grid routing_grid(const Rows& logits, size_t groups) {
  return {narrow(logits.count), std::min(512U, warp_size * blocks_for(logits.width, warp_size)),
          narrow((3 * logits.width + groups) * sizeof(float))};
}

inline void route(const op::Route& op, cuda::Queue& queue) {
  queue.launch_overlapped(route_rows, routing_grid(op.logits, op.rule.groups), op);
}
const cuda::Form route_form(route);

__global__ void route_rows_by_sqrt_softplus(const __grid_constant__ op::RouteBySqrtSoftplus task) {
  begin_kernel();
  const uint32_t experts = low(task.logits.width);
  float *weights = shared_memory<float>(), *scores = weights + experts;
  auto* best = reinterpret_cast<uint32_t*>(scores + experts);
  for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) {
    weights[e] = sqrtf(softplus(row_of(task.logits, blockIdx.x)[e]));
    scores[e] = fmaxf(weights[e] + (task.bias.empty() ? 0 : task.bias.data()[e]), -INFINITY);
    if (e < task.chosen.width) best[e] = static_cast<uint32_t>(row_of(task.chosen, blockIdx.x)[e]);
  }
  __syncthreads();
  if (task.chosen.width == 0) list_best(scores, experts, best, low(task.out.per_row));
  write_choices(task.out, best, weights, task.scale, true);
}

inline void route_by_sqrt_softplus(const op::RouteBySqrtSoftplus& op, cuda::Queue& queue) {
  queue.launch_overlapped(route_rows_by_sqrt_softplus, routing_grid(op.logits, 0), op);
}
const cuda::Form route_by_sqrt_softplus_form(route_by_sqrt_softplus);

__device__ inline void change(const op::ScaleChoices& op, Choice& choice, uint32_t /*index*/) {
  choice.weight *= op.scales.data()[choice.expert];
}

__device__ inline void change(const op::TakeWeights& op, Choice& choice, uint32_t index) {
  *row_of(op.weights, index) = choice.weight;
  choice.weight = 1;
}

template <class Op>
__global__ void change_each_choice(const __grid_constant__ Op task) {
  begin_kernel();
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < task.routing.choices.size()) change(task, task.routing.choices.data()[index], index);
}

template <class Op>
void change_choices(const Op& op, cuda::Queue& queue) {
  constexpr uint32_t threads = 128;
  if (op.routing.choices.empty()) return;
  queue.launch_overlapped(change_each_choice<Op>, {blocks_for(op.routing.choices.size(), threads), threads}, op);
}
const cuda::Form scale_choices_form(change_choices<op::ScaleChoices>);
const cuda::Form take_weights_form(change_choices<op::TakeWeights>);

__global__ void weigh_rows(const __grid_constant__ op::Weigh task) {
  begin_kernel();
  const QuadIndex at(task.out.rows);
  if (at.row >= task.out.rows.count) return;
  Quad sum;
#pragma unroll 4
  for (size_t i = at.row * task.routing.per_row; i < (at.row + 1) * task.routing.per_row; ++i) {
    const Choice choice = task.routing.choices.data()[i];
    const Quad values = at.load(row_of(task.by_choice, i));
    if (task.counts(choice.expert)) sum = sum + values * Quad::all(choice.weight);
  }
  at.store(sum, task.out);
}

inline void weigh(const op::Weigh& op, cuda::Queue& queue) {
  queue.launch_overlapped(weigh_rows, QuadIndex::grid(op.out.rows), op);
}
const cuda::Form weigh_form(weigh);

}  // namespace tfx::detail::gpu
