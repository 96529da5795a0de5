#pragma once

#include <cctype>
#include <charconv>

#include "tfx/core/strings.hpp"
#include "tfx/model/hot_experts.hpp"
#include "tfx/model/planner.hpp"

namespace tfx {
namespace detail {

inline std::string_view without_blanks(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

/// Returns a rule without a pattern, or nothing if this is no device's name.
inline std::optional<PlacementRule> rule_for_device(std::string_view spelling) {
  std::string name(without_blanks(spelling));
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (name == "CPU" || name == "CUDA" || name == "GPU") return PlacementRule{"", name != "CPU"};
  if (!name.starts_with("CUDA")) return std::nullopt;
  size_t index = 0;
  const auto [end, error] = std::from_chars(&name[4], &name[name.size()], index);
  return error == std::errc{} && *end == 0 ? std::optional(PlacementRule{"", true, index}) : std::nullopt;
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
    if (const std::optional<PlacementRule> rule = rule_for_device(line.substr(equals + 1, end - equals - 1))) {
      rules.emplace_back(*rule).pattern = without_blanks(line.substr(0, equals));
      line.remove_prefix(std::min(end + 1, line.size()));
      equals = 0;
    } else if (line[equals - 1] != '?' && line[equals - 1] != '<') {  // Only a lookaround puts '=' in a pattern.
      refuse(line.substr(0, end));
    }
  }
}

TFX_INLINE std::vector<Device> devices_of(const Placement& placement) {
  std::vector<Device> devices = placement.more_devices;
  if (!placement.device.is_cpu() || !devices.empty()) devices.insert(devices.begin(), placement.device);
  require(devices.size() <= max_devices, "placement", "a model can have at most 16 devices");
  for (const Device& device : devices) {
    require(!device.is_cpu(), "placement", "the CPU cannot be one of several devices");
    require(std::ranges::count(devices, device) == 1, "placement", "a device is listed twice");
    require(!device.accelerator()->is_remote() || (placement.split == Split::rows && device != devices[0]), "placement",
            "a device of another process cannot be the first, and can take part only in a split by rows");
  }
  return devices;
}

inline void check_placement(const Placement& placement, size_t devices) {
  if (devices == 0 && placement.fit) return;
  for (const PlacementRule& rule : placement.rules) {
    if (!rule.on_device || rule.device.value_or(0) < devices) continue;
    if (devices == 0) {
      throw Error(ErrorCode::invalid_argument, "the placement rule '{}' needs a device, and there is only the CPU",
                  rule.pattern);
    }
    throw Error(ErrorCode::invalid_argument, "the placement rule '{}' needs device {}, and the last is {}",
                rule.pattern, rule.device.value_or(0), devices - 1);
  }
  const std::vector<double>& shares = placement.shares;
  if (shares.empty()) return;
  if (shares.size() != devices) {
    throw Error(ErrorCode::invalid_argument, "there are {} shares for {} devices", shares.size(), devices);
  }
  const double total = std::reduce(shares.begin(), shares.end());
  require(std::ranges::min(shares) >= 0 && total > 0 && std::isfinite(total), "placement",
          "the shares must be finite, not negative, and not all 0");
}

TFX_INLINE Placed place(const Inventory& inventory, const Placement& placement) {
  const std::vector<Device> devices = devices_of(placement);
  check_placement(placement, devices.size());
  std::vector<size_t> budgets;
  budgets.reserve(devices.size());
  for (const Device& device : devices) {
    budgets.push_back(
        std::min(device.accelerator()->free_bytes(), placement.memory == 0 ? SIZE_MAX : placement.memory));
  }
  const Planner planner(inventory, placement, devices, budgets);
  if (devices.empty()) return planner.place({});
  Placed placed = planner.place(placement.fit ? planner.largest_within_budgets() : planner.as_asked());
  for (size_t i = 0; i < placed.plan.shares.size(); ++i) {
    const Plan::Memory& needed = placed.plan.shares[i].memory;
    if (needed.total() <= budgets[i]) continue;
    throw Error(
        ErrorCode::out_of_memory,
        "{} has too little memory: this placement needs {} bytes ({} of weights, {} of state for {} tokens and {} "
        "to work in), and {} are {}",
        devices[i].name(), needed.total(), needed.weights, needed.state, placed.plan.tokens, needed.working, budgets[i],
        budgets[i] == placement.memory ? "allowed" : "free");
  }
  add_hot_experts(placed, inventory, placement, budgets);
  return placed;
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
