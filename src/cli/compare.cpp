// `compare`.

#include "cli/commands.hpp"
#include "cli/files.hpp"

namespace cli {
namespace {

using Entry = tfx::Comparison::Entry;

/// Leaves out what only orders a recorded value: "layers.3.007/mlp:out" is "mlp:out".
std::string module_of(const Entry& entry) {
  const size_t slash = entry.counterpart.find('/');
  return slash == std::string::npos ? entry.counterpart : entry.counterpart.substr(slash + 1);
}

std::string subject_of(const Entry& entry) {
  if (entry.ordinal) return fmt::format("{}. {}", *entry.ordinal, entry.policy);
  return entry.layer ? "the layer's output" : "the output of " + entry.policy;
}

void print_entries(const tfx::Comparison& comparison) {
  constexpr std::string_view row = "{:>5}  {:>7}  {:<9}{:<32} {}\n";
  fmt::print(row, "layer", "error", "", "reference", "policy");
  for (const Entry& entry : comparison.entries) {
    const bool repeats_head =
        &entry == &comparison.entries.back() && comparison.entries.end()[-2].counterpart == "output";
    if (repeats_head) break;
    const bool is_matched = !entry.counterpart.empty();
    fmt::print(row, entry.layer ? std::to_string(*entry.layer) : "",
               is_matched ? fmt::format("{:.1e}", entry.error) : "-", entry.diverges ? "DIVERGES" : "",
               is_matched ? module_of(entry) : "(nothing like it)", subject_of(entry));
  }
}

std::string describe(const Entry& entry) {
  const std::string place = !entry.layer    ? "outside the layers"
                            : entry.ordinal ? fmt::format("in layer {}, policy {}", *entry.layer, *entry.ordinal)
                                            : fmt::format("in layer {}", *entry.layer);
  const std::string finding =
      entry.counterpart.empty() ? "it is like nothing that the reference computed there"
                                : fmt::format("it is up to {:.1e} from '{}', and beyond {:.0e} at the positions {:.60}",
                                              entry.error, module_of(entry), entry.tolerance,
                                              format_ranges({entry.positions.begin(), entry.positions.end()}));
  return fmt::format("the first divergence is {}: {}; {}", place, entry.policy, finding);
}

}  // namespace

void compare(const ModelArguments& model_arguments, CompareArguments arguments) {
  const tfx::Model model = model_arguments.load();
  arguments.options.session = model_arguments.session(model);
  const tfx::Comparison comparison = tfx::compare(model, arguments.recording, arguments.options);
  if (!arguments.quiet) print_entries(comparison);
  emit("");
  if (comparison.entries.back().counterpart.empty()) {
    fmt::print(stderr, "warning: the head is not checked, as the recording has no output of its shape\n");
  }
  if (const Entry* first = comparison.first_divergence()) throw std::runtime_error(describe(*first));
}

}  // namespace cli
