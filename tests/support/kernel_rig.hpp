#pragma once

// What the kernel checks share. They use no test framework, so that they also cross-compile alone.

#include <random>
#include <tfx/backend/cpu/cpu_ops.hpp>
#include <tfx/backend/offload/offload.hpp>
#include <tfx/backend/weight_store.hpp>

namespace test {

using tfx::Rows;

/// One SIMD target's or one device's operations, random operands for them, and the worst disagreement with plain scalar
/// code so far.
class Rig {
 public:
  explicit Rig(const tfx::detail::Kernels& kernels, const tfx::Device& device = {}, double rounding = 0)
      : pool_(std::make_shared<tfx::ThreadPool>(3)),
        no_weights_(kernels, true, device.is_cpu() ? std::vector<tfx::Device>{} : std::vector{device}, 0),
        ops_(tfx::detail::make_cpu_ops(kernels, pool_)),
        rounding_(rounding) {
    if (device.is_cpu()) return;
    auto placed = tfx::detail::make_placed_ops(std::move(ops_), no_weights_);
    placed->begin_step(1, 0);  // Over the threshold, so that every operation runs on the device.
    ops_ = std::move(placed);
  }

  /// The relative error with which tensor cores take an operand.
  double rounding() const { return rounding_; }
  size_t least_rounded_rows = 5;  ///< of a product that runs on them
  tfx::Ops& ops() { return *ops_; }
  std::mt19937& random() { return random_; }

  /// Normal values, in rows that are unaligned and have gaps between them.
  Rows rows(size_t count, size_t width, float deviation = 1) {
    std::vector<float>& values = memory_.emplace_back(1 + count * (width + 3));
    std::normal_distribution<float> normal(0, deviation);
    for (float& value : values) value = normal(random_);
    return {values.data() + 1, count, width, width + 3};
  }

  tfx::Vector vector(size_t size) { return rows(1, size)[0]; }

  Rows copy(Rows from) {
    const Rows to = rows(from.count, from.width);
    for (size_t row = 0; row < from.count; ++row) std::ranges::copy(from[row], to[row].begin());
    return to;
  }

  tfx::Matrix matrix(const std::vector<tfx::Tensor>& stack, bool repack = true) {
    tfx::detail::WeightStore& store = stores_.emplace_back(no_weights_.kernels(), repack, no_weights_.devices());
    const tfx::Matrix packed = store.add(stack, stack[0].format(), {std::vector(store.devices().size(), stack.size())});
    store.pack(*pool_, {});
    return packed;
  }

  tfx::Tensor float_tensor(size_t columns, size_t count) {
    return tfx::Tensor::from(rows(1, columns * count, 0.3F)[0], {columns, count});
  }

  void expect(double actual, double expected, double tolerance) {
    const double share = actual == expected ? 0 : std::abs(actual - expected) / tolerance;
    worst_ = std::isnan(share) ? HUGE_VAL : std::max(worst_, share);
    compared_ = true;
  }

  /// The largest error as a share of its tolerance; infinite if nothing was compared.
  double worst() const { return compared_ ? worst_ : HUGE_VAL; }

 private:
  std::shared_ptr<tfx::ThreadPool> pool_;
  tfx::detail::WeightStore no_weights_;
  std::unique_ptr<tfx::Ops> ops_;
  double rounding_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
  std::deque<std::vector<float>> memory_;
  std::deque<tfx::detail::WeightStore> stores_;
  double worst_ = 0;
  bool compared_ = false;
};

inline double dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}
inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace test
