#include <nlohmann/json.hpp>
#include <tfx/text/grammar.hpp>
#include <tfx/text/grammar/grammar_guide.hpp>
#include <tfx/text/grammar/json_schema.hpp>

#include "support/common.hpp"

using namespace test;
using tfx::Grammar;
using enum tfx::ErrorCode;

namespace {

void check_language(std::string_view gbnf, const std::vector<std::string>& inside,
                    const std::vector<std::string>& outside) {
  const Grammar grammar = Grammar::from_gbnf(gbnf);
  for (const auto* texts : {&inside, &outside}) {
    for (const std::string& text : *texts) {
      CAPTURE(gbnf, text);
      CHECK(grammar.matches(text) == (texts == &inside));
    }
  }
}

std::string times(size_t count, std::string_view text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

}  // namespace

TEST_CASE("GBNF means what it says") {
  check_language(R"(root ::= "a" | "b" "c"? |)", {"a", "b", "bc", ""}, {"c", "ab", "bcc"});
  check_language(R"x(root ::= "(" root* ")")x", {"()", "(()(()))"}, {"(", "())", "()()"});
  check_language(R"(root ::= ("ab"){2,3} [0-9]{2} "x"{1,} "y"{,1})", {"abab12x", "ababab12xxy"},
                 {"ab12x", "abababab12x", "abab1x", "abab12"});
  check_language(R"(root ::= ("a"? "b"*)* "c")", {"c", "abbac"}, {"", "ca"});
  check_language(R"(root ::= [^a-c\]] . "\x41\u00e9\U0001F600\"" [+-])", {"d日Aé😀\"-"},
                 {"]xAé😀\"-",
                  "d\xFF"
                  "Aé😀\"-"});
  check_language("\xEF\xBB\xBF# top\r\n\r\nroot ::=\r\n  a_1 # why\r\n  | \"#\"\r\na_1 ::= \"x\"\r\n \"y\"",
                 {"xy", "#"}, {"x"});
}

TEST_CASE("Readings that are exponentially many are followed together") {
  check_language(R"(root ::= "a" root "b"? | "a" root "c"? | "a")", {times(99, "a") + times(49, "bc")},
                 {times(98, "a") + times(49, "bc")});
  check_language(R"x(root ::= t "+" root | t "*" root | t  t ::= "n" | "(" root ")")x",
                 {times(200, "(") + "n" + times(200, ")*n")}, {times(200, "(") + "n" + times(199, ")")});
  check_language(R"(root ::= t ("+" root)*  t ::= "n" ("*" root)*)", {times(3000, "n*n+") + "n"}, {"n*n+", "n+*n"});
  check_language(R"(root ::= t ("+" root)?  t ::= f ("*" root)?  f ::= "n" ("^" root)?)", {times(1000, "n^n*n+") + "n"},
                 {"n^"});
}

TEST_CASE("An ambiguous expression returns to its states, whose tokens are then known") {
  using namespace tfx::detail::grammar;
  Rules rules;
  const Symbol root = Gbnf(rules, R"(root ::= e "."  e ::= [a-z] ([-+] e)*)").rule("root");
  const Program program(rules, root);
  Matcher matcher(program);
  const Matcher::State state = matcher.after(matcher.start(), "a+b");
  CHECK(state != Matcher::dead);
  CHECK(matcher.after(state, "-c+d") == state);

  // These repetitions cannot be left to the inner rule.
  check_language(R"x(root ::= "n" ("+" root)* | "(" root ")")x", {"n+(n)+n"}, {"(n)+n"});
  check_language(R"(root ::= "n" ("+" root?)*)", {"n++n"}, {"+"});
}

