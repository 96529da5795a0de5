#pragma once

#include <tfx/tfx.hpp>

namespace cli {

struct DeviceArguments {
  /// "cpu", "auto", "cuda", or a list such as "cuda0,cuda1". Without it, flags that put weights on a GPU mean "cuda",
  /// and otherwise it is "auto".
  std::string names{};
  bool takes_all = false;  ///< whether "auto" and "cuda" mean every GPU
  bool experimental = false;
};

/// Returns the GPUs of a list such as "cuda0,cuda1", or nothing if it is not one.
std::optional<std::vector<size_t>> gpu_indices(std::string_view names);

/// Gives `placement` its devices.
tfx::Placement with_devices(tfx::Placement placement, const DeviceArguments& devices);

/// On stderr: the rules that matched nothing, and what fitting left to the CPU.
void report_placement(const tfx::Placement& placement, const tfx::Plan& plan);

/// For `info`: which part is where, and the bytes on each device.
void print_plan(const tfx::Plan& plan);

/// "layers 8-15, 510 MB of weights on the CPU"
std::string describe_rank(const tfx::ModelInfo::Rank& rank);

}  // namespace cli
