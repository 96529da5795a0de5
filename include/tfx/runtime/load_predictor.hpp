#pragma once

#include <fmt/ranges.h>

#include "tfx/io/layers.hpp"
#include "tfx/policy/prediction.hpp"
#include "tfx/runtime/engine/work.hpp"
#include "tfx/runtime/load.hpp"
#include "tfx/runtime/session/fingerprint.hpp"

namespace tfx::detail {

/// The last part of a load, which gives a model its predictor. That is a model of its own, on the CPU, so the target's
/// placement and the fingerprint of its sessions are the same with and without one.
class PredictorLoader {
 public:
  /// `source` is what the target was assembled from.
  PredictorLoader(ModelData& target, const LoadContext& source, const LoadOptions& options, bool fill)
      : target_(&target), source_(&source), options_(&options), fill_(fill) {}

  /// Adds the prediction layer of the target's file, as a model of `family`, which may be null. Nobody has asked for
  /// it, so one that cannot run is only logged.
  void add_own_layer(const Variant* family) const {
    if (family == nullptr || !options_->prediction_layer) return;
    if (!source_->checkpoint->tensors.contains(prediction_mark(layer_count()))) return;
    if (!target_->info.plan.device.empty()) {
      return note(options_->log, LogLevel::info, "the prediction layer is not used, as the model runs on a device");
    }
    try {
      if (target_->network.exit->has_epilogue) throw Error(ErrorCode::unsupported, "the family has an epilogue");
      add(*family, own_layer(), {Capture::final_norm}, {});
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory || error.code() == ErrorCode::cancelled) throw;
      note(options_->log, LogLevel::warning, "the prediction layer is not used: {}", error.what());
    }
  }

  /// Adds a draft head, whose view is in GGUF's terms. Throws unless it fits the target.
  void add_head(const Variant& family, Checkpoint head) const {
    settle_size(head, "target_hidden_size", target_->info.width, "width");
    settle_size(head, "vocab_size", target_->info.vocabulary, "vocabulary");
    std::vector<size_t> layers = settle_target_layers(head);
    std::vector<Token> tokens = take_output_tokens(head);
    add(family, std::move(head), std::move(layers), std::move(tokens));
    target_->info.has_draft_head = true;
  }

 private:
  size_t layer_count() const { return target_->network.layers.size(); }

  /// The prediction layer as the view of a model that has only that layer.
  Checkpoint own_layer() const {
    const Checkpoint& whole = *source_->checkpoint;
    Checkpoint view{{}, {}, whole.files};
    const std::string own_keys = whole.key(""), block = fmt::format("blk.{}.", layer_count());
    view.metadata.set("general.architecture", whole.architecture());
    for (const auto& [key, value] : whole.metadata.entries()) {
      if (key.starts_with(own_keys)) view.metadata.set(key, value);
    }
    view.metadata.set(view.key("vocab_size"), target_->info.vocabulary);
    // This leaves one layer. The count of blocks stays, because policies know some published files by it.
    view.metadata.set(view.key("nextn_predict_layers"), view.metadata.get<size_t>(view.key("block_count")) - 1);

    for (const auto& [name, tensor] : whole.tensors) {
      if (name.starts_with("rope_")) view.tensors[name] = tensor;
      if (name.starts_with(block)) view.tensors["blk.0." + name.substr(block.size())] = tensor;
    }
    view.rename({{"blk.0.nextn.embed_tokens", "token_embd"},
                 {"blk.0.nextn.shared_head_head", "output"},
                 {"blk.0.nextn.shared_head_norm", "output_norm"},
                 {"blk.0.nextn.*", "nextn.*"}});
    for (const std::string& name : whole.names("output_norm")) view.tensors.try_emplace(name, whole.tensors.at(name));
    drop_copy(view, "token_embd.weight");
    drop_copy(view, "output.weight");
    return view;
  }

  /// Published files repeat the target's table and head in the prediction layer. Samples are enough to tell, since a
  /// mistake could only cost guesses.
  void drop_copy(Checkpoint& view, const std::string& name) const {
    const auto ours = view.tensors.find(name);
    const auto theirs = source_->checkpoint->tensors.find(name);
    if (ours == view.tensors.end() || theirs == source_->checkpoint->tensors.end()) return;
    const Tensor &copy = ours->second, &original = theirs->second;
    const bool alike = copy.format() == original.format() && copy.shape() == original.shape();
    if (alike && samples_of(copy) == samples_of(original)) view.tensors.erase(ours);
  }

