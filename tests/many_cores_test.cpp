// Products on many threads and nodes, and from a mapping.

#include <latch>
#include <mutex>
#include <set>
#include <tfx/backend/cpu/products.hpp>
#include <tfx/backend/cpu/turn_table.hpp>
#include <tfx/core/topology.hpp>
#include <thread>

#include "support/common.hpp"
#include "support/kernel_rig.hpp"

using namespace test;

namespace {

/// Makes a pool with this many threads on each node. No machine has its CPUs.
std::shared_ptr<tfx::ThreadPool> pool_on_nodes(std::initializer_list<size_t> threads) {
  tfx::detail::Topology topology;
  for (int node = 0; const size_t count : threads) {
    for (size_t i = 0; i < count; ++i) topology.cores.push_back({{8000 + topology.cores.size()}, node});
    ++node;
  }
  return std::make_shared<tfx::ThreadPool>(0, tfx::Pinning::nodes, topology);
}

/// The results of every kind of product on fixed random weights, with `room` bytes to pack them in.
std::vector<float> products_on(const std::shared_ptr<tfx::ThreadPool>& pool, size_t tokens, size_t room = SIZE_MAX) {
  constexpr size_t width = 544, hidden = 160, experts = 5, per_row = 3;
  const tfx::detail::Kernels& kernels = tfx::detail::find_kernels("");
  Rig rig(kernels);
  tfx::detail::WeightStore store(kernels, room == SIZE_MAX);
  store.slice_among(pool->nodes());
  if (room != SIZE_MAX) store.overflow_to_disk(room);
  const tfx::Format q8 = tfx::Format::named("Q8_0"), fp8 = tfx::Format::named("F8_E4M3");
  const tfx::Vector values = rig.vector(width * hidden + experts * 3);
  auto stack = [&, shift = size_t{0}](size_t count, size_t columns, size_t rows) mutable {
    std::vector<tfx::Tensor> tensors;
    while (tensors.size() < count) {
      tensors.push_back(
          tfx::Tensor::from(values.subspan(shift++ % (experts * 3), columns * rows), {columns, rows}, q8));
    }
    return tfx::Linear{store.add(tensors, q8), rig.vector(count * rows)};
  };
  const tfx::Experts moe{stack(experts, width, hidden),
                         stack(experts, width, hidden),
                         stack(experts, hidden, width),
                         {tfx::Elementwise::silu}};
  const tfx::Linear ragged = stack(1, width, 139);
  const auto codes = std::make_shared<std::vector<std::byte>>(width * hidden);
  for (std::byte& code : *codes) code = static_cast<std::byte>(rig.random()() % 120);
  const tfx::Vector scales = rig.vector(5 * hidden);
  const tfx::Tensor unscaled(fp8, {width, hidden}, {codes, codes->data()});
  const tfx::Linear scaled{store.add({unscaled.scaled({scales.begin(), scales.end()}, 128, 1)}, fp8)};
  store.pack(*pool, {});

  std::vector<tfx::Choice> choices(tokens * per_row);
  for (size_t i = 0; i < choices.size(); ++i) choices[i] = {static_cast<uint32_t>(i * 3 % experts), values[i]};
  const Rows in = rig.rows(tokens, width);
  const std::array outs{rig.rows(tokens, 139), rig.rows(tokens, hidden), rig.rows(tokens, width),
                        rig.rows(tokens, width), rig.rows(tokens * per_row, hidden)};
  const auto ops = tfx::detail::make_cpu_ops(kernels, pool);
  ops->project(in, std::array{tfx::Projection{&ragged, outs[0]}, tfx::Projection{&scaled, outs[1]}});
  ops->mix_experts(in, {choices, per_row}, moe, outs[2]);
  ops->mix_experts(in, {choices, per_row}, moe, {outs[3], true});
  ops->project_experts(in, {choices, per_row}, moe.up, outs[4]);
  std::vector<float> results;
  for (const Rows out : outs) {
    for (size_t row = 0; row < out.count; ++row) results.insert(results.end(), out[row].begin(), out[row].end());
  }
  return results;
}

tfx::Model load_on(tfx::ThreadPool& pool, const std::string& name, const tfx::LoadOptions& options,
                   std::optional<size_t> free_memory = {}) {
  tfx::Checkpoint checkpoint = tfx::open_checkpoint(data_path("models/" + name + ".gguf"));
  tfx::detail::Recognized found = tfx::detail::recognize(checkpoint, options, tfx::detail::variants<tfx::Builtin>());
  found.source.pool = &pool;
  found.source.free_memory = free_memory;
  return tfx::Model(tfx::detail::assemble(*found.variant, found.source, {}, options, true));
}

/// A CPU of 64 threads whose products do nothing, so that only the shapes of its matrices matter.
class LoopCounter {
 public:
  LoopCounter() {
    for (auto& product : products_) product.multiply = [](const tfx::detail::StripProduct&) {};
    kernels_.products = products_;
    cpu_.record_loops(sizes_);
  }

