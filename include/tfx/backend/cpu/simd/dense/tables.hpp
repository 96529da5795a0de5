#pragma once

// The tables that replace a target's products by dense ones: AMX's, and those of `LoadOptions::fast_math`.

#include <boost/mp11/algorithm.hpp>

#include "tfx/backend/cpu/simd/dense/tile_product.hpp"
#include "tfx/backend/cpu/simd/dense/vector_product.hpp"
#include "tfx/backend/cpu/simd/dense/weights.hpp"

namespace tfx::detail::HWY_NAMESPACE::dense {

/// A function that returns a table. Each table here is made when it is first asked for.
using Table = const Kernels& (*)();

/// A format's product in the table `plain`.
template <class Block, Table plain>
struct Plain {
  using Inputs = PlainInputs<typename Scheme<Block>::Tile::Input, block_weights<Block>>;

  static ProductKernels kernels() { return plain().products[boost::mp11::mp_find<AllBlocks, Block>::value]; }
  static void multiply(const StripProduct& product) { kernels().multiply(product); }
};

/// A format's dense product from `least_tokens` on. Fewer do not repay the expansion, and go to `Otherwise`, whose
/// inputs must be the start of `DenseInputs`.
template <class Block, class Driver, class Weights, class DenseInputs, size_t least_tokens, class Otherwise>
struct Dense {
  using Inputs = DenseInputs;

  static ProductKernels kernels() { return {Inputs::block_bytes, Inputs::prepare, multiply}; }
  static void multiply(const StripProduct& product) {
    const bool aligned = (product.columns | product.begin | product.end) % column_multiple == 0;
    if (product.inputs.size() < least_tokens || !aligned) return Otherwise::multiply(product);
    constexpr size_t chunk_bytes = chunk_columns / block_weights<Block> * packed_block_bytes<Block> * lanes;
    Driver::multiply(Product<Weights::form>{product, Inputs::layout(product.columns), Weights::expand, chunk_bytes});
  }
};

/// The product on tiles that gives the same bits as the plain one.
template <class Block, class Tiles, Table plain>
constexpr auto exact_on_tiles() {
  if constexpr (HasExactBytes<Block>) {
    using Weights = ExactBytes<Block>;
    using Inputs =
        ByteInputs<typename Scheme<Block>::Tile::Input, Weights::math.minima ? InputSums::groups : InputSums::none>;
    // Up to 8 tokens, the plain kernels are as fast. Short blocks leave the tiles little to do between two scalings,
    // and 16-bit products are dear to split.
    constexpr size_t least = Weights::form.block < chunk_columns ? 32 : Weights::form.shift == 8 ? 16 : 9;
    return Dense<Block, OnTiles<Tiles>, Weights, Inputs, least, Plain<Block, plain>>{};
  } else {
    return Plain<Block, plain>{};
  }
}

template <class Block, class Tiles, Table plain>
constexpr auto fast_on_tiles() {
  using Exact = decltype(exact_on_tiles<Block, Tiles, plain>());
  using Inputs = typename Exact::Inputs;
  if constexpr (Folds<Block>) {
    return Dense<Block, OnTiles<Tiles>, FoldedBytes<Block, WeightType::int8>, Inputs, 64, Exact>{};
  } else if constexpr (HasShortBlocks<Block> || FloatBlock<Block>) {
    return Dense<Block, OnTiles<Tiles>, BFloats<Block>, BFloatInputs<Inputs>,
                 FloatBlock<Block> ? least_fast_tokens : 64, Exact>{};
  } else {
    return Exact{};
  }
}

template <class Block, Table plain>
ProductKernels fast_on_vectors() {
  using Exact = Plain<Block, plain>;
  if constexpr (Folds<Block>) {
    using Inputs = ByteInputs<typename Scheme<Block>::Tile::Input, InputSums::total>;
    return Dense<Block, OnVectors, FoldedBytes<Block, WeightType::uint8>, Inputs, 64, Exact>::kernels();
  } else if constexpr (FloatBlock<Block>) {
    using Rounded =
        Dense<Block, OnVectors, BFloats<Block>, BFloatInputs<typename Exact::Inputs>, least_fast_tokens, Exact>;
    if (has_fast_bfloat_dot()) return Rounded::kernels();
  }
  return Exact::kernels();
}

/// A copy of a table, with products of its own.
class DerivedKernels : public Kernels {
 public:
  /// `choose` takes a `std::type_identity` of each format, and returns its `ProductKernels`.
  template <class Choose>
  DerivedKernels(const Kernels& base, const Choose& choose) : Kernels(base) {
    [&]<class... Block>(boost::mp11::mp_list<Block...>) {
      own_ = {choose(std::type_identity<Block>{})...};
    }(AllBlocks{});
    products = own_;
  }
  DerivedKernels(const DerivedKernels&) = delete;
  DerivedKernels& operator=(const DerivedKernels&) = delete;
  ~DerivedKernels() = default;

 private:
  std::array<ProductKernels, boost::mp11::mp_size<AllBlocks>::value> own_{};
};

/// The fast mode of the table `plain`.
template <Table plain>
const Kernels& fast_kernels() {
  static const DerivedKernels table(
      plain(), []<class Block>(std::type_identity<Block>) { return fast_on_vectors<Block, plain>(); });
  return table;
}

/// The table `plain` with its products on tiles, exact or in the fast mode.
template <class Tiles, Table plain, bool is_fast = false>
const Kernels& amx_kernels() {
  static const DerivedKernels table = [] {
    Kernels base = is_fast ? plain().in_fast_mode() : plain();
    base.target = "AMX";
    base.enable = request_amx;
    base.fast = amx_kernels<Tiles, plain, true>;
    base.expert_batch = 2048;
    base.multiply_only = OnTiles<Tiles>::multiply_only;
    return DerivedKernels(base, []<class Block>(std::type_identity<Block>) {
      if constexpr (is_fast) {
        return fast_on_tiles<Block, Tiles, plain>().kernels();
      } else {
        return exact_on_tiles<Block, Tiles, plain>().kernels();
      }
    });
  }();
  return table;
}

}  // namespace tfx::detail::HWY_NAMESPACE::dense
