#pragma once

// Translates the `post_processor` of `tokenizer.json`, which says what tokens stand around a text or a pair of texts.

#include "tfx/io/parsing/json_file.hpp"
#include "tfx/io/token_list.hpp"

namespace tfx::detail {

/// A list of tokens with `first_text` and `second_text` among them, and the type of each.
struct TemplateEntries {
  std::vector<int64_t> tokens, types;
};

/// Sets the keys of a template. Most language models only start with a BOS, which GGUF's own keys can say.
inline void set_template(Metadata& metadata, std::span<const int64_t> single, TemplateEntries pair) {
  const auto text = std::ranges::find(single, first_text);
  if (text == single.end() || std::ranges::count_if(single, [](int64_t entry) { return entry < 0; }) > 1) {
    throw Error(ErrorCode::unsupported, "the tokenizer's post-processor 'TemplateProcessing' must hold the text once");
  }
  const std::vector<int64_t> start(single.begin(), text), end(text + 1, single.end());
  metadata.set("tokenizer.ggml.add_bos_token", !start.empty());
  if (!start.empty()) metadata.set("tokenizer.ggml.bos_token_id", start[0]);
  if (start.size() > 1 || (!start.empty() && !end.empty())) metadata.set("tokenizer.tfx.start_tokens", start);
  if (end.empty()) return;
  metadata.set("tokenizer.ggml.add_eos_token", true);
  metadata.set("tokenizer.tfx.closing_tokens", end);
  metadata.set("tokenizer.tfx.pair_template", std::move(pair.tokens));
  metadata.set("tokenizer.tfx.pair_types", std::move(pair.types));
}

inline void set_bert_template(Metadata& metadata, int64_t start, int64_t separator) {
  set_template(metadata, std::array<int64_t, 3>{start, first_text, separator},
               {{start, first_text, separator, second_text, separator}, {0, 0, 0, 1, 1}});
}

inline TemplateEntries read_template(const nlohmann::json& step, std::string_view name) {
  TemplateEntries entries;
  for (const nlohmann::json& item : member(step, name)) {
    const nlohmann::json& entry = item.contains("Sequence") ? item.at("Sequence") : item.at("SpecialToken");
    const auto id = entry.at("id").get<std::string>();
    if (item.contains("Sequence")) {
      entries.tokens.push_back(id == "A" ? first_text : second_text);
    } else {
      for (const nlohmann::json& token : step.at("special_tokens").at(id).at("ids")) {
        entries.tokens.push_back(integer_of<uint32_t>(token, "the id of a template's token"));
      }
    }
    entries.types.resize(entries.tokens.size(), entry.value("type_id", int64_t{0}));
    if (constexpr size_t most = 1024; entries.tokens.size() > most) {
      throw Error(ErrorCode::bad_file, "the tokenizer's template has over {} tokens", most);
    }
  }
  return entries;
}

inline void read_post_processor(const nlohmann::json& step, Metadata& metadata) {
  const std::string_view type = text_of(step.at("type"));
  const auto id = [&](const char* role) -> int64_t {
    return integer_of<uint32_t>(step.at(role).at(1), "a token's id");
  };
  if (type == "TemplateProcessing") {
    set_template(metadata, read_template(step, "single").tokens, read_template(step, "pair"));
  } else if (type == "BertProcessing") {
    set_bert_template(metadata, id("cls"), id("sep"));
  } else if (type == "RobertaProcessing") {
    set_template(metadata, std::array<int64_t, 3>{id("cls"), first_text, id("sep")},
                 {{id("cls"), first_text, id("sep"), id("sep"), second_text, id("sep")}, {0, 0, 0, 0, 0, 0}});
  } else if (type != "ByteLevel") {
    throw Error(ErrorCode::unsupported, "the tokenizer's post-processor '{}' is not supported", type);
  }
}

}  // namespace tfx::detail
