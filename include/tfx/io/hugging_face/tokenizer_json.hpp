#pragma once

// Translates `tokenizer.json` to the GGUF keys. What GGUF cannot say goes under "tokenizer.tfx.".

#include "tfx/core/base64.hpp"
#include "tfx/io/hugging_face/post_processor.hpp"

namespace tfx::detail {

/// A reader of one `tokenizer.json`. A step that tfx does not implement is refused by name.
class TokenizerJson {
 public:
  TokenizerJson(TokenList& tokens, Metadata& metadata) : tokens_(&tokens), metadata_(&metadata) {}

  void read(const nlohmann::json& json) {
    const nlohmann::json& model = json.at("model");
    // Early files state no type. Unigram lists its vocabulary, and WordPiece limits the length of a word.
    const char* implied = member(model, "vocab").is_array()            ? "Unigram"
                          : model.contains("max_input_chars_per_word") ? "WordPiece"
                                                                       : "BPE";
    const std::string type = model.value("type", implied);
    const auto splitters = steps(member(json, "pre_tokenizer"), "pretokenizers");
    for (const nlohmann::json* step : splitters) byte_level_ |= text_of(step->at("type")) == "ByteLevel";
    spaced_bpe_ = type == "BPE" && !byte_level_;
    for (const nlohmann::json* step : steps(member(json, "normalizer"), "normalizers")) read_normalizer(*step);
    if (type == "BPE") {
      read_bpe(model, splitters);
    } else if (type == "WordPiece") {
      read_word_piece(model, splitters);
    } else if (type == "Unigram") {
      read_unigram(model, splitters);
    } else {
      throw Error(ErrorCode::unsupported,
                  "the tokenizer's model '{}' is not supported, only BPE, WordPiece and Unigram", type);
    }
    if (type == "BPE" && std::ranges::count(normalizer_.names, "NFC") == std::ssize(normalizer_.names)) {
      if (!normalizer_.names.empty()) metadata_->set("tokenizer.tfx.nfc", true);
    } else {
      normalizer_.write(*metadata_);
    }
    metadata_->set("tokenizer.ggml.add_bos_token", false);
    for (const nlohmann::json* step : steps(member(json, "post_processor"), "processors"))
      read_post_processor(*step, *metadata_);
  }

 private:
  using Steps = std::vector<const nlohmann::json*>;

  [[noreturn]] static void refuse(std::string_view stage, const nlohmann::json& step) {
    throw Error(ErrorCode::unsupported, "the tokenizer's {} '{}' is not supported in this form", stage,
                step.value("type", ""));
  }

  static bool is_about_spaces(const nlohmann::json& step) {
    return text_of(member(step.at("pattern"), "String")) == " ";
  }

  /// A stage is null, one step, or a `Sequence` that lists them under `list`.
  static Steps steps(const nlohmann::json& stage, const char* list) {
    if (stage.is_null()) return {};
    if (text_of(stage.at("type")) != "Sequence") return {&stage};
    Steps all;
    for (const nlohmann::json& step : stage.at(list)) std::ranges::copy(steps(step, list), std::back_inserter(all));
    return all;
  }

  void read_normalizer(const nlohmann::json& step) {
    const std::string_view type = text_of(step.at("type"));
    std::vector<std::string>& names = normalizer_.names;
    if (spaced_bpe_ && type == "Prepend" && text_of(step.at("prepend")) == space_sign) {
      space_prefix_ = true;
    } else if (spaced_bpe_ && type == "Replace" && text_of(step.at("content")) == space_sign && is_about_spaces(step)) {
      marks_spaces_ = true;
    } else if (type == "NFC" || type == "NFD" || type == "Lowercase" || type == "StripAccents") {
      names.emplace_back(type);
    } else if (space_prefix_ || marks_spaces_) {  // The encoder marks spaces after all steps, and the others can tell.
      refuse("normalizer", step);
    } else {
      read_rewriting(type, step);
    }
  }

