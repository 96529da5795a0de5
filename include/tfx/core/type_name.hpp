#pragma once

#include <algorithm>
#include <string>

#include "tfx/core/config.hpp"

namespace tfx::detail {

/// Cuts the type out of the signature of `type_name`, and drops what a reader would not have written.
std::string tidy_type_name(std::string_view signature);

template <class T>
std::string type_name() {
  return tidy_type_name(__PRETTY_FUNCTION__);
}

}  // namespace tfx::detail

#ifndef TFX_COMPILED
#include "tfx/core/type_name-inl.hpp"
#endif
