#pragma once

// Gathers a Hugging Face folder's tokenizer, special tokens and chat template under the GGUF keys.

#include "tfx/core/paths.hpp"
#include "tfx/io/hugging_face/added_tokens.hpp"
#include "tfx/io/hugging_face/sentencepiece_model.hpp"
#include "tfx/io/hugging_face/tiktoken_model.hpp"
#include "tfx/io/hugging_face/tokenizer_json.hpp"
#include "tfx/io/hugging_face/word_list.hpp"
#include "tfx/io/text_file.hpp"

namespace tfx::detail {

/// A reader of the several files over which a folder spreads its tokenizer.
class HfTokenizerReader {
 public:
  /// `metadata` already holds the folder's `config.json`.
  HfTokenizerReader(std::filesystem::path folder, Metadata& metadata)
      : folder_(std::move(folder)), metadata_(&metadata) {}

  /// A folder without a tokenizer sets nothing, and one with a kind that tfx does not run sets only the reason and the
  /// chat template. Either way, the model runs on token ids. `end_tokens` are those of `generation_config.json`.
  void read(std::span<const int64_t> end_tokens = {}) {
    const Metadata before = *metadata_;
    try {
      read_all(end_tokens);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      *metadata_ = before;
      // The message starts with the path of the folder, which whoever reports it will name again.
      const std::string_view message = error.what();
      const size_t path =
          message.starts_with(folder_.native()) ? message.find_first_not_of('/', folder_.native().size()) : 0;
      metadata_->set(std::string(unsupported_tokenizer_key), std::string(message.substr(path)));
      if_json("tokenizer_config.json", [&](const nlohmann::json& json) { read_templates(json); });
      read_template_files();
    }
  }

 private:
  void read_all(std::span<const int64_t> end_tokens) {
    AddedTokens added(tokens_, setting<size_t>("vocab_size"));
    const bool has_json = if_json("tokenizer.json", [&](const nlohmann::json& json) {
      TokenizerJson(tokens_, *metadata_).read(json);
      added.read_tokenizer_json(json);
    });
    if (!has_json && !read_model_file()) return;
    names_unknown_ = metadata_->contains("tokenizer.ggml.unknown_token_id");

    for (const char* role : {"bos", "eos"}) {
      const auto ids = setting<std::vector<int64_t>>(fmt::format("{}_token_id", role));
      const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
      if (ids && !ids->empty() && !metadata_->contains(key)) metadata_->set(key, ids->front());
    }
    bool has_decoder = false;
    if_json("tokenizer_config.json", [&](const nlohmann::json& json) {
      has_decoder = added.read_decoder(json);
      read_config(json, has_json);
    });
    // The files of older versions count only where the config lists no tokens, and then the map has the last word.
    if (!has_decoder) if_json("added_tokens.json", [&](const nlohmann::json& json) { added.read_ids(json); });
    constexpr const char *config = "tokenizer_config.json", *map = "special_tokens_map.json";
    for (const char* name : {has_decoder ? map : config, has_decoder ? config : map}) {
      if_json(name, [&](const nlohmann::json& json) {
        if (!has_decoder || std::string_view(name) == config) added.read_special_tokens(json);
        read_roles(json);
      });
    }
    set_end_tokens(end_tokens);
    read_template_files();

    added.write_flags(*metadata_);
    if (metadata_->find<std::string>("tokenizer.ggml.model") == "bert") mark_word_starts(tokens_);
    tokens_.pad_to(setting<size_t>("vocab_size").value_or(0));
    tokens_.move_to(*metadata_);
  }

