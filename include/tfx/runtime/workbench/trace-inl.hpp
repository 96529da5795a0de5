#pragma once

#include <nlohmann/json.hpp>

#include "tfx/runtime/trace.hpp"

namespace tfx {

TFX_INLINE std::string trace_json(std::span<const Profile::Event> events) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  std::vector<const Profile::Event*> by_start(events.size());
  std::ranges::transform(events, by_start.begin(), [](const Profile::Event& event) { return &event; });
  std::ranges::sort(by_start, {}, [](const Profile::Event* event) { return std::pair(event->start, -event->time); });

  std::string text = R"({"traceEvents":[
{"ph":"M","name":"thread_name","pid":1,"tid":1,"args":{"name":"tfx"}})";
  for (const Profile::Event* event : by_start) {
    const std::string name = nlohmann::json(event->name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    text += fmt::format(R"(,
{{"ph":"X","name":{},"cat":"{}","pid":1,"tid":1,"ts":{:.3f},"dur":{:.3f},"args":{{"layer":{})",
                        name, event->is_policy ? "policy" : "operation",
                        Microseconds(event->start - by_start[0]->start).count(), Microseconds(event->time).count(),
                        event->layer ? std::to_string(*event->layer) : "null");
    if (!event->is_policy) {
      text += fmt::format(R"(,"bytes":{},"multiply_adds":{})", event->workload.bytes, event->workload.products);
    }
    text += "}}";
  }
  return text + "\n]}\n";
}

}  // namespace tfx
