#pragma once

#include <tfx/tfx.hpp>

namespace cli {

/// Gives `placement` the device that `--device` names: "cpu", "cuda", "auto", or nothing. With nothing, flags that put
/// weights on a GPU mean "cuda", and otherwise it is "auto".
tfx::Placement with_device(tfx::Placement placement, std::string name);

/// On stderr: the rules that matched nothing, and what fitting left to the CPU.
void report_placement(const tfx::Placement& placement, const tfx::Plan& plan);

/// For `info`: which part is where, and the bytes on each device.
void print_plan(const tfx::Plan& plan);

/// "layers 8-15, 510 MB of weights on the CPU"
std::string describe_rank(const tfx::ModelInfo::Rank& rank);

}  // namespace cli
