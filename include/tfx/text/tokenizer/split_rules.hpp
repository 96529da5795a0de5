#pragma once

// How each `tokenizer.ggml.pre` cuts text into the words that BPE merges within. The patterns match what the models'
// own do.

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <vector>

#include "tfx/core/checksum.hpp"
#include "tfx/core/error.hpp"
#include "tfx/core/strings.hpp"
#include "tfx/io/token_list.hpp"

namespace tfx::detail {

/// The way in which a BPE tokenizer cuts text into words, and the habits that go with it.
struct SplitRule {
  /// Each pattern cuts the pieces of the one before. Unmatched text is a piece too.
  std::vector<std::string> patterns;
  bool whole_words = false;  ///< a word that is itself a token is not merged
  bool adds_bos = false;     ///< unless the file says otherwise
  bool composes = false;     ///< NFC comes first, unless the file says otherwise
};

namespace splitting {

enum Flag : uint8_t { whole_words = 1, adds_bos = 2, composes = 4 };

/// These are the patterns that `(?&name)` stands for. A part may use those after it.
inline constexpr std::array<std::string_view, 2> parts[]{
    {"gpt2", gpt2_split_pattern},
    {"llama3", R"((?&words)|\p{N}{1,3}|(?&signs)[\r\n]*|(?&blanks))"},
    {"qwen2", R"((?&words)|\p{N}|(?&signs)[\r\n]*|(?&blanks))"},
    {"gpt4o", R"((?&cased_with_ending)|\p{N}{1,3}|(?&signs)[\r\n/]*|(?&blanks))"},
    {"deepseek3", R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+)"},
    {"words", R"((?&ending)|(?&lead)\p{L}+)"},
    {"cased", "(?&lead)(?&upper)*(?&lower)+|(?&lead)(?&upper)+(?&lower)*"},
    {"cased_with_ending", "(?&lead)(?&upper)*(?&lower)+(?&ending)?|(?&lead)(?&upper)+(?&lower)*(?&ending)?"},
    {"upper", R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"},
    {"lower", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"},
    // PCRE2 cannot intersect classes, so these two name what they leave out.
    {"upper_but_han", R"([^\p{Ll}\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
    {"lower_but_han", R"([^\p{Lu}\p{Lt}\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
    {"ending", "(?i:'s|'t|'re|'ve|'m|'ll|'d)"},
    {"lead", R"([^\r\n\p{L}\p{N}]?)"},
    {"signs", R"( ?[^\s\p{L}\p{N}]+)"},
    {"blanks", R"(\s*[\r\n]+|\s+(?!\S)|\s+)"},
    // Only a number's first group looks ahead, which keeps the time linear.
    {"thousands", R"((?<!\p{N})\p{N}{1,2}(?=(?:\p{N}{3})*+(?!\p{N}))|\p{N}{3})"},
    {"asian", R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)"},
    {"han_and_kana", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)"},
    {"bloom", R"( ?[^(\s|.,!?…。，、।۔،)]+)"},
    {"punctuation", punctuation_pattern},
};

struct Entry {
  std::string_view names;  ///< with blanks between
  std::array<std::string_view, 6> patterns;
  unsigned flags = 0;
};

/// The best known come first, because `convert` writes the first name that fits.
inline constexpr Entry entries[]{
    {"gpt-2 phi-2 a.x-4.0 exaone4 gigachat granite-docling jais mellum trillion roberta-bpe jina-de jina-es jina-v1-en "
     "jina-v2-code jina-v2-de jina-v2-es",
     {"(?&gpt2)"}},
    {"smollm starcoder codeshell exaone mellum2 minerva-7b refact", {R"(\p{N})", "(?&gpt2)"}},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 jina-v5-nano lfm2 midm-2.0", {"(?&llama3)"}, whole_words | adds_bos},
    {"dbrx chatglm-bpe smaug-bpe", {"(?&llama3)"}},
    {"qwen2 deepseek-r1-qwen f2llmv2", {"(?&qwen2)"}, composes},
    {"tekken pixtral nemotron-3.5-embed", {R"((?&cased)|\p{N}|(?&signs)[\r\n/]*|(?&blanks))"}, whole_words | adds_bos},
    {"gpt-4o kanana2 llama4 talkie", {"(?&gpt4o)"}},
    {"deepseek-coder", {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "(?&asian)", R"(\p{N})"}},
    // The model lists its letters one by one: all that have a case, but for these blocks.
    {"deepseek-llm",
     {R"([\r\n])",
      R"(\s?[^\P{L&}\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D}\x{A790}-\x{A7FF})"
      R"(\x{AB30}-\x{AB6F}\x{10570}-\x{105BF}\x{10D50}-\x{10D85}\x{16E40}-\x{1DFFF}]+)",
      R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)", R"((?<!\s)\s++$)",
      "(?&asian)", R"(\p{N}+)"}},
    {"deepseek-v3 hunyuan-dense hy_v4 joyai-llm",
     {R"(\p{N}{1,3})", "(?&han_and_kana)", R"((?&deepseek3)[\r\n]*|(?&blanks))"}},
    {"olmo modern-bert mpt", {"(?&gpt2)"}, composes},
    {"command-r", {R"(\p{N})", "(?&gpt2)"}, composes},
    {"glm4 glm5", {"(?&llama3)"}, whole_words},
    {"stablelm2 domyn-edge grok-2 hunyuan kormo megrez solar-open", {"(?&qwen2)"}},
    {"bailingmoe bailingmoe2 llada-moe", {"(?&qwen2)"}, composes},
    {"minimax-m2", {"(?&gpt4o)"}, composes},
    {"inkling2 granite-embed-multi-97m", {"(?&gpt4o)"}, whole_words},
    {"qwen35", {R"((?&ending)|(?&lead)[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|(?&blanks))"}, composes},
    {"seed-coder", {R"((?&words)|\p{N}|(?&signs)|(?&blanks))"}, composes},
    {"minicpm5", {R"(\p{N}{1,3})", R"((?&words)|\p{N}+|(?&signs)[\r\n]*|(?&blanks))"}, whole_words},
    {"kimi-k2",
     {R"(\p{Han}+|(?&lead)(?&upper_but_han)*(?&lower_but_han)+(?&ending)?|)"
      R"((?&lead)(?&upper_but_han)+(?&lower_but_han)*(?&ending)?|\p{N}{1,3}|(?&signs)[\r\n]*|(?&blanks))"},
     whole_words},
    {"tekken-num3", {R"((?&cased)|(?&thousands)|(?&signs)[\r\n/]*|(?&blanks))"}, whole_words | adds_bos},
    {"falcon", {"(?&punctuation)+", "(?&gpt2)", "[0-9][0-9][0-9]"}},
    {"poro-chat bloom gpt3-finnish", {"(?&bloom)"}},
    {"viking", {"(?&bloom)", R"(\p{N})"}},
    {"ufakzeka", {R"((?&lead)\p{L}+|\p{N}|(?&signs)[\r\n]*|(?&blanks))"}},
    {"laguna", {R"([^\n]+|\n+)", "(?&qwen2)"}},
    {"k2-horizon", {R"((?&ending)|(?&lead)[\p{L}\p{M}\x{200C}\x{200D}]+|\p{N}{1,3}|(?&signs)[\r\n]*|(?&blanks))"}},
    {"exaone-moe",
     {R"((?&ending)|(?&lead)\p{L}[\p{L}\p{M}]*+(?: \p{L}[\p{L}\p{M}]*+)*+|\p{N}|(?&signs)[\r\n/]?|(?&blanks))"}},
    {"jais-2",
     {R"((?&words)|\p{N}{1,3}|(?&signs)[\r\n]*|\s*[\r\n]+|)"
      R"((?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S)|\s)"}},
    {"youtu",
     {R"([\x{AC00}-\x{D7A3}\x{3131}-\x{318E}]+|[！…“”‘’—：；，\x{3001}-\x{303F}\x{FE30}-\x{FE4F}]+|)"
      R"([\x{3105}-\x{312F}]+|(?&han_and_kana))",
      R"((?&cased_with_ending)|\p{N}|(?&signs)[\r\n/]*|(?&blanks))"},
     whole_words},
    {"flint", {R"(\p{N}{1,3})", "(?&han_and_kana)", R"((?&cased_with_ending)| ?[\p{P}\p{S}]+[\r\n]*|(?&blanks))"}},
    {"spark2_5", {R"(\p{N}{1,3})", "(?&han_and_kana)", R"((?&deepseek3)|[\r\n]|\s+(?!\S)|\s+)", R"(\p{N})"}},
    {"tiny_aya cohere2moe", {R"(\d{1,3}(?=(?:\d{3})*+\b))", "(?&gpt4o)"}},
    {"superbpe", {"(?&thousands)"}},
    {"zonos3", {R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S))"}},
    {"afmoe",
     {"(?&thousands)",
      R"([\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{F900}-\x{FAFF}\x{3040}-\x{30FF}\x{FF65}-\x{FF9F}\x{2F00}-\x{2FDF})"
      R"(\x{E40}-\x{EFF}\x{1780}-\x{17FF}\x{1000}-\x{109F}\x{AA60}-\x{AA7F}\x{A9E0}-\x{A9FF}\x{AC00}-\x{D7AF})"
      R"(\x{1100}-\x{11FF}]+)",
      R"((?&deepseek3)[\r\n]*|(?&blanks))"}},
    {"chameleon",
     {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]| {4}| {2})", R"(\p{N})", "(?&punctuation)", "(?&gpt2)"},
     adds_bos},
};

/// These are published vocabularies, by the `Checksum` of their merges. Files from before May 2024 name no rule.
inline constexpr std::pair<uint64_t, std::string_view> vocabularies[]{
    {0x78bd156b878a58fa, "gpt-2"},          {0x369d6605ee7092f1, "olmo"},         {0x97e64390f59b75a6, "llama-bpe"},
    {0x9e3ae1998dbc8914, "qwen2"},          {0x0f3c19b2040a1410, "smollm"},       {0x0b2c9dae9877fdbe, "starcoder"},
    {0x9153df526ac48c95, "deepseek-coder"}, {0x0dc958392b8c1a13, "deepseek-llm"}, {0x6bbd0840195c4384, "refact"},
    {0x97480e26df63033a, "command-r"},      {0x870384d110ff20c1, "falcon"},
};

inline SplitRule rule_of(const Entry& entry) {
  SplitRule rule{{}, (entry.flags & whole_words) != 0, (entry.flags & adds_bos) != 0, (entry.flags & composes) != 0};
  for (const std::string_view source : entry.patterns) {
    if (source.empty()) break;
    std::string& pattern = rule.patterns.emplace_back(source);
    for (const auto& [name, part] : parts) pattern = replace_all(pattern, fmt::format("(?&{})", name), part);
  }
  return rule;
}

/// The end of an error's message.
inline std::string advice() {
  std::string names;
  for (const Entry& entry : entries) names.append(" ").append(entry.names);
  return "name the model's rule with --override-kv tokenizer.ggml.pre=str:NAME or LoadOptions::overrides. The names:" +
         names;
}

}  // namespace splitting

inline SplitRule split_rule(std::string_view name) {
  const std::string word = fmt::format(" {} ", name);
  for (const splitting::Entry& entry : splitting::entries) {
    if (find_text(fmt::format(" {} ", entry.names), word) != std::string_view::npos) return rule_of(entry);
  }
  throw Error(ErrorCode::unsupported, "the splitting rule '{}' in the key 'tokenizer.ggml.pre' is unknown; {}", name,
              splitting::advice());
}

/// The rule that a file states, or else that of its vocabulary. A wrong one would give other ids without a sign.
inline SplitRule load_split_rule(const Metadata& metadata) {
  if (auto patterns = metadata.find<std::vector<std::string>>("tokenizer.tfx.split_patterns")) {
    return {*std::move(patterns), metadata.find<bool>("tokenizer.tfx.ignore_merges").value_or(false)};
  }
  const std::string name = metadata.find<std::string>("tokenizer.ggml.pre").value_or("");
  if (!name.empty() && name != "default") return split_rule(name);
  Checksum merges;
  for (const std::string& merge : metadata.get<std::vector<std::string>>("tokenizer.ggml.merges")) merges.add(merge);
  for (const auto& [checksum, rule] : splitting::vocabularies) {
    if (checksum == merges.value()) return split_rule(rule);
  }
  throw Error(ErrorCode::unsupported,
              "the key 'tokenizer.ggml.pre' {}, and the vocabulary is not a known one, so tfx cannot tell how to split "
              "text; convert the model again, or {}",
              name.empty() ? "is missing" : "is 'default', which is no model's rule", splitting::advice());
}

}  // namespace tfx::detail