TEST_CASE("A range of characters is exactly their UTF-8") {
  const Grammar grammar = Grammar::from_gbnf(R"(root ::= [\x7E-\u0801\uD7FE-\uE001\uFFC1-\U00011041\U0010FFFE])");
  for (char32_t code = 0; code <= 0x10FFFF; code += code < 0x11100 || code > 0x10FF00 ? 1 : 97) {
    std::string text;
    tfx::detail::append_utf8(text, code);
    const bool inside = (code >= 0x7E && code <= 0x801) || code == 0xD7FE || code == 0xD7FF || code == 0xE000 ||
                        code == 0xE001 || (code >= 0xFFC1 && code <= 0x11041) || code == 0x10FFFE;
    if (grammar.matches(text) != inside) FAIL(static_cast<uint32_t>(code));
  }
  CHECK_FALSE(grammar.matches("\xC1\xBE"));  // an overlong '~'
}

TEST_CASE("A broken grammar is refused with its place") {
  const auto refuses = [](tfx::ErrorCode code, std::string_view words, const std::string& gbnf) {
    check_fails(code, {words}, [&] { Grammar::from_gbnf(gbnf).matches(std::string(99, 'a')); });
  };
  refuses(invalid_argument, "'root' is not defined", "");
  refuses(invalid_argument, "'b' is not defined", "root ::= b");
  refuses(invalid_argument, "line 2, column 9", "root ::= a\na ::= \"x");
  refuses(invalid_argument, "twice", R"(root ::= "a" root ::= "b")");
  refuses(invalid_argument, "at most", R"(root ::= "a"{3,2})");
  refuses(invalid_argument, "tokens", "root ::= <think>");
  refuses(invalid_argument, "no text", R"(root ::= "a" root)");
  refuses(invalid_argument, "deep", "root ::= " + std::string(100'000, '('));
  refuses(unsupported, "'sum' is left-recursive", R"(root ::= sum  sum ::= " "? (sum "+")? "1")");
  refuses(unsupported, "symbols", R"(root ::= "a"{4000000000})");
  refuses(unsupported, "ambiguous", R"(root ::= (a?){1500}  a ::= "a")" + times(1500, R"( | "a")"));
}

TEST_CASE("A schema accepts what jsonschema accepts") {
  for (const auto& entry : nlohmann::json::parse(read_file(data_path("text/schemas.json")))) {
    const auto schema = entry.at("schema").get<std::string>();
    const Grammar grammar = Grammar::from_json_schema(schema);
    for (const std::string_view verdict : {"valid", "invalid"}) {
      for (const std::string& text : entry.at(verdict).get<std::vector<std::string>>()) {
        CAPTURE(schema, text);
        CHECK(grammar.matches(text) == (verdict == "valid"));
      }
    }
  }
}

TEST_CASE("What a schema cannot enforce is refused by name") {
  const auto refuses = [](tfx::ErrorCode code, std::string_view words, std::string_view schema) {
    check_fails(code, {words}, [&] { Grammar::from_json_schema(schema); });
  };
  for (const char* keyword : {"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "uniqueItems"}) {
    refuses(unsupported, fmt::format("'{}' at #/properties/a~1b", keyword),
            fmt::format(R"({{"properties": {{"a/b": {{"{}": {{"type": "null"}}}}}}}})", keyword));
  }
  refuses(unsupported, "'oneOf' at #/items", R"({"items": {"oneOf": [{"type": "integer"}, {"multipleOf": 3}]}})");
  refuses(unsupported, "'minProperties' at #", R"({"type": "object", "minProperties": 2})");
  refuses(unsupported, "'multipleOf' at #", R"({"type": "integer", "multipleOf": 1000003})");
  refuses(unsupported, "const", R"({"const": 18446744073709551615})");
  refuses(invalid_argument, "no text", R"({"enum": [1, 2], "const": 3})");
  refuses(invalid_argument, "no text", R"({"type": "number", "exclusiveMinimum": 1.7976931348623157e308})");
  refuses(invalid_argument, "repetition", R"({"pattern": "a{,2}"})");
  refuses(unsupported, "$ref", R"({"$ref": "other.json"})");
  refuses(unsupported, "deep", R"({"$ref": "#", "type": "object"})");
  refuses(invalid_argument, "pattern", R"x({"pattern": "(?<=a)"})x");
  refuses(invalid_argument, "'pattern' at #/anyOf/1", R"x({"anyOf": [{}, {"pattern": "(a)\\1"}]})x");
  refuses(unsupported, "'pattern' at #", R"({"pattern": "a.{40}$"})");
  refuses(invalid_argument, "nowhere", R"({"$ref": "#/$defs/x"})");
  refuses(invalid_argument, "minItems", R"({"minItems": -1})");
  refuses(invalid_argument, "'text'", R"({"type": "text"})");
  refuses(invalid_argument, "no text", R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})");
  refuses(invalid_argument, "invalid JSON", "{");
}

TEST_CASE("A guide allows exactly the tokens that go on, and a random model then writes valid text") {
  const tfx::Model model = tfx::load(data_path(GENERATE("models/llama.gguf", "models/qwen3.gguf")));
  const tfx::Tokenizer& tokenizer = model.tokenizer();
  const auto guide = Grammar::from_gbnf("root ::= [ a-m]*")(tokenizer);
  const tfx::TokenMask mask = guide->allowed();
  for (size_t t = 0; t < 64 * mask.size(); ++t) {
    const auto token = static_cast<tfx::Token>(t);
    const bool fits = t < tokenizer.size() &&
                      (tokenizer.is_end(token) ||
                       (!tokenizer.piece(token).empty() &&
                        tokenizer.piece(token).find_first_not_of(" abcdefghijklm") == std::string_view::npos));
    CHECK((mask[t / 64] >> t % 64 & 1) == fits);
  }

  const Grammar grammar = Grammar::from_json_schema(R"({"required": ["n", "s"], "properties": {
      "n": {"type": "integer", "minimum": -5, "maximum": 17}, "s": {"type": "string", "minLength": 3, "maxLength": 3}}})");
  for (uint64_t seed = 0; seed < 20; ++seed) {
    tfx::Chat chat(model, {.chat_template = "{{ messages[0].content }}"});
    tfx::Generation answer =
        chat.reply("x", {.sampling = {.seed = seed}, .constraint = grammar, .drafter = tfx::PromptLookup{1}});
    const auto json = nlohmann::json::parse(answer.text());
    CHECK(answer.reason() == tfx::StopReason::end_token);
    CHECK((json.at("n") >= -5 && json.at("n") <= 17));
    CHECK(std::ranges::count(json.at("s").get<std::string>(), false, tfx::detail::is_continuation) == 3);
  }
}

TEST_CASE("Inside a string, the tokens that are allowed by their length are those that trying each one finds") {
  const tfx::Tokenizer tokenizer(tfx::open_checkpoint(shared_data("tokenizers/ggml-vocab-deepseek-llm.gguf")).metadata);
  for (const std::string_view keywords :
       {R"("maxLength": 7)", R"("minLength": 2)", R"("maxLength": 40, "pattern": "^[^\\n]*$")"}) {
    const std::string schema = fmt::format(R"({{"type": "string", {}}})", keywords);
    tfx::detail::grammar::Rules rules;
    const auto root = tfx::detail::grammar::compile_schema(rules, schema);
    tfx::detail::grammar::Matcher matcher({rules, root});
    auto state = matcher.start();
    const auto guide = Grammar::from_json_schema(schema)(tokenizer);
    for (const tfx::Token next : tokenizer.encode("\"a 潮 b.c")) {
      guide->accept(next);
      state = matcher.after(state, tokenizer.piece(next));
      const tfx::TokenMask mask = guide->allowed();
      for (tfx::Token token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
        const bool fits = !tokenizer.is_control(token) && !tokenizer.is_end(token) &&
                          matcher.after(state, tokenizer.piece(token)) != 0;
        if (tfx::detail::allows(mask, token) != fits) FAIL(schema << ' ' << tokenizer.piece(token));
      }
    }
  }
}
