#pragma once

// Turns a misuse of a template into one sentence. A static_assert cannot name a type in C++20, but the error for
// calling an unavailable function template prints both its argument and its message:
//
//   error: 'void policy() [with P = MyNorm]' is unavailable: a norm needs `void forward(...) const`
//
// Checking is therefore a search for the first fault, as a type. The caller reports that one and compiles nothing else.

#include <type_traits>

// nvcc does not know the attribute, and names the type in its error for a deleted function.
#ifdef __NVCC__
#define TFX_UNAVAILABLE(sentence, ...) __VA_ARGS__ = delete
#else
/// Makes any use of the declaration fail to compile, with this sentence.
#define TFX_UNAVAILABLE(sentence, ...) __attribute__((unavailable(sentence))) __VA_ARGS__
#endif

/// Declares a kind of fault, which `Kind::policy<P>()` reports.
#define TFX_FAULT(Kind, sentence)                    \
  struct Kind {                                      \
    template <class P>                               \
    TFX_UNAVAILABLE(sentence, static void policy()); \
  }

namespace tfx::detail {

template <class K, class P>
struct Fault {
  using Kind = K;
  using Policy = P;
};

/// A check is a class whose `type` is a `Fault`, or void.
template <bool holds, class Kind, class P>
struct Need : std::conditional<holds, void, Fault<Kind, P>> {};

/// The first fault. Later checks are not instantiated, so they may rely on the earlier ones.
template <class... Checks>
struct All : std::type_identity<void> {};
template <class First, class... Rest>
struct All<First, Rest...> : std::conditional_t<std::is_void_v<typename First::type>, All<Rest...>, First> {};

}  // namespace tfx::detail
