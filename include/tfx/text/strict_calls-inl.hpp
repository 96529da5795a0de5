#pragma once

#include "tfx/text/calls/call_grammar.hpp"
#include "tfx/text/strict_calls.hpp"

namespace tfx {
namespace detail {

/// The checker that holds calls to their tools' schemas.
class StrictCalls final : public CallChecker {
 public:
  StrictCalls(std::span<const Tool> strict, std::span<const Tool> lenient) {
    for (const Tool& tool : strict) strict_.emplace(tool.name, Strict{tool, Grammar::for_tool_call({&tool, 1})});
    for (const Tool& tool : lenient) lenient_.insert(tool.name);
  }

  /// A constraint does not see all: a name may come after its arguments, and a bare text may miss its pattern.
  bool admits(const ToolCall& call) const override {
    const auto found = strict_.find(call.name);
    if (found == strict_.end()) return lenient_.contains(call.name);
    return found->second.calls.matches(fmt::format("<tool_call>\n{{\"name\": {}, \"arguments\": {}}}\n</tool_call>",
                                                   jinja::json_text(call.name), call.arguments));
  }

  Constraint constraint_after(const CallHead& head) const override {
    const auto found = strict_.find(head.name);
    return found != strict_.end() ? grammar::CallGrammar(found->second.tool).after(head) : Constraint();
  }

 private:
  struct Strict {
    Tool tool;
    Grammar calls;
  };

  std::map<std::string, Strict> strict_;
  std::set<std::string> lenient_;
};

}  // namespace detail

TFX_INLINE CallRules strict_calls(std::span<const Tool> strict, std::span<const Tool> lenient) try {
  return std::make_shared<detail::StrictCalls>(strict, lenient);
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
