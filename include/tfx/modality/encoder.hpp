#pragma once

// `tfx.hpp` includes nothing of this folder, so text-only programs compile none of it.

#include "tfx/core/control.hpp"
#include "tfx/text/media.hpp"

namespace tfx {

/// Something that turns an input, such as an `Image`, into rows for one model. The model itself knows nothing of it.
template <class E, class Input>
concept Encoder = requires(const E& encoder, const Input& input, const Control& control) {
  { encoder.encode(input, control) } -> std::same_as<Media>;
};

}  // namespace tfx
