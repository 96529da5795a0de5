#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace cli {

/// Throws if writing `output` would replace a model or one of the command's `inputs`. "-" among those is stdin, and an
/// empty name is none.
void check_output(const std::filesystem::path& output, const std::vector<std::string>& inputs);

}  // namespace cli
