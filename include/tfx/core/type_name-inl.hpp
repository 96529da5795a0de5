#pragma once

#include "tfx/core/strings.hpp"
#include "tfx/core/type_name.hpp"

namespace tfx::detail {

TFX_INLINE std::string tidy_type_name(std::string_view signature) {
  signature.remove_prefix(signature.find("T = ") + 4);
  std::string name(signature.substr(0, std::min(signature.find(';'), signature.size() - 1)));
  for (const auto& [noise, plain] :
       std::initializer_list<std::pair<std::string_view, std::string_view>>{{"tfx::", ""},
                                                                            {"{anonymous}::", ""},
                                                                            {"(anonymous namespace)::", ""},
                                                                            {" >", ">"},
                                                                            {", None", ""},
                                                                            {", op::DeltaRule>", ">"},
                                                                            {"<Modifiers<>>", ""}}) {
    name = replace_all(name, noise, plain);
  }
  return name;
}

}  // namespace tfx::detail
