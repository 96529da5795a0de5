#pragma once

#include "tfx/policy/profile.hpp"

namespace tfx {

/// Returns events in the JSON of Chrome's Trace Event Format, which ui.perfetto.dev opens. Operations lie inside their
/// policies, and time counts from the earliest.
std::string trace_json(std::span<const Profile::Event> events);

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/workbench/trace-inl.hpp"
#endif
