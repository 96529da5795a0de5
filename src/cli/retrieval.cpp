// `embed` and `rerank`.

#include <fmt/ranges.h>

#include <sstream>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "cli/server/json.hpp"

namespace cli {
namespace {

/// The texts that were given directly, and then the file's lines that are not blank.
std::vector<std::string> read_texts(const TextList& given) {
  std::vector<std::string> texts = given.texts;
  std::string file = given.file.empty() ? "" : read_text(given.file);
  std::ranges::replace(file, '\r', '\n');
  std::istringstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of(" \t") != std::string::npos) texts.push_back(std::move(line));
  }
  if (texts.empty()) throw tfx::Error(tfx::ErrorCode::bad_file, "{}: the file has no text", given.file);
  return texts;
}

/// Runs `work` with a progress bar, and then reports its speed.
template <class Work>
auto with_report(std::string_view action, size_t texts, const Work& work) {
  size_t tokens = 0;
  ProgressBar bar([&](size_t /*total*/) { return fmt::format("{} {} texts", action, texts); });
  const Stopwatch clock;
  auto result = work(
      tfx::Control{.progress = [&, show = bar.callback()](size_t done, size_t total) { show(done, tokens = total); }});
  bar.clear();
  fmt::print(stderr, "[{} texts of {} tokens in {:.3f} s]\n", texts, tokens, clock.seconds());
  return result;
}

}  // namespace

void embed(const ModelArguments& model_arguments, const TextList& given, tfx::EmbedOptions options) {
  const std::vector<std::string> texts = read_texts(given);
  const tfx::Model model = model_arguments.load();
  tfx::Embedder embedder(model, model_arguments.session(model));
  const auto vectors = with_report("embedding", texts.size(), [&](const tfx::Control& control) {
    options.control = control;
    return embedder.embed_batch(texts, options);
  });
  for (size_t i = 0; i < vectors.size(); ++i) {
    emit(fmt::format("{{\"index\":{},\"embedding\":[{}]}}\n", i, fmt::join(vectors[i], ",")));
  }
}

void rerank(const ModelArguments& model_arguments, const std::string& query, const TextList& given,
            tfx::RerankOptions options) {
  const std::vector<std::string> documents = read_texts(given);
  const tfx::Model model = model_arguments.load();
  tfx::Reranker reranker(model, model_arguments.session(model));
  const auto ranked = with_report("scoring", documents.size(), [&](const tfx::Control& control) {
    options.control = control;
    return reranker.rank(query, documents, options);
  });
  for (const auto& [index, score] : ranked) {
    emit(fmt::format("{{\"index\":{},\"relevance_score\":{},\"document\":{}}}\n", index, score,
                     to_text(documents[index])));
  }
}

}  // namespace cli
