#pragma once

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/core/machine.hpp"
#include "tfx/io/layers.hpp"
#include "tfx/io/open.hpp"
#include "tfx/io/weight_scales.hpp"
#include "tfx/model/end_states.hpp"
#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/load.hpp"
#include "tfx/runtime/load_checks.hpp"
#include "tfx/runtime/load_predictor.hpp"
#include "tfx/runtime/load_sentence.hpp"
#include "tfx/runtime/session/fingerprint.hpp"
#include "tfx/text/sampling/model_sampling.hpp"

namespace tfx {
namespace detail {

/// Refuses what any transformers config may ask for, and no family does.
inline void check_common_settings(const Checkpoint& checkpoint) {
  if (checkpoint.metadata.contains_prefix("config.per_layer_config.")) {
    throw Error(ErrorCode::unsupported, "'per_layer_config' in config.json is not supported");
  }
}

/// llama.cpp's converter fills `yarn_attn_factor` from either of two settings that mean different things, and llama.cpp
/// ignores it. It is known to be YaRN's whole magnitude only beside `yarn_log_multiplier`, as tfx writes it.
inline void drop_ambiguous_yarn_key(Checkpoint& checkpoint) {
  if (checkpoint.metadata.contains(checkpoint.key("rope.scaling.yarn_log_multiplier"))) return;
  checkpoint.metadata.erase(checkpoint.key("rope.scaling.yarn_attn_factor"));
}

/// The name by which a folder's family is found. A GGUF file has none.
inline std::optional<std::string> model_type_of(const Metadata& keys) {
  if (keys.contains("config.draft_vocab_size")) return "eagle3";  // Most of these heads call themselves Llamas.
  const auto model_type = keys.find<std::string>("config.model_type");
  return model_type ? model_type : keys.find<std::string>("config.architectures", 0);
}

TFX_INLINE const Variant& find_family(const Metadata& keys, std::span<const Variant> variants) {
  const std::optional<std::string> model_type = model_type_of(keys);
  const std::string wanted = model_type ? *model_type : keys.get<std::string>("general.architecture");
  std::string known;
  for (size_t i = variants.size(); i-- > 0;) {
    if (model_type ? variants[i].reads(wanted, keys) : variants[i].runs(wanted)) return variants[i];
    known.insert(0, fmt::format(" {}", variants[i].name));
  }
  throw Error(ErrorCode::unsupported,
              "the {} '{}' is not supported; the families here are{}; docs/add-an-architecture.md shows how to add one",
              model_type ? "model type" : "architecture", wanted, known);
}

/// Whether the family's mapping knows the embedding table by a name without "model.", as a draft head's does.
inline bool reads_bare_names(const Variant& variant, Checkpoint trial, std::string_view model_type) try {
  variant.import(trial, model_type);
  return !trial.tensors.contains("embed_tokens.weight");
} catch (const Error& error) {
  if (error.code() == ErrorCode::out_of_memory) throw;
  return false;
}

/// A decoder that was saved without its head, as embedding models are, lacks the "model." of its tensors' names. This
/// puts that back, and returns whether the head is then missing, and is not the embedding table.
inline bool restore_model_prefix(Checkpoint& checkpoint) {
  checkpoint.rename({{"*", "model.*"}, {"model.lm_head", "lm_head"}, {"model.dense_#", "dense_#"}});
  if (checkpoint.config<bool>("tie_word_embeddings") != false || checkpoint.tensors.contains("lm_head.weight"))
    return false;
  checkpoint.metadata.erase("config.tie_word_embeddings");
  return true;
}

TFX_INLINE const Variant& dispatch(Checkpoint& checkpoint, std::span<const Variant> variants) {
  const Variant& variant = find_family(checkpoint.metadata, variants);
  join_scales(checkpoint);
  if (const std::optional<std::string> model_type = model_type_of(checkpoint.metadata)) {
    const bool lacks_head = checkpoint.tensors.contains("embed_tokens.weight") &&
                            !reads_bare_names(variant, checkpoint, *model_type) && restore_model_prefix(checkpoint);
    variant.import(checkpoint, *model_type);
    if (lacks_head) checkpoint.metadata.set(checkpoint.key("lacks_head"), true);
    check_common_settings(checkpoint);
  } else if (!variant.trusts_yarn_magnitude) {
    drop_ambiguous_yarn_key(checkpoint);
  }
  return variant;
}

inline Network build_network(const Variant& variant, LoadContext& context, const ChoiceOverride& override) {
  Network network = variant.build(context, override);
  network.declared = context.declared;
  network.declared.complete = true;
  keep_end_states(network);
  return network;
}

inline ModelKind kind_of(const Network& network, const Checkpoint& checkpoint) {
  if (checkpoint.metadata.contains(checkpoint.key("audio.mel_bins"))) return ModelKind::speech_recognizer;
  if (!network.exit) return ModelKind::language_model;  // It is a rank's share of one.
  return network.exit->pools          ? ModelKind::reranker
         : network.exit->outputs == 0 ? ModelKind::text_encoder
                                      : ModelKind::language_model;
}

inline void describe_network(ModelData& model, const Checkpoint& checkpoint, size_t context, Plan plan) {
  ModelInfo& info = model.info;
  info.name = checkpoint.metadata.find<std::string>("general.name").value_or("");
  info.architecture = checkpoint.architecture();
  info.width = model.network.width;
  info.stream_width = info.width + model.network.declared.carried_width();
  info.causal = model.network.declared.causal;
  info.context = context;
  for (const auto& [name, count, required] : model.network.declared.id_inputs) info.id_inputs.push_back({name, count});
  for (const auto& [name, width, required] : model.network.declared.rows_inputs) {
    info.rows_inputs.push_back({name, width, required == Required::always});
  }
  if (const auto& entrance = model.network.entrance) {
    info.input = entrance->composition();
    info.vocabulary = entrance->vocabulary;
    info.features = entrance->features;
  }
  if (const auto& exit = model.network.exit) {
    info.output = exit->composition();
    info.outputs = exit->outputs;
  }
  info.kind = kind_of(model.network, checkpoint);
  info.pooling = pooling_of(checkpoint).pooling;
  info.sentence = sentence_settings(checkpoint.metadata, info.width);
  info.sampling = sampling_of(checkpoint.metadata);
  info.simd = model.weights.kernels().target;
  info.weight_bytes = plan.on_host.weights + plan.on_device.weights;
  info.plan = std::move(plan);
  info.state_bytes = model.network.state_bytes(context);
  for (const auto& layer : model.network.layers) info.layers.push_back(layer->composition());
  info.ranks = {{0, info.layers.size(), info.weight_bytes, info.plan.device}};
}

inline Inventory take_inventory(const ModelData& model, LoadContext& built, const LoadOptions& options) {
  // A model's own context is often far beyond what any use of it reaches, and caches grow with use.
  constexpr size_t usual_tokens = 4096;
  Inventory inventory{.matrices = std::move(built.matrices),
                      .tensors = {built.claimed.begin(), built.claimed.end()},
                      .state_bytes = {},
                      .tokens = options.context != 0 ? built.context : std::min(built.context, usual_tokens),
                      .context = built.context,
                      .width = model.network.width,
                      .vector_bytes = model.weights.vector_bytes(),
                      .host_lanes = model.weights.kernels().lanes,
                      .host_expert_batch = model.weights.kernels().expert_batch,
                      .first_layer = built.first_layer,
                      .has_head = model.network.exit != nullptr,
                      .causal = model.network.declared.causal};
  for (const auto& layer : model.network.layers) inventory.state_bytes.push_back(layer->state_bytes(inventory.tokens));
  return inventory;
}

TFX_INLINE std::shared_ptr<ModelData> assemble(const Variant& variant, const LoadContext& source,
                                               const ChoiceOverride& override, const LoadOptions& options, bool fill) {
  const Kernels& exact = find_kernels(options.simd);
  const Kernels& kernels = options.fast_math ? exact.in_fast_mode() : exact;
  auto model = std::make_shared<ModelData>(kernels, false, std::vector<Device>{}, SIZE_MAX);  // It allocates no matrix.
  LoadContext context = source;
  context.store = &model->weights;
  model->network = build_network(variant, context, override);
  check_network(model->network, context);
  const uint64_t settings = settings_of(*model, context);

  const Inventory inventory = take_inventory(*model, context, options);
  Placed placed = place(inventory, options.placement);
  const size_t resident = placed.plan.on_host.weights + model->weights.table_bytes();
  const size_t memory = source.free_memory ? *source.free_memory : available_memory();
  const bool fits = resident <= memory / 10 * 9, repack = options.repack.value_or(options.quantize || fits);
  if (!repack && placed.plan.stream_threshold != SIZE_MAX) {  // Only packed matrices can stream.
    Placement without_streaming = options.placement;
    without_streaming.stream_threshold = SIZE_MAX;
    placed = place(inventory, without_streaming);
  }
  if (fill) {
    const auto devices = placed.plan.device.empty() ? std::vector<Device>{} : devices_of(options.placement);
    model = std::make_shared<ModelData>(kernels, repack, devices, placed.plan.stream_threshold);
    std::optional<ThreadPool> own_pool;
    ThreadPool& pool = source.pool != nullptr ? *source.pool : own_pool.emplace(options.threads, options.pinning);
    model->weights.slice_among(pool.nodes());
    // The last quarter is for the page cache, the sequences and the rest of the program.
    if (!repack && !fits) model->weights.overflow_to_disk(options.repack ? 0 : memory / 4 * 3);
    context = source;
    context.store = &model->weights;
    context.assignment = std::move(placed.assignment);
    model->network = build_network(variant, context, override);
    model->origins = std::move(context.origins);
    model->origins.release_weights();
    model->weights.pack(pool, *source.checkpoint, options.control, source.digest);
  }
  describe_network(*model, *source.checkpoint, source.context, std::move(placed.plan));
  model->info.repacked = repack;
  if (options.fast_math) model->info.exact_rows = least_fast_tokens - 1;
  model->info.pinning = options.pinning;
  model->info.table_bytes = model->weights.table_bytes();
  model->info.longest_short = context.longest_short;
  model->settings = settings;
  model->ends = std::move(context.ends);
  return model;
}

inline void read_text(ModelData& model, const Metadata& metadata, const std::string& path) {
  model.tokenizer.make([&] { return naming(path, [&] { return Tokenizer(metadata); }); });
  model.has_chat_template = metadata.contains("tokenizer.chat_template");
  model.chat_template.make([&] {
    if (!model.has_chat_template) throw Error(ErrorCode::bad_model, "{}: the model has no chat template", path);
    return naming(path, [&] {
      return ChatTemplate(metadata.get<std::string>("tokenizer.chat_template"),
                          metadata.find<std::string>("tokenizer.chat_template.tool_use").value_or(""),
                          model.network.reply_format);
    });
  });
}

inline size_t context_for(const Checkpoint& checkpoint, const LoadOptions& options) {
  // An embedding model may have been trained on shorter texts than it has positions for.
  const size_t trained = checkpoint.metadata.find<uint32_t>("sentence.max_length").value_or(UINT32_MAX);
  const size_t context =
      options.context != 0
          ? options.context
          : std::min<size_t>(trained, checkpoint.metadata.get<uint32_t>(checkpoint.key("context_length")));
  if (context == 0 || context > UINT32_MAX) {
    throw Error(ErrorCode::invalid_argument, "a context of {} tokens is out of range", context);
  }
  return context;
}

inline LoadContext source_of(const Checkpoint& checkpoint, const LoadOptions& options) {
  if (options.quantize && !options.quantize->can_encode()) {
    throw Error(ErrorCode::unsupported, "tfx reads {} but cannot quantise to it", options.quantize->name());
  }
  return {&checkpoint, options.quantize, context_for(checkpoint, options), options.quantized_cache};
}

inline std::map<std::string, ModelInfo::Tally> tally_formats(const Checkpoint& checkpoint) {
  std::map<std::string, ModelInfo::Tally> formats;
  for (const auto& [key, tensor] : checkpoint.tensors) {
    ModelInfo::Tally& tally = formats[std::string(tensor.format().name())];
    tally = {tally.tensors + 1, tally.weights + tensor.size(), tally.bytes + tensor.bytes()};
  }
  return formats;
}

inline void log_outcome(const ModelData& model, const LoadOptions& options) {
  const ModelInfo& info = model.info;
  note(options.log, LogLevel::info, "loaded a {} model of {} layers: {} bytes of weights, {} kernels",
       info.architecture, info.layers.size(), info.weight_bytes, info.simd);
  if (!info.repacked && !options.repack) {
    note(options.log, LogLevel::warning, "the weights do not fit in memory, so some are read from the file, slowly");
  }
  for (const std::string& rule : info.plan.unmatched_rules) {
    note(options.log, LogLevel::warning, "the placement rule '{}' matches nothing", rule);
  }
  for (const std::string& format : info.plan.host_only_formats) {
    note(options.log, LogLevel::warning, "{} cannot read {}, so those matrices stay on the CPU", info.plan.device,
         format);
  }
  if (model.tokenizer.find() == nullptr) {
    note(options.log, LogLevel::warning, "the model runs on token ids only: {}", model.tokenizer.error().what());
  }
}

TFX_INLINE void load_text(ModelData& model, const Metadata& metadata, const std::string& name,
                          const LoadOptions& options) {
  throw_if_stopped(options.control.stop);
  read_text(model, metadata, name);
  log_outcome(model, options);
}

TFX_INLINE Recognized recognize(Checkpoint& checkpoint, const LoadOptions& options, std::span<const Variant> variants) {
  throw_if_stopped(options.control.stop);
  if (checkpoint.metadata.contains("adapter.type"))
    throw Error(ErrorCode::bad_model, "this is an adapter, not a model");
  if (checkpoint.metadata.find<std::string>("general.architecture") == "clip") {
    throw Error(ErrorCode::unsupported, "this is an encoder (mmproj), which goes beside a language model");
  }
  if (is_draft_head(checkpoint.metadata)) {
    throw Error(ErrorCode::unsupported,
                "this is a draft head, which goes beside its target as --model-draft (LoadOptions::draft_head)");
  }
  if (options.pipeline && !checkpoint.names("dense_#").empty()) {
    throw Error(ErrorCode::unsupported, "a pipeline cannot run a model with dense layers after its pooling");
  }
  auto formats = tally_formats(checkpoint);
  checkpoint.metadata.update(options.overrides);
  const Variant& variant = dispatch(checkpoint, variants);
  checkpoint.metadata.update(options.overrides);  // Importing a folder has set keys of its own.
  variant.prepare(checkpoint);
  return {&variant, source_of(checkpoint, options), std::move(formats)};
}

/// Gives a model the draft head that the options name, or else its file's prediction layer.
inline void add_predictor(ModelData& model, const Recognized& found, const LoadOptions& options,
                          std::span<const Variant> variants, bool fill) {
  const PredictorLoader loader(model, found.source, options, fill);
  if (options.draft_head.empty()) return loader.add_own_layer(found.variant->predictor);
  Checkpoint head = open_checkpoint(options.draft_head);
  naming(options.draft_head.native(), [&] {
    if (!is_draft_head(head.metadata)) throw Error(ErrorCode::invalid_argument, "this is not a draft head");
    const Variant& family = dispatch(head, variants);
    loader.add_head(family, std::move(head));
  });
}

TFX_INLINE std::shared_ptr<ModelData> build_model(Checkpoint view, const Variant& variant, const LoadOptions& options) {
  if (options.pipeline) throw Error(ErrorCode::unsupported, "a pipeline loads from files");
  view.metadata.update(options.overrides);
  variant.prepare(view);
  std::shared_ptr<ModelData> model = assemble(variant, source_of(view, options), {}, options, true);
  model->sampled_identity = sampled_identity(view);
  model->identity = [sampled = model->sampled_identity] { return sampled; };
  model->info.formats = tally_formats(view);
  return model;
}

TFX_INLINE std::shared_ptr<ModelData> load_model(const std::filesystem::path& path, const LoadOptions& options,
                                                 std::span<const Variant> variants, bool fill) {
  if (options.pipeline && !options.draft_head.empty()) {
    throw Error(ErrorCode::unsupported, "a pipeline cannot run a draft head, which needs other ranks' hidden states");
  }
  if (options.pipeline) return options.pipeline->load(path, options, variants, fill);
  return load_model(open_checkpoint(path), path.string(), options, variants, fill);
}

TFX_INLINE std::shared_ptr<ModelData> load_model(Checkpoint checkpoint, const std::string& name,
                                                 const LoadOptions& options, std::span<const Variant> variants,
                                                 bool fill) {
  if (options.pipeline) throw Error(ErrorCode::unsupported, "a pipeline loads from files");
  return naming(name, [&] {
    const uint64_t sampled = fill ? sampled_identity(checkpoint) : 0;
    const auto digest = fill ? std::make_shared<WeightDigest>(checkpoint) : nullptr;
    Recognized found = recognize(checkpoint, options, variants);
    ThreadPool pool(fill ? options.threads : 1, options.pinning);
    found.source.digest = digest.get();
    found.source.pool = &pool;
    std::shared_ptr<ModelData> model = assemble(*found.variant, found.source, {}, options, fill);
    add_predictor(*model, found, options, variants, fill);
    add_dense_layers(*model, found.source, options, fill);
    model->sampled_identity = sampled;
    if (fill && model->info.repacked) {
      model->identity = [whole = digest->value(pool, options.control.stop)] { return whole; };
    } else {  // The files stay in use, and reading them all can wait until a session is saved or restored.
      model->identity = [digest] { return digest->value(); };
    }
    model->info.formats = std::move(found.formats);
    if (fill) load_text(*model, checkpoint.metadata, name, options);
    return model;
  });
}

/// `Builtin` as a dependent type, so that no compiler instantiates the families before a template that names it is
/// used.
template <int unused>
using BuiltinOnUse = std::enable_if_t<unused == 0, Builtin>;

}  // namespace detail

template <int unused>
Model load(const std::filesystem::path& path, const LoadOptions& options) {
  return load<detail::BuiltinOnUse<unused>>(path, options);
}

template <int unused>
Model load_from_memory(std::span<const std::byte> gguf, const LoadOptions& options,
                       const std::shared_ptr<const void>& owner) {
  return load_from_memory<detail::BuiltinOnUse<unused>>(gguf, options, owner);
}

template <int unused>
ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options) {
  return inspect<detail::BuiltinOnUse<unused>>(path, options);
}

template <int unused>
void require_family(const Metadata& keys) {
  require_family<detail::BuiltinOnUse<unused>>(keys);
}

#ifdef TFX_COMPILED
template void require_family<0>(const Metadata&);
template Model load<0>(const std::filesystem::path&, const LoadOptions&);
template Model load_from_memory<0>(std::span<const std::byte>, const LoadOptions&, const std::shared_ptr<const void>&);
template ModelInfo inspect<0>(const std::filesystem::path&, const LoadOptions&);
#endif

TFX_INLINE std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const detail::Kernels* kernels : detail::offered_kernels()) names.emplace_back(kernels->target);
  return names;
}

}  // namespace tfx
