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
  // A compiler prints a `Name` as `Name<5>{"skip"}`.
  for (size_t open = 0; (open = name.find(">{\"")) != std::string::npos;) {
    const size_t start = name.rfind("Name<", open), close = name.find("\"}", open);
    if (start == std::string::npos || close == std::string::npos) break;
    name.erase(close + 1, 1).erase(start, open + 2 - start);
  }
  return name;
}

}  // namespace tfx::detail
