// The common policies, at the sizes of a model 2048 wide, and one family at several sizes.

#include <tfx/runtime/benchmark.hpp>

using namespace tfx;

namespace {

BenchmarkShape shape(std::string label, decltype(BenchmarkShape::keys) keys, size_t depth = 0) {
  keys.insert({{"embedding_length", 2048}, {"block_count", 16}, {"vocab_size", 1024}});
  return {.keys = std::move(keys), .depth = depth, .label = std::move(label)};
}

BenchmarkShape attention(std::string label, double kv_heads, double window = 0) {
  return shape(std::move(label),
               {{"attention.head_count", 16},
                {"attention.head_count_kv", kv_heads},
                {"attention.key_length", 128},
                {"attention.value_length", 128},
                {"rope.dimension_count", 128},
                {"attention.sliding_window", window}},
               1024);
}

void add_mixers() {
  add_benchmarks<Attention<Rope<Halves>>>(attention("MHA", 16));
  add_benchmarks<Attention<Rope<Halves>>, Attention<Rope<Adjacent>, QkNorm<RmsNorm>>>(attention("GQA", 4));
  add_benchmarks<Attention<Rope<Halves>, SlidingWindow>>(attention("window", 4, 256));
  add_benchmarks<LatentAttention<Rope<Adjacent>, RmsNorm>>(shape("MLA",
                                                                 {{"attention.head_count", 16},
                                                                  {"attention.kv_lora_rank", 512},
                                                                  {"attention.key_length", 192},
                                                                  {"attention.value_length", 128},
                                                                  {"rope.dimension_count", 64}},
                                                                 1024));
  add_benchmarks<ShortConv>(shape("convolution", {}, 1024));
  add_benchmarks<GatedDeltaNet<RmsNorm>>(shape(
      "DeltaNet",
      {{"ssm.group_count", 16}, {"ssm.time_step_rank", 32}, {"ssm.state_size", 128}, {"ssm.inner_size", 4096}}, 1024));
}

void add_ffns() {
  add_benchmarks<GatedFfn<Silu>, GatedFfn<GeluTanh>, Mlp<Gelu>>(
      shape("dense", {{"feed_forward_length", 8192}, {"block_count", 8}}));
  using Experts = Moe<TopK<SoftmaxGate, Renormalize>, Silu>;
  add_benchmarks<Experts, Block<RmsNorm, ShortConv, Experts, RouteFirst>>(
      shape("MoE",
            {{"expert_count", 64}, {"expert_used_count", 8}, {"expert_feed_forward_length", 768}, {"block_count", 4}}));
}

}  // namespace

int main(int argc, char** argv) {
  add_mixers();
  add_ffns();
  add_benchmarks<RmsNorm, LayerNorm>(shape("norm", {}));
  add_benchmarks<Sequential, Sandwich, Parallel, ParallelSharedNorm>(shape("residual", {}));
  add_benchmarks<Qwen3>({.keys = {{"embedding_length", 1024}, {"feed_forward_length", 3072}, {"block_count", 4}},
                         .label = "family",
                         .widths = {256, 1024, 2048},
                         .formats = {Format::named("Q4_K"), Format::named("Q8_0")}});
  return run_benchmarks(argc, argv);
}
