#pragma once

// The vocabulary of compositions: names, empty slots and options.

#include <algorithm>
#include <string>
#include <type_traits>

#include "tfx/core/config.hpp"
#include "tfx/core/type_name.hpp"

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

}  // namespace detail
}  // namespace tfx
