// `convert`.

#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"

namespace cli {
namespace {

/// Rewrites one line of a terminal, and says nothing elsewhere.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_) static_cast<void>(std::fputs("\r\033[K", stderr));
  }

  void show(size_t done, size_t total) {
    const size_t percent = done * 100 / total;
    if (!terminal_ || shown_ == percent) return;
    shown_ = percent;
    fmt::print(stderr, "\rconverting: {}% of {}", percent, format_bytes(total));
  }

 private:
  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::optional<size_t> shown_;
};

tfx::ConvertReport write_file(const ModelArguments& model, const std::string& output, const std::string& quant,
                              bool force) {
  const std::filesystem::path input = model.path();
  const Interruption interruption;
  ProgressLine line;
  const auto progress = [&](size_t done, size_t total) { line.show(done, total); };
  return model.families.convert(input, output,
                                {.quant = quant,
                                 .threads = model.options.threads,
                                 .control = {interruption.token(), progress},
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
