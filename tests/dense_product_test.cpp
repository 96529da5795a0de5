// The dense products: AMX's, and those of the fast mode. The tile kernels are compiled here once more, for this
// machine's own vectors and with scalar stand-ins for the tile instructions. Where the machine has AMX, the real ones
// run as well.

#define HWY_COMPILE_ONLY_STATIC 1

// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 headers.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <tfx/backend/cpu/targets.hpp>
// This comes after the choice of targets.
#include <catch2/catch_test_macros.hpp>
#include <tfx/backend/cpu/simd/dense/tables.hpp>

#include "support/product_checks.hpp"
#include "support/scalar_tiles.hpp"

namespace {

using test::Rig;
using test::ScalarTiles;
using tfx::Format;
using tfx::Rows;
using tfx::detail::Kernels;
namespace dense = tfx::detail::HWY_NAMESPACE::dense;

/// The library's table for the target of this file.
const Kernels& plain() {
  static const Kernels& table = tfx::detail::find_kernels(std::string_view(HWY_STR(HWY_NAMESPACE)).substr(2));
  return table;
}

const Kernels& simulated() { return dense::amx_kernels<ScalarTiles, plain>(); }

/// The simulated table, and the real one if it runs here.
std::vector<const Kernels*> amx_tables() {
  std::vector tables{&simulated()};
  const Kernels* best = tfx::detail::supported_kernels()[0];
  if (best->target == "AMX" && best->lanes == plain().lanes) tables.push_back(best);
  return tables;
}

struct Shape {
  size_t tokens, panels, columns;
  bool scattered = false;  ///< whether the inputs are unevenly spaced, as those of an expert are
  size_t begin = 0, end = columns;
};

/// Random weights of one format, as stored and as packed for a table.
struct Weights {
  Weights(Rig& rig, const Kernels& kernels, Format format, const Shape& shape)
      : stored(test::random_weights(rig, format, shape.columns, shape.panels * kernels.lanes)),
        packed(rig.matrix({stored})) {}

