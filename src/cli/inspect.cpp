// `info`, `tokenize`, `template` and `logits`.

#include <fmt/ranges.h>

#include <charconv>
#include <iomanip>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"

namespace cli {
namespace {

std::set<size_t> layers_like(const std::vector<std::string>& layers, const std::string& composition) {
  std::set<size_t> found;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i] == composition) found.insert(i);
  }
  return found;
}

void print_embedding(const tfx::ModelInfo& info) {
  const tfx::SentenceSettings& settings = info.sentence;
  print_field("embedding", fmt::format("{} dimensions, {} pooling{}", settings.dimensions,
                                       std::ranges::find(poolings, info.pooling, &NamedPooling::second)->first,
                                       settings.normalize ? ", normalised" : ""));
  for (const auto& [name, prompt] : settings.prompts) {
    if (!prompt.empty())
      print_field("prompt",
                  fmt::format("{}{}: {:?}", name, name == settings.default_prompt ? " (default)" : "", prompt));
  }
}

bool is_mismatch(const tfx::Error& error) {
  return error.code() == tfx::ErrorCode::bad_model || error.code() == tfx::ErrorCode::unsupported;
}

/// Before it fails on a model that is on this machine, it says all that can be said of that.
tfx::ModelInfo inspect_or_survey(ModelArguments model) {
  if (model.ranks != nullptr) return model.inspect();
  try {
    model.name = model.path();
  } catch (const tfx::Error& error) {
    if (!is_mismatch(error)) throw;
    throw tfx::Error(error.code(), "{}; `info --survey` downloads and describes it all the same", error.what());
  }
  try {
    return model.inspect();
  } catch (const tfx::Error& error) {
    if (is_mismatch(error)) survey(model);
    throw;
  }
}

std::vector<tfx::Token> read_token_ids(const std::string& path) {
  std::vector<tfx::Token> tokens;
  std::istringstream words(read_text(path));
  for (std::string word; words >> word;) {
    const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), tokens.emplace_back());
    if (problem != std::errc{} || end != word.data() + word.size()) {
      throw tfx::Error(tfx::ErrorCode::bad_file, "{}: entry {}, '{:.40}', is not a token id", path, tokens.size(),
                       word);
    }
  }
  if (tokens.empty()) throw tfx::Error(tfx::ErrorCode::bad_file, "{}: the file has no token ids", path);
  return tokens;
}

}  // namespace

void info(const ModelArguments& model) {
  const tfx::ModelInfo info = inspect_or_survey(model);
  if (!info.name.empty()) print_field("name", info.name);
  print_field("architecture", info.architecture);
  if (info.kind != tfx::ModelKind::language_model) print_field("kind", tfx::describe(info.kind));
  print_field("sizes", fmt::format("{} layers, width {}, vocabulary {}, context {}", info.layers.size(), info.width,
                                   info.vocabulary, info.context));
  print_field("input", info.input);
  for (auto layer = info.layers.begin(); layer != info.layers.end(); ++layer) {
    if (std::find(info.layers.begin(), layer, *layer) == layer) {
      print_field("layers", fmt::format("{}: {}", format_ranges(layers_like(info.layers, *layer)), *layer));
    }
  }
  print_field("output", info.output);
  if (info.kind == tfx::ModelKind::text_encoder || !info.sentence.prompts.empty()) print_embedding(info);
  for (const auto& [format, tally] : info.formats) {
    print_field(format,
                fmt::format("{} tensors, {} weights, {}", tally.tensors, tally.weights, format_bytes(tally.bytes)));
  }
  print_field("memory",
              fmt::format("{} of weights, and up to {} for a sequence that fills the context",
                          format_bytes(info.weight_bytes + info.table_bytes), format_bytes(info.state_bytes)));
  if (info.predictor_bytes > 0) print_field("predictor", format_bytes(info.predictor_bytes) + " of further weights");
  print_field("SIMD target", info.simd);
  print_field("placement",
              fmt::format("{}CPU, {} threads, weights {}", info.plan.device.empty() ? "" : info.plan.device + "; ",
                          model.options.threads != 0 ? model.options.threads : tfx::default_thread_count(),
                          info.repacked ? "repacked in memory" : "read from the mapped file"));
  print_plan(info.plan);
  for (size_t rank = 0; model.ranks != nullptr && rank < info.ranks.size(); ++rank) {
    print_field(fmt::format("rank {}", rank), describe_rank(info.ranks[rank]));
  }
}

void tokenize(const ModelArguments& model, const std::string& text) {
  tfx::Metadata keys = tfx::open_checkpoint(locate(model.name)).metadata;
  keys.update(model.options.overrides);
  const tfx::Tokenizer tokenizer(keys);
  fmt::print("{}\n", fmt::join(tokenizer.encode(text), " "));
}

void render_template(const std::string& template_file, const std::string& context_file, const std::string& now) {
  std::optional<std::tm> time;
  if (!now.empty()) {
    if (!(std::istringstream(now) >> std::get_time(&time.emplace(), "%Y-%m-%dT%H:%M:%S"))) {
      throw tfx::Error(tfx::ErrorCode::invalid_argument, "--now must look like 2026-01-31T09:30:00, not '{}'", now);
    }
    ::timegm(&*time);  // Fills in the days of the week and of the year.
  }
  const tfx::ChatTemplate chat(read_text(template_file));
  emit(chat.render(read_text(context_file), time));
}

void logits(const ModelArguments& model_arguments, const std::string& tokens_file, const std::string& output_file) {
  model_arguments.check_output(output_file, {tokens_file});
  const std::vector<tfx::Token> tokens = read_token_ids(tokens_file);
  const tfx::Model model = model_arguments.load();
  tfx::require_kind(model.info(), tfx::ModelKind::language_model);
  if (tokens.size() > model.info().context) {
    throw tfx::Error(tfx::ErrorCode::context_full, "{} tokens do not fit the context of {}", tokens.size(),
                     model.info().context);
  }
  const tfx::SessionOptions options = model_arguments.session(model);
  tfx::Engine engine(model, options.pool, options.adapters);
  tfx::Sequence sequence(model);
  const Interruption interruption;
  tfx::AtomicFile output(output_file);
  const size_t batch = model.info().plan.batch;
  for (size_t first = 0; first < tokens.size(); first += batch) {
    const auto part = std::span(tokens).subspan(first, std::min(batch, tokens.size() - first));
    const tfx::Rows rows =
        engine.step({.sequence = &sequence, .tokens = part, .outputs = part.size(), .length = tokens.size()},
                    {.stop = interruption.token()});
    for (size_t row = 0; row < rows.count; ++row) output.write(rows[row]);
  }
  output.commit();
}

}  // namespace cli
