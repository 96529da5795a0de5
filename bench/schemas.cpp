// Compiles JSON Schemas, and writes random texts that their grammars allow. `check_schemas.py` runs it.
//
//   tfx-bench-schemas VOCABULARY < paths
//
// For each path it prints a line of JSON: the `seconds` that compiling took, and either the `error` or the `texts`.

#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <tfx/io/text_file.hpp>
#include <tfx/text/grammar.hpp>
#include <tfx/tfx.hpp>

namespace {

/// Returns nothing if the text has not ended in time. Tokens that may close something are favoured, so that it does.
std::optional<std::string> random_text(const tfx::Grammar& grammar, const tfx::Tokenizer& tokenizer,
                                       std::mt19937& random) {
  constexpr size_t most_tokens = 3000;
  const std::unique_ptr<tfx::Guide> guide = grammar(tokenizer);
  std::string text;
  for (size_t step = 0; step < most_tokens; ++step) {
    const tfx::TokenMask mask = guide->allowed();
    if (mask.empty()) return text;
    std::vector<double> weights(tokenizer.size());
    for (size_t t = 0; t < weights.size(); ++t) {
      if ((mask[t / 64] >> t % 64 & 1) == 0) continue;
      const std::string_view piece = tokenizer.piece(static_cast<tfx::Token>(t));
      weights[t] = piece == "\"" ? 12 : piece == "}" || piece == "]" ? 1 + static_cast<double>(step) / 50 : 1;
    }
    if (std::ranges::max(weights) == 0) throw std::logic_error("the grammar allows no token after " + text);
    const tfx::Token token = std::discrete_distribution<tfx::Token>(weights.begin(), weights.end())(random);
    if (tokenizer.is_end(token)) return text;
    guide->accept(token);
    text += tokenizer.piece(token);
  }
  return std::nullopt;
}

nlohmann::json try_schema(const std::string& schema, const tfx::Tokenizer& tokenizer) {
  constexpr size_t samples = 5;
  std::mt19937 random(schema.size());
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  try {
    const tfx::Grammar grammar = tfx::Grammar::from_json_schema(schema);
    nlohmann::json result{{"seconds", seconds()}, {"texts", nlohmann::json::array()}};
    for (size_t i = 0; i < samples; ++i) {
      if (const std::optional<std::string> text = random_text(grammar, tokenizer, random))
        result["texts"].push_back(*text);
    }
    return result;
  } catch (const tfx::Error& error) {
    return {{"seconds", seconds()}, {"error", error.what()}};
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: tfx-bench-schemas VOCABULARY < paths");
  const tfx::Tokenizer tokenizer(tfx::open_checkpoint(argv[1]).metadata);
  for (std::string path; std::getline(std::cin, path);) {
    fmt::print("{}\n", try_schema(tfx::read_text_file(path), tokenizer).dump());
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
