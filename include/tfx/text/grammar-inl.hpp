#pragma once

#include "tfx/text/grammar.hpp"
#include "tfx/text/grammar/json_schema.hpp"
#include "tfx/text/grammar/matcher.hpp"
#include "tfx/text/tokenizer/piece_trie.hpp"

namespace tfx {
namespace detail::grammar {

/// A state's tokens take one walk through the vocabulary, and most text returns to a few states again and again.
class GrammarGuide final : public Guide {
 public:
  GrammarGuide(std::shared_ptr<const Program> program, Tokenizer tokenizer)
      : program_(std::move(program)), tokenizer_(std::move(tokenizer)), matcher_(*program_), state_(matcher_.start()) {}

  TokenMask allowed() override {
    constexpr size_t most_masks = 256;
    if (!matcher_.can_continue(state_)) return {};
    if (matcher_.renew(state_) || masks_.size() >= most_masks) masks_.clear();
    if (!masks_.contains(state_)) masks_[state_] = find_tokens();
    return masks_[state_];
  }

  void accept(Token token) override { state_ = matcher_.after(state_, tokenizer_.piece(token)); }

 private:
  std::vector<uint64_t> find_tokens() {
    const PieceTrie& trie = tokenizer_.trie();
    std::vector<uint64_t> mask(ceil_div(tokenizer_.size(), 64) + 1);  // The spare word takes the nodes without a token.
    const auto allow = [&](Token token) {
      const size_t bit = std::min(static_cast<size_t>(token), 64 * mask.size() - 1);
      mask[bit / 64] |= uint64_t{1} << bit % 64;
    };
    std::array<Matcher::State, PieceTrie::max_depth + 1> path{state_};
    for (size_t i = 0; i < trie.nodes.size();) {
      const PieceTrie::Node& node = trie.nodes[i];
      const Matcher::State next = matcher_.after(path[node.depth], node.byte);
      if (next == Matcher::dead) {
        i = node.after;
        continue;
      }
      path[node.depth + 1U] = next;
      allow(node.token);
      ++i;
    }
    if (matcher_.can_end(state_)) std::ranges::for_each(trie.ends, allow);
    mask.pop_back();
    return mask;
  }

  std::shared_ptr<const Program> program_;
  Tokenizer tokenizer_;
  Matcher matcher_;
  Matcher::State state_;
  std::map<Matcher::State, std::vector<uint64_t>> masks_;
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
    const Symbol root = JsonSchema(rules).compile(schema);
    return Grammar(std::make_shared<Program>(rules, root));
  });
}

TFX_INLINE Grammar Grammar::for_tool_call(std::span<const Tool> tools, std::string_view or_schema) try {
  using namespace detail::grammar;
  if (tools.empty()) throw Error(ErrorCode::invalid_argument, "there is no tool to call");
  Rules rules;
  JsonSchema json(rules);
  std::vector<detail::grammar::Sequence> options;
  for (const Tool& tool : tools) {
    const Symbol arguments = detail::naming(fmt::format("the parameters of the tool '{}'", tool.name),
                                            [&] { return json.compile(tool.parameters, "object"); });
    const std::string name = detail::jinja::json_text(tool.name);
    options.push_back({rules.literal(fmt::format("<tool_call>\n{{\"name\": {}, \"arguments\": ", name)), arguments,
                       rules.literal("}\n</tool_call>")});
  }
  if (!or_schema.empty())
    options.push_back({detail::naming("the JSON schema", [&] { return json.compile(or_schema); })});
  const Symbol root = rules.choice(std::move(options));
  return Grammar(std::make_shared<Program>(rules, root));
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
  return std::make_unique<detail::grammar::GrammarGuide>(program_, tokenizer);
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