  /// Returns whether the folder has a vocabulary in the form of SentencePiece, of tiktoken or of BERT.
  bool read_model_file() {
    if (const auto path = inside(folder_, "tokenizer.model"); file_exists(path)) {
      naming(path.native(), [&] { read_sentencepiece_model(as_text(Pages::map_file(path)), tokens_, *metadata_); });
    } else if (const auto other = inside(folder_, "tiktoken.model"); file_exists(other)) {
      const std::string text = read_text_file(other);
      naming(other.native(), [&] { read_tiktoken_model(text, tokens_, *metadata_); });
    } else if (const auto list = inside(folder_, "vocab.txt"); file_exists(list)) {
      const std::string text = read_text_file(list);
      const auto read_list = [&](const nlohmann::json& config) {
        naming(list.native(), [&] { read_word_list(text, config, tokens_, *metadata_); });
      };
      if (!if_json("tokenizer_config.json", read_list)) read_list(nullptr);
    } else {
      return false;
    }
    return true;
  }

  /// A model with encoders may state a setting only for its language model.
  template <class T>
  std::optional<T> setting(std::string_view name) const {
    if (auto outer = metadata_->find<T>(fmt::format("config.{}", name))) return outer;
    return metadata_->find<T>(fmt::format("config.text_config.{}", name));
  }

  template <class Use>
  bool if_json(const char* name, const Use& use) {
    if (!file_exists(inside(folder_, name))) return false;
    with_json_file(inside(folder_, name), use);
    return true;
  }

  void read_roles(const nlohmann::json& json) {
    for (const auto& [name, key] : {std::pair{"bos_token", "bos"}, {"eos_token", "eos"}, {"unk_token", "unknown"}}) {
      const nlohmann::json& token = member(json, name);
      // WordPiece and Unigram name the token that they use themselves.
      if (token.is_null() || (key == std::string_view("unknown") && names_unknown_)) continue;
      const auto found =
          std::ranges::find(tokens_.texts, (token.is_object() ? token.at("content") : token).get<std::string>());
      if (found == tokens_.texts.end()) continue;
      metadata_->set(fmt::format("tokenizer.ggml.{}_token_id", key), found - tokens_.texts.begin());
    }
  }

  void read_config(const nlohmann::json& json, bool has_json) {
    if (const nlohmann::json& add = member(json, "add_bos_token"); add == true || (add == false && !has_json)) {
      metadata_->set("tokenizer.ggml.add_bos_token", add.get<bool>());
    }
    if (member(json, "add_eos_token") == true) metadata_->set("tokenizer.ggml.add_eos_token", true);
    read_templates(json);
  }

  void read_templates(const nlohmann::json& json) {
    const nlohmann::json& chat = member(json, "chat_template");
    if (chat.is_string()) metadata_->set("tokenizer.chat_template", chat.get<std::string>());
    if (!chat.is_array()) return;
    for (const nlohmann::json& named : chat) {
      const auto name = named.at("name").get<std::string>();
      metadata_->set(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name,
                     named.at("template").get<std::string>());
    }
  }

  /// Jinja files replace the config's templates. `chat_template.json` is a processor's, so it only stands in for them.
  void read_template_files() {
    const std::string key = "tokenizer.chat_template", tool_key = key + ".tool_use";
    if (const auto path = inside(folder_, "chat_template.jinja"); file_exists(path)) {
      metadata_->set(key, read_text_file(path));
      metadata_->erase(tool_key);
    }
    for (const auto& [name, its_key] : {std::pair{"default", &key}, {"tool_use", &tool_key}}) {
      const auto path = inside(folder_, fmt::format("additional_chat_templates/{}.jinja", name));
      if (file_exists(path)) metadata_->set(*its_key, read_text_file(path));
    }
    if (metadata_->contains(key)) return;
    if_json("chat_template.json", [&](const nlohmann::json& json) { read_templates(json); });
  }

  void set_end_tokens(std::span<const int64_t> further) {
    auto ends = setting<std::vector<int64_t>>("eos_token_id").value_or(std::vector<int64_t>{});
    ends.insert(ends.end(), further.begin(), further.end());
    metadata_->set("tokenizer.tfx.end_token_ids", std::move(ends));
  }

  std::filesystem::path folder_;
  Metadata* metadata_;
  TokenList tokens_;
  bool names_unknown_ = false;
};

}  // namespace tfx::detail
