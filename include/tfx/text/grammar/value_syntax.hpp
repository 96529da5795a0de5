#pragma once

#include "tfx/text/grammar/gbnf.hpp"
#include "tfx/text/grammar/schema_reader.hpp"

namespace tfx::detail::grammar {

/// How a notation of calls departs from JSON in writing values.
struct Dialect {
  std::string raw_quote{};  ///< See `CallNotation::quote`.
  bool python_words = false, single_quotes = false;
};

/// The rules for the punctuation, the strings and the constants of JSON, or of a dialect.
class ValueSyntax {
 public:
  /// How the characters of a string are written.
  enum class Quoting : uint8_t { json, single, raw };

  ValueSyntax(Rules& rules, SchemaReader& reader, Dialect dialect)
      : rules_(&rules), reader_(&reader), dialect_(std::move(dialect)), parts_(rules, gbnf) {}

  /// Returns "gap", "comma", "colon", "integer" or "number".
  Symbol part(std::string_view name) const { return parts_.rule(name); }
  bool has_bare_keys() const { return !dialect_.raw_quote.empty(); }

  /// `inside` is not empty.
  Symbol enclosed(std::string_view brackets, Symbol inside, bool may_be_empty) {
    const Symbol filled = rules_->sequence({part("gap"), inside, part("gap")});
    return rules_->sequence({rules_->literal(brackets.substr(0, 1)), may_be_empty ? rules_->optional({filled}) : filled,
                             rules_->literal(brackets.substr(1))});
  }

  /// Matches a string, with its quotes.
  Symbol string(Language language, Lengths lengths) {
    if (has_bare_keys()) return between(dialect_.raw_quote, raw_text(language, lengths, dialect_.raw_quote));
    const Symbol usual = between("\"", characters(language, lengths, Quoting::json));
    if (!dialect_.single_quotes) return usual;
    return rules_->choice({{usual}, {between("'", characters(language, lengths, Quoting::single))}});
  }

  /// Matches a text without quotes or escapes, in which the marker `end` does not occur.
  Symbol raw_text(Language language, Lengths lengths, std::string_view end) {
    std::string pattern;
    for (const char c : end) pattern += c > 0 && std::ispunct(c) != 0 ? std::string{'\\', c} : std::string{c};
    Languages& languages = reader_->languages;
    return characters(languages.both(language, languages.complement(languages.matching(pattern))), lengths,
                      Quoting::raw);
  }

  /// Matches a name without quotes.
  Symbol bare_name(Language language, Lengths lengths) {
    Languages& languages = reader_->languages;
    return characters(languages.both(language, languages.matching("^[a-zA-Z0-9_$.-]{1,64}$")), lengths, Quoting::raw);
  }

  Symbol key(const std::string& name) { return has_bare_keys() ? rules_->literal(name) : constant(name); }

  Symbol constant(const Value& value) {
    if (const auto* items = value.as<List>()) {
      return joined("[]", *items, [&](const Value& item) { return constant(item); });
    }
    if (const auto* members = value.as<Pairs>()) {
      return joined("{}", *members, [&](const auto& member) {
        return rules_->sequence({key(member.first.text()), part("colon"), constant(member.second)});
      });
    }
    if (const auto* text = value.as<std::string>(); text != nullptr && has_bare_keys()) {
      return between(dialect_.raw_quote, rules_->literal(*text));
    }
    std::vector<Sequence> options{{rules_->literal(jinja::json_text(value))}};
    if (!value.is<std::string>()) {
      if (dialect_.python_words && (value.is<bool>() || value.is_absent()))
        options.push_back({rules_->literal(jinja::to_text(value))});
    } else if (dialect_.single_quotes && value.text().find_first_of("'\\\n") == std::string::npos) {
      options.push_back({rules_->literal('\'' + value.text() + '\'')});
    }
    return rules_->choice(std::move(options));
  }

  /// Whether any text of the language has such a length.
  bool has_texts(Language language, Lengths lengths) { return texts(language, lengths)->can_end_after(0, 0); }

 private:
  static constexpr std::string_view gbnf = R"gbnf(
    gap     ::= (" " | "\n" [ \t]{0,32})?
    comma   ::= "," gap
    colon   ::= ":" " "?
    integer ::= "-"? ("0" | [1-9] [0-9]{0,17})
    number  ::= integer ("." [0-9]{1,17})? ([eE] [-+]? [0-9]{1,2})?
    letter  ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" ([0-9a-cefA-CEF] hex | [dD] [0-7]) hex hex)
    hex     ::= [0-9a-fA-F]
  )gbnf";

  Symbol between(std::string_view quote, Symbol inside) {
    const Symbol mark = rules_->literal(quote);
    return rules_->sequence({mark, inside, mark});
  }

  template <class Items, class Spell>
  Symbol joined(std::string_view brackets, const Items& items, const Spell& spell) {
    Sequence all;
    for (const auto& item : items) {
      if (!all.empty()) all.push_back(part("comma"));
      all.push_back(spell(item));
    }
    return all.empty() ? rules_->literal(brackets) : enclosed(brackets, rules_->sequence(std::move(all)), false);
  }

  const std::shared_ptr<const CountedTexts>& texts(Language language, Lengths lengths) {
    auto& known = texts_[{language, lengths.least, lengths.most}];
    if (!known) {
      known = std::make_shared<const CountedTexts>(reader_->languages.automaton(language), lengths.least, lengths.most,
                                                   reader_->work);
    }
    return known;
  }

  Symbol characters(Language language, Lengths lengths, Quoting quoting) {
    if (lengths.least > lengths.most) return rules_->declare();
    const std::tuple wanted(language, lengths.least, lengths.most, quoting);
    if (const auto known = characters_.find(wanted); known != characters_.end()) return known->second;
    const auto& all = texts(language, lengths);
    Sequence letters;
    for (const CharSet& set : all->automaton().letters) letters.push_back(letter(set, quoting));
    return characters_[wanted] = rules_->counted(all, std::move(letters));
  }

  Symbol letter(const CharSet& set, Quoting quoting) {
    if (quoting == Quoting::json && set == CharSet{{0xD800, 0xDFFF}}.inverse()) return part("letter");
    if (const auto known = letters_.find({set, quoting}); known != letters_.end()) return known->second;
    const char32_t quote = quoting == Quoting::json ? '"' : '\'';
    const CharSet escaped = quoting == Quoting::raw ? CharSet() : CharSet{{0, 0x1F}, {quote, quote}, {'\\', '\\'}};
    std::vector<Sequence> spellings{{rules_->character(set.without(escaped))}};
    for (char32_t code = 0; code <= '\\'; ++code) {
      if (!escaped.contains(code) || !set.contains(code)) continue;
      const std::string quoted = jinja::json_text(std::string(1, static_cast<char>(code)));
      spellings.push_back({rules_->literal(code == '\'' ? "\\'" : quoted.substr(1, quoted.size() - 2))});
    }
    return letters_[{set, quoting}] = rules_->choice(std::move(spellings));
  }

  Rules* rules_;
  SchemaReader* reader_;
  Dialect dialect_;
  Gbnf parts_;
  std::map<std::tuple<Language, size_t, size_t>, std::shared_ptr<const CountedTexts>> texts_;
  std::map<std::tuple<Language, size_t, size_t, Quoting>, Symbol> characters_;
  std::map<std::pair<CharSet, Quoting>, Symbol> letters_;
};

}  // namespace tfx::detail::grammar
