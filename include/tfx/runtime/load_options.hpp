#pragma once

#include <filesystem>

#include "tfx/core/control.hpp"
#include "tfx/core/format.hpp"
#include "tfx/core/pinning.hpp"
#include "tfx/io/metadata.hpp"
#include "tfx/model/placement.hpp"

namespace tfx {

namespace detail {
struct PipelineLoader;
}

/// Processes that share a model, each with a range of its layers. `mpi::pipeline` makes one.
using Pipeline = std::shared_ptr<const detail::PipelineLoader>;

/// The settings of `load`.
struct LoadOptions {
  /// Quantises the matrices that the file holds in floats. The head keeps at least 6 bits.
  std::optional<Format> quantize{};
  /// The longest sequence; 0 means what the model was trained for. A long one costs nothing until it is used.
  size_t context = 0;
  /// Holds keys and values as Q8_0, in a little over half the memory of F16.
  bool quantized_cache = false;
  /// The threads that load the model; 0 means `default_thread_count()`.
  size_t threads = 0;
  /// A SIMD target such as "AVX2"; empty means the best that the CPU has. "AMX" asks Linux for a permission that
  /// enlarges the signal frames of the whole process. Naming any other target avoids that.
  std::string simd{};
  /// Whether to copy the matrices into the kernels' own layout, which is much faster to run from. By default all are
  /// copied if they fit in the memory that is free, and otherwise some.
  std::optional<bool> repack{};
  Placement placement{};
  /// A stop fails the load with `ErrorCode::cancelled`.
  Control control{};
  Log log{};
  /// Makes the load collective: every rank must take part, and keeps only its own layers.
  Pipeline pipeline{};
  /// Keys that replace the model's own or add to them, by their full GGUF names: `tokenizer.ggml.pre`, for one.
  Metadata overrides{};
  /// Lets the CPU round more in steps of many tokens, where that is faster. Logits then depend on the batch size.
  bool fast_math = false;
  /// Whether to load the file's own prediction layer, with which generations then speculate.
  bool prediction_layer = true;
  /// A draft head such as EAGLE-3, as a GGUF file or a folder, to speculate with in place of that. Its family must be
  /// among those that the load is given.
  std::filesystem::path draft_head{};
  /// Unless it is `none`, every matrix and expert is sliced across the NUMA nodes that `threads` threads cover.
  /// Sessions that start their own threads pin them in this way, so that each slice is computed where its memory is.
  Pinning pinning = Pinning::none;
};

/// The SIMD targets that `LoadOptions::simd` accepts on this machine, best first. Listing them enables none.
std::vector<std::string> simd_targets();

}  // namespace tfx