  /// Reads a step of the normalizer that may add or remove spaces.
  void read_rewriting(std::string_view type, const nlohmann::json& step) {
    std::vector<std::string>& names = normalizer_.names;
    if (type == "NFKC" || type == "NFKD") {
      names.emplace_back(type);
    } else if (type == "BertNormalizer") {
      const bool lowers = step.value("lowercase", true);
      const nlohmann::json& strips = member(step, "strip_accents");
      normalizer_.add_bert({step.value("clean_text", true), step.value("handle_chinese_chars", true),
                            strips.is_null() ? lowers : strips == true, lowers});
    } else if (type == "Strip") {
      if (step.value("strip_left", false)) names.emplace_back("StripLeft");
      if (step.value("strip_right", false)) names.emplace_back("StripRight");
    } else if (type == "Replace") {
      const char* kind = step.at("pattern").contains("Regex") ? "Regex" : "String";
      names.push_back(fmt::format("Replace{}", kind));
      normalizer_.arguments.push_back(step.at("pattern").at(kind).get<std::string>());
      normalizer_.arguments.push_back(step.at("content").get<std::string>());
    } else if (type == "Precompiled" && !normalizer_.has(type)) {
      const std::optional<std::string> bytes = from_base64(text_of(step.at("precompiled_charsmap")));
      if (!bytes) throw Error(ErrorCode::bad_file, "the normalizer's 'precompiled_charsmap' is not base64");
      if (bytes->empty()) return;
      names.emplace_back(type);
      metadata_->set(std::string(character_map_key), std::vector<int64_t>(bytes->begin(), bytes->end()));
    } else {
      refuse("normalizer", step);
    }
  }

  void read_bpe(const nlohmann::json& model, const Steps& splitters) {
    for (const nlohmann::json* step : splitters) byte_level_ ? read_byte_splitter(*step) : read_space_splitter(*step);
    check_options(model);
    for (const auto& [text, id] : model.at("vocab").items()) {
      const bool byte = !byte_level_ && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
      tokens_->define(integer_of<size_t>(id, "a token's id"), text, byte ? TokenType::byte : TokenType::normal);
    }
    read_merges(model);
    metadata_->set("tokenizer.ggml.model", byte_level_ ? "gpt2" : "llama");
    metadata_->set("tokenizer.ggml.add_space_prefix", space_prefix_);
  }

  void read_word_piece(const nlohmann::json& model, const Steps& splitters) {
    for (const nlohmann::json* step : splitters) {
      if (text_of(step->at("type")) != "BertPreTokenizer") refuse("pre-tokenizer", *step);
    }
    if (splitters.empty() || model.value("continuing_subword_prefix", "##") != "##") {
      throw Error(ErrorCode::unsupported, "the tokenizer's WordPiece is supported only with BertPreTokenizer and '##'");
    }
    for (const auto& [text, id] : model.at("vocab").items()) {
      tokens_->define(integer_of<size_t>(id, "a token's id"), text, TokenType::normal);
    }
    const nlohmann::json& unknown = model.at("vocab").at(model.value("unk_token", "[UNK]"));
    metadata_->set("tokenizer.ggml.model", "bert");
    metadata_->set("tokenizer.ggml.unknown_token_id", integer_of<Token>(unknown, "a token's id"));
    metadata_->set("tokenizer.tfx.longest_word", model.value("max_input_chars_per_word", int64_t{100}));
  }

  void read_unigram(const nlohmann::json& model, const Steps& splitters) {
    const bool drops_whitespace = !splitters.empty() && text_of(splitters[0]->at("type")) == "WhitespaceSplit";
    metadata_->set("tokenizer.tfx.split_at_spaces", false);
    for (const nlohmann::json* step : std::span(splitters).subspan(drops_whitespace ? 1 : 0))
      read_space_splitter(*step);
    if (!marks_spaces_ || member(model, "byte_fallback") == true || member(model, "unk_id").is_null()) {
      throw Error(ErrorCode::unsupported,
                  "the tokenizer's Unigram is supported only with Metaspace, with an unk_id and without byte_fallback");
    }
    for (const nlohmann::json& entry : model.at("vocab")) {
      tokens_->define(tokens_->texts.size(), entry.at(0).get<std::string>(), TokenType::normal);
      tokens_->scores.back() = entry.at(1).get<double>();
    }
    metadata_->set("tokenizer.ggml.model", "t5");
    metadata_->set("tokenizer.ggml.unknown_token_id", integer_of<Token>(model.at("unk_id"), "'unk_id'"));
    metadata_->set("tokenizer.ggml.add_space_prefix", space_prefix_);
    metadata_->set("tokenizer.ggml.remove_extra_whitespaces", drops_whitespace);
  }

