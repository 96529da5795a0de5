#include "cli/outputs.hpp"

#include <tfx/io/open.hpp>

namespace cli {

void check_output(const std::filesystem::path& output, const std::vector<std::string>& inputs) {
  const auto refuse = [&](std::string_view what) {
    throw tfx::Error(tfx::ErrorCode::invalid_argument, "{} is {}, so it cannot be the output", output.string(), what);
  };
  if (tfx::is_model_file(output)) refuse("a model or part of one");
  for (const std::string& input : inputs) {
    if (tfx::is_part_of(output, input == "-" ? "/dev/stdin" : input)) refuse("an input of this command");
  }
}

}  // namespace cli