  tfx::Tensor stored;
  tfx::Matrix packed;
};

/// Prepares `x` and multiplies it, and checks that neither step writes past its room.
std::vector<float> multiply(const Kernels& kernels, const Weights& weights, Rows x, const Shape& shape) {
  constexpr std::byte unwritten{0xFF};  // Floats of it are NaN.
  const auto is_unwritten = [](std::span<const std::byte> bytes) {
    return std::ranges::all_of(bytes, [](std::byte byte) { return byte == unwritten; });
  };
  const Format format = weights.stored.format();
  const tfx::detail::ProductKernels& product = kernels.product(format);
  const size_t row_bytes = tfx::detail::round_up(shape.columns / format.block_size() * product.input_block_bytes, 64);
  const size_t results = shape.tokens * shape.panels * kernels.lanes, stride = row_bytes + 64;
  tfx::detail::Arena arena;
  const auto room = arena.take<std::byte>(shape.tokens * stride);
  const auto out = arena.take<float>(results + 64);
  std::ranges::fill(room, unwritten);
  std::ranges::fill(std::as_writable_bytes(out), unwritten);

  ScalarTiles::State& tiles = ScalarTiles::state();
  tiles.stack_end = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  tiles.readable.clear();
  std::vector<const std::byte*> inputs;
  bool in_bounds = true;
  for (size_t t = 0; t < shape.tokens; ++t) {
    const size_t place = shape.scattered && t < 2 ? 1 - t : t;
    const std::span<std::byte> row = room.subspan(place * stride, stride);
    product.prepare(x[t], row.data());
    in_bounds &= is_unwritten(row.subspan(row_bytes));
    inputs.push_back(row.data());
    tiles.readable.emplace_back(row.first(row_bytes));
  }
  product.multiply({weights.packed.host.data, shape.panels, shape.columns, inputs, out.data(), shape.begin, shape.end});
  CHECK((in_bounds && is_unwritten(std::as_bytes(out.subspan(results)))));
  return {out.data(), out.data() + results};
}

bool have_same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

/// Random rows. The first ones are the highest levels, the lowest, zeros, and huge and tiny values.
Rows extreme_inputs(Rig& rig, const Shape& shape) {
  const Rows x = rig.rows(shape.tokens, shape.columns);
  std::ranges::fill(x[0], 3.0F);
  std::ranges::fill(x[1], -3.0F);
  std::ranges::fill(x[2], 0.0F);
  for (float& value : x[3]) value *= 1e25F;
  for (float& value : x[4]) value *= 1e-28F;
  return x;
}

size_t tile_products() { return std::exchange(ScalarTiles::state().products, 0); }

/// How far the fast mode may move each weight of a format that it folds, or nothing for any other format.
std::vector<double> folding_errors(const tfx::Tensor& stored) {
  using namespace tfx::detail;
  std::vector<double> errors;
  const auto add = [&]<class Block>(Block block) {
    if (stored.format().name() != Block::name) return;
    constexpr Coding coding = Block::coding;
    std::vector<std::byte> room(stored.format().row_bytes(stored.columns()));
    for (size_t row = 0; row < stored.rows(); ++row) {
      const std::byte* bytes = stored.blocks(row, room.data());
      for (size_t at = 0; at < room.size(); at += sizeof block) {
        std::memcpy(&block, bytes + at, sizeof block);
        Codes<coding> codes;
        block.unpack(codes);
        Codes<coding> ends = codes;  // Each group gets the lowest code and the highest.
        for (size_t i = 0; i < coding.block; ++i)
          ends.code[i] = static_cast<uint8_t>(i % 2 * ((1U << coding.bits) - 1));
        std::array<float, coding.block> values{};
        ends.dequantize(values.data());
        const double step = std::max(std::ranges::max(values), -std::ranges::min(values)) / 127.0;
        for (const uint8_t code : codes.code)
          errors.push_back(step * (0.501 + (std::abs(coding.level(code)) + 1) / 512.0));
      }
    }
  };
  add(Q3_K{}), add(Q4_K{}), add(Q5_K{}), add(Q6_K{}), add(IQ4_XS{});
  return errors;
}

/// The largest error of a fast product against doubles, as a share of the most that its rounding can cause.
double worst_fast_error(Rig& rig, const Kernels& kernels, Format format, const Shape& shape) {
  const Weights weights(rig, kernels, format, shape);
  const std::vector<float> values = weights.stored.values();
  const std::vector<double> folding = folding_errors(weights.stored);
  // Rounding to 8 bits leaves these inputs as they are. Most rows are sparse, so that no error hides in a long sum.
  const Rows x = format.is_quantized() ? test::exact_inputs(rig, shape.tokens, shape.columns)
                                       : rig.rows(shape.tokens, shape.columns);
  constexpr size_t full_rows = 4;
  for (size_t t = full_rows; t < shape.tokens; ++t) {
    for (size_t i = 0; i < shape.columns; ++i) {
      const float kept = format.is_quantized() ? std::copysign(1.0F, x[t][i]) : x[t][i];
      x[t][i] = i % (shape.tokens - full_rows) == t - full_rows ? kept : 0;
    }
  }

  const std::vector<float> out = multiply(kernels, weights, x, shape);
  // Rounding to bf16 is off by up to 2^-8 of a number.
  const double relative = !folding.empty() ? 0 : format.is_quantized() || format.name() == "BF16" ? 0x1p-8 : 0x1.01p-7;
  for (size_t i = 0, rows = weights.stored.rows(); i < out.size(); ++i) {
    const std::span<const float> row(&values[i % rows * shape.columns], shape.columns), input = x[i / rows];
    double sum = 0, tolerance = 2e-6 * std::sqrt(test::dot(row, row) * test::dot(input, input));  // for float sums
    for (size_t column = shape.begin; column < shape.end; ++column) {
      sum += double{row[column]} * input[column];
      const double error =
          folding.empty() ? relative * std::abs(row[column]) : folding[i % rows * shape.columns + column];
      tolerance += error * std::abs(input[column]);
    }
    rig.expect(out[i], sum, tolerance);
  }
  return rig.worst();
}

}  // namespace

