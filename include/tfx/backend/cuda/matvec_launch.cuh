#pragma once

#include "tfx/backend/cuda/channel.cuh"
#include "tfx/backend/cuda/matvec.cuh"

namespace tfx::detail::gpu {

/// How a `matvec` reads a format.
enum class Reading : uint8_t { floats, coded, decoded };

inline Reading reading_of(const Matrix& matrix) {
  if (matrix.format.has_own_layout()) return Reading::decoded;
  return matrix.format.is_quantized() ? Reading::coded : Reading::floats;
}

/// One launch, for products whose formats are all read in one way.
class MatVecLaunch {
 public:
  MatVecLaunch(const Gpu& gpu, const ScaledInput& in, const Selector& selector, bool selects, Reading reading)
      : gpu_(gpu), selects_(selects), reading_(reading) {
    task_.in = in;
    task_.selector = selector;
    form_teams(MatVec::usual_warps);
  }

  /// Whether one input row fits in shared memory.
  bool possible() const { return layout(1, most_panels()).end <= gpu_.shared_bytes; }

  bool full() const { return added_ == jobs_.size(); }

  void add(const DeviceProduct& product) {
    jobs_.at(added_++) = {Weights::of(product.linear.weight), product.up ? Weights::of(product.up->weight) : Weights{},
                          Epilogue::of(product)};
    formats_ |= format_bits(product);
  }

  void launch(Channel& channel) {
    if (added_ == 0) return;
    const std::span jobs(jobs_.data(), std::exchange(added_, 0));
    const size_t outputs = jobs[0].epilogue.out.rows.count;
    uint32_t tokens = selects_ ? 1 : std::min(MatVec::most_tokens, std::bit_ceil(narrow(outputs)));
    while (layout(tokens, most_panels()).end > gpu_.shared_bytes) tokens /= 2;
    const uint32_t groups = blocks_for(outputs, tokens);
    Kernel kernel = kernel_for(tokens);
    if (gpu_.experimental && tokens == 1) {
      with_format_mix(formats_, [&]<class Mix>(Mix) {
        kernel = matvec<1, Mix>;
        form_teams(MatVec::double_buffered_warps);
      });
    }

    // The fewest panels for each block that let all the blocks run at once.
    const auto assign_blocks = [&] {
      uint32_t blocks = 0;
      for (MatVec::Job& job : jobs) {
        job.first_block = blocks;
        blocks += blocks_for(job.first.rows, task_.block_panels * resident_lanes);
      }
      return blocks;
    };
    const uint32_t resident = gpu_.processors * (tokens == 1 ? blocks_per_processor : 1);
    size_t rows = 0;
    for (const MatVec::Job& job : jobs) rows += job.first.rows;
    task_.block_panels = std::min(most_panels(), blocks_for(rows * groups, resident * resident_lanes));
    while (assign_blocks() * groups > resident && task_.block_panels < most_panels()) ++task_.block_panels;
    const uint32_t blocks = assign_blocks();
    std::tie(task_.first, task_.second, task_.third) = std::tuple_cat(std::exchange(jobs_, {}));
    task_.shared = layout(tokens, task_.block_panels);
    const uint32_t threads = task_.teams * task_.team_warps * warp_size;
    channel.launch_overlapped(kernel, {dim3(blocks, groups), threads, task_.shared.end}, task_);
    formats_ = 0;
    form_teams(MatVec::usual_warps);
  }

 private:
  static constexpr uint32_t blocks_per_processor = 1;

  using Kernel = void (*)(MatVec);

  template <class Formats>
  static Kernel kernel_of(uint32_t tokens) {
    return tokens == 1 ? matvec<1, Formats> : tokens == 2 ? matvec<2, Formats> : matvec<4, Formats>;
  }

  Kernel kernel_for(uint32_t tokens) const {
    if (reading_ == Reading::floats) return kernel_of<FloatFormats>(tokens);
    return reading_ == Reading::coded ? kernel_of<CodedFormats>(tokens)
                                      : kernel_of<boost::mp11::mp_list<Decoded>>(tokens);
  }

  void form_teams(uint32_t warps) {
    task_.team_warps = std::min(warps, std::bit_ceil(blocks_for(task_.in.rows.width, MatVec::slice_columns)));
    task_.teams = warps / task_.team_warps;
  }

  /// Bounds the partial sums.
  uint32_t most_panels() const { return 8 * task_.teams; }

  MatVec::Shared layout(size_t tokens, size_t panels) const {
    const bool coded = reading_ == Reading::coded;
    const size_t columns = round_up(task_.in.rows.width, 4);
    const size_t runs = tokens * columns * (coded ? 1 : sizeof(float));
    const size_t partials = runs + (coded ? tokens * columns / run_columns * sizeof(InputRun) : 0);
    const size_t squares = partials + 2 * panels * task_.team_warps * tokens * resident_lanes * sizeof(float);
    return {narrow(runs), narrow(partials), narrow(squares),
            narrow(squares + tokens * MatVec::usual_warps * sizeof(float))};
  }

  Gpu gpu_;
  bool selects_;
  Reading reading_;
  uint64_t formats_ = 0;  // It has a bit for the format of each job.
  MatVec task_{};
  std::array<MatVec::Job, 3> jobs_{};
  size_t added_ = 0;
};

}  // namespace tfx::detail::gpu
