#pragma once

#include <cstddef>

namespace test {

/// How often this program has called `operator new`.
size_t allocations();

}  // namespace test
