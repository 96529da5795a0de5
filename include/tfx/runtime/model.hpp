#pragma once

#include <memory>

#include "tfx/runtime/model_info.hpp"
#include "tfx/text/chat_template.hpp"
#include "tfx/text/reply_parser.hpp"

namespace tfx {

class Model;

namespace detail {

struct ModelData;

inline const ModelData& data_of(const Model& model);

}  // namespace detail

/// A loaded model. It is immutable: copies share it, and any number of threads may use it.
/// It no longer reads its files, unless `ModelInfo::repacked` is false; then they must not be changed in place.
class Model {
 public:
  /// Use `load`.
  explicit Model(std::shared_ptr<const detail::ModelData> data) : data_(std::move(data)) {}

  /// Its composition, sizes and placement.
  const ModelInfo& info() const;

  /// Throws if the model has none that tfx can run. It still runs on token ids.
  const Tokenizer& tokenizer() const;

  /// Whether the file has one, even if that does not parse.
  bool has_chat_template() const;
  /// Throws if the model has none, or it does not parse.
  const ChatTemplate& chat_template() const;

  /// Makes the parser for what follows a prompt: the family's own if it has one and the prompt opens a turn.
  std::unique_ptr<ReplyParser> reply_parser(const Prompt& prompt, const CallRules& calls = {}) const;

  /// The small model that guesses this one's tokens from its hidden states: the file's prediction layer, or
  /// `LoadOptions::draft_head`. Generations use it unasked.
  std::optional<Model> predictor() const;

  /// The memory that one sequence of this many tokens takes.
  size_t state_bytes(size_t tokens) const;

  /// Whether both are copies of one loaded model.
  bool operator==(const Model&) const = default;

 private:
  friend const detail::ModelData& detail::data_of(const Model& model);

  std::shared_ptr<const detail::ModelData> data_;
};

inline const detail::ModelData& detail::data_of(const Model& model) { return *model.data_; }

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/model-inl.hpp"
#endif
