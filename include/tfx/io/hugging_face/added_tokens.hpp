#pragma once

// The tokens that a Hugging Face folder adds to its vocabulary. Four files may list them.

#include <charconv>
#include <unordered_map>

#include "tfx/io/parsing/json_file.hpp"
#include "tfx/io/token_list.hpp"

namespace tfx::detail {

/// A reader of the added tokens, which merges what the files say into a `TokenList`.
class AddedTokens {
 public:
  /// `rows` counts the model's embeddings.
  AddedTokens(TokenList& tokens, std::optional<size_t> rows) : tokens_(&tokens), rows_(rows.value_or(SIZE_MAX)) {}

  void read_tokenizer_json(const nlohmann::json& json) {
    has_json_ = true;
    for (const nlohmann::json& token : member(json, "added_tokens")) {
      define(integer_of<size_t>(token.at("id"), "a token's id"), token, token.value("special", false));
    }
  }

  /// Returns whether `tokenizer_config.json` has the list.
  bool read_decoder(const nlohmann::json& config) {
    const nlohmann::json& decoder = member(config, "added_tokens_decoder");
    std::map<size_t, const nlohmann::json*> by_id;
    for (const auto& [name, token] : decoder.items()) {
      size_t id = 0;
      if (const char* end = name.data() + name.size();
          std::from_chars(name.data(), end, id) != std::from_chars_result{end, {}}) {
        throw Error(ErrorCode::bad_file, "a token's id cannot be '{}'", name);
      }
      by_id[id] = &token;
    }
    for (const auto& [listed, token] : by_id) {
      if (const auto id = place(content(*token), listed)) define(*id, *token, token->value("special", false));
    }
    return !decoder.is_null();
  }

  /// Reads `added_tokens.json`, which says nothing but ids.
  void read_ids(const nlohmann::json& ids) {
    std::map<size_t, std::string> by_id;
    for (const auto& [text, id] : ids.items()) by_id[integer_of<size_t>(id, "a token's id")] = text;
    for (const auto& [listed, text] : by_id) {
      const auto id = place(text, listed);
      if (!id || flags_.contains(*id) || is_special(*id)) continue;
      define(*id, text, false);
      undecided_.push_back(*id);
    }
  }

  /// Reads the tokens with a role, such as `pad_token`, and the lists of others. transformers adds any that are
  /// missing.
  void read_special_tokens(const nlohmann::json& json) {
    constexpr std::string_view roles[]{"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};
    for (const std::string_view role : roles) add_special(member(json, role));
    for (const auto& [name, token] : json.items()) {
      if (name.ends_with("_token")) add_special(token);
    }
    for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const nlohmann::json& token : member(json, list)) add_special(token);
    }
  }

  void write_flags(Metadata& metadata) const {
    std::vector<int64_t> left, right, single, normalized;
    for (const auto& [id, flags] : flags_) {
      if (flags.strips_left) left.push_back(static_cast<int64_t>(id));
      if (flags.strips_right) right.push_back(static_cast<int64_t>(id));
      if (flags.normalized) normalized.push_back(static_cast<int64_t>(id));
      if (flags.single_word) single.push_back(static_cast<int64_t>(id));
    }
    metadata.set("tokenizer.tfx.strip_left", std::move(left));
    metadata.set("tokenizer.tfx.strip_right", std::move(right));
    if (!single.empty()) metadata.set("tokenizer.tfx.single_word", std::move(single));
    if (!normalized.empty() && metadata.contains(NormalizerSteps::key))
      metadata.set("tokenizer.tfx.normalized", std::move(normalized));
  }

 private:
  struct Flags {
    bool strips_left, strips_right, single_word, normalized;
  };

  /// A token is its text, or an object with that and its flags.
  static std::string content(const nlohmann::json& token) {
    return (token.is_object() ? token.at("content") : token).get<std::string>();
  }

  bool is_special(size_t id) const {
    const auto type = id < tokens_->types.size() ? static_cast<TokenType>(tokens_->types[id]) : TokenType::unused;
    return type == TokenType::control || type == TokenType::unknown;
  }

  void define(size_t id, const nlohmann::json& token, bool special) {
    tokens_->define(id, content(token), special ? TokenType::control : TokenType::user_defined);
    flags_[id] = {member(token, "lstrip") == true, member(token, "rstrip") == true,
                  member(token, "single_word") == true, !special && member(token, "normalized") != false};
  }

  /// Beside `tokenizer.json`, transformers gives a new token the next id, whatever is listed. One that has no
  /// embedding stays text.
  std::optional<size_t> place(const std::string& text, std::optional<size_t> listed) {
    const std::vector<std::string>& texts = tokens_->texts;
    if (listed && (!has_json_ || (*listed < texts.size() && texts[*listed] == text))) return listed;
    for (; indexed_ < texts.size(); ++indexed_) ids_.emplace(std::hash<std::string>()(texts[indexed_]), indexed_);
    for (auto [entry, end] = ids_.equal_range(std::hash<std::string>()(text)); entry != end; ++entry) {
      if (texts[entry->second] == text) return entry->second;
    }
    return texts.size() < rows_ ? std::optional(texts.size()) : std::nullopt;
  }

  void add_special(const nlohmann::json& token) {
    if (!token.is_string() && !token.is_object()) return;
    const std::string text = content(token);
    if (text.size() < 2) return;  // Some configs pad with "!", which must stay in replies.
    const auto id = place(text, std::nullopt);
    if (id && !is_special(*id) && (!flags_.contains(*id) || std::erase(undecided_, *id) > 0)) define(*id, token, true);
  }

  TokenList* tokens_;
  size_t rows_;
  bool has_json_ = false;
  std::map<size_t, Flags> flags_;                // of every added token
  std::vector<size_t> undecided_;                // from `added_tokens.json`: special if a config says so
  std::unordered_multimap<size_t, size_t> ids_;  // by the hash of the text, which spares a copy of the vocabulary
  size_t indexed_ = 0;
};

}  // namespace tfx::detail
