#pragma once

// The arguments that each built-in takes. A call passes through here first, so an argument that would have no effect is
// an error, as it is in Python.

#include <span>

#include "tfx/text/jinja/value.hpp"

namespace tfx::detail::jinja {

/// The parameters of one or more built-ins.
struct Signature {
  std::string_view names;  ///< of the built-ins that have it, between blanks
  size_t required = 0;
  /// These are in order. An empty one has no name, "*" takes any number without names, and "**" also any with names.
  std::array<const char*, 4> parameters{};
};

inline constexpr auto string_signatures = std::to_array<Signature>({
    {" upper lower capitalize title isdigit "},
    {" strip lstrip rstrip ", 0, {""}},
    {" removeprefix removesuffix join ", 1, {""}},
    {" split rsplit ", 0, {"sep", "maxsplit"}},
    {" splitlines ", 0, {"keepends"}},
    {" startswith endswith find rfind count ", 1, {"", "", ""}},
    {" replace ", 2, {"", "", "count"}},
    {" format ", 0, {"**"}},
});

inline constexpr auto mapping_signatures = std::to_array<Signature>({
    {" items keys values "},
    {" get ", 1, {"", ""}},
});

inline constexpr auto test_signatures = std::to_array<Signature>({
    {" defined undefined true false none boolean integer float number string mapping callable iterable sequence odd"
     " even "},
    {" == eq equalto != ne < lt lessthan > gt greaterthan <= le >= ge ", 1, {""}},
    {" divisibleby ", 1, {"num"}},
    {" sameas ", 1, {"other"}},
    {" in ", 1, {"seq"}},
});

inline constexpr auto filter_signatures = std::to_array<Signature>({
    {" string safe upper lower capitalize title escape e abs length count list first last reverse items "},
    {" tojson ", 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {" trim ", 0, {"chars"}},
    {" default d ", 0, {"default_value", "boolean"}},
    {" join ", 0, {"d", "attribute"}},
    {" select reject map ", 0, {"**"}},
    {" selectattr rejectattr ", 1, {"", "**"}},
    {" replace ", 2, {"old", "new", "count"}},
    {" indent ", 0, {"width", "first", "blank"}},
    {" format ", 0, {"*"}},
    {" float ", 0, {"default"}},
    {" int ", 0, {"default", "base"}},
    {" round ", 0, {"precision", "method"}},
    {" sum ", 0, {"attribute", "start"}},
    {" sort ", 0, {"reverse", "case_sensitive", "attribute"}},
    {" dictsort ", 0, {"case_sensitive", "by", "reverse"}},
    {" unique min max ", 0, {"case_sensitive", "attribute"}},
});

inline constexpr auto global_signatures = std::to_array<Signature>({
    {" range ", 1, {"", "", ""}},
    {" namespace dict ", 0, {"**"}},
    {" raise_exception ", 1, {"message"}},
    {" strftime_now ", 1, {"format"}},
});

/// Fails unless each argument has a parameter of its own, and each of the first `required` parameters an argument.
inline void check_arguments(std::string_view callee, std::span<const std::string_view> parameters, size_t required,
                            const Arguments& arguments) {
  const std::string_view last = parameters.empty() ? "" : parameters.back();
  if (!last.starts_with('*') && arguments.positional.size() > parameters.size()) {
    fail("'{}' got too many arguments", callee);
  }
  for (const auto& [key, value] : arguments.named) {
    arguments.work.spend(WorkBudget::step * (parameters.size() + arguments.named.size()));
    const auto index = static_cast<size_t>(std::ranges::find(parameters, key.text()) - parameters.begin());
    if (index == parameters.size() && last != "**") fail("'{}' takes no argument named '{}'", callee, key.text());
    if (index < std::min(arguments.positional.size(), parameters.size()) ||
        find_name(arguments.named, key.text()) != &value) {
      fail("'{}' got the argument '{}' twice", callee, key.text());
    }
  }
  for (size_t i = 0; i < required; ++i) {
    if (!arguments.has(i, parameters[i])) fail("'{}' got too few arguments", callee);
  }
}

/// Whether `name` is among `signatures`. If it is, arguments that do not fit fail.
inline bool admit(std::span<const Signature> signatures, std::string_view name, const Arguments& arguments) {
  if (name.size() > max_name || name.find(' ') != std::string_view::npos) return false;
  arguments.work.spend(4 * WorkBudget::step);  // for the search
  const std::string word = ' ' + std::string(name) + ' ';
  for (const Signature& signature : signatures) {
    if (signature.names.find(word) == std::string_view::npos) continue;
    std::vector<std::string_view> parameters;
    for (const char* parameter : signature.parameters) {
      if (parameter != nullptr) parameters.emplace_back(parameter);
    }
    check_arguments(name, parameters, signature.required, arguments);
    return true;
  }
  return false;
}

}  // namespace tfx::detail::jinja
