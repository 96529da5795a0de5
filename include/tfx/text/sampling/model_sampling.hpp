#pragma once

#include "tfx/io/metadata.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx::detail {

/// The sampling that a model's `general.sampling` keys recommend. Throws if one is out of range.
inline Sampling sampling_of(const Metadata& metadata) try {
  const auto full_key = [](std::string_view key) { return fmt::format("general.sampling.{}", key); };
  Sampling sampling;
  for (const auto& [key, setting] : {std::pair{"temp", &sampling.temperature},
                                     {"top_p", &sampling.top_p},
                                     {"min_p", &sampling.min_p},
                                     {"penalty_repeat", &sampling.repeat_penalty},
                                     {"penalty_freq", &sampling.frequency_penalty},
                                     {"penalty_present", &sampling.presence_penalty}}) {
    if (const auto value = metadata.find<float>(full_key(key))) *setting = *value;
  }
  for (const auto& [key, setting] :
       {std::pair{"top_k", &sampling.top_k}, {"penalty_last_n", &sampling.penalty_window}}) {
    // A negative count means no limit.
    if (const auto count = metadata.find<int64_t>(full_key(key)))
      *setting = *count < 0 ? SIZE_MAX : static_cast<size_t>(*count);
  }
  const Sampler checked(sampling);
  return sampling;
} catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_argument) throw;
  throw Error(ErrorCode::bad_model, "in generation_config.json or the keys 'general.sampling', {}", error.what());
}

}  // namespace tfx::detail