  /// Gives a head the target's value of a key. Throws if it states another.
  static void settle_size(Checkpoint& head, std::string_view key, size_t actual, std::string_view meaning) {
    const size_t stated = head.metadata.find<size_t>(head.key(key)).value_or(actual);
    if (stated != actual) {
      throw Error(ErrorCode::invalid_argument, "the draft head is for a model with a {} of {}, and this one's is {}",
                  meaning, stated, actual);
    }
    head.metadata.set(head.key(key), actual);
  }

  /// The layers whose inputs the head takes. One that does not say was trained on those that EAGLE-3's authors chose.
  std::vector<size_t> settle_target_layers(Checkpoint& head) const {
    const auto count = static_cast<int64_t>(layer_count());
    const std::string key = head.key("target_layers");
    const auto layers =
        head.metadata.find<std::vector<int64_t>>(key).value_or(std::vector<int64_t>{2, count / 2, count - 3});
    if (layers.empty() || std::ranges::min(layers) < 0 || std::ranges::max(layers) > count) {
      throw Error(ErrorCode::invalid_argument, "the draft head takes the layers {}, and the model has {} layers",
                  layers, count);
    }
    head.metadata.set(key, layers);
    return {layers.begin(), layers.end()};
  }

  /// The tokens of a reduced vocabulary, which the tensor `d2t` lists.
  std::vector<Token> take_output_tokens(Checkpoint& head) const {
    const auto listed = head.tensors.extract("d2t");
    if (!listed) return {};
    std::vector<Token> tokens;
    for (const float token : listed.mapped().values()) {
      if (std::isnan(token) || token < 0 || token >= static_cast<float>(target_->info.vocabulary)) {
        throw Error(ErrorCode::invalid_argument, "the tensor 'd2t' has the token {}, and the model has {} tokens",
                    token, target_->info.vocabulary);
      }
      tokens.push_back(static_cast<Token>(token));
    }
    head.metadata.set(head.key("draft_vocab_size"), tokens.size());
    return tokens;
  }

  void add(const Variant& family, Checkpoint view, std::vector<size_t> layers, std::vector<Token> tokens) const {
    family.prepare(view);
    const LoadContext source{.checkpoint = &view,
                             .quantize = source_->quantize,
                             .context = source_->context,
                             .quantized_cache = source_->quantized_cache,
                             .pool = source_->pool,
                             .target = &target_->ends};
    const LoadOptions options{
        .simd = options_->simd, .repack = target_->info.repacked, .control = {.stop = options_->control.stop}};
    const std::shared_ptr<ModelData> predictor = assemble(family, source, {}, options, fill_);
    ModelInfo& info = predictor->info;
    info.target_layers = std::move(layers);
    info.output_tokens = std::move(tokens);
    check_predictor(*predictor);
    target_->info.predictor_bytes = info.weight_bytes + info.table_bytes;
    target_->predictor = predictor;
  }

  /// Refuses a composition that a `PredictorState` could not drive.
  void check_predictor(const ModelData& predictor) const {
    const ModelInfo& info = predictor.info;
    const auto require = [](bool holds, std::string_view rule) {
      if (!holds) throw Error(ErrorCode::unsupported, "a predictor must {}", rule);
    };
    const auto input_width = [&](std::string_view name) {
      const auto found = std::ranges::find(info.rows_inputs, name, &ModelInfo::Input::name);
      return found == info.rows_inputs.end() ? 0 : found->size;
    };
    const size_t own = input_width(draft_states_input), states = input_width(target_states_input);
    require(states == info.target_layers.size() * target_->info.width, "take its target's hidden states");
    require(own > 0 ? own == info.width : states == info.width && !predictor.network.exit->has_epilogue,
            "take its own hidden states in their place");
    require(info.vocabulary == target_->info.vocabulary, "take its target's tokens");
    require(info.outputs == (info.output_tokens.empty() ? info.vocabulary : info.output_tokens.size()),
            "have a logit for each token that it can guess");
    require(info.causal && info.longest_short == SIZE_MAX && !predictor.network.exit->needs_all_rows &&
                std::ranges::all_of(predictor.network.layers, &Layer::can_rewind),
            "be able to go back to any position");
  }

  ModelData* target_;
  const LoadContext* source_;
  const LoadOptions* options_;
  bool fill_;
};

}  // namespace tfx::detail
