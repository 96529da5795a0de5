#pragma once

#include <deque>
#include <set>

#include "tfx/text/grammar/regex.hpp"

namespace tfx::detail::grammar {

/// A set of texts, by its number among `Languages`.
enum class Language : uint32_t { nothing, anything, empty_text };

/// An algebra of regular languages, with intersection and complement. Equal terms are stored once, so the derivatives
/// of a term, by one character after another, are the states of its automaton (Brzozowski, 1964).
class Languages {
 public:
  explicit Languages(WorkBudget& work) : work_(&work) {
    for (uint32_t constant = 0; constant < 3; ++constant) number({.kind = Kind::constant, .least = constant});
  }

  /// The texts in which a regular expression finds a match. See `RegexParser` for `widely`.
  Language matching(std::string_view pattern, bool widely = false) {
    work_->spend(pattern.size());
    const auto known = patterns_.find({std::string(pattern), widely});
    if (known != patterns_.end()) return known->second;
    constexpr size_t character_work = 8 * WorkBudget::step, category_work = size_t{1} << 22;
    work_->spend(pattern.size() * character_work +
                 static_cast<size_t>(std::ranges::count(pattern, '{')) *
                     (pattern.find("p{") != std::string_view::npos ? category_work : 0));
    const Regex& regex = regexes_.emplace_back(RegexParser(pattern, widely).search());
    return patterns_[{std::string(pattern), widely}] = opened(followed(regex, Language::anything), true);
  }

  /// The texts that begin with `text`, and go on with one of `rest`.
  Language beginning(std::string_view text, Language rest) {
    std::u32string codes;
    for (; !text.empty(); text.remove_prefix(first_char(text).length)) codes += first_char(text).code;
    for (size_t i = codes.size(); i-- > 0;) {
      rest = number({.kind = Kind::step, .set = &*sets_.insert({{codes[i], codes[i]}}).first, .parts = {rest}});
    }
    return rest;
  }

  Language other_than(const std::set<std::string>& texts) {
    std::vector<Language> all;
    all.reserve(texts.size());
    for (const std::string& text : texts) all.push_back(beginning(text, Language::empty_text));
    return complement(joined(Kind::any, all));
  }

  Language both(Language a, Language b) { return joined(Kind::all, {a, b}); }

  Language complement(Language language) {
    if (language == Language::nothing || language == Language::anything)
      return language == Language::nothing ? Language::anything : Language::nothing;
    return term(language).kind == Kind::complement ? term(language).parts[0]
                                                   : number({.kind = Kind::complement, .parts = {language}});
  }

  bool contains(Language language, std::string_view text) {
    while (!text.empty() && language != Language::nothing && language != Language::anything) {
      const Utf8Char next = first_char(text);
      const auto [known, fresh] = derivatives_.try_emplace({language, next.code});
      work_->spend(WorkBudget::step);
      if (fresh) known->second = derivative(language, next.code);
      language = known->second;
      text.remove_prefix(next.length);
    }
    return has_empty_text(language);
  }

  /// Its letters hold no surrogates, which UTF-8 cannot spell.
  const std::shared_ptr<const Automaton>& automaton(Language language) {
    if (const auto known = automata_.find(language); known != automata_.end()) return known->second;
    constexpr size_t most_states = size_t{1} << 17;
    Automaton made;
    std::vector<Language> states{language};
    std::map<Language, uint32_t> numbers{{language, 0}};
    std::map<CharSet, uint32_t> letters;
    for (size_t i = 0; i < states.size(); ++i) {
      if (i == most_states) throw Error(ErrorCode::unsupported, "it takes more than {} states", most_states);
      made.accepts.push_back(has_empty_text(states[i]));
      made.moves.emplace_back();
      for (const auto& [next, set] : moves(states[i])) {
        const auto [state, is_new_state] = numbers.try_emplace(next, states.size());
        const auto [letter, is_new_letter] = letters.try_emplace(set, letters.size());
        if (is_new_state) states.push_back(next);
        if (is_new_letter) made.letters.push_back(set);
        made.moves.back().push_back({letter->second, state->second});
      }
    }
    return automata_[language] = std::make_shared<const Automaton>(std::move(made));
  }

