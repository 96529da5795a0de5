#pragma once

// Says in llama.cpp's keys what a model's tokenizer does. A "tokenizer.tfx." key stays wherever it says
// more than they can, so tfx's own tokens never change.

#include <set>

#include "tfx/text/tokenizer/special_tokens.hpp"
#include "tfx/text/tokenizer/split_rules.hpp"
#include "tfx/text/tokenizer/splitter.hpp"

namespace tfx::detail {

/// Models spell one rule in many ways, so rules are compared by where they cut each pair of these.
inline std::vector<std::vector<size_t>> probe_cuts(const std::vector<std::string>& patterns) {
  constexpr auto probes = std::to_array<std::string_view>(
      {"a",   "word", "Word",    "WORD", "éñ", "e\u0301", "ǅ",   "Жук",  "中文", "かな",   "한글",   "ไทย",
       "عرب", "1",    "1234567", "²",    "٣",  " ",       "   ", "\t",   "\n",   "\r\n\n", "\u00A0", "'s",
       "'LL", "'x",   ".",       "?!",   "/",  "_",       "$+",  "，。", "“",    "🙂"});
  const Splitter splitter(patterns);
  std::vector<std::vector<size_t>> cuts;
  for (const std::string_view first : probes) {
    for (const std::string_view second : probes) {
      std::vector<size_t>& lengths = cuts.emplace_back();
      splitter.split(fmt::format("{0}{1}{0}", first, second),
                     [&](std::string_view word) { lengths.push_back(word.size()); });
    }
  }
  return cuts;
}

/// The named splitting rule that differs least from a model's own.
struct NearestRule {
  std::string_view name;
  size_t differences = SIZE_MAX;
};

inline NearestRule nearest_split_rule(const SplitRule& rule) {
  const auto wanted = probe_cuts(rule.patterns);
  NearestRule best;
  for (const splitting::Entry& entry : splitting::entries) {
    const std::string_view name = entry.names.substr(0, entry.names.find(' '));
    const SplitRule known = rule_of(entry);
    const auto cuts = probe_cuts(known.patterns);
    size_t differences = known.whole_words == rule.whole_words ? 0 : 1;
    for (size_t i = 0; i < cuts.size(); ++i) differences += cuts[i] == wanted[i] ? 0 : 2;
    if (differences < best.differences) best = {name, differences};
    if (differences == 0) break;
  }
  return best;
}

/// A translator of a tokenizer's keys into those that llama.cpp reads.
class TokenizerExport {
 public:
  TokenizerExport(Metadata& metadata, std::vector<std::string>& warnings)
      : metadata_(&metadata), warnings_(&warnings), texts_(list<std::string>("tokenizer.ggml.tokens")) {}

  /// `vocabulary` counts the rows of the embedding table.
  void run(size_t vocabulary) {
    if (texts_.empty()) {
      metadata_->set("tokenizer.ggml.model", "none");
      return warn("the model has no tokenizer, so it runs on token ids only");
    }
    if (texts_.size() != vocabulary) {
      warn(fmt::format("llama.cpp cannot load {} tokens with {} embeddings", texts_.size(), vocabulary));
    }
    if (const auto nfc = metadata_->find<bool>("tokenizer.ggml.normalizer.nfc")) {
      // llama.cpp does not apply it to BPE, and refuses it as the integer that it would be written as.
      if (!metadata_->contains("tokenizer.tfx.nfc")) metadata_->set("tokenizer.tfx.nfc", *nfc);
      metadata_->erase("tokenizer.ggml.normalizer.nfc");
    }
    if (metadata_->contains("tokenizer.tfx.split_patterns")) name_split_rule();
    if (kind() == "llama") {
      metadata_->set("tokenizer.ggml.pre", "default");
      respell_added_spaces();
    }
    name_closing_token();
    name_normalizer();
    if (flag("tokenizer.tfx.nfc")) {
      warn("llama.cpp skips Unicode composition (NFC), so it cuts decomposed text otherwise");
    }
    if (kind() == "bert" || kind() == "t5") return metadata_->set("tokenizer.ggml.pre", "default");
    if (metadata_->contains("tokenizer.tfx.metaspace") && flag("tokenizer.ggml.add_space_prefix")) {
      warn("llama.cpp adds a space after each special token and before a leading space, where this tokenizer may not");
    }
    if (metadata_->contains("tokenizer.tfx.letter_patterns") || metadata_->contains("tokenizer.tfx.single_word") ||
        flag("tokenizer.tfx.split_at_spaces")) {
      warn("llama.cpp lacks a step of this tokenizer, and may cut some text otherwise");
    }
    name_end_tokens();
    check_stripping();
  }

