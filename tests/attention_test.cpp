#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "support/attention_checks.hpp"

namespace {

// The queries start before the end of the first span of the context, and end in the second tile after it.
constexpr size_t first_query = 500, query_count = 80;

/// The output of attention under a modifier that depends on the head, for rows that are fed `chunk` at a time.
std::vector<float> attend_in_chunks(const tfx::detail::Kernels& kernels, const test::AttentionOracle& heads,
                                    const test::Scattered& modifier, size_t chunk, size_t threads) {
  const tfx::AttentionShape& shape = heads.shape;
  const auto ops = tfx::detail::make_cpu_ops(kernels, std::make_shared<tfx::ThreadPool>(threads));
  const size_t width = shape.heads * shape.value_size;
  std::vector<float> result(heads.q.count * width);
  const tfx::Rows out{result.data(), heads.q.count, width, width};
  tfx::KvCache cache(shape);
  const std::array caches{&cache};
  const tfx::Segment earlier{0, first_query};
  ops->attend({shape, {&earlier, 1}, caches, {}, heads.k.slice(earlier), heads.v.slice(earlier), {}});
  for (size_t row = 0; row < out.count; row += chunk) {
    const size_t rows = std::min(chunk, out.count - row);
    const tfx::Segment segment{0, rows, first_query + row};
    ops->attend({shape,
                 {&segment, 1},
                 caches,
                 heads.q.slice(row, rows),
                 heads.k.slice(first_query + row, rows),
                 heads.v.slice(first_query + row, rows),
                 out.slice(row, rows)},
                modifier);
  }
  return result;
}

tfx::AttentionShape any_attention_shape() {
  tfx::AttentionShape shape =
      GENERATE(tfx::AttentionShape{.heads = 10, .kv_heads = 2, .key_size = 72, .value_size = 100, .scale = 0.3F},
               tfx::AttentionShape{.heads = 19, .kv_heads = 1, .key_size = 81, .value_size = 48, .latent = true});
  shape.quantized = GENERATE(false, true);
  return shape;
}

}  // namespace

TEST_CASE("Attention gives the same bits however its tokens and heads are grouped") {
  const tfx::AttentionShape shape = any_attention_shape();
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    CAPTURE(kernels->target, shape.latent, shape.quantized);
    test::Rig rig(*kernels);
    const test::AttentionOracle heads = test::random_heads(rig, shape, query_count, first_query + query_count);
    const test::Scattered modifier{rig.vector(first_query + query_count)};
    const std::vector<float> whole = attend_in_chunks(*kernels, heads, modifier, query_count, 1);
    for (const auto& [chunk, threads] : {std::pair{1U, 1U}, {3U, 2U}, {27U, 11U}}) {
      CAPTURE(chunk, threads);
      CHECK((attend_in_chunks(*kernels, heads, modifier, chunk, threads) == whole));
    }
  }
}

TEST_CASE("Attention in the fast mode is as close to scalar code as products of F16 would be") {
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    if (kernels->in_fast_mode().attend == kernels->attend) continue;
    CAPTURE(kernels->target);
    test::Rig rig(kernels->in_fast_mode(), {}, 0x1p-11);
    test::check_attention_shapes(rig);
    test::check_modifiers(rig);
    test::check_skipped_tiles(rig);
    test::check_bidirectional(rig);
    CHECK(rig.worst() <= 1);
  }
}

TEST_CASE("Attention in the fast mode ignores the threads, and leaves short steps exact") {
  const tfx::AttentionShape shape = any_attention_shape();
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    const tfx::detail::Kernels& fast = kernels->in_fast_mode();
    if (fast.attend == kernels->attend) continue;
    CAPTURE(kernels->target, shape.latent, shape.quantized);
    test::Rig rig(*kernels);
    const test::AttentionOracle heads = test::random_heads(rig, shape, query_count, first_query + query_count);
    const test::Scattered modifier{rig.vector(first_query + query_count)};
    const std::vector<float> exact = attend_in_chunks(*kernels, heads, modifier, query_count, 1);
    const std::vector<float> rounded = attend_in_chunks(fast, heads, modifier, query_count, 1);
    CHECK((rounded != exact));
    CHECK((attend_in_chunks(fast, heads, modifier, query_count, 31) == rounded));
    CHECK((attend_in_chunks(fast, heads, modifier, tfx::detail::least_fast_tokens - 1, 2) == exact));
  }
}

TEST_CASE("Attention splits the heads of a group only to give threads work") {
  using tfx::detail::heads_per_task;
  CHECK(heads_per_task(4, 8, 8) == 4);
  CHECK(heads_per_task(4, 32, 64) == 2);
  CHECK(heads_per_task(8, 4, 64) == 1);
  CHECK(heads_per_task(128, 1, 64) == 2);
  CHECK(heads_per_task(128, 0, 1) == 128);
}