  bool is_empty(Language language) { return std::ranges::count(automaton(language)->accepts, true) == 0; }

 private:
  enum class Kind : uint8_t {
    constant,
    step,  ///< a character of `set`, and then the one part
    any,
    all,
    complement,
    unopened,  ///< `regex`, from `least` to `most` times, and then the one part. It occurs only behind a step.
  };

  struct Term {
    Kind kind;
    const CharSet* set = nullptr;
    const Regex* regex = nullptr;
    size_t least = 0, most = 0;
    std::vector<Language> parts{};

    auto operator<=>(const Term&) const = default;
  };

  const Term& term(Language language) const { return *terms_[static_cast<uint32_t>(language)]; }

  Language number(Term made) {
    work_->spend((16 + made.parts.size()) * WorkBudget::step);
    const auto [entry, fresh] = numbers_.try_emplace(std::move(made), static_cast<Language>(terms_.size()));
    if (fresh) terms_.push_back(&entry->first);
    return entry->second;
  }

  /// Returns the union or the intersection, in a form that does not depend on the order or the grouping of the parts.
  Language joined(Kind kind, const std::vector<Language>& parts) {
    const Language neutral = kind == Kind::any ? Language::nothing : Language::anything;
    std::vector<Language> flat;
    for (const Language part : parts) {
      if (part == complement(neutral)) return part;
      if (term(part).kind == kind) {
        flat.insert(flat.end(), term(part).parts.begin(), term(part).parts.end());
      } else if (part != neutral) {
        flat.push_back(part);
      }
    }
    work_->spend(flat.size() * WorkBudget::step);
    std::ranges::sort(flat);
    flat.erase(std::ranges::unique(flat).begin(), flat.end());
    return flat.empty() ? neutral : flat.size() == 1 ? flat[0] : number({.kind = kind, .parts = std::move(flat)});
  }

  Language followed(const Regex& regex, size_t least, size_t most, Language rest) {
    return most == 0 ? rest : number({Kind::unopened, nullptr, &regex, least, most, {rest}});
  }
  Language followed(const Regex& regex, Language rest) { return followed(regex, regex.least, regex.most, rest); }

  /// Returns the same language, with no unopened term before the first step.
  Language opened(Language language, bool at_start) {
    const Term& given = term(language);
    if (given.kind != Kind::unopened) return language;
    if (const auto known = opened_.find({language, at_start}); known != opened_.end()) return known->second;
    // A loop that has come round without a character adds nothing. What is found meanwhile lacks the loop's own part.
    if (open_.contains(language)) return ++loops_, Language::nothing;
    constexpr size_t deepest = 2048;
    if (open_.size() >= deepest)
      throw Error(ErrorCode::unsupported, "it has too many parts in a row that may be empty");
    const size_t loops = loops_;
    const std::unique_ptr<Languages, Closer> closer(this, Closer{*open_.insert(language).first});
    const size_t most = given.most == unbounded ? unbounded : given.most - 1;
    const Language rest = followed(*given.regex, given.least - std::min<size_t>(given.least, 1), most, given.parts[0]);
    Language result = opened_once(*given.regex, rest, at_start);
    if (given.least == 0) result = joined(Kind::any, {result, opened(given.parts[0], at_start)});
    if (loops == loops_ || open_.size() == 1) opened_[{language, at_start}] = result;
    return result;
  }

  /// It takes a term out of `open_`, also when an error passes.
  struct Closer {
    Language language;
    void operator()(Languages* owner) const { owner->open_.erase(language); }
  };

