#pragma once

// Each command's arguments, and the function that carries it out. Results go to stdout and all else to stderr.

#include <tfx/modality/transcriber.hpp>
#include <tfx/runtime/compare.hpp>

#include "cli/cli.hpp"
#include "cli/devices.hpp"
#include "cli/encoders.hpp"
#include "cli/hub.hpp"
#include "cli/ranks.hpp"

namespace cli {

struct ModelArguments {
  Families families;
  std::string name{};
  tfx::LoadOptions options{};
  DeviceArguments devices{};
  std::vector<std::pair<std::string, float>> adapters{};  ///< each file and its scale
  std::vector<std::string> rule_files{};                  ///< of the placement
  Ranks* ranks = nullptr;                                 ///< with `--mpi`; then every rank must load or inspect, once

  /// Where the model is on this machine, after any download.
  std::filesystem::path path() const;
  tfx::Model load() const;
  tfx::ModelInfo inspect() const;
  /// Does the part of a rank that does not lead, in a command that loads the model or else only inspects it.
  void follow(bool loads) const;
  tfx::SessionOptions session(const tfx::Model& model) const;
  /// The options of a network that runs beside the model, on the threads of its `session`.
  tfx::ModalityOptions modality(const tfx::SessionOptions& session) const;
  /// Throws if writing `output` would replace a model, or a file that these arguments or `inputs` name.
  void check_output(const std::filesystem::path& output, std::vector<std::string> inputs) const;
};

/// The values of `--pooling`.
using NamedPooling = std::pair<std::string_view, tfx::Pooling>;
inline constexpr std::array<NamedPooling, 6> poolings{{{"mean", tfx::Pooling::mean},
                                                       {"cls", tfx::Pooling::first},
                                                       {"last", tfx::Pooling::last},
                                                       {"max", tfx::Pooling::max},
                                                       {"weighted-mean", tfx::Pooling::weighted_mean},
                                                       {"sum-over-root", tfx::Pooling::sum_over_root}}};

struct TextOrFile {
  std::optional<std::string> text;
  std::string file;

  bool given() const { return text || !file.empty(); }
  std::string read() const;
};

/// Texts that are given directly, or as the lines of a file.
struct TextList {
  std::vector<std::string> texts;
  std::string file;
};

struct TranscribeArguments {
  std::string file, output, format;
  tfx::TranscribeOptions options;
};

struct SpeechArguments {
  std::string output, vocoder, decoder;
  float temperature = 1;
  size_t top_k = 4;
};

struct GenerateArguments {
  TextOrFile prompt, grammar, schema;
  std::string template_file, draft_model, encoder;
  std::vector<std::pair<Medium, std::string>> attachments;  ///< files
  SpeechArguments speech;
  std::vector<tfx::Candidates::Entry> biases;
  tfx::ChatOptions chat;
  tfx::GenerateOptions options;
  bool raw = false, lookup = false;

  /// The files that these name.
  std::vector<std::string> inputs() const;
};

/// What the commands that generate start from. Small files are read before the model.
struct Setup {
  Setup(const ModelArguments& model_arguments, const GenerateArguments& arguments);

  tfx::ChatOptions chat;
  tfx::GenerateOptions generate;
  tfx::Model model;
  std::shared_ptr<Encoders> encoders;
};

struct ServeArguments {
  std::string host = "127.0.0.1", api_key, alias;
  int port = 8080;
  size_t parallel = 8, max_queue = 64;
  size_t max_body = 0;  ///< 0 leaves it to the kind of the model
  std::optional<tfx::Pooling> pooling;
};

struct BenchArguments {
  std::vector<size_t> prompts{512}, generations{128}, verified, depths{0}, sequences{1};
  size_t repetitions = 5;
  std::string output = "md";
  std::string trace, family;
  std::map<std::string, double, std::less<>> sizes;
  bool profile = false, ceilings = false;
};

struct CompareArguments {
  std::string recording;
  tfx::CompareOptions options;
  bool quiet = false;
};

struct ConvertArguments {
  std::string output;
  std::optional<std::string> text_file;
  tfx::ConvertOptions options;
};

struct PerplexityArguments {
  std::string text_file, base_file;
  bool compare = false;
  size_t chunks = SIZE_MAX;
};

void run(const ModelArguments& model, const GenerateArguments& arguments);
void chat(const ModelArguments& model, GenerateArguments arguments);
void serve(const ModelArguments& model, const GenerateArguments& defaults, ServeArguments arguments);
void embed(const ModelArguments& model, const TextList& given, tfx::EmbedOptions options);
void rerank(const ModelArguments& model, const std::string& query, const TextList& given, tfx::RerankOptions options);
void transcribe(const ModelArguments& model, const TranscribeArguments& arguments);
void render_template(const std::string& template_file, const std::string& context_file, const std::string& now);
void list_models();
void remove_models(const std::vector<std::string>& names);
void info(const ModelArguments& model);
void survey(const ModelArguments& model);
void tokenize(const ModelArguments& model, const std::string& text);
void logits(const ModelArguments& model, const std::string& tokens_file, const std::string& output_file);
void convert(const ModelArguments& model, const ConvertArguments& arguments);
void compare(const ModelArguments& model, CompareArguments arguments);
void bench(const ModelArguments& model, const BenchArguments& arguments);
void perplexity(const ModelArguments& model, const PerplexityArguments& arguments);

}  // namespace cli
