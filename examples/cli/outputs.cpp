#include "cli/outputs.hpp"

#include <tfx/io/open.hpp>

namespace cli {

void check_output(const std::filesystem::path& output, const std::vector<std::string>& inputs) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (!fs::is_regular_file(output, ignored)) return;
  const auto refuse = [&](std::string_view what) {
    throw tfx::Error(tfx::ErrorCode::invalid_argument, "{} is {}, so it cannot be the output", output.string(), what);
  };
  if (tfx::is_model_file(output)) refuse("a model or part of one");
  for (const std::string& input : inputs) {
    if (fs::equivalent(input == "-" ? "/dev/stdin" : input, output, ignored)) refuse("an input of this command");
    // A model's file may have a second name outside its folder.
    for (const fs::path& member : fs::directory_iterator(input, ignored)) {
      if (fs::equivalent(member, output, ignored) && tfx::is_model_file(member)) refuse("part of a model");
    }
  }
}

}  // namespace cli
