// Answers a question from a folder of text files: it embeds their passages, retrieves the nearest, reranks those, and
// lets a language model answer from the best.

#include <numeric>
#include <sstream>
#include <tfx/tfx.hpp>

namespace {

namespace fs = std::filesystem;

struct Passage {
  fs::path file;
  size_t line;  // where it starts
  std::string text;
};

/// Cuts a file at blank lines, and within a paragraph once a passage is about as long as an embedding model reads.
void add_passages(const fs::path& file, std::vector<Passage>& passages) {
  constexpr size_t shortest = 200, longest = 700;  // bytes
  std::istringstream lines(tfx::read_text_file(file));
  bool starts_anew = true;
  size_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    std::istringstream words(line);
    if (!(words >> std::ws).good()) starts_anew = starts_anew || passages.back().text.size() >= shortest;
    for (std::string word; words >> word; starts_anew = passages.back().text.size() >= longest) {
      starts_anew ? passages.push_back({file, number, word}) : void(passages.back().text += ' ' + word);
    }
  }
}

std::vector<Passage> read_folder(const fs::path& folder) {
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const fs::path extension = entry.path().extension();
    if (entry.is_regular_file() && (extension == ".txt" || extension == ".md")) files.insert(entry.path());
  }
  std::vector<Passage> passages;
  for (const fs::path& file : files) add_passages(file, passages);
  if (passages.empty()) throw std::runtime_error(folder.string() + " has no .txt or .md file with text in it");
  return passages;
}

std::vector<std::string> texts_of(const std::vector<Passage>& passages) {
  std::vector<std::string> texts(passages.size());
  std::ranges::transform(passages, texts.begin(), &Passage::text);
  return texts;
}

std::vector<Passage> pick(const std::vector<Passage>& passages, const std::vector<tfx::Ranked>& best) {
  std::vector<Passage> picked(best.size());
  std::ranges::transform(best, picked.begin(), [&](tfx::Ranked one) { return passages[one.index]; });
  return picked;
}

void answer(const tfx::Model& model, const tfx::SessionOptions& session, const std::string& question,
            const std::vector<Passage>& sources) {
  std::string prompt;
  for (size_t i = 0; i < sources.size(); ++i) prompt += fmt::format("Source {}: {}\n\n", i + 1, sources[i].text);
  prompt += "Question: " + question;
  tfx::Chat chat(model, {.system = "Answer the question briefly, from the sources alone.", .session = session});
  const tfx::GenerateOptions options{.max_tokens = 150, .sampling = tfx::Sampling::greedy()};
  for (const std::string_view piece : chat.reply(prompt, options)) fmt::print("{}", piece);
  fmt::print("\n\n");
  for (size_t i = 0; i < sources.size(); ++i)
    fmt::print("[{}] {}:{}\n", i + 1, sources[i].file.string(), sources[i].line);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 6) {
    fmt::print(stderr, "usage: {} EMBEDDING_MODEL RERANKER CHAT_MODEL FOLDER QUESTION...\n", argv[0]);
    return 2;
  }
  const std::vector<Passage> passages = read_folder(argv[4]);
  const tfx::SessionOptions session{.pool = std::make_shared<tfx::ThreadPool>()};
  tfx::Embedder embedder(tfx::load(argv[1]), session);
  tfx::Reranker reranker(tfx::load(argv[2]), session);
  const tfx::Model writer = tfx::load(argv[3]);

  // At a length of 1, the dot product of two vectors is their cosine.
  const auto index =
      embedder.embed_batch(texts_of(passages), {.normalize = true, .prompt_name = "document", .truncate = true});
  for (const std::string question : std::span(argv + 5, argv + argc)) {
    const std::vector<float> wanted = embedder.embed(question, {.normalize = true, .prompt_name = "query"});
    std::vector<float> cosines(index.size());
    std::ranges::transform(index, cosines.begin(), [&](const std::vector<float>& vector) {
      return std::inner_product(wanted.begin(), wanted.end(), vector.begin(), 0.0F);
    });
    const std::vector<Passage> near = pick(passages, tfx::Ranked::best_of(cosines, 20));
    answer(writer, session, question,
           pick(near, reranker.rank(question, texts_of(near), {.top_n = 3, .truncate = true})));
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
