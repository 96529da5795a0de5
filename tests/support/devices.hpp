#pragma once

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>

#include "support/common.hpp"
#include "support/mock_device.hpp"

#ifdef TFX_HAVE_CUDA
#include <tfx/backend/cuda/cuda.hpp>
#endif

namespace test {

struct Mock {
  static tfx::Device open(size_t /*index*/ = 0) { return tfx::Device(std::make_shared<MockAccelerator>()); }
  /// The relative error of rounding an operand of a product with many rows.
  static constexpr double rounding = 0;
};

#ifdef TFX_HAVE_CUDA
struct Cuda {
  /// Skips the test where there is no GPU.
  static tfx::Device open(size_t index = 0, tfx::cuda::Kernels kernels = tfx::cuda::Kernels::measured) {
    try {
      return tfx::cuda::open(index, kernels);
    } catch (const tfx::Error& error) {
      if (error.code() == tfx::ErrorCode::no_device) SKIP("no GPU: " << error.what());
      throw;
    }
  }
  static constexpr double rounding = 0x1p-11;  // F16
};
#define DEVICE_TEST_CASE(name, tags) TEMPLATE_TEST_CASE(name, tags, Mock, Cuda)
#else
#define DEVICE_TEST_CASE(name, tags) TEMPLATE_TEST_CASE(name, tags, Mock)
#endif

/// Whether a test tries all its cases. An emulated GPU is slow, so there that takes TFX_TEST_THOROUGH.
inline bool is_thorough(const tfx::Device& device) {
  return std::getenv("TFX_TEST_THOROUGH") != nullptr ||
         !device.name().starts_with("emulated");  // NOLINT(concurrency-mt-unsafe)
}

/// Returns all the cases, or else the one whose turn it is.
template <class Cases>
Cases in_turn(const tfx::Device& device, Cases cases, size_t turn) {
  if (is_thorough(device)) return cases;
  return {*std::next(cases.begin(), static_cast<ptrdiff_t>(turn % cases.size()))};
}

/// The same, where each test has its own turn.
template <class Cases>
Cases in_turn(const tfx::Device& device, Cases cases) {
  return in_turn(device, std::move(cases), Catch::getResultCapture().getCurrentTestName().size());
}

/// Every way of sharing a model, by name. Steps of 5 rows count as long.
inline std::map<std::string, tfx::Placement> placements(const tfx::Device& device) {
  const auto scattered = tfx::parse_placement_rules(R"(attn_k\.|ffn_(up|down)|ssm_ba|\.1\.state|^output=CPU)");
  return {
      {"whole", {.device = device}},
      {"split by layers", {.device = device, .layers = 2, .stream_threshold = SIZE_MAX}},
      {"experts on the CPU", {.device = device, .cpu_moe = true, .stream_threshold = SIZE_MAX}},
      {"some experts on the CPU", {.device = device, .cpu_moe = true, .device_experts = 2, .stream_threshold = 8}},
      {"layer-wise prefill", {.device = device, .layers = 1, .stream_threshold = 5}},
      {"scattered", {.device = device, .device_experts = 1, .rules = scattered, .stream_threshold = 8}},
  };
}

}  // namespace test
