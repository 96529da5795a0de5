#include <tfx/runtime/benchmark.hpp>

#include "neo.hpp"
#include "own_mlp.hpp"

int main(int argc, char** argv) {
  tfx::add_benchmarks<tfx::Mlp<PlainGelu>, OwnMlp, tfx::Mlp<tfx::GeluTanh>>(
      {.keys = {{"embedding_length", 768}, {"feed_forward_length", 3072}, {"block_count", 32}},
       .rows = {1, 4, 16, 64, 256}});
  return tfx::run_benchmarks(argc, argv, /*baseline=*/"Mlp<PlainGelu>");
}
