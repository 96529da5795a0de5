#pragma once

// What the declarations of all the flags share.

#include <CLI/CLI.hpp>
#include <charconv>

namespace cli {

inline CLI::Range at_least(int64_t least) { return {least, int64_t{UINT32_MAX}, least == 0 ? "COUNT" : "POSITIVE"}; }

/// An option that may be given many times, with one value each. `use` returns whether it understood the value.
inline CLI::Option* add_repeated(CLI::App& command, const char* names, const char* description,
                                 std::function<bool(const std::string&)> use) {
  return command
      .add_option(
          names, [use = std::move(use)](const CLI::results_t& values) { return std::ranges::all_of(values, use); },
          description)
      ->type_name("TEXT")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

template <class Number>
bool read_number(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size();
}

}  // namespace cli
