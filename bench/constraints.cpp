// What a JSON Schema costs a decoding model.
//
//   tfx-bench-constraints MODEL VOCABULARY
//
// A random model writes no JSON, and its vocabulary is made up. So it is fed a document in the tokens of a real
// vocabulary, from any GGUF file, and every token is sampled as well: with and without the schema, in turns.

#include <tfx/text/grammar.hpp>
#include <tfx/tfx.hpp>

namespace {

constexpr std::string_view document = R"({
  "title": "The lighthouse keeper's last winter",
  "year": 1987,
  "tags": ["sea", "solitude", "Ærøskøbing", "灯台"],
  "summary": "After forty years on the rock, a keeper learns that the light will be automated in spring. He spends the winter writing down all that the machine will not know: which winds bring fog, where the gulls nest, and the names of the ships that never came back.",
  "reviews": [{"by": "a reader", "stars": 4, "text": "Slow, and better for it."}, {"by": "another", "stars": 5, "text": "I read it twice."}]
})";

/// `limit` is more keywords for each string.
std::string schema(std::string_view limit) {
  return fmt::format(R"({{"required": ["title", "summary"], "properties": {{
      "title": {0}, "year": {{"type": "integer"}}, "tags": {{"items": {0}}}, "summary": {0},
      "reviews": {{"items": {{"properties": {{"by": {0}, "stars": {{"enum": [1, 2, 3, 4, 5]}}, "text": {0}}}}}}}}}}})",
                     fmt::format(R"({{"type": "string"{}}})", limit));
}

/// The share of tokens/s that the grammar takes away. The guide is new, so it has learnt nothing from earlier runs.
double cost(const tfx::Model& model, const tfx::Tokenizer& tokenizer, const tfx::Grammar& grammar) {
  const auto seconds = [](const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  tfx::Session session(model);
  tfx::Sampler sampler;
  const std::unique_ptr<tfx::Guide> guide = grammar(tokenizer);
  std::span<const float> logits = session.feed(0);
  double steps = 0, free = 0, bound = 0;
  for (const tfx::Token token : tokenizer.encode(document)) {
    bound += seconds([&] {
      sampler.sample(logits, {}, guide->allowed());
      guide->accept(token);
    });
    free += seconds([&] { sampler.sample(logits); });
    steps += seconds([&] { logits = session.feed(token); });
  }
  fmt::print("{:.1f} tokens/s, {:.1f} with the schema",
             static_cast<double>(session.tokens().size() - 1) / (steps + free),
             static_cast<double>(session.tokens().size() - 1) / (steps + bound));
  return 1 - (steps + free) / (steps + bound);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: tfx-bench-constraints MODEL VOCABULARY");
  const tfx::Model model = tfx::load(argv[1]);
  const tfx::Tokenizer tokenizer(tfx::open_checkpoint(argv[2]).metadata);
  fmt::print("{} tokens. The first run includes sorting them.\n", tokenizer.size());
  for (int round = 0; round < 3; ++round) {
    for (const std::string_view limit : {"", R"(, "maxLength": 500)"}) {
      const tfx::Grammar grammar = tfx::Grammar::from_json_schema(schema(limit));
      if (!grammar.matches(document)) throw std::logic_error("the document does not fit the schema");
      fmt::print("{:<18}", limit.empty() ? "any length:" : "maxLength:");
      fmt::print(", {:.1f}% fewer\n", 100 * cost(model, tokenizer, grammar));
    }
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
