#pragma once

// A chat request's `tools` and `tool_choice`.

#include <set>
#include <tfx/text/grammar.hpp>
#include <tfx/text/strict_calls.hpp>

#include "cli/server/json.hpp"

namespace cli {

class ToolOffer {
 public:
  explicit ToolOffer(const Field& body) {
    for (const Field& entry : body["tools"].items()) {
      const Field function = function_of(entry);
      tfx::Tool& tool = listed.emplace_back(tfx::Tool{function["name"].text(), function["description"].text("")});
      if (function["parameters"]) tool.parameters = to_text(function["parameters"].json());
      if (function["strict"].flag()) strict_.insert(tool.name);
    }
    read_choice(body["tool_choice"]);
  }

  std::vector<tfx::Tool> listed;  ///< The model sees these.
  std::vector<tfx::Tool> forced;  ///< One of these has to be called.

  /// The result is empty if any call will do.
  tfx::CallRules rules() const {
    const auto [strict, lenient] = by_strictness(listed);
    return strict.empty() && !narrowed_ ? tfx::CallRules() : tfx::strict_calls(strict, lenient);
  }

  /// Returns the grammar of a call of one of `tools`, or else of JSON that fits `or_schema`.
  tfx::Grammar grammar(std::span<const tfx::Tool> tools, std::string_view or_schema = {}) const {
    const auto [strict, lenient] = by_strictness(tools);
    return tfx::Grammar::for_tool_call(strict, lenient, or_schema);
  }

 private:
  std::array<std::vector<tfx::Tool>, 2> by_strictness(std::span<const tfx::Tool> tools) const {
    std::array<std::vector<tfx::Tool>, 2> parted;
    for (const tfx::Tool& tool : tools) parted[strict_.contains(tool.name) ? 0 : 1].push_back(tool);
    return parted;
  }

  static Field function_of(const Field& entry) {
    entry["type"].require(entry["type"].text("function") == "function", "must be function");
    return entry["function"];
  }

  const tfx::Tool& named_by(const Field& entry) const {
    const Field name = function_of(entry)["name"];
    const auto named = std::ranges::find(listed, name.view(), &tfx::Tool::name);
    name.require(named != listed.end(), "is not among 'tools'");
    return *named;
  }

  void read_choice(const Field& choice) {
    if (!choice || choice.is_text()) {
      const std::string mode = choice.text("auto");
      choice.require(mode == "auto" || mode == "none" || mode == "required",
                     "must be auto, none, required or an object");
      choice.require(mode != "required" || !listed.empty(), "needs 'tools'");
      if (mode == "none") listed.clear();
      if (mode == "required") forced = listed;
    } else if (choice["type"].text("") == "allowed_tools") {
      read_allowed(choice["allowed_tools"]);
    } else {
      forced = {named_by(choice)};
    }
  }

  void read_allowed(const Field& allowed) {
    const std::string mode = allowed["mode"].text();
    allowed["mode"].require(mode == "auto" || mode == "required", "must be auto or required");
    std::set<std::string> names;
    for (const Field& entry : allowed["tools"].items()) names.insert(named_by(entry).name);
    allowed["tools"].require(mode == "auto" || !names.empty(), "needs at least one tool");
    std::erase_if(listed, [&](const tfx::Tool& tool) { return !names.contains(tool.name); });
    if (mode == "required") forced = listed;
    narrowed_ = true;
  }

  std::set<std::string> strict_;
  bool narrowed_ = false;  // The history may show the model tools that it must not call now.
};

}  // namespace cli
