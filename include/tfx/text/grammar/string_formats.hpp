#pragma once

// The formats of strings that are known, as regular expressions. Each matches only valid strings, and all usual ones.

#include <fmt/format.h>

#include <map>
#include <string>

namespace tfx::detail::grammar {

/// Returns the pattern of a format. It is empty if the format is unknown.
inline std::string format_pattern(std::string_view name) {
  const std::string hex = "[0-9a-fA-F]", fourth = "([2468][048]|[13579][26])", clock = "([01][0-9]|2[0-3]):[0-5][0-9]";
  const std::string date = fmt::format(
      "([1-9][0-9]{{3}}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
      "|([1-9][0-9](0[48]|{0})|{0}00)-02-29)",
      fourth);
  const std::string time = fmt::format(R"({0}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[-+]{0}))", clock);
  const std::string hours = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)";
  const std::string duration =
      fmt::format("P(([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)({0})?|{0}|[0-9]+W)", hours);

  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", "([1-9]?[0-9]|1[0-9]{2}|2[0-4][0-9]|25[0-5])");
  const std::string group = hex + "{1,4}";
  std::string ipv6 = fmt::format("({0}:){{7}}{0}|::(ffff:)?{1}|({0}:){{7}}:", group, ipv4);
  for (int before = 0; before < 7; ++before) {
    ipv6 += fmt::format("|{1}:({0}(:{0}){{0,{2}}})?", group,
                        before == 0 ? ":" : fmt::format("({}:){{{}}}", group, before), 6 - before);
  }
  // Two hyphens in a row may make a label one that has to be valid Punycode.
  const std::string label = "(?![^.]*--)[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string hostname = fmt::format(R"({0}(\.{0}){{0,5}})", label);
  const std::string email =
      fmt::format(R"({0}+(\.{0}+)*@{1}(\.{1})+)", "[a-zA-Z0-9_%+'-]", "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*");

  const auto characters = [&](std::string_view more) {
    return fmt::format("([a-zA-Z0-9._~!$&'()*+,;={}-]|%{}{{2}})", more, hex);
  };
  const std::string path = characters(":@/") + '*', tail = fmt::format(R"((\?{0}*)?(#{0}*)?)", characters(":@/?"));
  const std::string authority =
      fmt::format("//({}*@)?{}*(:[0-9]{{1,5}})?(/{})?", characters(":"), characters(""), path);
  const std::string uri = fmt::format("[a-zA-Z][a-zA-Z0-9+.-]*:({}|(?!//){}){}", authority, path, tail);
  const std::string reference = fmt::format("{}|({}|(?!//){}*(/{})?){}", uri, authority, characters("@"), path, tail);
  const std::string pointer = "(/([^/~]|~[01])*)*";

  const std::map<std::string_view, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", date + 'T' + time},
      {"duration", duration},
      {"uuid", fmt::format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", hex)},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"hostname", hostname},
      {"idn-hostname", hostname},
      {"email", email},
      {"idn-email", email},
      {"uri", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"json-pointer", pointer},
      {"relative-json-pointer", "(0|[1-9][0-9]*)(#|" + pointer + ')'}};
  const auto found = patterns.find(name);
  return found != patterns.end() ? "^(" + found->second + ")$" : "";
}

}  // namespace tfx::detail::grammar
