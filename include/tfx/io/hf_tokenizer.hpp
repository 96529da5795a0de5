#pragma once

// Gathers a Hugging Face folder's tokenizer, special tokens and chat template under the GGUF keys.

#include <charconv>

#include "tfx/core/paths.hpp"
#include "tfx/io/sentencepiece_model.hpp"
#include "tfx/io/tokenizer_json.hpp"

namespace tfx::detail {

class HfTokenizerReader {
 public:
  /// `metadata` already holds the folder's `config.json`.
  HfTokenizerReader(std::filesystem::path folder, Metadata& metadata)
      : folder_(std::move(folder)), metadata_(&metadata) {}

  /// A folder without a tokenizer sets nothing: its model runs on token ids alone.
  void read() {
    const bool has_json = if_json("tokenizer.json", [&](const nlohmann::json& json) {
      TokenizerJson(tokens_, *metadata_).read(json);
      for (const nlohmann::json& added : member(json, "added_tokens")) {
        add_token(integer_of<size_t>(added.at("id"), "a token's id"), added);
      }
    });
    if (!has_json) {
      const auto path = inside(folder_, "tokenizer.model");
      if (!file_exists(path)) return;
      naming(path.native(), [&] { read_sentencepiece_model(as_text(Pages::map_file(path)), tokens_, *metadata_); });
    }

    for (const char* role : {"bos", "eos"}) {
      const auto ids = metadata_->find<std::vector<int64_t>>(fmt::format("config.{}_token_id", role));
      const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
      if (ids && !ids->empty() && !metadata_->contains(key)) metadata_->set(key, ids->front());
    }
    if_json("special_tokens_map.json", [&](const nlohmann::json& json) { read_roles(json); });
    if_json("tokenizer_config.json", [&](const nlohmann::json& json) { read_config(json, has_json); });
    read_end_tokens();
    if (const auto path = inside(folder_, "chat_template.jinja"); file_exists(path)) {
      metadata_->set("tokenizer.chat_template", std::string(as_text(Pages::map_file(path))));
    }

    metadata_->set("tokenizer.tfx.strip_left", std::move(strip_left_));
    metadata_->set("tokenizer.tfx.strip_right", std::move(strip_right_));
    tokens_.pad_to(metadata_->find<size_t>("config.vocab_size").value_or(0));
    tokens_.move_to(*metadata_);
  }

 private:
  template <class Use>
  bool if_json(const char* name, const Use& use) {
    if (!file_exists(inside(folder_, name))) return false;
    with_json_file(inside(folder_, name), use);
    return true;
  }

  void add_token(size_t id, const nlohmann::json& added) {
    tokens_.define(id, added.at("content").get<std::string>(),
                   added.value("special", false) ? TokenType::control : TokenType::user_defined);
    if (added.value("lstrip", false)) strip_left_.push_back(static_cast<int64_t>(id));
    if (added.value("rstrip", false)) strip_right_.push_back(static_cast<int64_t>(id));
  }

  void read_roles(const nlohmann::json& json) {
    for (const auto& [name, key] : {std::pair{"bos_token", "bos"}, {"eos_token", "eos"}, {"unk_token", "unknown"}}) {
      const nlohmann::json& token = member(json, name);
      if (token.is_null()) continue;
      const auto found =
          std::ranges::find(tokens_.texts, (token.is_object() ? token.at("content") : token).get<std::string>());
      if (found == tokens_.texts.end()) continue;
      metadata_->set(fmt::format("tokenizer.ggml.{}_token_id", key), found - tokens_.texts.begin());
    }
  }

  void read_config(const nlohmann::json& json, bool has_json) {
    if (!has_json) {
      for (const auto& [name, added] : member(json, "added_tokens_decoder").items()) {
        size_t id = 0;
        if (const char* end = name.data() + name.size();
            std::from_chars(name.data(), end, id) != std::from_chars_result{end, {}}) {
          throw Error(ErrorCode::bad_file, "a token's id cannot be '{}'", name);
        }
        add_token(id, added);
      }
    }
    read_roles(json);
    if (const nlohmann::json& add = member(json, "add_bos_token"); add == true || (add == false && !has_json)) {
      metadata_->set("tokenizer.ggml.add_bos_token", add.get<bool>());
    }
    const nlohmann::json& chat = member(json, "chat_template");
    if (chat.is_string()) metadata_->set("tokenizer.chat_template", chat.get<std::string>());
    if (!chat.is_array()) return;
    for (const nlohmann::json& named : chat) {
      const auto name = named.at("name").get<std::string>();
      metadata_->set(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name,
                     named.at("template").get<std::string>());
    }
  }

  void read_end_tokens() {
    auto ends = metadata_->find<std::vector<int64_t>>("config.eos_token_id").value_or(std::vector<int64_t>{});
    if_json("generation_config.json", [&](const nlohmann::json& json) {
      for (const nlohmann::json& id : member(json, "eos_token_id")) {
        ends.push_back(integer_of<Token>(id, "'eos_token_id'"));
      }
    });
    metadata_->set("tokenizer.tfx.end_token_ids", std::move(ends));
  }

  std::filesystem::path folder_;
  Metadata* metadata_;
  TokenList tokens_;
  std::vector<int64_t> strip_left_, strip_right_;
};

}  // namespace tfx::detail
