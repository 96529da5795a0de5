// What `info` says of a model that does not load.

#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/files.hpp"

namespace cli {
namespace {

using Groups = std::vector<tfx::Survey::Group>;

/// Keeps what a file says from acting on the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

void print_groups(std::string_view title, const Groups& groups) {
  if (!groups.empty()) fmt::print("\n{}\n", title);
  size_t widest = 0;
  for (const tfx::Survey::Group& group : groups) widest = std::max(widest, group.pattern.size());
  for (const auto& [pattern, layers, count, shape, format, wanted] : groups) {
    std::vector<std::string> facts;
    if (!format.empty()) facts.push_back(fmt::format("{} {}", format, shape));
    if (!wanted.empty()) facts.push_back(fmt::format("wanted as {}", wanted));
    if (!layers.empty()) facts.push_back("# is " + format_ranges(layers));
    if (count > std::max<size_t>(layers.size(), 1)) facts.push_back(fmt::format("{} tensors", count));
    fmt::print("  {:<{}}  {}\n", printable(pattern), widest, fmt::join(facts, "; "));
  }
}

void print_lines(std::string_view title, const std::vector<std::string>& lines) {
  if (!lines.empty()) fmt::print("\n{}\n", title);
  for (const std::string& line : lines) fmt::print("  {}\n", printable(line));
}

}  // namespace

void survey(const ModelArguments& model) {
  const auto take = model.families.survey != nullptr ? model.families.survey : tfx::survey<>;
  const tfx::Survey found = take(locate(model.name), model.options.overrides);
  fmt::print("keys\n");
  for (const auto& [key, value] : found.keys) fmt::print("  {}\n", printable(fmt::format("{} = {}", key, value)));
  print_groups("tensors, as [inputs, outputs], which is PyTorch's shape reversed", found.tensors);

  if (found.family.empty()) return emit("\nnearest family: none, as no mapping knows these names\n");
  size_t tensors = 0;
  for (const tfx::Survey::Group& group : found.tensors) tensors += group.count;
  fmt::print("\n{} family: {}, which reads {} of the {} tensors\n", found.is_named ? "its" : "nearest", found.family,
             found.tensors_read, tensors);
  if (!found.is_named && 2 * found.tensors_read < tensors) return emit("That is too few to start from.\n");
  fmt::print("What follows has the names that its mapping gives.\n");
  print_lines("refused", found.objections);
  print_lines("missing keys", found.missing_keys);
  print_groups("missing tensors", found.missing);
  print_groups("tensors of another shape", found.misshapen);
  print_groups("tensors left over", found.left_over);
  emit("");
}

}  // namespace cli
