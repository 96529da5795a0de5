// The grammar of the command line. Flags follow llama.cpp's.

#include "cli/commands.hpp"
#include "cli/completions.hpp"
#include "cli/files.hpp"
#include "cli/placement_flags.hpp"
#include "cli/workbench_flags.hpp"

namespace cli {
namespace {

/// Reads KEY=TYPE:VALUE, and returns whether it is of that form.
bool read_override(const std::string& given, tfx::Metadata& overrides) {
  const size_t equals = given.find('='), colon = given.find(':', equals);
  if (equals == 0 || colon == std::string::npos) return false;
  const std::string key = given.substr(0, equals), type = given.substr(equals + 1, colon - equals - 1),
                    value = given.substr(colon + 1);
  if (int64_t integer = 0; type == "int" && read_number(value, integer)) {
    overrides.set(key, integer);
  } else if (double real = 0; type == "float" && read_number(value, real)) {
    overrides.set(key, real);
  } else if (type == "bool" && (value == "true" || value == "false")) {
    overrides.set(key, value == "true");
  } else if (type == "str") {
    overrides.set(key, value);
  } else {
    return false;
  }
  return true;
}

void add_model_name(CLI::App& command, ModelArguments& model) {
  command
      .add_option("-m,--model", model.name,
                  "A GGUF file, a Hugging Face folder, or hf:OWNER/REPO[@REVISION][:FILE or QUANT]")
      ->required();
  add_repeated(command, "--override-kv", "KEY=TYPE:VALUE in place of the model's own; TYPE is int, float, bool or str",
               [&](const std::string& given) { return read_override(given, model.options.overrides); });
}

CLI::App& add_model_command(CLI::App& app, const char* name, const char* description, ModelArguments& model) {
  CLI::App& command = *app.add_subcommand(name, description);
  std::vector<std::string> writable;
  for (const tfx::Format format : tfx::Format::all()) {
    if (format.can_encode()) writable.emplace_back(format.name());
  }
  add_model_name(command, model);
  command
      .add_option_function<std::string>(
          "--quant", [&](const std::string& format) { model.options.quantize = tfx::Format::named(format); },
          "Quantise float weights as they load")
      ->check(CLI::IsMember(writable, CLI::ignore_case));
  command.add_option("-c,--ctx-size", model.options.context, "The longest sequence; 0 is the model's own")
      ->check(at_least(0));
  command.add_option("-t,--threads", model.options.threads, "0 is one for each core that this process may use")
      ->check(CLI::Range(size_t{0}, tfx::ThreadPool::max_threads));
  const auto pin = [&](tfx::Pinning pinning) {
    return [&model, pinning] { model.options.pinning = std::max(model.options.pinning, pinning); };
  };
  command.add_flag_callback("--numa", pin(tfx::Pinning::nodes),
                            "Slice the weights across NUMA nodes, and keep each thread on one node");
  command.add_flag_callback("--pin", pin(tfx::Pinning::cores), "As --numa, and keep each thread on cores of its own");
  command
      .add_option("-b,--batch-size", model.options.placement.batch, "Tokens in a step; the default suits the placement")
      ->check(at_least(1));
  command
      .add_option_function<std::vector<std::string>>(
          "--cache-type,--cache-type-k,--cache-type-v",
          [&](const std::vector<std::string>& formats) {
            if (std::ranges::count(formats, formats[0]) != std::ssize(formats)) {
              throw CLI::ValidationError("--cache-type", "keys and values must have the same format");
            }
            model.options.quantized_cache = formats[0] == "q8_0";
          },
          "The format of cached keys and values")
      ->allow_extra_args(false)
      ->transform(CLI::IsMember({"f16", "q8_0"}, CLI::ignore_case));
  command.add_option("--simd", model.options.simd, "The SIMD target; the default is the best")
      ->check(CLI::IsMember(tfx::simd_targets()));
  command.add_flag("--fast-math", model.options.fast_math, "Round more for faster prefill; logits then depend on -b");
  command.add_flag_function(
      "--repack,!--no-repack", [&](int64_t count) { model.options.repack = count > 0; },
      "Copy the weights into memory, or run from the mapped file; the default depends on the memory that is free");
  command.add_flag_callback(
      "--no-prediction-layer", [&] { model.options.prediction_layer = false; },
      "Leave the file's prediction layer unloaded");
  command.add_flag_callback(
      "-v,--verbose",
      [&] {
        model.options.log = [](tfx::LogLevel /*level*/, std::string_view line) { fmt::print(stderr, "[{}]\n", line); };
      },
      "Say what the library decides");
  add_placement(command, model);
  return command;
}

void add_adapters(CLI::App& command, ModelArguments& model) {
  add_repeated(command, "--lora", "A LoRA adapter in GGUF", [&](const std::string& file) {
    model.adapters.emplace_back(file, 1);
    return true;
  });
  add_repeated(command, "--lora-scaled", "The same as FILE:SCALE", [&](const std::string& value) {
    const size_t colon = value.rfind(':');
    return colon != std::string::npos &&
           read_number(value.substr(colon + 1), model.adapters.emplace_back(value.substr(0, colon), 0).second);
  });
}

void add_constraints(CLI::App& command, GenerateArguments& arguments) {
  add_repeated(command, "--stop", "End the answer before this text",
               [&](const std::string& text) { return !arguments.options.stop_strings.emplace_back(text).empty(); });
  add_repeated(command, "-l,--logit-bias", "TOKEN+BIAS or TOKEN-BIAS, such as 15043-inf",
               [&](const std::string& value) {
                 const size_t sign = value.find_first_of("+-");
                 auto& [token, amount] = arguments.biases.emplace_back();
                 return sign != std::string::npos && read_number(value.substr(0, sign), token) &&
                        read_number(value.substr(value[sign] == '+' ? sign + 1 : sign), amount);
               });
  CLI::App& group = *command.add_option_group("Constraint");
  group.add_option("--grammar", arguments.grammar.text, "A GBNF grammar that the answer must match");
  group.add_option("--grammar-file", arguments.grammar.file);
  group.add_option("-j,--json-schema", arguments.schema.text, "A JSON Schema that the answer must fit");
  group.add_option("--json-schema-file", arguments.schema.file);
  group.require_option(0, 1);
}

void add_speculation(CLI::App& command, GenerateArguments& arguments) {
  CLI::Option* lookup =
      command.add_flag("--lookup", arguments.lookup, "Speculate only by copying from the text so far, on any device");
  CLI::Option* model =
      command
          .add_option("--model-draft", arguments.draft_model, "Speculate with a smaller model, or with an EAGLE-3 head")
          ->excludes(lookup);
  CLI::Option* most =
      command.add_option("--draft-max,--draft", arguments.options.max_draft, "The most tokens to guess at a time")
          ->check(at_least(0))
          ->capture_default_str();
  command.add_flag("--draft-fixed", arguments.options.fixed_draft, "Always guess that many, whatever it costs");
  command
      .add_flag_callback(
          "--no-speculation", [&arguments] { arguments.options.max_draft = 0; }, "Compute one token at a time")
      ->excludes(lookup, model, most);
}

void add_pooling(CLI::App& command, std::optional<tfx::Pooling>& pooling) {
  std::vector<std::string> names(poolings.size());
  std::ranges::transform(poolings, names.begin(), [](const NamedPooling& one) { return std::string(one.first); });
  const auto choose = [&](const std::string& name) {
    pooling = std::ranges::find(poolings, name, &NamedPooling::first)->second;
  };
  command
      .add_option_function<std::string>("--pooling", choose, "Of embeddings; the default is the model's, or else mean")
      ->check(CLI::IsMember(names));
}

void add_serving(CLI::App& command, ServeArguments& arguments) {
  command.add_option("--host", arguments.host)->capture_default_str();
  command.add_option("--port", arguments.port, "0 takes a free one")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  command.add_option("--api-key", arguments.api_key, "What clients must send as their bearer token")
      ->envname("TFX_API_KEY")
      ->check([](const std::string& key) { return key.empty() ? "it is empty" : ""; });
  command.add_option("-a,--alias", arguments.alias, "The model's name in answers; the default is its file's");
  command.add_option("--parallel", arguments.parallel, "(-np) Generations that run together")
      ->check(CLI::Range(1, 256))
      ->capture_default_str();
  command.add_option("--max-queue", arguments.max_queue, "Requests that may wait")
      ->check(CLI::Range(0, 1024))
      ->capture_default_str();
  command
      .add_option("--max-body", arguments.max_body, "Bytes in a request; the default is 8 MiB, and 32 MiB for speech")
      ->check(at_least(1));
  add_pooling(command, arguments.pooling);
}

void add_text_list(CLI::App& command, TextList& given) {
  CLI::App& source = *command.add_option_group("Texts");
  add_repeated(source, "-p,--prompt", "One text; may be repeated", [&](const std::string& text) {
    given.texts.push_back(text);
    return true;
  });
  source.add_option("-f,--file", given.file, "A file with a text on each line; - is stdin");
  source.require_option(1, 2);
}

void add_embedding(CLI::App& command, tfx::EmbedOptions& options) {
  add_pooling(command, options.pooling);
  command.add_option("--prompt-name", options.prompt_name,
                     "The model's prompt for these texts, such as query or document");
  command.add_option("--dimensions", options.dimensions, "Keep only this many leading values")->check(at_least(1));
  command.add_flag_function(
      "--normalize,!--no-normalize", [&](int64_t count) { options.normalize = count > 0; },
      "Scale the vectors to a length of 1, or leave them; the default is the model's");
  command.add_flag("--truncate", options.truncate, "Cut texts that are too long, which are otherwise an error");
}

void add_reranking(CLI::App& command, std::string& query, tfx::RerankOptions& options) {
  command.add_option("-q,--query", query)->required();
  command.add_option("--top-n", options.top_n, "Print only this many of the best")->check(at_least(1));
  command.add_flag("--truncate", options.truncate, "Cut documents that are too long, which are otherwise an error");
}

void add_transcription(CLI::App& command, TranscribeArguments& arguments) {
  tfx::TranscribeOptions& options = arguments.options;
  command.add_option("sound,-f,--file,--audio", arguments.file, "A WAV, FLAC, Ogg or MP3 file; - is stdin")->required();
  command.add_option("-o,--output", arguments.output, "A file to write in place of stdout");
  command.add_option("--format", arguments.format, "The default is the output's extension, or else text")
      ->check(CLI::IsMember({"text", "srt", "vtt", "json"}));
  command.add_option("-l,--language", options.language, "A code such as en; by default it is detected");
  command.add_flag("--translate", options.translate, "Write English, whatever is spoken");
  command.add_option("-p,--prompt", options.prompt,
                     "Text that the speech seems to follow, such as the spellings of names");
  command.add_option("--temp,--temperature", options.temperature, "0 always takes the best token")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
}

/// After the options that speaking excludes.
void add_media(CLI::App& command, GenerateArguments& arguments) {
  const auto attach = [&](Medium medium) {
    return [&arguments, medium](const std::string& file) {
      return !arguments.attachments.emplace_back(medium, file).second.empty();
    };
  };
  add_repeated(command, "--image", "A PNG or JPEG file, which comes before the text", attach(Medium::image));
  add_repeated(command, "--audio", "A WAV, FLAC, Ogg or MP3 file, which comes before the text", attach(Medium::sound));
  SpeechArguments& speech = arguments.speech;
  CLI::Option* speak =
      command.add_option("--speak", speech.output, "Answer in speech too, and write it to this WAV file");
  for (const char* name : {"--raw", "--grammar", "--grammar-file", "--json-schema", "--json-schema-file", "--lookup",
                           "--model-draft", "--drop-turns-for"}) {
    if (CLI::Option* other = command.get_option_no_throw(name)) speak->excludes(other);
  }
  command.add_option("--model-vocoder", speech.vocoder, "vocoder-*.gguf, unless the model is a folder")->needs(speak);
  command.add_option("--audio-decoder", speech.decoder, "Mimi or the detokenizer, in place of the model's own")
      ->needs(speak);
  command.add_option("--audio-temp", speech.temperature, "As --temp, for speech")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command.add_option("--audio-top-k", speech.top_k, "As --top-k, for speech")
      ->check(at_least(0))
      ->capture_default_str();
}

void add_generation(CLI::App& command, GenerateArguments& arguments) {
  tfx::Sampling& sampling = arguments.options.sampling;
  const CLI::Range probability(0.0, 1.0), or_minus_one(int64_t{-1}, INT64_MAX, "COUNT");
  // -1 converts to the largest size, which means no limit.
  const auto limit = [](auto& target) { return [&target](int64_t value) { target = static_cast<size_t>(value); }; };
  const auto add_setting = [&]<class T>(const char* names, tfx::Setting<T>& setting, const char* description = "") {
    return command.add_option_function<T>(
                      names, [&setting](T value) { setting = value; }, description)
        ->default_str(fmt::format("the model's, or {}", T{setting}));
  };
  command
      .add_option_function<int64_t>("-n,--predict,--n-predict", limit(arguments.options.max_tokens),
                                    "The most tokens in an answer; -1 is no limit")
      ->check(or_minus_one);
  add_setting("--temp,--temperature", sampling.temperature, "0 always takes the best token")
      ->check(CLI::NonNegativeNumber);
  add_setting("--top-k", sampling.top_k, "0 keeps all")->check(at_least(0));
  add_setting("--top-p", sampling.top_p)->check(probability);
  add_setting("--min-p", sampling.min_p)->check(probability);
  add_setting("--repeat-penalty", sampling.repeat_penalty)->check(CLI::PositiveNumber);
  add_setting("--frequency-penalty", sampling.frequency_penalty);
  add_setting("--presence-penalty", sampling.presence_penalty);
  command
      .add_option_function<int64_t>("--repeat-last-n", limit(sampling.penalty_window),
                                    "The tokens that penalties count; -1 is all")
      ->check(or_minus_one)
      ->default_str("the model's, or 64");
  command
      .add_option_function<int64_t>(
          "-s,--seed",
          [&](int64_t seed) { sampling.seed = seed < 0 ? std::nullopt : std::optional(static_cast<uint64_t>(seed)); },
          "-1 is random")
      ->check(or_minus_one);
  command.add_option("--system-prompt,--system", arguments.chat.system, "The system message");
  command.add_option("--chat-template-file", arguments.template_file, "A Jinja template in place of the model's");
  command.add_option("--chat-template-kwargs", arguments.chat.variables, "A JSON object of variables for the template");
}

/// Text given directly or in a file.
void add_text(CLI::App& command, TextOrFile& given, bool required = true) {
  CLI::App& source = *command.add_option_group("Text");
  source.add_option("-p,--prompt", given.text, "The text itself");
  source.add_option("-f,--file", given.file, "A file that holds it; - is stdin");
  source.require_option(required ? 1 : 0, 1);
}

/// CLI11 would read llama.cpp's `-ngl` as `-n gl`, so such flags get their long names first. The result is reversed, as
/// `App::parse` takes it.
std::vector<std::string> spell_out(CLI::App& app, std::span<char*> given) {
  const std::map<std::string_view, const char*> long_names{
      {"-ngl", "--n-gpu-layers"},    {"-ot", "--override-tensor"}, {"-cmoe", "--cpu-moe"},
      {"-dev", "--device"},          {"-sys", "--system-prompt"},  {"-md", "--model-draft"},
      {"-ctk", "--cache-type-k"},    {"-ctv", "--cache-type-v"},   {"-np", "--parallel"},
      {"-jf", "--json-schema-file"}, {"-mv", "--model-vocoder"},   {"-sm", "--split-mode"},
      {"-ts", "--tensor-split"}};
  std::vector<std::string> words;
  const auto is_value = [&] {
    return !words.empty() && std::ranges::any_of(app.get_subcommands({}), [&](const CLI::App* command) {
      const CLI::Option* option = command->get_option_no_throw(words.back());
      return option != nullptr && option->get_items_expected_min() > 0;
    });
  };
  for (const char* word : given)
    words.emplace_back(long_names.contains(word) && !is_value() ? long_names.at(word) : word);
  return {words.rbegin(), words.rend()};
}

int parse_and_run(int argc, char** argv, const Families& families, Ranks& ranks) {
  CLI::App app("Runs language models.");
  app.require_subcommand(1);
  app.set_version_flag("--version", std::string(tfx::version));
  ModelArguments model{families};

  GenerateArguments generation;
  CLI::App& run_command = add_model_command(app, "run", "Stream an answer", model);
  add_text(run_command, generation.prompt, false);
  run_command.add_flag("--raw", generation.raw, "Continue the text, without the chat template");
  run_command.callback([&] {
    if (!generation.prompt.given() && generation.attachments.empty()) throw CLI::RequiredError("--prompt or --file");
    run(model, generation);
  });

  CLI::App& chat_command = add_model_command(app, "chat", "Hold a conversation", model);
  chat_command
      .add_option("--drop-turns-for", generation.chat.drop_turns_for,
                  "Forget the oldest turns to keep this many tokens free")
      ->check(at_least(0));
  chat_command.callback([&] { chat(model, generation); });

  ServeArguments serving;
  CLI::App& serve_command = add_model_command(app, "serve", "Serve OpenAI's API", model);
  add_serving(serve_command, serving);
  serve_command.callback([&] { serve(model, generation, serving); });

  for (CLI::App* command : {&run_command, &chat_command, &serve_command}) {
    add_generation(*command, generation);
    add_speculation(*command, generation);
    add_adapters(*command, model);
    command->add_option("--mmproj", generation.encoder,
                        "The encoder of images or sounds, unless the model's folder holds it");
    if (command == &serve_command) continue;
    add_constraints(*command, generation);
    add_media(*command, generation);
  }

  TextList texts;
  tfx::EmbedOptions embedding;
  CLI::App& embed_command = add_model_command(app, "embed", "Print a vector for each text", model);
  add_embedding(embed_command, embedding);
  embed_command.callback([&] { embed(model, texts, embedding); });

  std::string query;
  tfx::RerankOptions reranking;
  CLI::App& rerank_command = add_model_command(app, "rerank", "Order texts by how well they answer a query", model);
  add_reranking(rerank_command, query, reranking);
  rerank_command.callback([&] { rerank(model, query, texts, reranking); });

  for (CLI::App* command : {&embed_command, &rerank_command}) {
    add_text_list(*command, texts);
    add_adapters(*command, model);
  }

  TranscribeArguments transcription;
  CLI::App& transcribe_command = add_model_command(app, "transcribe", "Write down what is said in a recording", model);
  add_transcription(transcribe_command, transcription);
  transcribe_command.callback([&] { transcribe(model, transcription); });

  CLI::App& template_command = *app.add_subcommand("template", "Print a rendered chat template, exactly");
  std::string context_file, now;
  template_command.add_option("--template", generation.template_file, "A Jinja file")->required();
  template_command.add_option("--context", context_file, "A JSON file of its variables")->required();
  template_command.add_option("--now", now, "The time that strftime_now reports, such as 2026-01-31T09:30:00");
  template_command.callback([&] { render_template(generation.template_file, context_file, now); });

  CLI::App& info_command = add_model_command(app, "info", "Describe a model", model);
  bool surveys = false;
  info_command.add_flag("--survey", surveys, "List its keys and tensors, as for a model that does not load");
  info_command.callback([&] { surveys ? survey(model) : info(model); });

  CLI::App& tokenize_command = *app.add_subcommand("tokenize", "Print a text's token ids");
  TextOrFile text;
  std::string input_file, output_file;
  add_model_name(tokenize_command, model);
  add_text(tokenize_command, text);
  tokenize_command.callback([&] { tokenize(model, text.read()); });

  CLI::App& logits_command = add_model_command(app, "logits", "Write the float32 logits of every position", model);
  logits_command.add_option("--tokens", input_file, "A file of token ids")->required();
  logits_command.add_option("-o,--output", output_file)->required();
  add_adapters(logits_command, model);
  logits_command.callback([&] { logits(model, input_file, output_file); });

  CLI::App& convert_command = *app.add_subcommand("convert", "Write a GGUF file that llama.cpp also runs");
  ConvertArguments conversion;
  add_model_name(convert_command, model);
  add_conversion(convert_command, conversion);
  convert_command.callback([&] { convert(model, conversion); });

  CompareArguments comparison;
  CLI::App& compare_command = add_model_command(app, "compare", "Find where a model departs from PyTorch's", model);
  add_comparison(compare_command, comparison);
  add_adapters(compare_command, model);
  compare_command.callback([&] { compare(model, comparison); });

  BenchArguments bench_arguments;
  CLI::App& bench_command = add_model_command(app, "bench", "Measure prefill and decode speed", model);
  add_bench(bench_command, bench_arguments);
  bench_command.callback([&] {
    if (model.name.empty() && bench_arguments.family.empty() && !bench_arguments.ceilings)
      throw CLI::RequiredError("--model");
    bench(model, bench_arguments);
  });

  PerplexityArguments scoring;
  CLI::App& perplexity_command =
      add_model_command(app, "perplexity", "Measure perplexity, and KL divergence from saved logits", model);
  add_perplexity(perplexity_command, scoring);
  add_adapters(perplexity_command, model);
  perplexity_command.callback([&] {
    if (scoring.text_file.empty() && !scoring.compare) throw CLI::RequiredError("--file");
    perplexity(model, scoring);
  });

  std::vector<std::string> unwanted;
  CLI::App& models_command =
      *app.add_subcommand("models", "List or remove downloaded models")->require_subcommand(0, 1);
  models_command.add_subcommand("list", "List them, which is the default")->alias("ls");
  models_command.add_subcommand("remove", "Remove them from the cache, which other programs share")
      ->alias("rm")
      ->add_option("model", unwanted, "[hf:]OWNER/REPO[@REVISION][:FILE or QUANT]")
      ->required();
  models_command.callback([&] { unwanted.empty() ? list_models() : remove_models(unwanted); });
  add_completions(app);

  // Between the parsing and the command: only rank 0 goes on to that.
  RankArguments rank_arguments;
  for (CLI::App* command : app.get_subcommands({})) {
    if (command->get_option_no_throw("--device") != nullptr) add_ranks(*command, rank_arguments);
  }
  app.parse_complete_callback([&] {
    if (!rank_arguments.enabled) return;
    ranks.start(rank_arguments);
    model.ranks = &ranks;
    if (ranks.leads()) return;
    model.follow(!info_command.parsed());
    throw Ranks::Dismissed{};
  });

  try {
    app.name(std::filesystem::path(argv[0]).filename());
    app.parse(spell_out(app, {argv + 1, argv + argc}));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  emit("");
  return 0;
}

}  // namespace

int main(int argc, char** argv, const Families& families) {
  Ranks ranks;
  try {
    return parse_and_run(argc, argv, families, ranks);
  } catch (const Ranks::Dismissed&) {
    return 0;
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "error: out of memory\n");
  } catch (const std::exception& error) {
    if (ranks.leads()) fmt::print(stderr, "error: {}\n", error.what());
  }
  return 1;
}

}  // namespace cli
