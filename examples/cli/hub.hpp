#pragma once

#include <filesystem>
#include <string>

namespace cli {

/// The path of a model. `hf:OWNER/REPO[@REVISION][:FILE or QUANT]` is downloaded into the cache unless it is already
/// there; any other name is itself a path.
std::filesystem::path locate(const std::string& name);

}  // namespace cli
