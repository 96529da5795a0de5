#pragma once

// The CUDA forms of attention with the built-in modifiers. Attention takes long to compile, so each set of them runs as
// all of them, of which the others do nothing.

#include "tfx/backend/cuda/attention.cuh"
#include "tfx/family/gemma_embedding.hpp"
#include "tfx/family/modern_bert.hpp"
#include "tfx/policy/encoder_modifiers.hpp"
#include "tfx/policy/modifiers.hpp"

namespace tfx::detail::gpu {

/// The part of a modifier that is a `Part`, or else one that does nothing.
template <class Part, class M>
Part part_of(const M& modifier) {
  if constexpr (std::derived_from<M, Part>) {
    return modifier;
  } else if constexpr (requires { modifier.rest; }) {
    return std::same_as<decltype(modifier.first), Part> ? part_of<Part>(modifier.first) : part_of<Part>(modifier.rest);
  } else {
    return {};
  }
}

template <class M>
void attend_as_all(const op::Attend<M>& op, cuda::Queue& queue) {
  using All = boost::mp11::mp_push_back<BuiltinModifiers, CentredKeys, RelativeBias>;
  const auto all = [&]<class... Parts>(std::type_identity<Modifiers<Parts...>>) {
    return All(part_of<Parts>(op.modifier)...);
  };
  cuda::attend<All>({op.pass, all(std::type_identity<All>{})}, queue);
}

struct ModifierForms {
  ModifierForms() {
    using namespace boost::mp11;
    using Sets =
        mp_push_back<mp_remove<mp_power_set<mp_rename<BuiltinModifiers, mp_list>>, mp_list<>>, mp_list<RelativeBias>,
                     mp_list<CentredWindow<ModernBertLocal>>, mp_list<CentredWindow<WindowPattern<6>>>>;
    mp_for_each<Sets>([]<class... Set>(mp_list<Set...>) { const cuda::Form form(attend_as_all<Combined<Set...>>); });
  }
};
const ModifierForms modifier_forms;

}  // namespace tfx::detail::gpu
