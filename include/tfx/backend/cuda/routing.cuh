#pragma once

#include "tfx/backend/cuda/rowwise.cuh"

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
  for_experts([&](uint32_t e) {
    if (const uint32_t rank = rank_of(scores, experts, e); rank < used) best[rank] = e;
  });
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < used; i += blockDim.x) {
    float chosen = 1e-20F;  // Every sigmoid may have underflowed.
    for (uint32_t j = 0; j < used; ++j) chosen += weights[best[j]];
    task.out.choices.data()[blockIdx.x * used + i] = {
        best[i], weights[best[i]] * (rule.renormalize ? rule.scale / chosen : rule.scale)};
  }
}

inline void route(const op::Route& op, cuda::Queue& queue) {
  const size_t experts = op.logits.width;
  const uint32_t threads = std::min(512U, warp_size * blocks_for(experts, warp_size));
  queue.launch_overlapped(
      route_rows, {narrow(op.logits.count), threads, narrow((3 * experts + op.rule.groups) * sizeof(float))}, op);
}
const cuda::Form route_form(route);

__global__ void weigh_rows(const __grid_constant__ op::Weigh task) {
  begin_kernel();
  const QuadIndex at(task.out.rows);
  if (at.row >= task.out.rows.count) return;
  Quad sum;
#pragma unroll 4
  for (size_t i = at.row * task.routing.per_row; i < (at.row + 1) * task.routing.per_row; ++i) {
    const Choice choice = task.routing.choices.data()[i];
    const Quad values = at.load(row_of(task.by_choice, i));
    if (choice.expert - task.first_expert < task.experts) sum = sum + values * Quad::all(choice.weight);
  }
  at.store(sum, task.out);
}

inline void weigh(const op::Weigh& op, cuda::Queue& queue) {
  queue.launch_overlapped(weigh_rows, QuadIndex::grid(op.out.rows), op);
}
const cuda::Form weigh_form(weigh);

}  // namespace tfx::detail::gpu