 private:
  template <class T>
  std::vector<T> list(std::string_view key) const {
    return metadata_->find<std::vector<T>>(key).value_or(std::vector<T>{});
  }
  bool flag(std::string_view key) const { return metadata_->find<bool>(key) == true; }
  void warn(std::string message) { warnings_->push_back(std::move(message)); }

  std::string kind() const { return metadata_->find<std::string>("tokenizer.ggml.model").value_or(""); }

  /// llama.cpp has one token at each end of a text, and ends it with its EOS or its separator.
  void name_closing_token() {
    const auto start = list<int64_t>("tokenizer.tfx.start_tokens"),
               closing = list<int64_t>("tokenizer.tfx.closing_tokens");
    if (start.size() > 1 || closing.size() > 1)
      warn("llama.cpp puts at most one token before a text, and one after it");
    if (!start.empty()) metadata_->set("tokenizer.ggml.bos_token_id", start[0]);
    if (closing.empty()) return;
    if (const auto eos = metadata_->find<int64_t>("tokenizer.ggml.eos_token_id"); eos && eos != closing[0]) {
      auto ends = list<int64_t>("tokenizer.tfx.end_token_ids");
      ends.push_back(*eos);
      metadata_->set("tokenizer.tfx.end_token_ids", std::move(ends));
    }
    metadata_->set("tokenizer.ggml.eos_token_id", closing[0]);
    metadata_->set("tokenizer.ggml.seperator_token_id", closing[0]);
    metadata_->set("tokenizer.ggml.add_sep_token",
                   std::ranges::count(list<int64_t>("tokenizer.tfx.pair_template"), closing[0]) > 2);
  }

  /// llama.cpp has BERT's steps for WordPiece, and a character map and the removal of extra spaces for Unigram.
  void name_normalizer() {
    if (flag("sentence.lowercase")) warn("llama.cpp does not lower the case of the text, as this model's settings ask");
    if (!metadata_->contains(NormalizerSteps::key)) return;
    const NormalizerSteps own = NormalizerSteps::read(*metadata_);
    NormalizerSteps known;
    if (kind() == "bert") {
      known.add_bert({.strips_accents = own.has("StripNonspacingMarks"), .lowers = own.has("Lowercase")});
      metadata_->set("tokenizer.ggml.normalizer.strip_accents", known.has("StripNonspacingMarks"));
      metadata_->set("tokenizer.ggml.normalizer.lowercase", known.has("Lowercase"));
    } else if (kind() == "t5" && own.has("Precompiled")) {
      known.names = {"Precompiled"};
    }
    if (own.names != known.names)
      warn("llama.cpp lacks a step of this tokenizer's normalizer, and may cut some text otherwise");
  }

  void name_split_rule() {
    const SplitRule own{list<std::string>("tokenizer.tfx.split_patterns"), flag("tokenizer.tfx.ignore_merges")};
    const NearestRule nearest = nearest_split_rule(own);
    metadata_->set("tokenizer.ggml.pre", std::string(nearest.name));
    if (split_rule(nearest.name).composes) metadata_->set("tokenizer.tfx.nfc", flag("tokenizer.tfx.nfc"));
    metadata_->erase("tokenizer.ggml.scores");
    if (nearest.differences != 0) {
      warn(
          fmt::format("the tokenizer's splitting rule has no name that tfx knows; llama.cpp will use the nearest, "
                      "'{}', and cut some text otherwise",
                      nearest.name));
    }
    if (flag("tokenizer.ggml.add_space_prefix")) return warn("llama.cpp omits this tokenizer's space before the text");
    if (nearest.differences != 0 || split_rule(nearest.name).patterns != own.patterns) return;
    metadata_->erase("tokenizer.tfx.split_patterns");
    metadata_->erase("tokenizer.tfx.ignore_merges");
  }

