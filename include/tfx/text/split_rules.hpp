#pragma once

// How each `tokenizer.ggml.pre` cuts text into the words that BPE merges within. The patterns are the models' own.

#include <algorithm>
#include <string>
#include <vector>

#include "tfx/core/error.hpp"
#include "tfx/io/token_list.hpp"

namespace tfx::detail {

struct SplitRule {
  /// Each pattern cuts the pieces of the one before. Unmatched text is a piece too.
  std::vector<std::string> patterns;
  bool whole_words = false;  ///< a word that is itself a token is not merged
  bool adds_bos = false;     ///< unless the file says otherwise
};

/// One name for each rule.
inline constexpr std::string_view distinct_split_rules[]{"gpt-2",        "smollm",     "llama-bpe", "dbrx",
                                                         "qwen2",        "tekken",     "gpt-4o",    "deepseek-coder",
                                                         "deepseek-llm", "deepseek-v3"};

inline SplitRule split_rule(std::string_view name) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  const std::string gpt2(gpt2_split_pattern);
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string blanks = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string one_digit = R"(\p{N})", three_digits = R"(\p{N}{1,3})";
  const auto llama3 = [&](const std::string& digits) {
    return fmt::format(R"({}|{}\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{})", contraction, lead, digits, blanks);
  };
  const auto by_case = [&](const std::string& ending, const std::string& digits) {
    constexpr std::string_view upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})", lead, upper, lower,
                       ending, digits, blanks);
  };
  const std::string line_break = R"([\r\n])", asian = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";

  if (among({"gpt-2", "phi-2", "olmo", "mpt"})) return {{gpt2}};
  if (among({"smollm", "starcoder"})) return {{one_digit, gpt2}};
  if (among({"llama-bpe", "llama3", "llama-v3", "lfm2"})) return {{llama3(three_digits)}, true, true};
  if (among({"dbrx", "glm4", "smaug-bpe"})) return {{llama3(three_digits)}};
  if (among({"qwen2", "deepseek-r1-qwen", "stablelm2"})) return {{llama3(one_digit)}};
  if (name == "tekken") return {{by_case("", one_digit)}, true, true};
  if (name == "gpt-4o") return {{by_case(contraction + "?", three_digits)}};
  if (name == "deepseek-coder") return {{line_break, R"(\s?\p{L}+)", R"(\s?\p{P}+)", asian, one_digit}};
  if (name == "deepseek-llm") {
    // The model lists its letters one by one: all that have a case, but for these blocks.
    const std::string letters =
        R"(\s?[^\P{L&}\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D}\x{A790}-\x{A7FF})"
        R"(\x{AB30}-\x{AB6F}\x{10570}-\x{105BF}\x{10D50}-\x{10D85}\x{16E40}-\x{1DFFF}]+)";
    const std::string marks = R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
    return {{line_break, letters, marks, R"((?<!\s)\s++$)", asian, R"(\p{N}+)"}};
  }
  if (name == "deepseek-v3") {
    return {{three_digits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
             R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" + blanks}};
  }
  throw Error(ErrorCode::unsupported, "the splitting rule '{}' in the key 'tokenizer.ggml.pre' is unknown", name);
}

}  // namespace tfx::detail
