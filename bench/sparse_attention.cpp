// What a decode step with sparse attention costs at depths of 4k and 32k, with and without its indexer's search.
//
//   tfx-bench-sparse-attention [THREADS]
//
// The model is two layers of DeepSeek-V3.2's attention in Q4_0, without their FFNs, whose cost would be the same at any
// depth. Its caches hold random keys, so the selected ones lie scattered over all of the context.

#include <random>
#include <tfx/policy/sparse_attention.hpp>
#include <tfx/runtime/random_model.hpp>
#include <tfx/tfx.hpp>

namespace {

using Sparse =
    tfx::SparseLatentAttention<tfx::Rope<tfx::Adjacent>, tfx::RmsNorm, tfx::LightningIndexer<tfx::Rope<tfx::Halves>>>;

/// Sparse attention that, given several rows, only fills its caches. A real prompt of 32k tokens would take minutes.
struct QuicklyFilled : Sparse {
  using Sparse::Sparse;

  void forward(tfx::Step& step, tfx::Input in, tfx::Output out, tfx::States<State> states) const {
    if (in.rows.count == 1) return Sparse::forward(step, in, out, states);
    std::mt19937 random(static_cast<uint32_t>(step.segments()[0].position));
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (tfx::KvCache& cache : *states[0]) {
      const tfx::Rows keys = step.scratch(in.rows.count, cache.shape().key_size);
      std::generate_n(keys.data, keys.count * keys.width, [&] { return uniform(random); });
      step.ops().attend({cache.shape(), step.segments(), std::array{&cache}, {}, keys, keys.columns(0, 0), {}});
    }
  }
};

using Model = tfx::Family<"sparse", tfx::Branches<tfx::Add<tfx::NamedNorm<"attn_norm", tfx::RmsNorm>, QuicklyFilled>>,
                          tfx::OutputNorm<tfx::RmsNorm>>;

/// Milliseconds of one step.
struct Cost {
  double whole = 0, indexer = 0, attention = 0;

  double without_indexer() const { return whole - indexer; }
};

Cost decode(tfx::Engine& engine, tfx::Sequence& sequence, tfx::Token token) {
  using Milliseconds = std::chrono::duration<double, std::milli>;
  tfx::Profile profile;
  const auto start = std::chrono::steady_clock::now();
  engine.step({&sequence, {&token, 1}}, {.profile = &profile});
  Cost cost{Milliseconds(std::chrono::steady_clock::now() - start).count()};
  for (const auto& [name, operation] : profile.operations) {
    if (name.ends_with("SelectKeys")) cost.indexer = Milliseconds(operation.time).count();
    if (name.ends_with("AttendSelected")) cost.attention = Milliseconds(operation.time).count();
  }
  return cost;
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr std::array<size_t, 2> depths{4096, 32768};
  constexpr int steps = 41;
  const tfx::Model model = tfx::make_random_model<Model>({.keys = {{"block_count", 2},
                                                                   {"context_length", 33000},
                                                                   {"embedding_length", 7168},
                                                                   {"attention.head_count", 128},
                                                                   {"attention.key_length", 192},
                                                                   {"attention.value_length", 128},
                                                                   {"attention.q_lora_rank", 1536},
                                                                   {"attention.kv_lora_rank", 512},
                                                                   {"attention.indexer.head_count", 64},
                                                                   {"attention.indexer.key_length", 128},
                                                                   {"attention.indexer.top_k", 2048},
                                                                   {"rope.dimension_count", 64}},
                                                          .format = tfx::Format::named("Q4_0")});
  tfx::Engine engine(model, std::make_shared<tfx::ThreadPool>(argc > 1 ? std::stoul(argv[1]) : 0));
  std::vector<tfx::Sequence> sequences(depths.size(), tfx::Sequence(model));
  const std::vector<tfx::Token> prompt(512);
  for (size_t i = 0; i < depths.size(); ++i) {
    while (sequences[i].size() < depths[i]) engine.step({&sequences[i], prompt});
  }

  // The depths take turns, so that a change in the machine's speed meets both.
  std::array<std::vector<Cost>, depths.size()> costs;
  for (int step = 0; step < steps; ++step) {
    for (size_t i = 0; i < depths.size(); ++i) costs[i].push_back(decode(engine, sequences[i], step));
  }
  fmt::print(
      "| Depth | Median step, ms | Indexer's search | Attention | Step without the search "
      "|\n|---:|---:|---:|---:|---:|\n");
  for (size_t i = 0; i < depths.size(); ++i) {
    std::ranges::sort(costs[i], {}, &Cost::without_indexer);
    const Cost& median = costs[i][steps / 2];
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f} | {:.2f} ({:.2f}×) |\n", depths[i], median.whole, median.indexer,
               median.attention, median.without_indexer(),
               median.without_indexer() / costs[0][steps / 2].without_indexer());
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
