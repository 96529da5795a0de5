#pragma once

// Reads what sentence-transformers keeps beside a model, into keys that start with "sentence." and the tensors
// `dense_2`, `dense_3` and so on.

#include "tfx/io/hugging_face/safetensors.hpp"

namespace tfx::detail {

/// A reader of a folder's modules: a transformer, then a pooling, dense layers and a normalisation.
class SentenceModules {
 public:
  SentenceModules(std::filesystem::path folder, Checkpoint& checkpoint)
      : folder_(std::move(folder)), checkpoint_(&checkpoint) {}

  /// The checkpoint must have the folder's config already.
  void read() {
    for (const char* name : {"sentence_transformers.activation_fn", "sbert_ce_default_activation_function"}) {
      if (const auto path = checkpoint_->config<std::string>(name)) set("score_activation", class_of(*path));
    }
    if (!file_exists(inside(folder_, "modules.json")) && !is_classifier()) return;
    if_json("modules.json", [&](const nlohmann::json& modules) {
      for (const nlohmann::json& module : modules)
        read_module(class_of(text_of(module.at("type"))), module.value("path", ""));
    });
    if (pooled_) set("normalize", normalized_);
    if (!activations_.empty()) set("dense_activations", activations_);
    if_json("tokenizer_config.json",
            [&](const nlohmann::json& config) { read_limit(member(config, "model_max_length")); });
    if_json("sentence_bert_config.json", [&](const nlohmann::json& config) {
      read_limit(member(config, "max_seq_length"));
      if (member(config, "do_lower_case") == true) set("lowercase", true);
    });
    if_json("config_sentence_transformers.json", [&](const nlohmann::json& config) { read_prompts(config); });
  }

 private:
  /// Python's modules differ between versions, and the names of their classes do not.
  static std::string class_of(std::string_view path) { return std::string(path.substr(path.rfind('.') + 1)); }

  /// Most cross-encoders have no list of modules.
  bool is_classifier() const {
    const auto classes = checkpoint_->config<std::vector<std::string>>("architectures");
    return classes && !classes->empty() && classes->front().ends_with("ForSequenceClassification");
  }

  template <class T>
  void set(std::string_view key, T value) {
    checkpoint_->metadata.set(fmt::format("sentence.{}", key), std::move(value));
  }

  template <class Use>
  void if_json(const char* name, const Use& use) const {
    if (file_exists(inside(folder_, name))) with_json_file(inside(folder_, name), use);
  }

  void read_module(const std::string& type, const std::string& path) {
    if (path.find('/') != std::string::npos || path == "..") {
      throw Error(ErrorCode::bad_file, "the module '{}' is outside the folder", path);
    }
    const std::filesystem::path own = inside(folder_, path), config = inside(own, "config.json");
    if (type == "Pooling" && !std::exchange(pooled_, true)) {
      with_json_file(config, [&](const nlohmann::json& json) { read_pooling(json); });
    } else if (type == "Dense" && pooled_ && !normalized_) {
      with_json_file(config, [&](const nlohmann::json& json) { read_dense(own, json); });
    } else if (type == "Normalize" && pooled_) {
      normalized_ = true;
    } else if (type != "Transformer" || pooled_) {
      throw Error(ErrorCode::unsupported,
                  "the module '{}' is not supported there; the order is Transformer, Pooling, Dense, Normalize", type);
    }
  }

  void read_pooling(const nlohmann::json& config) {
    std::vector<std::string> modes;
    for (const nlohmann::json& mode : member(config, "pooling_mode")) modes.push_back(mode.get<std::string>());
    for (const auto& [flag, mode] : {std::pair{"cls_token", "cls"},
                                     {"max_tokens", "max"},
                                     {"mean_tokens", "mean"},
                                     {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
                                     {"weightedmean_tokens", "weightedmean"},
                                     {"lasttoken", "lasttoken"}}) {
      if (!config.contains("pooling_mode") && member(config, fmt::format("pooling_mode_{}", flag)) == true)
        modes.emplace_back(mode);
    }
    if (modes.size() > 1) throw Error(ErrorCode::unsupported, "joining several modes of pooling is not supported");
    set("pooling", modes.empty() ? "mean" : modes[0]);
    if (member(config, "include_prompt") == false) set("include_prompt", false);
  }

  void read_dense(const std::filesystem::path& own, const nlohmann::json& config) {
    constexpr size_t most = 8;
    if (member(config, "use_residual") == true) throw Error(ErrorCode::unsupported, "'use_residual' is not supported");
    if (activations_.size() == most) throw Error(ErrorCode::unsupported, "there are over {} dense layers", most);
    const std::filesystem::path weights = inside(own, "model.safetensors");
    naming(weights.native(), [&] { add_safetensors_file(weights, *checkpoint_); });
    checkpoint_->rename({{"linear", fmt::format("dense_{}", activations_.size() + 2)}});
    activations_.push_back(class_of(config.value("activation_function", "Tanh")));
  }

  /// Tokenizers that have no limit state a huge number.
  void read_limit(const nlohmann::json& tokens) {
    if (tokens.is_number_integer() && tokens > 0 && tokens <= INT32_MAX) set("max_length", tokens.get<int64_t>());
  }

  void read_prompts(const nlohmann::json& config) {
    std::vector<std::string> names, prompts;
    for (const auto& [name, prompt] : member(config, "prompts").items()) {
      names.push_back(name);
      prompts.emplace_back(text_of(prompt));
    }
    if (!names.empty()) set("prompt_names", std::move(names)), set("prompts", std::move(prompts));
    if (const auto name = text_of(member(config, "default_prompt_name")); !name.empty())
      set("default_prompt", std::string(name));
    if (const auto path = text_of(member(config, "activation_fn")); !path.empty())
      set("score_activation", class_of(path));
  }

  std::filesystem::path folder_;
  Checkpoint* checkpoint_;
  std::vector<std::string> activations_;  // of the dense layers
  bool pooled_ = false, normalized_ = false;
};

}  // namespace tfx::detail
