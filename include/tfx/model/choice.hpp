#pragma once

// Policies that differ from layer to layer, or from file to file. A choice may stand anywhere in a composition; each
// layer settles its choices once, at load, and then runs a type that has none.

#include <boost/mp11/algorithm.hpp>

#include "tfx/policy/composition.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx {

/// A test of the file, or of the layer being loaded. A policy may be its own condition.
template <class C>
concept Condition = requires(const Loader& loader) {
  { C::matches(loader) } -> std::convertible_to<bool>;
};

/// The first alternative whose condition holds. The last is the fallback, and needs none.
template <class... Alternatives>
struct OneOf {};

/// An alternative: `Policy`, under the condition `C`.
template <class C, class Policy>
struct When {
  static bool matches(const Loader& loader) { return C::matches(loader); }
};

/// An option that applies only where `C` holds.
template <class C, class Option>
using If = OneOf<When<C, Option>, None>;

/// A condition that holds where the file has this tensor.
template <Name tensor>
struct HasTensor {
  static bool matches(const Loader& loader) { return loader.has(tensor); }
};

/// A condition that holds where this key is true. The file must have it.
template <Name key>
struct KeyIsTrue {
  static bool matches(const Loader& loader) { return loader.get<bool>(key); }
};

/// A condition that holds in these layers.
template <size_t... layers>
struct InLayers {
  static bool matches(const Loader& loader) { return ((loader.layer() == layers) || ...); }
};

/// A condition that holds in the layers that the key marks. Without it, it holds in all but the last of each `period`.
template <Name key, size_t period>
struct InPattern {
  static bool matches(const Loader& loader) { return loader.in_pattern(key, period); }
};

/// A condition that holds in as many of the last layers as the key says, and in none if the key is absent.
template <Name key>
struct InLastLayers {
  static bool matches(const Loader& loader) {
    return loader.layer() && loader.layer_count() - *loader.layer() <= loader.get<size_t>(key, 0);
  }
};

namespace detail {

namespace mp = boost::mp11;

/// `T` with `To` wherever it has `From`. Conditions are left alone, and an alternative keeps the one it had.
template <class T, class From, class To>
struct Substitution : std::type_identity<T> {};

template <class T, class From, class To>
using Substitute =
    typename std::conditional_t<std::same_as<T, From>, std::type_identity<To>, Substitution<T, From, To>>::type;

template <template <class...> class Template, class... Args, class From, class To>
struct Substitution<Template<Args...>, From, To> : std::type_identity<Template<Substitute<Args, From, To>...>> {};

template <template <Name, class...> class Template, Name name, class... Args, class From, class To>
struct Substitution<Template<name, Args...>, From, To>
    : std::type_identity<Template<name, Substitute<Args, From, To>...>> {};

template <class C, class Policy, class From, class To>
struct Substitution<When<C, Policy>, From, To> : std::type_identity<When<C, Substitute<Policy, From, To>>> {};

template <class... Alternatives, class From, class To>
struct Substitution<OneOf<Alternatives...>, From, To>
    : std::type_identity<OneOf<std::conditional_t<std::same_as<Alternatives, From>, When<From, To>,
                                                  Substitute<Alternatives, From, To>>...>> {};

/// The outermost choices in `T`, as a list.
template <class T>
struct ChoicesIn : std::type_identity<mp::mp_list<>> {};
template <template <class...> class Template, class... Args>
struct ChoicesIn<Template<Args...>>
    : std::type_identity<mp::mp_append<mp::mp_list<>, typename ChoicesIn<Args>::type...>> {};
template <template <Name, class...> class Template, Name name, class... Args>
struct ChoicesIn<Template<name, Args...>> : ChoicesIn<mp::mp_list<Args...>> {};
template <class... Alternatives>
struct ChoicesIn<OneOf<Alternatives...>> : std::type_identity<mp::mp_list<OneOf<Alternatives...>>> {};

template <class Alternative>
struct PolicyOf : std::type_identity<Alternative> {};
template <class C, class Policy>
struct PolicyOf<When<C, Policy>> : std::type_identity<Policy> {};

/// A function that picks among `count` alternatives in place of their conditions, so that a test can visit them all.
using ChoiceOverride = std::function<size_t(size_t layer, size_t count)>;

template <class... Alternatives>
size_t first_match(OneOf<Alternatives...> /*choice*/, const Loader& loader) {
  constexpr size_t last = sizeof...(Alternatives) - 1;
  size_t chosen = last;
  mp::mp_for_each<mp::mp_iota_c<last>>([&](auto i) {
    if (chosen == last && mp::mp_at_c<OneOf<Alternatives...>, i>::matches(loader)) chosen = i;
  });
  return chosen;
}

/// Returns `use(std::type_identity<T'>)`, where `T'` is `T` with every choice settled.
template <class T, class Use>
auto settle(const Loader& loader, const ChoiceOverride& override, const Use& use) {
  using Choices = typename ChoicesIn<T>::type;
  if constexpr (mp::mp_empty<Choices>::value) {
    return use(std::type_identity<T>{});
  } else {
    using Open = mp::mp_front<Choices>;
    constexpr size_t count = mp::mp_size<Open>::value;
    const size_t chosen = override ? override(loader.layer().value_or(0), count) : first_match(Open{}, loader);
    return mp::mp_with_index<count>(chosen, [&](auto i) {
      return settle<Substitute<T, Open, typename PolicyOf<mp::mp_at_c<Open, i>>::type>>(loader, override, use);
    });
  }
}

}  // namespace detail
}  // namespace tfx
