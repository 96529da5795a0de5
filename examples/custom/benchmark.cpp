// Times a user's mixer against built-in ones, and every pairing of two lists of policies.

#include <tfx/runtime/benchmark.hpp>

#include "custom/moving_average.hpp"
#include "custom/policies.hpp"

int main(int argc, char** argv) {
  const tfx::BenchmarkShape shape{
      .keys = {{"embedding_length", 2048}, {"feed_forward_length", 4096}, {"block_count", 16}}};
  tfx::add_benchmarks<MovingAverage, tfx::ShortConv>(shape);

  using boost::mp11::mp_list;
  tfx::add_benchmarks<boost::mp11::mp_product<tfx::Block, mp_list<tfx::RmsNorm, TanhNorm>, mp_list<MovingAverage>,
                                              mp_list<tfx::Mlp<tfx::Relu>, tfx::Mlp<Relu2>>, mp_list<tfx::Sequential>>>(
      shape);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
