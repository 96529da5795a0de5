#pragma once

// Tools whose calls must fit their schemas. `tfx.hpp` leaves this header out, to keep header-only builds short.

#include "tfx/text/calls/call_rules.hpp"

namespace tfx {

/// Makes the rules for `GenerateOptions::calls`. The model may answer in text, call one of the `lenient` tools with any
/// arguments, or call one of the `strict` ones, and is then held to its schema. Any other call stays text.
/// Throws for a strict tool's schema that a `Grammar` cannot enforce.
CallRules strict_calls(std::span<const Tool> strict, std::span<const Tool> lenient = {});

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/strict_calls-inl.hpp"
#endif
