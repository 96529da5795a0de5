#pragma once

#include "tfx/core/strings.hpp"
#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/calls/parameter_texts.hpp"
#include "tfx/text/grammar-inl.hpp"

namespace tfx::detail::grammar {

inline constexpr std::string_view call_gbnf = R"gbnf(
  blanks   ::= " "? ("\n"{1,2} " "{0,16})?
  key      ::= "," blanks ("\"arguments\"" | "\"parameters\"") ":" " "?
  brace    ::= ("," blanks "\"id\":" " "? "\"" [a-zA-Z0-9_-]{0,64} "\"")? blanks "}"
  quoted   ::= "'" ([^'\\] | "\\" ['"\\nrt])* "'"
  anything ::= .*
)gbnf";

/// The rest of one tool's call after its head, in the notation that the model has begun.
class CallGrammar {
 public:
  explicit CallGrammar(const Tool& tool)
      : tool_(&tool), schema_(jinja::parse_json(tool.parameters)), json_(rules_), parts_(rules_, call_gbnf) {}

  /// Returns the constraint on what follows the head. It is empty if the notation names each parameter and the schema
  /// does not.
  Constraint after(const CallHead& head) {
    const bool by_keyword = head.notation == CallNotation::python || head.notation == CallNotation::tagged;
    if (by_keyword && properties() == nullptr) return {};
    Sequence all{arguments(head.notation)};
    if (!head.close.empty()) all.insert(all.end(), {blanks(), rules_.literal(head.close)});
    all.push_back(parts_.rule("anything"));  // The call's last token may run on past it.
    const Symbol root = rules_.sequence(std::move(all));
    return [program = std::make_shared<const Program>(rules_, root)](const Tokenizer& tokenizer) {
      return std::make_unique<GrammarGuide>(program, tokenizer);
    };
  }

 private:
  Symbol blanks() const { return parts_.rule("blanks"); }

  const jinja::Pairs* properties() const {
    const jinja::Value* listed = jinja::member_of(schema_, "properties");
    return listed != nullptr ? listed->as<jinja::Pairs>() : nullptr;
  }

  Symbol arguments(CallNotation notation) {
    if (notation == CallNotation::python) {
      const Symbol comma = rules_.sequence({rules_.literal(","), blanks()});
      return rules_.sequence({blanks(), parameters(&CallGrammar::python, comma), blanks(), rules_.literal(")")});
    }
    if (notation == CallNotation::tagged) {
      const Symbol all = parameters(&CallGrammar::tagged, blanks());
      return rules_.sequence({blanks(), all, blanks(), rules_.literal("</function>")});
    }
    const Symbol object = json_.compile(tool_->parameters, "object");
    if (notation == CallNotation::json) return rules_.sequence({blanks(), object});
    const Sequence member{parts_.rule("key"), object};
    const bool needless = Grammar::from_json_schema(tool_->parameters).matches("{}");
    return rules_.sequence({needless ? rules_.optional(member) : rules_.sequence(member), parts_.rule("brace")});
  }

  /// Matches the parameters in the schema's order, as the members of a JSON object come.
  Symbol parameters(Symbol (CallGrammar::*spell)(const std::string&), Symbol separator) {
    const jinja::Value* required = jinja::member_of(schema_, "required");
    const jinja::List* needed = required != nullptr ? required->as<jinja::List>() : nullptr;
    // From the last one back: the rest when it comes first, and when it follows another.
    Symbol first = rules_.literal(""), later = first;
    for (size_t i = properties()->size(); i-- > 0;) {
      const std::string& name = (*properties())[i].first.text();
      const Symbol one = (this->*spell)(name);
      std::vector<Sequence> opening{{one, later}}, following{{separator, one, later}};
      if (needed == nullptr || std::ranges::count(*needed, name, &jinja::Value::text) == 0) {
        opening.push_back({first});
        following.push_back({later});
      }
      first = rules_.choice(std::move(opening));
      later = rules_.choice(std::move(following));
    }
    return first;
  }

  /// The whole schema comes along, because the parameter's may refer to any part of it. Its `$id` would change what
  /// the references mean.
  std::string schema_of(const std::string& name) const {
    jinja::Pairs whole = *schema_.as<jinja::Pairs>();
    std::erase_if(whole, [](const auto& member) { return member.first.text() == "$id"; });
    const std::string step = replace_all(replace_all(name, "~", "~0"), "/", "~1");
    return fmt::format(R"({{"$ref": {}, "$defs": {{"tool": {}}}}})",
                       jinja::json_text("#/$defs/tool/properties/" + replace_all(step, "%", "%25")),
                       replace_all(jinja::json_text(whole), R"("$ref": "#)", R"("$ref": "#/$defs/tool)"));
  }

  /// Matches JSON, and Python's words for its constants.
  std::vector<Sequence> literals(const std::string& name) {
    const std::string schema = schema_of(name);
    const Grammar values = Grammar::from_json_schema(schema);
    std::vector<Sequence> options{{json_.compile(schema)}};
    for (const auto& [json, word] : {std::pair{"true", "True"}, {"false", "False"}, {"null", "None"}}) {
      if (values.matches(json)) options.push_back({rules_.literal(word)});
    }
    return options;
  }

  Symbol python(const std::string& name) {
    const ParameterTexts texts(schema_, name);
    std::vector<Sequence> options = literals(name);
    if (texts.open && !texts.narrowed) options.push_back({parts_.rule("quoted")});
    for (const std::string& text : texts.listed) {
      if (text.find_first_of("'\\") == std::string::npos) options.push_back({rules_.literal('\'' + text + '\'')});
    }
    return rules_.sequence({rules_.literal(name + '='), rules_.choice(std::move(options))});
  }

  Symbol tagged(const std::string& name) {
    constexpr std::string_view close = "</parameter>";
    const ParameterTexts texts(schema_, name);
    const Symbol open = rules_.literal(fmt::format("<parameter={}>", name));
    if (texts.open) return rules_.sequence({open, through(close)});
    std::vector<Sequence> options = literals(name);
    for (const std::string& text : texts.listed) options.push_back({rules_.literal(text)});
    const Symbol line = rules_.optional({rules_.literal("\n")});
    return rules_.sequence({open, line, rules_.choice(std::move(options)), line, rules_.literal(close)});
  }

  /// Matches any text up to the first `tag`, and the tag, whose first character occurs in it only once.
  Symbol through(std::string_view tag) {
    std::vector<Symbol> seen(tag.size());  // the rest, after this much of the tag
    for (Symbol& rest : seen) rest = rules_.declare();
    seen.push_back(rules_.literal(""));
    for (size_t i = 0; i < tag.size(); ++i) {
      CharSet marks;
      for (const char mark : {tag[0], tag[i]}) marks.add(static_cast<uint8_t>(mark), static_cast<uint8_t>(mark));
      std::vector<Sequence> options{{rules_.literal(tag.substr(i, 1)), seen[i + 1]},
                                    {rules_.character(marks.inverse()), seen[0]}};
      if (i > 0) options.push_back({rules_.literal(tag.substr(0, 1)), seen[1]});
      rules_.define(seen[i], std::move(options));
    }
    return seen[0];
  }

  const Tool* tool_;
  jinja::Value schema_;
  Rules rules_;
  JsonSchema json_;
  Gbnf parts_;
};

}  // namespace tfx::detail::grammar
