#pragma once

// The light header, for programs that only load a built-in family and generate text with it. It shows no family, policy
// or backend, so against `tfx::compiled` it compiles much faster than <tfx/tfx.hpp>.

#include "tfx/runtime/chat.hpp"
#include "tfx/runtime/load_builtin.hpp"

#ifndef TFX_COMPILED
#include "tfx/runtime/load.hpp"
#endif
