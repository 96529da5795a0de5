#pragma once

#include <fmt/ranges.h>

#include "tfx/io/open.hpp"
#include "tfx/runtime/survey.hpp"
#include "tfx/runtime/workbench/family_trial.hpp"

namespace tfx::detail {

inline std::string text_of(const Metadata::Value& value) {
  constexpr size_t longest = 200;
  const std::string text = std::visit(
      []<class T>(const T& held) {
        if constexpr (std::same_as<T, std::string>) return fmt::format("{:?}", held);
        return fmt::format("{}", held);
      },
      static_cast<const Metadata::Variant&>(value));
  return text.size() <= longest ? text : fmt::format("{:.{}}...", text, longest);
}

/// Returns the checkpoint as it would be if it asked for this family.
inline Checkpoint renamed_for(Checkpoint view, const Variant& variant) {
  Metadata& keys = view.metadata;
  if (keys.contains_prefix("config.")) {
    keys.set("config.model_type", std::string(variant.model_type));
    return view;
  }
  const std::string prefix = keys.find<std::string>("general.architecture").value_or("") + '.';
  Metadata moved;
  for (const auto& [key, value] : keys.entries()) {
    if (key.starts_with(prefix)) moved.set(fmt::format("{}.{}", variant.name, key.substr(prefix.size())), value);
  }
  keys.update(moved);
  keys.set("general.architecture", std::string(variant.name));
  return view;
}

/// Of families that are equally near, one with a similar name is likeliest, and after that the most common one.
inline size_t kinship(const Metadata& keys, const Variant& variant) {
  const auto plain = [](std::string_view text) {
    std::string letters;
    for (const char given : text) {
      const auto c = static_cast<unsigned char>(given);
      if (std::isalnum(c) != 0) letters += static_cast<char>(std::tolower(c));
    }
    return letters;
  };
  const std::string name = plain(variant.name);
  size_t shared = 0;
  for (const char* key : {"config.model_type", "config.architectures", "general.architecture"}) {
    const auto found = keys.entries().find(key);
    if (found == keys.entries().end()) continue;
    const std::string stated = plain(text_of(found->second));
    shared = std::max(shared, static_cast<size_t>(std::ranges::mismatch(stated, name).in1 - stated.begin()));
  }
  return shared >= 3 ? shared : variant.name == "llama" ? 1 : 0;
}

inline const Variant* named_family(const Metadata& keys, std::span<const Variant> variants) try {
  return &find_family(keys, variants);
} catch (const Error&) {
  return nullptr;
}

TFX_INLINE Survey survey_model(const std::filesystem::path& path, const Metadata& overrides,
                               std::span<const Variant> own, std::span<const Variant> others) {
  Checkpoint checkpoint = open_checkpoint(path);
  checkpoint.metadata.update(overrides);
  Survey survey;
  Metadata model_keys;  // Every trial copies these, and needs no vocabulary.
  for (const auto& [key, value] : checkpoint.metadata.entries()) {
    if (key.starts_with("tokenizer.")) continue;
    survey.keys[key] = text_of(value);
    model_keys.set(key, value);
  }
  TensorGroups groups;
  for (const auto& [name, tensor] : checkpoint.tensors) groups.add(group_of(name, &tensor));
  survey.tensors = groups.list();

  if (const Variant* named = named_family(checkpoint.metadata, own)) {
    survey.family = named->name;
    survey.is_named = true;
    FamilyTrial(checkpoint, *named, overrides).report(survey);
    return survey;
  }
  checkpoint.metadata = std::move(model_keys);
  std::optional<std::pair<std::pair<size_t, size_t>, size_t>> best;
  for (const Variant& variant : joined<Variant>({own, others})) {
    const FamilyTrial trial(renamed_for(checkpoint, variant), variant, {});
    const std::pair rank{trial.distance(), SIZE_MAX - kinship(checkpoint.metadata, variant)};
    if (trial.tensors_read() == 0 || (best && *best <= rank)) continue;
    best = rank;
    survey.family = variant.name;
    trial.report(survey);
  }
  return survey;
}

}  // namespace tfx::detail