  /// llama.cpp matches and prints a user-defined token as it is spelt, so ▁ must be a space there.
  void respell_added_spaces() {
    const auto types = list<uint8_t>("tokenizer.ggml.token_type");
    auto respelled = list<int64_t>("tokenizer.tfx.respelled");
    std::set<std::string> taken;
    for (const std::string& text : texts_) {
      if (text.find(' ') != std::string::npos) taken.insert(text);
    }
    for (size_t id = 0; id < std::min(types.size(), texts_.size()); ++id) {
      std::string& text = texts_[id];
      if (TokenType{types[id]} != TokenType::user_defined || has_bars(text) || taken.contains(text)) continue;
      std::string spaced = replace_all(text, "▁", " ");
      if (spaced == text || !taken.insert(spaced).second) continue;
      text = std::move(spaced);
      respelled.push_back(static_cast<int64_t>(id));
    }
    if (respelled.empty()) return;
    metadata_->set("tokenizer.ggml.tokens", texts_);
    metadata_->set("tokenizer.tfx.respelled", std::move(respelled));
  }

  /// llama.cpp stops at some spellings, and at the tokens of three keys.
  void name_end_tokens() {
    const std::set<std::string_view> spellings{"<eos>",         "<end_of_turn>",   "<|end|>",    "<|im_end|>",
                                               "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>"};
    if (!metadata_->contains("tokenizer.ggml.eos_token_id")) {
      warn("the model names no end token, so llama.cpp guesses one");
    }
    const auto is_eos = [&](int64_t id) { return metadata_->find<int64_t>("tokenizer.ggml.eos_token_id") == id; };
    const auto place = [&](const char* key, int64_t id) {
      if (!metadata_->contains(key)) metadata_->set(key, id);
      return metadata_->find<int64_t>(key) == id;
    };
    const auto ends = list<int64_t>("tokenizer.tfx.end_token_ids");
    for (const int64_t id : ends) {
      if (id < 0 || id >= std::ssize(texts_) || is_eos(id)) continue;
      const std::string& text = texts_[static_cast<size_t>(id)];
      if (!spellings.contains(text) && !place("tokenizer.ggml.eot_token_id", id) &&
          !place("tokenizer.ggml.eom_token_id", id)) {
        warn(fmt::format("llama.cpp may not stop at the end token '{}'", text));
      }
    }
    if (std::ranges::all_of(ends, is_eos)) metadata_->erase("tokenizer.tfx.end_token_ids");
  }

  /// In both programs, "phi-3" in a model's name makes its added tokens swallow the whitespace after them.
  void check_stripping() {
    const auto left = list<size_t>("tokenizer.tfx.strip_left"), right = list<size_t>("tokenizer.tfx.strip_right");
    if (!metadata_->contains("tokenizer.tfx.strip_left") && !metadata_->contains("tokenizer.tfx.strip_right")) return;
    const bool by_name = is_named_phi3(*metadata_);
    const bool name_is_right = by_name && std::set(right.begin(), right.end()) == stripped_by_phi3();
    if (by_name && !name_is_right) metadata_->erase("general.name");
    if (!left.empty() || (!right.empty() && !name_is_right)) {
      warn("llama.cpp keeps the whitespace that some added tokens of this tokenizer swallow");
    }
    if (left.empty()) metadata_->erase("tokenizer.tfx.strip_left");
    if (right.empty()) metadata_->erase("tokenizer.tfx.strip_right");
  }

  std::set<size_t> stripped_by_phi3() const {
    const auto types = list<uint8_t>("tokenizer.ggml.token_type");
    std::set<size_t> ids;
    for (size_t id = 0; id < std::min(types.size(), texts_.size()); ++id) {
      const TokenType type{types[id]};
      const bool added = type == TokenType::control || type == TokenType::user_defined || type == TokenType::unknown;
      if (added && phi3_strips_after(texts_[id])) ids.insert(id);
    }
    return ids;
  }

  Metadata* metadata_;
  std::vector<std::string>* warnings_;
  std::vector<std::string> texts_;
};

}  // namespace tfx::detail
