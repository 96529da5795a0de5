#pragma once

// The rules of JSON itself, and of the formats of strings that are known.

#include "tfx/text/grammar/gbnf.hpp"
#include "tfx/text/grammar/matcher.hpp"
#include "tfx/text/jinja/json_value.hpp"

namespace tfx::detail::grammar {

inline constexpr std::string_view json_gbnf = R"gbnf(
  value   ::= "{" gap (string ":" " "? value (comma string ":" " "? value)* gap)? "}"
            | "[" gap (value (comma value)* gap)? "]" | string | number | boolean | null
  gap     ::= (" " | "\n" [ \t]{0,32})?
  comma   ::= "," gap
  null    ::= "null"
  boolean ::= "true" | "false"
  integer ::= "-"? ("0" | [1-9] [0-9]{0,17})
  number  ::= integer ("." [0-9]{1,17})? ([eE] [-+]? [0-9]{1,2})?
  string  ::= "\"" letter* "\""
  letter  ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" ([0-9a-cefA-CEF] hex | [dD] [0-7]) hex hex)
  hex     ::= [0-9a-fA-F]

  format-date      ::= [1-9] [0-9]{3} "-" (("0" [1-9] | "1" [0-2]) "-" ("0" [1-9] | "1" [0-9] | "2" [0-8])
                     | ("0" [13-9] | "1" [0-2]) "-" ("29" | "30") | ("0" [13578] | "1" [02]) "-31")
                     | ([1-9] [0-9] ("0" [48] | fourth) | fourth "00") "-02-29"
  fourth           ::= [2468] [048] | [13579] [26]
  format-time      ::= clock ":" [0-5] [0-9] ("." [0-9]{1,9})? ("Z" | [-+] clock)
  clock            ::= ([01] [0-9] | "2" [0-3]) ":" [0-5] [0-9]
  format-date-time ::= format-date "T" format-time
  format-uuid      ::= hex{8} ("-" hex{4}){3} "-" hex{12}
  format-ipv4      ::= octet ("." octet){3}
  octet            ::= [1-9]? [0-9] | "1" [0-9]{2} | "2" [0-4] [0-9] | "25" [0-5]
  format-hostname  ::= label ("." label){0,5}
  label            ::= [a-zA-Z0-9] ([a-zA-Z0-9-]{0,30} [a-zA-Z0-9])?
  format-email     ::= [a-zA-Z0-9_+-]{1,20} ("." [a-zA-Z0-9_+-]{1,20}){0,2} "@" label "." format-hostname
)gbnf";

inline bool is_known_format(const std::string& name) {
  constexpr std::array names{"date", "time", "date-time", "uuid", "ipv4", "hostname", "email"};
  return std::ranges::find(names, name) != names.end();
}

/// Drops the strings that are not of a known format, unless no value would be left: a format only annotates them.
inline void prefer_format(jinja::List& values, const std::string& format, WorkBudget& work) {
  work.spend(json_gbnf.size() * 16 * WorkBudget::step);
  Rules rules;
  const Symbol root = Gbnf(rules, json_gbnf).rule("format-" + format);
  const Program program(rules, root);
  Matcher matcher(program);
  Matcher::State start = matcher.start();
  const auto misfit = [&](const jinja::Value& value) {
    matcher.renew(start);
    return value.is<std::string>() && !matcher.can_end(matcher.after(start, value.text()));
  };
  if (!std::ranges::all_of(values, misfit)) std::erase_if(values, misfit);
}

}  // namespace tfx::detail::grammar
