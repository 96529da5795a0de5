#pragma once

#include <algorithm>
#include <string>

#include "tfx/core/strings.hpp"

namespace tfx::detail {

/// Cuts the type out of the signature of `type_name`, and drops what a reader would not have written.
inline std::string tidy_type_name(std::string_view signature) {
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

template <class T>
std::string type_name() {
  return tidy_type_name(__PRETTY_FUNCTION__);
}

}  // namespace tfx::detail
