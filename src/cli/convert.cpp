// `convert`.

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"
#include "cli/progress.hpp"

namespace cli {
namespace {

tfx::ConvertReport write_file(const ModelArguments& model, const ConvertArguments& arguments) {
  tfx::ConvertOptions options = arguments.options;
  if (const auto& file = arguments.text_file) {
    if (tfx::is_part_of(arguments.output, *file == "-" ? "/dev/stdin" : *file)) {
      throw tfx::Error(tfx::ErrorCode::invalid_argument, "{} is the calibration text, so it cannot be the output",
                       arguments.output);
    }
    options.calibration = read_text(*file);
  }
  const std::filesystem::path input = model.path();
  const Interruption interruption;
  ProgressBar bar([](size_t total) { return "converting " + format_bytes(total); });
  options.control = {interruption.token(), bar.callback()};
  options.overrides = model.options.overrides;
  options.log = [&](tfx::LogLevel /*level*/, std::string_view line) {
    if (!bar.is_visible()) fmt::print(stderr, "[{}]\n", line);
  };
  return model.families.convert(input, arguments.output, options);
}

}  // namespace

void convert(const ModelArguments& model, const ConvertArguments& arguments) {
  const tfx::ConvertReport report = write_file(model, arguments);
  for (const std::string& warning : report.warnings) fmt::print(stderr, "warning: {}\n", warning);
  fmt::print(stderr, "[wrote {} to {}]\n", format_bytes(report.bytes), arguments.output);
}

}  // namespace cli
