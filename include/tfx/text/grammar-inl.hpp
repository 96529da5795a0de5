#pragma once

#include "tfx/text/call_notations.hpp"
#include "tfx/text/calls/call_grammar.hpp"
#include "tfx/text/grammar.hpp"
#include "tfx/text/grammar/grammar_guide.hpp"

namespace tfx {
namespace detail::grammar {

/// What `Grammar::for_tool_call` was asked for. It is compiled again once the reply's format is known.
struct ForcedCall {
  std::vector<Tool> strict, lenient;
  std::string or_schema;

  Program compile(const CallNotation& notation, std::string_view before_answer = {}) const {
    Rules rules;
    CallGrammar calls(rules, notation);
    std::vector<Sequence> options;
    options.reserve(strict.size());
    for (const Tool& tool : strict) options.push_back({calls.blanks(), calls.whole(tool, false)});
    if (!or_schema.empty()) {
      const Symbol answer = naming("the JSON schema", [&] { return compile_schema(rules, or_schema); });
      options.push_back({rules.literal(before_answer), answer});
    }
    for (const Tool& tool : lenient) options.push_back({calls.blanks(), calls.whole(tool, true)});
    const Symbol root = rules.choice(std::move(options));
    return {rules, root};
  }
};

/// The guide of a forced call, which changes to the model's own notation when it learns that.
class ForcedCallGuide final : public Guide {
 public:
  ForcedCallGuide(std::shared_ptr<const ForcedCall> wanted, const Program& usual, const Tokenizer& tokenizer)
      : wanted_(std::move(wanted)), tokenizer_(tokenizer), guide_(std::in_place, usual, tokenizer) {}

  bool adopt(const ReplyFormat& format) override {
    const CallNotation& own = format.calls.at(0);
    if (own != notation::hermes() || !format.answer.empty())
      guide_.emplace(wanted_->compile(own, format.answer), tokenizer_);
    guide_->allow_markers([&](std::string_view spelling) {
      return mentions(own, spelling) || (!spelling.empty() && format.answer.find(spelling) != std::string::npos);
    });
    return true;
  }

  TokenMask allowed() override { return guide_->allowed(); }
  void accept(Token token) override { guide_->accept(token); }

 private:
  std::shared_ptr<const ForcedCall> wanted_;
  Tokenizer tokenizer_;
  std::optional<GrammarGuide> guide_;
};

}  // namespace detail::grammar

TFX_INLINE Grammar Grammar::from_gbnf(std::string_view source) {
  using namespace detail::grammar;
  return detail::naming("the grammar", [&] {
    Rules rules;
    const Symbol root = Gbnf(rules, source).rule("root");
    return Grammar(std::make_shared<Program>(rules, root));
  });
}

TFX_INLINE Grammar Grammar::from_json_schema(std::string_view schema) {
  using namespace detail::grammar;
  return detail::naming("the JSON schema", [&] {
    Rules rules;
    const Symbol root = compile_schema(rules, schema);
    return Grammar(std::make_shared<Program>(rules, root));
  });
}

TFX_INLINE Grammar Grammar::for_tool_call(std::span<const Tool> tools, std::string_view or_schema) {
  return for_tool_call(tools, {}, or_schema);
}

TFX_INLINE Grammar Grammar::for_tool_call(std::span<const Tool> strict, std::span<const Tool> lenient,
                                          std::string_view or_schema) try {
  using namespace detail::grammar;
  if (strict.empty() && lenient.empty()) throw Error(ErrorCode::invalid_argument, "there is no tool to call");
  auto wanted = std::make_shared<const ForcedCall>(
      ForcedCall{{strict.begin(), strict.end()}, {lenient.begin(), lenient.end()}, std::string(or_schema)});
  Grammar made(std::make_shared<Program>(wanted->compile(notation::hermes())));
  made.forced_call_ = std::move(wanted);
  return made;
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE bool Grammar::matches(std::string_view text) const try {
  detail::grammar::Matcher matcher(*program_);
  auto state = matcher.start();
  for (const char byte : text) {
    matcher.renew(state);
    state = matcher.after(state, static_cast<uint8_t>(byte));
  }
  return matcher.can_end(state);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE std::unique_ptr<Guide> Grammar::operator()(const Tokenizer& tokenizer) const try {
  if (forced_call_) return std::make_unique<detail::grammar::ForcedCallGuide>(forced_call_, *program_, tokenizer);
  return std::make_unique<detail::grammar::GrammarGuide>(*program_, tokenizer);
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