  tfx::Linear linear(size_t columns, size_t rows, size_t count = 1) {
    tfx::Matrix matrix{tfx::Format::named("Q4_K"), columns, rows, count};
    const auto untouched = memory_.take<std::byte>(count * tfx::detail::packed_bytes(kernels_.lanes, matrix));
    matrix.host = {untouched.data(), kernels_.lanes, 0, count};
    return {matrix};
  }

  Rows rows(size_t count, size_t width) { return tfx::detail::take_rows(memory_, count, width); }

  /// Returns the number of items in each parallel loop of `operation(cpu)`.
  template <class Operation>
  std::vector<size_t> loops(const Operation& operation) {
    const tfx::Scratch::Scope scope(cpu_.scratch());
    operation(cpu_);
    return std::exchange(sizes_, {});
  }

  std::vector<size_t> project(size_t tokens, size_t columns, std::initializer_list<size_t> outputs) {
    std::deque<tfx::Linear> linears;
    std::vector<tfx::Projection> projections;
    for (const size_t width : outputs) {
      projections.push_back({&linears.emplace_back(linear(columns, width)), rows(tokens, width)});
    }
    return loops([&](tfx::Cpu& cpu) { tfx::detail::Products(cpu).project(rows(tokens, columns), projections); });
  }

 private:
  tfx::detail::Kernels kernels_ = tfx::detail::find_kernels("");
  std::vector<tfx::detail::ProductKernels> products_{kernels_.products.begin(), kernels_.products.end()};
  tfx::detail::TurnTable turns_;
  tfx::Cpu cpu_{kernels_, kernels_.target_number, turns_, std::make_shared<tfx::ThreadPool>(64)};
  tfx::detail::Arena memory_;
  std::vector<size_t> sizes_;
};

}  // namespace

