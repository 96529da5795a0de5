#pragma once

// Picks the kernels for each product.

#include <cublas_v2.h>

#include <boost/mp11/algorithm.hpp>

#include "tfx/backend/cuda/few_rows.cuh"
#include "tfx/backend/cuda/matvec_launch.cuh"

namespace tfx::detail::gpu {

class Products {
 public:
  explicit Products(Channel& channel) : channel_(&channel) {}

  void project(Input in, std::span<const DeviceProduct> products, const std::optional<Selection>& selection) {
    if (in.norm != nullptr && !ScaledInput::can_take(*in.norm, in.rows.width)) {
      const Rows normed{take<float>(in.rows.count * in.rows.width), in.rows.count, in.rows.width, in.rows.width};
      normalize({*in.norm, in.rows, normed}, *channel_);
      in = normed;
    }
    const ScaledInput input = ScaledInput::of(in);
    if (channel_->gpu().experimental && !selection && are_few_rows(products)) {
      return launch_few_rows(*channel_, narrow_input(input), products);
    }
    const Selector selector = Selector::of(products[0].linear.weight, selection);
    const auto launch_for = [&](Reading reading) {
      return MatVecLaunch(channel_->gpu(), input, selector, selection.has_value(), reading);
    };
    std::array few{launch_for(Reading::floats), launch_for(Reading::coded), launch_for(Reading::decoded)};
    std::optional<HalfRows> halves;
    for (const DeviceProduct& product : products) {
      MatVecLaunch& launch = few.at(static_cast<size_t>(reading_of(product.linear.weight)));
      if (suits_matvec(product, selection) && launch.possible()) {
        if (launch.full()) launch.launch(*channel_);
        launch.add(product);
      } else {
        if (!halves) halves = narrow_input(input);
        multiply(*halves, product, selector, selection.has_value());
      }
    }
    for (MatVecLaunch& launch : few) launch.launch(*channel_);
  }

 private:
  template <class T>
  T* take(size_t count) {
    return channel_->arena().take<T>(count);
  }

  static bool suits_matvec(const DeviceProduct& product, const std::optional<Selection>& selection) {
    constexpr size_t most_router_rows = 512, most_small_weights = 1 << 16, most_groups = 65535;
    const Matrix& matrix = product.linear.weight;
    const Matrix& up = product.up ? product.up->weight : matrix;
    const size_t outputs = product.out.rows.count;
    const auto readable = [](const Matrix& m) {
      return reading_of(m) == Reading::floats ? m.device.lanes <= resident_lanes : m.device.lanes == resident_lanes;
    };
    if (!readable(matrix) || !readable(up) || reading_of(matrix) != reading_of(up)) return false;
    // Small matrices of floats keep their inputs exact. Among them are routers, whose near ties rounding would flip.
    const bool small = matrix.format == Format{} ? matrix.rows <= most_router_rows
                                                 : matrix.rows * matrix.columns <= most_small_weights;
    if (small && !matrix.format.is_quantized() && outputs <= most_groups) return true;
    if (!selection) return outputs <= MatVec::most_tokens;
    // Each row reads its own matrix, which pays as long as few rows share one.
    return outputs <= std::min(most_groups, 2 * matrix.count);
  }

  HalfRows narrow_input(const ScaledInput& in) {
    const uint32_t steps = blocks_for(in.rows.width, step_columns);
    const HalfRows halves{take<uint4>(in.rows.count * steps * step_pieces), take<float>(in.rows.count), steps};
    const uint32_t threads = std::min(512U, warp_size * blocks_for(in.rows.width, 8 * warp_size));
    channel_->launch_overlapped(narrow_rows, {narrow(in.rows.count), threads}, {in, halves});
    return halves;
  }

