// The router, on a list of two mock devices.

#include "support/devices.hpp"
#include "support/kernel_checks.hpp"

using namespace test;

namespace {

/// It keeps running sums, and counts its calls in memory that is not made of floats.
struct RunningSum {
  tfx::StateView sums;
  Rows x;
  std::span<uint8_t> calls;

  void operands(tfx::Operands& operands) { operands.update(sums, x, calls); }
  void run(tfx::Cpu& /*cpu*/) const {
    ++calls[0];
    for (size_t i = 0; i < x.width; ++i) x[0][i] = sums.values[i] += x[0][i];
  }
};

}  // namespace

TEST_CASE("Operations follow their weights and state over a list of devices") {
  constexpr size_t width = 24;
  const bool second_has_form = GENERATE(true, false);
  const tfx::detail::Kernels& kernels = *tfx::detail::supported_kernels()[0];
  const auto pool = std::make_shared<tfx::ThreadPool>(1);
  const std::array mocks{std::make_shared<MockAccelerator>(), std::make_shared<MockAccelerator>()};
  if (!second_has_form) mocks[1]->missing_forms = {"RunningSum"};

  // Places 0 and 1 are the devices, and place 2 is the host.
  Rig rig(kernels);
  tfx::detail::WeightStore store(kernels, true, {tfx::Device(mocks[0]), tfx::Device(mocks[1])});
  std::vector<tfx::Tensor> tensors;
  std::vector<tfx::Linear> layers;
  std::vector<tfx::Buffer> states;
  for (size_t place = 0; place < 3; ++place) {
    tensors.push_back(rig.float_tensor(width, width));
    layers.push_back({store.add({tensors.back()}, {}, {{place == 0 ? 1U : 0U, place == 1 ? 1U : 0U}})});
    states.emplace_back(width * sizeof(float), place < 2 ? store.devices()[place] : tfx::Device());
  }
  store.pack(*pool, {});
  const auto ops = tfx::detail::make_placed_ops(tfx::detail::make_cpu_ops(kernels, pool), store);

  std::vector<float> values(width, 0.5F), expected = values;
  std::array<std::array<float, width>, 3> sums{};
  std::array<uint8_t, 3> calls{};
  const Rows x{values.data(), 1, width, width};
  ops->begin_step(1, 0);
  ops->track(std::as_writable_bytes(std::span(values)));
  ops->hide();
  for (size_t turn = 0; turn < 9; ++turn) {  // Every product's place meets every state's.
    const size_t weights = turn % 3, state = turn / 3;
    ops->project(x, layers[weights], x);
    ops->copy(x, x, 0.5F);
    ops->run(RunningSum{states[state].floats(), x, calls});
    expected = times(tensors[weights], expected);
    for (size_t i = 0; i < width; ++i) expected[i] = sums[state][i] += expected[i] / 2;
  }
  ops->end_step(x);

  CHECK(worst_error(values, expected, 1) < 1e-5);
  CHECK(calls == std::array<uint8_t, 3>{9, 0, 0});
  CHECK(mocks[0]->traffic.kernels["RunningSum"] == 3);
  CHECK(mocks[1]->traffic.kernels["RunningSum"] == (second_has_form ? 3U : 0U));
  for (const auto& mock : mocks) CHECK(mock->traffic.kernels["op::Copy"] >= 3);
}