TEST_CASE("Products on tiles have the bits of the plain products") {
  Rig rig(plain());
  for (const Format format : Format::all()) {
    const bool uses_tiles = format.block_size() > 1 && format.name() != "NVFP4";
    for (Shape shape :
         {Shape{8, 1, 256}, Shape{10, 3, 768}, Shape{9, 2, 4608, true}, Shape{16, 1, 256}, Shape{17, 3, 320},
          Shape{32, 2, 512}, Shape{33, 5, 64}, Shape{35, 1, 96}, Shape{49, 3, 832, true},
          Shape{47, 2, 1280, false, 256, 1024}, Shape{67, 1, 1536, true, 256}, Shape{259, 1, 320}}) {
      shape.columns = tfx::detail::round_up(shape.columns, format.block_size());
      shape.end = tfx::detail::round_up(shape.end, format.block_size());
      CAPTURE(format.name(), shape.tokens, shape.columns);
      const Weights weights(rig, plain(), format, shape);
      const Rows x = extreme_inputs(rig, shape);
      const std::vector<float> expected = multiply(plain(), weights, x, shape);
      tile_products();
      for (const Kernels* kernels : amx_tables())
        CHECK(have_same_bits(multiply(*kernels, weights, x, shape), expected));

      const bool used = tile_products() > 0;
      if (shape.tokens <= 8 || shape.columns % 64 != 0) {
        CHECK_FALSE(used);
      } else if (shape.tokens >= 32 || format.name() == "Q4_K") {
        CHECK(used == uses_tiles);
      }
    }
  }
}

TEST_CASE("The operations match scalar code on tiles, on any thread") {
  ScalarTiles::state().stack_end = 0;  // They keep their inputs where they like.
  Rig rig(simulated());
  for (const char* name : {"Q4_K", "Q8_0"}) test::check_products(rig, Format::named(name));
  test::check_routed_products(rig);
  CHECK(rig.worst() <= 1);
}

TEST_CASE("A product leaves a thread's tiles configured as it found them") {
  Rig rig(plain());
  const Shape shape{20, 1, 256};
  const Weights weights(rig, plain(), Format::named("Q4_K"), shape);
  const Rows x = rig.rows(shape.tokens, shape.columns);
  tfx::detail::TileConfig foreign;
  foreign.shape({0, 5}, 3, 12);
  for (const tfx::detail::TileConfig& config : {foreign, {}}) {
    ScalarTiles::configure(config);
    const auto before = ScalarTiles::state().config;
    tile_products();
    multiply(simulated(), weights, x, shape);
    CHECK(tile_products() > 0);
    CHECK(ScalarTiles::state().config == before);
  }
}

TEST_CASE("The ceiling of the tiles counts the products that they make") {
  ScalarTiles::state().stack_end = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  tile_products();
  const size_t counted = simulated().multiply_only(3);
  CHECK(counted > 0);
  CHECK(counted == tile_products() * 16 * 64 * plain().lanes);
}

TEST_CASE("The stand-ins for the tiles fault as the processor would") {
  constexpr auto int8 = tfx::detail::WeightType::int8;
  ScalarTiles::release();
  CHECK_THROWS(ScalarTiles::zero<0>());
  const tfx::detail::TileScope<ScalarTiles> scope(dense::tile_shapes(5, 8));
  CHECK_NOTHROW(ScalarTiles::multiply<int8, 0, 4, 6>());
  CHECK_THROWS(ScalarTiles::multiply<int8, 0, 6, 4>());
  CHECK_THROWS(ScalarTiles::configure(dense::tile_shapes(17, 8)));
}

TEST_CASE("The fast mode stays within its rounding of scalar code") {
  std::vector tables{&simulated()};
  for (const Kernels* kernels : tfx::detail::supported_kernels()) {
    if (kernels->fast != nullptr) tables.push_back(kernels);
  }
  for (const Kernels* exact : tables) {
    for (const Format format : Format::all()) {
      if (exact->fast().product(format).multiply == exact->product(format).multiply) continue;
      for (Shape shape :
           {Shape{64, 1, 256}, Shape{71, 5, 576}, Shape{81, 2, 1280, true, 256, 1024}, Shape{261, 3, 64}}) {
        shape.columns = tfx::detail::round_up(shape.columns, format.block_size());
        shape.end = tfx::detail::round_up(shape.end, format.block_size());
        CAPTURE(exact->target, format.name(), shape.tokens);
        Rig rig(*exact);
        CHECK(worst_fast_error(rig, exact->fast(), format, shape) <= 1);
      }

      // Short steps are as exact as ever.
      Rig rig(*exact);
      const Shape few{tfx::detail::least_fast_tokens - 1, 2, 256};
      const Weights weights(rig, *exact, format, few);
      const Rows x = extreme_inputs(rig, few);
      CAPTURE(exact->target, format.name());
      CHECK(have_same_bits(multiply(exact->fast(), weights, x, few), multiply(*exact, weights, x, few)));
    }
  }
  for (const char* name : {"F16", "BF16", "Q4_0", "Q8_0", "Q4_K", "Q6_K"}) {
    CHECK(simulated().fast().product(Format::named(name)).multiply !=
          simulated().product(Format::named(name)).multiply);
  }
}
