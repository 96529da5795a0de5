// `convert`.

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"
#include "cli/progress.hpp"

namespace cli {
namespace {

tfx::ConvertReport write_file(const ModelArguments& model, const std::string& output, const std::string& quant,
                              bool force) {
  const std::filesystem::path input = model.path();
  const Interruption interruption;
  ProgressBar bar([](size_t total) { return "converting " + format_bytes(total); });
  return model.families.convert(input, output,
                                {.quant = quant,
                                 .threads = model.options.threads,
                                 .control = {interruption.token(), bar.callback()},
                                 .overrides = model.options.overrides,
                                 .force = force});
}

}  // namespace

void convert(const ModelArguments& model, const std::string& output, const std::string& quant, bool force) {
  const tfx::ConvertReport report = write_file(model, output, quant, force);
  for (const std::string& warning : report.warnings) fmt::print(stderr, "warning: {}\n", warning);
  fmt::print(stderr, "[wrote {} to {}]\n", format_bytes(report.bytes), output);
}

}  // namespace cli
