#include <tfx/io/open.hpp>
#include <tfx/runtime/lora.hpp>
#include <tfx/text/grammar.hpp>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/outputs.hpp"
#include "cli/progress.hpp"

namespace cli {
namespace {

tfx::ChatOptions chat_options(const GenerateArguments& arguments) {
  tfx::ChatOptions chat = arguments.chat;
  if (!arguments.template_file.empty()) chat.chat_template = read_text(arguments.template_file);
  if (chat.system.empty() && !arguments.speech.output.empty()) chat.system = "Respond with interleaved text and audio.";
  return chat;
}

tfx::GenerateOptions generate_options(const GenerateArguments& arguments) {
  tfx::GenerateOptions options = arguments.options;
  if (arguments.lookup) options.drafter = tfx::PromptLookup{};
  if (!arguments.biases.empty()) options.sampling.stages.push_back(tfx::stage::bias(arguments.biases));
  if (arguments.grammar.given()) options.constraint = tfx::Grammar::from_gbnf(arguments.grammar.read());
  if (arguments.schema.given()) options.constraint = tfx::Grammar::from_json_schema(arguments.schema.read());
  return options;
}

/// The arguments that load `--model-draft`.
ModelArguments draft_arguments(ModelArguments model, const GenerateArguments& arguments) {
  model.name = arguments.draft_model;
  model.options.overrides = {};
  model.options.prediction_layer = false;
  model.ranks = nullptr;  // It is small, and runs on this rank alone.
  return model;
}

/// Loads the model, together with `--model-draft` if that is a draft head.
tfx::Model load_target(ModelArguments model, const GenerateArguments& arguments) {
  if (!arguments.draft_model.empty()) {
    const std::filesystem::path draft = draft_arguments(model, arguments).path();
    if (tfx::is_draft_head(tfx::read_keys(draft))) model.options.draft_head = draft;
  }
  if (!arguments.draft_model.empty() || arguments.lookup || arguments.options.max_draft == 0)
    model.options.prediction_layer = false;
  return model.load();
}

/// Whether the other ranks only lend their GPUs to the first.
bool shares_gpus(const ModelArguments& model) {
  return model.ranks != nullptr && model.options.placement.split == tfx::Split::rows;
}

/// Where the model is on this machine, and the options with the devices that this rank uses.
std::pair<std::filesystem::path, tfx::LoadOptions> resolve(const ModelArguments& model) {
  std::filesystem::path path;
  tfx::LoadOptions options = model.options;
  tfx::Placement& placement = options.placement;
  if (shares_gpus(model)) {
    const std::vector<tfx::Device> others = model.ranks->share_devices([&] {
      const tfx::Placement own =
          with_devices({.split = tfx::Split::rows}, {model.devices.names, false, model.devices.experimental});
      if (!own.more_devices.empty()) throw std::invalid_argument("with --mpi and -sm row, each rank has one GPU");
      placement.fit = own.fit;
      if (model.ranks->leads()) path = model.path();
      return placement.device = own.device;
    });
    placement.more_devices = others;
    return {path, options};
  }
  const auto prepare = [&] {
    placement = with_devices(placement, model.devices);
    path = model.path();
  };
  if (model.ranks == nullptr) {
    prepare();
  } else {
    options.pipeline = model.ranks->join(prepare);
  }
  return {path, options};
}

}  // namespace

std::filesystem::path ModelArguments::path() const {
  return locate(name, [&](tfx::Metadata keys) {
    keys.update(options.overrides);
    if (families.require != nullptr) families.require(keys);
  });
}

tfx::Model ModelArguments::load() const {
  auto [file, placed] = resolve(*this);
  ProgressBar bar([](size_t total) { return "loading " + format_bytes(total); });
  if (!placed.log) placed.control.progress = bar.callback();
  tfx::Model model = families.load(file, placed);
  bar.clear();
  report_placement(placed.placement, model.info().plan);
  for (size_t rank = 0; ranks != nullptr && ranks->leads() && rank < model.info().ranks.size(); ++rank) {
    fmt::print(stderr, "[rank {}: {}]\n", rank, describe_rank(model.info().ranks[rank]));
  }
  return model;
}

void ModelArguments::follow(bool loads) const {
  if (shares_gpus(*this)) {
    resolve(*this);
  } else {
    loads ? ranks->follow(load()) : void(inspect());
  }
}

tfx::ModelInfo ModelArguments::inspect() const {
  const auto [file, placed] = resolve(*this);
  tfx::ModelInfo info = families.inspect(file, placed);
  report_placement(placed.placement, info.plan);
  return info;
}

void ModelArguments::check_output(const std::filesystem::path& output, std::vector<std::string> inputs) const {
  inputs.push_back(name);
  inputs.insert(inputs.end(), rule_files.begin(), rule_files.end());
  for (const auto& [file, scale] : adapters) inputs.push_back(file);
  cli::check_output(output, inputs);
}

std::string TextOrFile::read() const { return file.empty() ? text.value_or("") : read_text(file); }

std::vector<std::string> GenerateArguments::inputs() const {
  std::vector files{prompt.file, grammar.file, schema.file,    template_file,
                    draft_model, encoder,      speech.vocoder, speech.decoder};
  for (const auto& [medium, file] : attachments) files.push_back(file);
  return files;
}

tfx::SessionOptions ModelArguments::session(const tfx::Model& model) const {
  // Taking turns on one pool, a second session's threads do not spin while the first one's work.
  tfx::SessionOptions session{.pool = std::make_shared<tfx::ThreadPool>(options.threads, options.pinning),
                              .log = options.log};
  for (const auto& [file, scale] : adapters) session.adapters.push_back(tfx::load_adapter(model, file).scaled(scale));
  return session;
}

tfx::ModalityOptions ModelArguments::modality(const tfx::SessionOptions& session) const {
  return {.quantize = options.quantize, .pool = session.pool, .fast_math = options.fast_math};
}

Setup::Setup(const ModelArguments& model_arguments, const GenerateArguments& arguments)
    : chat(chat_options(arguments)),
      generate(generate_options(arguments)),
      model(load_target(model_arguments, arguments)) {
  chat.session = model_arguments.session(model);
  encoders = std::make_shared<Encoders>(model, model_arguments.name, arguments.encoder,
                                        model_arguments.modality(chat.session));
  for (const auto& [token, amount] : arguments.biases) {
    if (std::cmp_less(token, model.info().vocabulary)) continue;
    throw tfx::Error(tfx::ErrorCode::invalid_argument, "--logit-bias: there is no token {}", token);
  }
  if (arguments.draft_model.empty() || model.info().has_draft_head) return;
  generate.drafter =
      tfx::DraftModel(draft_arguments(model_arguments, arguments).load(), model, {.pool = chat.session.pool});
}

}  // namespace cli
