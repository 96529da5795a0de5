// `perplexity` scores as llama-perplexity does: the text in chunks, each from an empty cache, counting the second half
// of each. The file of log-probabilities is llama.cpp's too, so both engines can be held to one base:
//
//   "_logits_"; int32 chunk size, vocabulary, chunks; int32 tokens; then for each scored position
//   float step, float lowest, and a uint16 per token (padded to an even count): log p = lowest + step * code.

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"

namespace cli {
namespace {

constexpr std::string_view magic = "_logits_";
constexpr float saved_range = 16;  // Log-probabilities further below the best are clamped.

struct Corpus {
  size_t chunk_size = 0;
  std::vector<tfx::Token> tokens;
};

void log_softmax(std::span<float> logits) {
  const float peak = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  for (float& logit : logits) logit -= peak + static_cast<float>(std::log(total));
}

void save(std::span<const float> log_probabilities, tfx::AtomicFile& file) {
  const auto [least, best] = std::ranges::minmax(log_probabilities);
  const float lowest = std::max(least, best - saved_range), step = (best - lowest) / 65535;
  std::vector<uint16_t> codes(log_probabilities.size() + log_probabilities.size() % 2);
  std::ranges::transform(log_probabilities, codes.begin(), [&](float value) {
    return static_cast<uint16_t>(value > lowest ? std::lround((value - lowest) / step) : 0);
  });
  file.write(std::array{step, lowest});
  file.write(codes);
}

class SavedBase {
 public:
  SavedBase(std::string path, size_t vocabulary)
      : path_(std::move(path)), file_(open_file(path_, "rb")), vocabulary_(vocabulary) {}

  Corpus read_corpus() {
    if (!std::ranges::equal(read<char>(magic.size()), magic)) {
      throw tfx::Error(tfx::ErrorCode::bad_file, "{}: not a file of saved logits", path_);
    }
    const std::vector<uint32_t> sizes = read<uint32_t>(3);
    if (sizes[1] != vocabulary_) {
      throw tfx::Error(tfx::ErrorCode::bad_file, "{}: saved for a vocabulary of {}, not {}", path_, sizes[1],
                       vocabulary_);
    }
    return {sizes[0], read<tfx::Token>(size_t{sizes[0]} * sizes[2])};
  }

  std::vector<float> read_log_probabilities() {
    const std::vector<float> line = read<float>(2);
    const std::vector<uint16_t> codes = read<uint16_t>(vocabulary_ + vocabulary_ % 2);
    std::vector<float> values(vocabulary_);
    for (size_t i = 0; i < values.size(); ++i) values[i] = line[1] + line[0] * static_cast<float>(codes[i]);
    return values;
  }

 private:
  template <class T>
  std::vector<T> read(size_t count) {
    std::vector<T> values(std::min<size_t>(count, size_ / sizeof(T)));
    if (values.size() < count || std::fread(values.data(), sizeof(T), count, file_.get()) != count) {
      throw tfx::Error(tfx::ErrorCode::bad_file, "{}: the file is cut", path_);
    }
    return values;
  }

  std::string path_;
  File file_;
  size_t size_ = std::filesystem::file_size(path_);
  size_t vocabulary_;
};

/// A mean with its standard error.
struct Mean {
  double count = 0, sum = 0, squares = 0;

  void add(double value) { count += 1, sum += value, squares += value * value; }
  double value() const { return sum / count; }
  double error() const {
    return std::sqrt(std::max(0.0, squares / count - value() * value()) / std::max(1.0, count - 1));
  }
};

struct Scores {
  Mean surprise, divergence, same_best;

  void compare(std::span<const float> ours, std::span<const float> base) {
    double sum = 0;
    for (size_t i = 0; i < base.size(); ++i) {
      if (base[i] > -saved_range) sum += std::exp(base[i]) * (base[i] - ours[i]);
    }
    divergence.add(sum);
    same_best.add(std::ranges::max_element(ours) - ours.begin() == std::ranges::max_element(base) - base.begin() ? 1
                                                                                                                 : 0);
  }

  void print() const {
    fmt::print("perplexity: {:.4f} ± {:.4f} over {} tokens\n", std::exp(surprise.value()),
               std::exp(surprise.value()) * surprise.error(), surprise.count);
    if (divergence.count == 0) return;
    fmt::print("KL divergence: {:.6f} ± {:.6f}\nsame best token: {:.2f}%\n", divergence.value(), divergence.error(),
               100 * same_best.value());
  }
};

}  // namespace

void perplexity(const ModelArguments& model_arguments, const PerplexityArguments& arguments) {
  if (!arguments.compare) model_arguments.check_output(arguments.base_file, {arguments.text_file});
  const size_t wanted_size = model_arguments.options.context;
  const tfx::Model model = model_arguments.load();
  tfx::require_kind(model.info(), tfx::ModelKind::language_model);
  const size_t vocabulary = model.info().vocabulary;
  std::optional<SavedBase> base;
  const Corpus corpus = arguments.compare
                            ? base.emplace(arguments.base_file, vocabulary).read_corpus()
                            : Corpus{wanted_size != 0 ? wanted_size : std::min<size_t>(512, model.info().context),
                                     model.tokenizer().encode(read_text(arguments.text_file), {.add_bos = true})};
  const size_t size = corpus.chunk_size, first_scored = size / 2;
  if (size < 4 || corpus.tokens.size() < size) {
    throw tfx::Error(tfx::ErrorCode::invalid_argument,
                     "the text's {} tokens do not fill a chunk of {}, or that is below 4", corpus.tokens.size(), size);
  }
  const size_t chunks = std::min(arguments.chunks, corpus.tokens.size() / size);

  const Interruption interruption;
  std::optional<tfx::AtomicFile> saved;
  if (!arguments.compare && !arguments.base_file.empty()) {
    saved.emplace(arguments.base_file).write(magic);
    for (const size_t number : {size, vocabulary, chunks}) saved->write(std::array{static_cast<uint32_t>(number)});
    saved->write(std::span(corpus.tokens).first(chunks * size));
  }

  const std::vector<tfx::Token> opening = model.tokenizer().encode("", {.add_bos = true});
  tfx::Session session(model, model_arguments.session(model));
  Scores scores;
  for (size_t chunk = 0; chunk < chunks; ++chunk) {
    std::vector<tfx::Token> tokens(&corpus.tokens[chunk * size], &corpus.tokens[chunk * size] + size);
    std::ranges::copy(opening, tokens.begin());
    session.rewind(0);
    const tfx::Rows logits = session.feed(tokens, size - first_scored, {interruption.token()});
    for (size_t row = 0; row + 1 < logits.count; ++row) {
      log_softmax(logits[row]);
      scores.surprise.add(-logits[row][static_cast<size_t>(tokens[first_scored + row + 1])]);
      if (saved) save(logits[row], *saved);
      if (base) scores.compare(logits[row], base->read_log_probabilities());
    }
    fmt::print(stderr, "[{}/{}] {:.4f}\n", chunk + 1, chunks, std::exp(scores.surprise.value()));
  }
  if (saved) saved->commit();
  scores.print();
}

}  // namespace cli
