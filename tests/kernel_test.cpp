#include <catch2/catch_test_macros.hpp>

#include "support/kernel_checks.hpp"

TEST_CASE("Every kernel matches scalar code on every SIMD target") {
  test::check_kernels([](std::string_view target, std::string_view kernel, double worst) {
    CAPTURE(target, kernel);
    CHECK(worst <= 1);
  });
}

TEST_CASE("A windowed cache stays within its window, and knows how far back it can go") {
  const tfx::AttentionShape shape{.heads = 1, .kv_heads = 1, .key_size = 16, .value_size = 16, .window = 100};
  tfx::KvCache cache(shape);
  for (size_t position = 0; position < 10'000; ++position) tfx::detail::KvTiles::extend(cache, position, 1);
  CHECK(tfx::detail::KvTiles::slots(cache) <= 5);
  CHECK_FALSE(cache.rewind(5'000));
  CHECK(cache.rewind(9'990));
  CHECK(cache.rewind(0));
}
