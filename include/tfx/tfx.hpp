#pragma once

// Everything needed to load and run a model, and to compose one.

#include "tfx/core/machine.hpp"
#include "tfx/io/atomic_file.hpp"
#include "tfx/io/open.hpp"
#include "tfx/runtime/ceilings.hpp"
#include "tfx/runtime/chat.hpp"
#include "tfx/runtime/load.hpp"
