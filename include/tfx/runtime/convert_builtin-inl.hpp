#pragma once

// The part of a conversion that has to see every built-in family.

#include "tfx/family/all.hpp"
#include "tfx/runtime/convert.hpp"

namespace tfx::detail {

template <class Tag>
std::vector<ExportRule> builtin_export_rules() {
  return []<class... Members>(Families<Members...>) {
    return std::vector<ExportRule>{export_rule(Members{})...};
  }(FamiliesOf<Tag>{});
}

#ifdef TFX_COMPILED
template std::vector<ExportRule> builtin_export_rules<Builtin>();
#endif

TFX_INLINE bool alters_builtin(std::string_view name, const ExportRule& rule) {
  return [&]<class... Members>(Families<Members...>) {
    return ((Members::name == name && &type_tag<Members> != rule.type) || ...);
  }(BuiltinFamilies{});
}

}  // namespace tfx::detail
