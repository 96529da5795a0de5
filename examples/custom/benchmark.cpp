// Times a user's mixer against built-in ones, and every pairing of two lists of policies.

#include <tfx/runtime/benchmark.hpp>

#include "custom/moving_average.hpp"
#include "custom/policies.hpp"

int main(int argc, char** argv) {
  tfx::add_benchmarks<tfx::ShortConv, MovingAverage, tfx::Attention<tfx::Rope<tfx::Halves>>>(
      {.keys = {{"block_count", 16}}, .rows = {1, 64}, .label = "mixers", .depths = {16, 256, 2048}});

  using boost::mp11::mp_list;
  using Blocks = boost::mp11::mp_product<tfx::Block, mp_list<tfx::RmsNorm, TanhNorm>, mp_list<MovingAverage>,
                                         mp_list<tfx::Mlp<tfx::Relu>, tfx::Mlp<Relu2>>, mp_list<tfx::Sequential>>;
  tfx::add_benchmarks<Blocks>({.keys = {{"feed_forward_length", 4096}}, .label = "blocks"});
  return tfx::run_benchmarks(argc, argv);
}
