#pragma once

#include <cctype>

#include "tfx/core/strings.hpp"
#include "tfx/model/planner.hpp"

namespace tfx {
namespace detail {

inline std::string_view without_blanks(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

/// Whether a device's name means the accelerator. The result is empty if it is no device's name.
inline std::optional<bool> names_accelerator(std::string_view spelling) {
  std::string name(without_blanks(spelling));
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (name == "CUDA" || name == "CUDA0" || name == "GPU") return true;
  return name == "CPU" ? std::optional(false) : std::nullopt;
}

/// Patterns may have commas and equals signs too, so a rule ends only at a device's name.
inline void parse_rule_line(std::string_view line, std::vector<PlacementRule>& rules) {
  const auto refuse = [](std::string_view rule) {
    throw Error(ErrorCode::invalid_argument, "the placement rule '{:.200}' is not PATTERN=CPU or PATTERN=CUDA", rule);
  };
  for (size_t equals = 0; !(line = without_blanks(line)).empty();) {
    equals = line.find('=', equals + 1);
    if (equals == std::string_view::npos) refuse(line);
    const size_t end = std::min(line.find(',', equals), line.size());
    if (const std::optional<bool> on_device = names_accelerator(line.substr(equals + 1, end - equals - 1))) {
      rules.push_back({std::string(without_blanks(line.substr(0, equals))), *on_device});
      line.remove_prefix(std::min(end + 1, line.size()));
      equals = 0;
    } else if (line[equals - 1] != '?' && line[equals - 1] != '<') {  // Only a lookaround puts '=' in a pattern.
      refuse(line.substr(0, end));
    }
  }
}

TFX_INLINE Placed place(const Inventory& inventory, const Placement& placement) {
  const Planner planner(inventory, placement);
  if (placement.device.is_cpu()) {
    const auto stray = std::ranges::find(placement.rules, true, &PlacementRule::on_device);
    if (stray == placement.rules.end() || placement.fit) return planner.place({});
    throw Error(ErrorCode::invalid_argument, "the placement rule '{}' needs a device, and there is only the CPU",
                stray->pattern);
  }
  const size_t free = placement.device.accelerator()->free_bytes();
  const size_t budget = placement.memory == 0 ? free : std::min(placement.memory, free);
  if (placement.fit) return planner.place(planner.largest_within(budget));

  Placed placed = planner.place(planner.as_asked());
  const Plan::Memory& needed = placed.plan.on_device;
  if (needed.total() <= budget) return placed;
  throw Error(
      ErrorCode::out_of_memory,
      "{} has too little memory: this placement needs {} bytes ({} of weights, {} of state for {} tokens and {} "
      "to work in), and {} are {}",
      placed.plan.device, needed.total(), needed.weights, needed.state, placed.plan.tokens, needed.working, budget,
      budget == free ? "free" : "allowed");
}

}  // namespace detail

TFX_INLINE std::vector<PlacementRule> parse_placement_rules(std::string_view text) {
  std::vector<PlacementRule> rules;
  text = detail::without_byte_order_mark(text);
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = detail::without_blanks(text.substr(0, end));
    if (!line.starts_with('#')) detail::parse_rule_line(line, rules);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return rules;
}

}  // namespace tfx