  void multiply(const HalfRows& in, const DeviceProduct& product, const Selector& selector, bool selects) {
    // From here on, writing the weights out in F16 should cost less than cuBLAS's faster kernels save.
    constexpr size_t least_for_cublas = 384;
    const DeviceArena::Scope scope(channel_->arena());
    const uint32_t outputs = narrow(product.out.rows.count);
    Grouping grouping{selector, outputs, blocks_for(outputs, Tile::tokens), nullptr, nullptr};
    if (selects) {
      grouping.tile_count = std::min(outputs, outputs / Tile::tokens + selector.count);
      grouping.order = take<uint32_t>(outputs);
      grouping.tiles = take<Tile>(grouping.tile_count);
      channel_->launch_overlapped(group_rows, {1, 1024, narrow(2 * selector.count * sizeof(uint32_t))}, grouping);
    }
    const auto sums_of = [&](const Matrix& matrix) {
      return selects || outputs < least_for_cublas ? by_tiles(in, matrix, grouping) : by_cublas(in, matrix, outputs);
    };
    const Sums sums = sums_of(product.linear.weight), up_sums = product.up ? sums_of(product.up->weight) : Sums{};
    channel_->launch_overlapped(finish_sums, QuadIndex::grid(product.out.rows),
                                {sums, up_sums, in.factors, selector, Epilogue::of(product)});
  }

  /// Calls `use(Block{})` with the matrix's format.
  template <class Use>
  static void with_format(const Matrix& matrix, const Use& use) {
    if (reading_of(matrix) == Reading::decoded) return use(Decoded{});
    boost::mp11::mp_with_index<boost::mp11::mp_size<Blocks>>(
        matrix.format.index(), [&](auto i) { use(boost::mp11::mp_at<Blocks, decltype(i)>{}); });
  }

  Sums by_tiles(const HalfRows& in, const Matrix& matrix, const Grouping& grouping) {
    const uint32_t blocks = narrow(size_t{grouping.tile_count} * blocks_for(matrix.rows, TiledProduct::rows));
    const uint32_t splits = TiledProduct::splits_for(*channel_, blocks, in.steps);
    const TiledProduct task{Weights::of(matrix),
                            in,
                            Sums::make(*channel_, matrix.rows, grouping.outputs, splits),
                            grouping.selector,
                            grouping.order,
                            grouping.tiles};
    const Grid grid = TiledProduct::grid(blocks, splits);
    with_format(matrix, [&]<class Block>(Block) { channel_->launch_overlapped(multiply_tiles<Block>, grid, task); });
    return task.sums;
  }

  Sums by_cublas(const HalfRows& in, const Matrix& matrix, uint32_t outputs) {
    const Sums sums = Sums::make(*channel_, matrix.rows, outputs, 1);
    const DeviceArena::Scope scope(channel_->arena());
    const size_t row_pieces = size_t{in.steps} * step_pieces;
    const size_t slice_rows =
        round_up(std::min(matrix.rows, ceil_div(widened_slice_bytes, row_pieces * sizeof(uint4))), 32);
    auto* widened = take<uint4>(slice_rows * row_pieces);
    const Gpu::Scope current(channel_->gpu());
    for (size_t first = 0; first < matrix.rows; first += slice_rows) {
      const size_t rows = std::min(slice_rows, matrix.rows - first);
      const Grid grid{dim3(blocks_for(in.steps, Widening::warps), blocks_for(rows, 32)), Widening::warps * warp_size};
      with_format(matrix, [&]<class Block>(Block) {
        channel_->launch_overlapped(widen_weights<Block>, grid,
                                    {Weights::of(matrix), widened, narrow(first), in.steps});
      });
      const float one = 1, zero = 0;
      const int depth = static_cast<int>(in.steps * step_columns);
      check_cublas(cublasGemmEx(cublas(channel_->stream()), CUBLAS_OP_T, CUBLAS_OP_N, static_cast<int>(rows),
                                static_cast<int>(outputs), depth, &one, widened, CUDA_R_16F, depth, in.pieces,
                                CUDA_R_16F, depth, &zero, sums.data + first, CUDA_R_32F, static_cast<int>(sums.stride),
                                CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    }
    return sums;
  }

  /// Made on first use: it is slow to start, and many engines never need it.
  cublasHandle_t cublas(cudaStream_t stream) {
    if (!cublas_) {
      cublasHandle_t handle = nullptr;
      check_cublas(cublasCreate(&handle));
      Owned<cublasHandle_t, cublasDestroy_v2> owner(handle);
      check_cublas(cublasSetStream(handle, stream));
      cublas_ = std::move(owner);
    }
    return cublas_.get();
  }

  static void check_cublas(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw Error(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::out_of_memory : ErrorCode::device_failure,
                "cuBLAS failed: {}", cublasGetStatusString(status));
  }

  Channel* channel_;
  Owned<cublasHandle_t, cublasDestroy_v2> cublas_;
};

}  // namespace tfx::detail::gpu
