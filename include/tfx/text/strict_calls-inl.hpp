#pragma once

#include <set>

#include "tfx/text/grammar-inl.hpp"
#include "tfx/text/strict_calls.hpp"

namespace tfx {
namespace detail {

/// The checker that holds calls to their tools' schemas.
class StrictCalls final : public CallChecker {
 public:
  StrictCalls(std::span<const Tool> strict, std::span<const Tool> lenient) {
    if (!strict.empty()) Grammar::for_tool_call(strict);  // This refuses now what could not be enforced later.
    for (const Tool& tool : strict) strict_.emplace(tool.name, tool);
    for (const Tool& tool : lenient) lenient_.insert(tool.name);
  }

  /// A constraint does not see all: a name may come after its arguments, and a family may have a parser of its own.
  bool admits(const ToolCall& call) const override {
    const auto found = strict_.find(call.name);
    if (found == strict_.end()) return lenient_.contains(call.name);
    try {
      WorkBudget work(ErrorCode::unsupported, "it");
      grammar::SchemaReader reader(found->second.parameters, work);
      const jinja::Value arguments = jinja::parse_json(call.arguments);
      return arguments.is<jinja::Pairs>() && grammar::SchemaValidator(reader).fits(arguments, reader.root());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory) throw;
      return false;
    }
  }

  std::unique_ptr<TextGuide> guide_after(const CallHead& head, const Tokenizer& tokenizer) const override {
    const auto found = strict_.find(head.name);
    if (found == strict_.end()) return nullptr;
    grammar::Rules rules;
    const grammar::Symbol root = grammar::CallGrammar(rules, *head.notation).after_head(found->second);
    if (!grammar::Program::derivable(rules, true)[root.index]) return nullptr;  // No arguments fit the schema.
    auto guide = std::make_unique<grammar::GrammarGuide>(grammar::Program(rules, root), tokenizer);
    guide->allow_markers([&](std::string_view spelling) { return mentions(*head.notation, spelling); });
    return guide;
  }

 private:
  std::map<std::string, Tool> strict_;
  std::set<std::string> lenient_;
};

}  // namespace detail

TFX_INLINE CallRules strict_calls(std::span<const Tool> strict, std::span<const Tool> lenient) try {
  return std::make_shared<detail::StrictCalls>(strict, lenient);
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