  void read_space_splitter(const nlohmann::json& step) {
    const std::string_view type = text_of(step.at("type"));
    if (type == "Metaspace" && step.value("replacement", space_sign) == space_sign) {
      const std::string scheme =
          step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
      // After `Prepend`, the text has its space already.
      if (!space_prefix_) metadata_->set("tokenizer.tfx.metaspace", scheme);
      if (step.value("split", true)) metadata_->set("tokenizer.tfx.split_at_spaces", true);
      space_prefix_ |= scheme != "never";
      marks_spaces_ = true;
    } else if (type != "Split" || !is_about_spaces(step) || !marks_spaces_) {  // No space is left to split at.
      refuse("pre-tokenizer", step);
    }
  }

  void read_byte_splitter(const nlohmann::json& step) {
    const std::string_view type = text_of(step.at("type")), behavior = text_of(member(step, "behavior"));
    const std::string_view regex = text_of(member(member(step, "pattern"), "Regex"));
    // The steps after `ByteLevel` see GPT-2's letters in place of the text.
    std::vector<std::string>& patterns = in_letters_ ? letter_patterns_ : patterns_;
    if (type == "ByteLevel" && !in_letters_) {
      in_letters_ = true;
      space_prefix_ = step.value("add_prefix_space", false);
      if (space_prefix_ && !patterns.empty()) refuse("pre-tokenizer", step);  // Every piece would get a space.
      if (step.value("use_regex", true)) patterns.emplace_back(gpt2_split_pattern);
    } else if (type == "Digits") {
      patterns.emplace_back(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Punctuation" && (behavior.empty() || behavior == "Isolated" || behavior == "Contiguous")) {
      patterns.emplace_back(punctuation_pattern).append(behavior == "Contiguous" ? "+" : "");
    } else if (type == "Split" && behavior == (step.value("invert", false) ? "Removed" : "Isolated") &&
               !regex.empty() && regex.find("&&") == std::string_view::npos) {  // PCRE2 would misread an intersection.
      patterns.emplace_back(regex);
    } else {
      refuse("pre-tokenizer", step);
    }
  }

  void check_options(const nlohmann::json& model) const {
    const auto refuse_if = [](bool asked, std::string_view option) {
      if (asked) throw Error(ErrorCode::unsupported, "the tokenizer's BPE with {} is not supported", option);
    };
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      refuse_if(!text_of(member(model, affix)).empty(), affix);
    }
    refuse_if(member(model, "dropout").is_number() && member(model, "dropout") != 0, "dropout");
    refuse_if(!byte_level_ && model.value("ignore_merges", false), "ignore_merges but no ByteLevel step");
    refuse_if(!byte_level_ && !marks_spaces_, "neither a ByteLevel step nor ▁ for spaces");
  }

  void read_merges(const nlohmann::json& model) {
    // Scores stand in for ranks in a SentencePiece vocabulary. A token that no merge makes is never merged into.
    if (!byte_level_) std::ranges::fill(tokens_->scores, -HUGE_VAL);
    std::vector<std::string> merges;
    double score = 0;
    for (const nlohmann::json& merge : model.at("merges")) {
      std::string pair = merge.is_string() ? merge.get<std::string>()
                                           : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
      if (byte_level_) {
        merges.push_back(std::move(pair));
        continue;
      }
      std::erase(pair, ' ');
      const nlohmann::json& id = member(model.at("vocab"), pair);
      if (id.is_null()) continue;
      double& best = tokens_->scores[integer_of<size_t>(id, "a token's id")];
      best = std::max(best, --score);
    }
    if (!byte_level_) return;
    metadata_->set("tokenizer.ggml.merges", std::move(merges));
    metadata_->set("tokenizer.tfx.split_patterns", std::move(patterns_));
    if (!letter_patterns_.empty()) metadata_->set("tokenizer.tfx.letter_patterns", std::move(letter_patterns_));
    metadata_->set("tokenizer.tfx.ignore_merges", model.value("ignore_merges", false));
  }

  TokenList* tokens_;
  Metadata* metadata_;
  std::vector<std::string> patterns_, letter_patterns_;
  NormalizerSteps normalizer_;
  bool byte_level_ = false, in_letters_ = false;
  bool spaced_bpe_ = false;  // It is BPE over characters, with `space_sign` for spaces.
  bool marks_spaces_ = false, space_prefix_ = false;
};

}  // namespace tfx::detail
