#pragma once

// The vocabulary of compositions: names, empty slots and options.

#include <algorithm>
#include <string>
#include <type_traits>

#include "tfx/core/config.hpp"
#include "tfx/core/strings.hpp"

namespace tfx {

/// A string as a template argument: `Family<"qwen3", ...>`.
template <size_t size>
struct Name {
  consteval Name(const char (&literal)[size]) { std::copy_n(literal, size, text); }  // NOLINT(modernize-avoid-c-arrays)
  constexpr operator std::string_view() const { return {text, size - 1}; }

  char text[size]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this form as a string
};

/// An option or a slot that is left empty.
struct None {};

/// Whether a policy leaves all rows to `step.ops()`, and reads and writes none itself. Only then can a device run it
/// without a pause. Specialise it for a policy of your own that qualifies; any other gets its rows on the host.
template <class Policy>
inline constexpr bool portable = false;

template <>
inline constexpr bool portable<None> = true;

namespace detail {

/// The argument of the last `Slot<...>` among the options, or `Default`.
template <template <class> class Slot, class Default, class... Options>
struct SlotOf : std::type_identity<Default> {};
template <template <class> class Slot, class Default, class First, class... Rest>
struct SlotOf<Slot, Default, First, Rest...> : SlotOf<Slot, Default, Rest...> {};
template <template <class> class Slot, class Default, class Chosen, class... Rest>
struct SlotOf<Slot, Default, Slot<Chosen>, Rest...> : SlotOf<Slot, Chosen, Rest...> {};

/// Cuts the type out of the signature of `type_name`, and drops what a reader would not have written.
inline std::string tidy_type_name(std::string_view signature) {
  signature.remove_prefix(signature.find("T = ") + 4);
  std::string name(signature.substr(0, std::min(signature.find(';'), signature.size() - 1)));
  for (const auto& [noise, plain] : std::initializer_list<std::pair<std::string_view, std::string_view>>{
           {"tfx::", ""}, {"{anonymous}::", ""}, {"(anonymous namespace)::", ""}, {" >", ">"}, {", None", ""}}) {
    name = replace_all(name, noise, plain);
  }
  return name;
}

template <class T>
std::string type_name() {
  return tidy_type_name(__PRETTY_FUNCTION__);
}

}  // namespace detail
}  // namespace tfx
