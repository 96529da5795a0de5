#define TFX_SIMD_SOURCE "gelu_kernel.cpp"
#include "gelu_kernel.hpp"

#include <tfx/simd.hpp>
// Highway's own headers come after that one.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace neo::HWY_NAMESPACE {
namespace {

using namespace tfx::simd::HWY_NAMESPACE;

void gelu(std::span<float> row) {
  for (size_t i = 0; i < row.size(); i += lanes) {
    const size_t count = std::min(lanes, row.size() - i);
    const Floats x = load_up_to(&row[i], count);
    // (1 + tanh(y)) / 2 is 1 / (1 + exp(-2y)).
    const Floats cubic = hn::MulAdd(hn::Mul(x, x), hn::Set(f32, -0.0713548F), hn::Set(f32, -1.5957691F));
    const Floats power = hn::Exp(f32, hn::Min(hn::Mul(x, cubic), hn::Set(f32, 80)));
    store_up_to(hn::Div(x, hn::Add(hn::Set(f32, 1), power)), &row[i], count);
  }
}

void run(const GeluKernel& kernel, tfx::Cpu& cpu) {
  cpu.for_rows(kernel.x.count, kernel.x.width, [&](size_t row, tfx::Scratch& /*scratch*/) { gelu(kernel.x[row]); });
}

}  // namespace
}  // namespace neo::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace neo {
TFX_EXPORT(GeluKernel);
}  // namespace neo
#endif