  Language opened_once(const Regex& regex, Language rest, bool at_start) {
    switch (regex.kind) {
      case Regex::character: return number({.kind = Kind::step, .set = &regex.set, .parts = {rest}});
      case Regex::sequence:
        for (size_t i = regex.parts.size(); i-- > 0;) rest = followed(regex.parts[i], rest);
        return opened(rest, at_start);
      case Regex::choice: {
        std::vector<Language> options;
        options.reserve(regex.parts.size());
        for (const Regex& part : regex.parts) options.push_back(opened(followed(part, rest), at_start));
        return joined(Kind::any, options);
      }
      case Regex::start: return at_start ? opened(rest, true) : Language::nothing;
      case Regex::end: return has_empty_text(opened(rest, at_start)) ? Language::empty_text : Language::nothing;
      default: {
        const Language ahead = opened(followed(regex.parts[0], Language::anything), at_start);
        return both(regex.kind == Regex::ahead ? ahead : complement(ahead), opened(rest, at_start));
      }
    }
  }

  /// Counts a visit of a term that lies this deep in another.
  void visit(size_t depth) {
    work_->spend(WorkBudget::step);
    if (depth > 4 * max_nesting) throw Error(ErrorCode::unsupported, "it looks ahead in too many ways");
  }

  bool has_empty_text(Language language, size_t depth = 0) {
    visit(depth);
    const Term& given = term(language);
    const auto has_it = [&](Language part) { return has_empty_text(part, depth + 1); };
    if (given.kind == Kind::constant || given.kind == Kind::step) return given.least > 0;
    return given.kind == Kind::any   ? std::ranges::any_of(given.parts, has_it)
           : given.kind == Kind::all ? std::ranges::all_of(given.parts, has_it)
                                     : !has_it(given.parts[0]);
  }

  /// Returns what may follow the character.
  Language derivative(Language language, char32_t code, size_t depth = 0) {
    visit(depth);
    const Term& given = term(language);
    if (given.kind == Kind::constant) return language == Language::anything ? language : Language::nothing;
    if (given.kind == Kind::step) return given.set->contains(code) ? opened(given.parts[0], false) : Language::nothing;
    std::vector<Language> parts;
    parts.reserve(given.parts.size());
    for (const Language part : given.parts) parts.push_back(derivative(part, code, depth + 1));
    return given.kind == Kind::complement ? complement(parts[0]) : joined(given.kind, parts);
  }

  void add_first_sets(Language language, std::set<const CharSet*>& sets, size_t depth = 0) {
    visit(depth);
    const Term& given = term(language);
    if (given.kind == Kind::step) return void(sets.insert(given.set));
    for (const Language part : given.parts) add_first_sets(part, sets, depth + 1);
  }

  /// Returns the derivatives that may not be empty, each with the characters that lead to it.
  std::map<Language, CharSet> moves(Language language) {
    std::set<const CharSet*> sets;
    add_first_sets(language, sets);
    constexpr char32_t surrogates = 0xD800, after_surrogates = 0xE000;
    std::set<char32_t> bounds{0, surrogates, after_surrogates, CharSet::last_code + 1};
    for (const CharSet* set : sets) {
      work_->spend(set->ranges().size() * 4 * WorkBudget::step);
      for (const auto& [first, last] : set->ranges()) bounds.insert({first, last + 1});
    }
    std::map<Language, CharSet> found;
    for (auto bound = bounds.begin(); *bound <= CharSet::last_code; ++bound) {
      if (*bound >= surrogates && *bound < after_surrogates) continue;
      const Language next = derivative(language, *bound);
      if (next != Language::nothing) found[next].add(*bound, *std::next(bound) - 1);
    }
    return found;
  }

  WorkBudget* work_;
  std::deque<Regex> regexes_;
  std::set<CharSet> sets_;
  std::map<Term, Language> numbers_;
  std::vector<const Term*> terms_;
  std::set<Language> open_;  // These are being opened.
  size_t loops_ = 0;

  std::map<std::pair<std::string, bool>, Language> patterns_;
  std::map<std::pair<Language, bool>, Language> opened_;
  std::map<std::pair<Language, char32_t>, Language> derivatives_;
  std::map<Language, std::shared_ptr<const Automaton>> automata_;
};

}  // namespace tfx::detail::grammar