TEST_CASE("Products do not depend on how finely they are cut, on nodes, or on what is packed") {
  const size_t tokens = GENERATE(1U, 37U);
  const std::vector<float> alone = products_on(pool_on_nodes({1}), tokens);
  CHECK((products_on(pool_on_nodes({2}), tokens) == alone));
  CHECK((products_on(pool_on_nodes({24}), tokens) == alone));
  CHECK((products_on(pool_on_nodes({3, 1, 2, 2}), tokens) == alone));
  CHECK((products_on(pool_on_nodes({2, 2}), tokens, 700'000) == alone));
}

TEST_CASE("Each node's slices of a stack lie together, and its threads compute them") {
  const auto pool = pool_on_nodes({1, 2});
  const tfx::detail::Kernels& kernels = tfx::detail::find_kernels("");
  constexpr size_t columns = 32, strips = 12, count = 2;
  const size_t rows = strips * kernels.strip_rows();
  // All of a strip's weights are its number in the stack.
  std::vector<float> values(count * rows * columns);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t strip = i / columns / kernels.strip_rows();
    values[i] = static_cast<float>(strip);
  }
  tfx::detail::WeightStore store(kernels, true);
  store.slice_among(pool->nodes());
  const tfx::Matrix stack =
      store.add(tfx::detail::stripes(tfx::Tensor::from(values, {columns, count * rows}), 0, rows, rows), {});
  store.pack(*pool, {});
  std::vector<float> order(count * strips);
  for (size_t i = 0; i < order.size(); ++i) {
    std::memcpy(&order[i], stack.host.data + i * tfx::detail::strip_bytes(kernels.lanes, stack), sizeof(float));
  }
  CHECK(order ==
        std::vector<float>{0, 1, 2, 3, 12, 13, 14, 15, 4, 5, 6, 7, 8, 9, 10, 11, 16, 17, 18, 19, 20, 21, 22, 23});

  // Each thread waits in its first piece for the others, so none of those was stolen.
  tfx::detail::TurnTable turns;
  tfx::Cpu cpu(kernels, kernels.target_number, turns, pool_on_nodes({1, 2}));
  tfx::detail::ProductTasks tasks(cpu, count);
  for (size_t expert = 0; expert < count; ++expert) tasks.add(expert, {&stack}, 0, 1);
  std::mutex mutex;
  std::map<std::thread::id, size_t> first_strips;
  std::latch all_started(3);
  tasks.run([&](const tfx::detail::ProductTasks::Piece& piece, tfx::Scratch&) {
    std::unique_lock lock(mutex);
    const bool first = first_strips.emplace(std::this_thread::get_id(), piece.first_panel / 4).second;
    lock.unlock();
    if (first) all_started.arrive_and_wait();
  });
  for (const auto& [thread, strip] : first_strips) CHECK(strip == (thread == std::this_thread::get_id() ? 0U : 4U));
}

TEST_CASE("Logits do not depend on NUMA nodes") {
  const std::string name = GENERATE("llama", "qwen3moe", "deepseek2");
  const tfx::LoadOptions options{.simd = tfx::simd_targets().back()};  // Its strips are the narrowest.
  const std::vector<tfx::Token> tokens{1, 5, 9, 13, 2, 7};
  const std::vector<float> expected = all_logits(model_named(name, options), tokens, 5, 1);
  const auto pool = pool_on_nodes({2, 1, 2});
  const tfx::Model sliced = load_on(*pool, name, options);
  CHECK((all_logits(tfx::Session(sliced, {.pool = pool}), tokens, 5) == expected));
  CHECK((all_logits(sliced, tokens, 5, 2) == expected));
  const tfx::Model pinned = model_named(name, {.simd = options.simd, .pinning = tfx::Pinning::cores});
  CHECK((all_logits(pinned, tokens, 5) == expected));
}

TEST_CASE("A model that exceeds the free memory runs from its file") {
  const std::string name = GENERATE("llama", "qwen3moe");
  const std::vector<tfx::Token> tokens{1, 5, 9, 13, 2, 7};
  const tfx::Model whole = model_named(name);
  tfx::ThreadPool pool(2);
  CHECK(load_on(pool, name, {}, 2 * (whole.info().weight_bytes + whole.info().table_bytes)).info().repacked);
  CHECK(load_on(pool, name, {.repack = true}, 0).info().repacked);
  const tfx::Model partly = load_on(pool, name, {}, whole.info().weight_bytes / 2);
  CHECK_FALSE(partly.info().repacked);
  CHECK((all_logits(partly, tokens, 5) == all_logits(whole, tokens, 5)));
}

TEST_CASE("Where memory is short, dense matrices are packed while they fit, and experts are not") {
  const tfx::detail::Kernels& kernels = tfx::detail::find_kernels("");
  const tfx::Tensor tensor = tfx::Tensor::from(std::vector<float>(size_t{64} * 64), {64, 64});
  tfx::detail::WeightStore store(kernels, false);
  store.overflow_to_disk(2 * tensor.bytes() + 1);
  std::vector<bool> packed;
  for (const char* name : {"attn_q.weight", "ffn_up_exps.weight", "attn_k.weight", "attn_v.weight"}) {
    const tfx::Matrix matrix = store.add({tensor.named(name)}, {});
    packed.push_back(matrix.host.data != nullptr);
    CHECK((matrix.source.stored != nullptr) != packed.back());
  }
  CHECK(packed == std::vector{true, false, true, false});
}

TEST_CASE("The products of Llama-3.1-8B and Qwen3-30B-A3B have work for 64 threads") {
  const size_t tokens = GENERATE(1U, 512U);
  LoopCounter counter;
  // When decoding, the loops in `small` have under 64 items. They take microseconds, which more threads would not save.
  const auto check = [&](std::string_view name, const std::vector<size_t>& loops, const std::set<size_t>& small) {
    for (size_t i = 0; i < loops.size(); ++i) {
      CAPTURE(name, tokens, i, loops[i]);
      CHECK((loops[i] < 64) == (tokens == 1 && small.contains(i)));
    }
    CHECK_FALSE(loops.empty());
  };
  constexpr size_t rounding = 0;  // The first loop of a product norms and rounds its rows, one item for each.

  check("8B query, key and value", counter.project(tokens, 4096, {4096, 1024, 1024}), {rounding});
  check("8B attention output", counter.project(tokens, 4096, {4096}), {rounding});
  check("8B gate and up", counter.loops([&](tfx::Cpu& cpu) {
    tfx::detail::Products(cpu).project_gated(counter.rows(tokens, 4096), counter.linear(4096, 14336),
                                             counter.linear(4096, 14336), {}, counter.rows(tokens, 14336));
  }),
        {rounding});
  check("8B down", counter.project(tokens, 14336, {4096}), {rounding});
  CHECK(counter.project(1, 4096, {128256}).back() >= 64);

  check("30B query, key and value", counter.project(tokens, 2048, {4096, 512, 512}), {rounding});
  check("30B attention output", counter.project(tokens, 4096, {2048}), {rounding});
  check("30B router, of 128 rows", counter.project(tokens, 2048, {128}), {rounding, 1});
  std::vector<tfx::Choice> choices(tokens * 8);
  check("30B choice of experts", counter.loops([&](tfx::Cpu& cpu) {
    const Rows logits = counter.rows(tokens, 128);
    for (size_t i = 0; i < tokens * 128; ++i) logits.data[i] = static_cast<float>(i * 37 % 131);
    const tfx::RoutingRule rule;
    tfx::op::Route{.rule = rule, .logits = logits, .out = {choices, 8}}.run(cpu);
  }),
        {0});
  constexpr size_t rounding_hidden_rows = 2, summing_experts = 4;
  check("30B experts", counter.loops([&](tfx::Cpu& cpu) {
    const tfx::Experts experts{counter.linear(2048, 768, 128), counter.linear(2048, 768, 128),
                               counter.linear(768, 2048, 128)};
    tfx::detail::Products(cpu).mix_experts(counter.rows(tokens, 2048), {choices, 8}, experts,
                                           counter.rows(tokens, 2048));
  }),
        {rounding, rounding_hidden_rows, summing_experts});
  CHECK(counter.project(1, 2048, {151936}).back() >= 64);
}
