#pragma once

// Reads `tiktoken.model`, in which each line has a token's bytes in base64, a space and its id.

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "tfx/core/base64.hpp"
#include "tfx/io/byte_letters.hpp"
#include "tfx/io/parsing/wrong_files.hpp"
#include "tfx/io/token_list.hpp"

namespace tfx::detail {

/// Returns the bytes of each token, by id.
inline std::vector<std::string> read_tiktoken_lines(std::string_view text) {
  constexpr size_t longest_token = 1024;  // Finding a token's merges takes quadratic time.
  reject_non_models(text);
  std::vector<std::string> tokens;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.empty()) continue;
    const size_t space = std::min(line.find(' '), line.size() - 1);
    std::optional<std::string> bytes = from_base64(line.substr(0, space));
    size_t id = 0;
    if (const char* end = line.data() + line.size();
        !bytes || bytes->empty() || std::from_chars(&line[space] + 1, end, id) != std::from_chars_result{end, {}}) {
      throw Error(ErrorCode::bad_file, "line {} is not a token in base64 followed by its id", number);
    }
    if (id != tokens.size()) {
      throw Error(ErrorCode::bad_file, "line {} has the id {} in place of {}", number, id, tokens.size());
    }
    if (bytes->size() > longest_token) {
      throw Error(ErrorCode::bad_file, "the token in line {} has more than {} bytes", number, longest_token);
    }
    tokens.push_back(*std::move(bytes));
  }
  if (tokens.empty()) throw Error(ErrorCode::bad_file, "the file has no tokens");
  return tokens;
}

/// tiktoken joins the two neighbours that make the token with the lowest id. So every cut of a token into two others is
/// a merge, and merges are in the order of the tokens that they make.
inline void read_tiktoken_model(std::string_view text, TokenList& tokens, Metadata& metadata) {
  const std::vector<std::string> all = read_tiktoken_lines(text);
  std::unordered_map<std::string_view, size_t> ids(all.size());
  for (size_t id = 0; id < all.size(); ++id) {
    if (!ids.emplace(all[id], id).second) throw Error(ErrorCode::bad_file, "the token {} repeats an earlier one", id);
    tokens.define(id, spell_bytes(all[id]), TokenType::normal);
  }
  std::vector<std::string> merges;
  for (const std::string_view token : all) {
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const auto left = ids.find(token.substr(0, cut));
      const auto right = left == ids.end() ? left : ids.find(token.substr(cut));
      if (right != ids.end()) merges.push_back(tokens.texts[left->second] + ' ' + tokens.texts[right->second]);
    }
  }
  metadata.set("tokenizer.ggml.model", "gpt2");
  metadata.set("tokenizer.ggml.merges", std::move(merges));
  // The splitting rule is in the folder's Python code, so only that of a known model can be named.
  const auto type = metadata.find<std::string>("config.model_type");
  if (type == "kimi_linear" || type == "kimi_k2") metadata.set("tokenizer.ggml.pre", "kimi-k2");
}

}  // namespace tfx::detail
