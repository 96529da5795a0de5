#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <tfx/io/metadata.hpp>

namespace cli {

/// Throws if a model with these keys is of no use to the caller.
using KeyCheck = std::function<void(const tfx::Metadata&)>;

/// The path of a model. `hf:OWNER/REPO[@REVISION][:FILE or QUANT]` is downloaded into the cache unless it is already
/// there; any other name is itself a path. A download ends before the weights if tfx lacks their format, or if
/// `check` throws.
std::filesystem::path locate(const std::string& name, const KeyCheck& check = {});

/// Returns the `hf:` names of the repositories in the cache.
std::vector<std::string> downloaded_models();

}  // namespace cli
