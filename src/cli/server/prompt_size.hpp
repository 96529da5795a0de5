#pragma once

#include <tfx/tfx.hpp>

#include "cli/server/json.hpp"

namespace cli {

/// A running count that refuses a prompt that is too long for the model. Its cost grows with the context, and not with
/// the prompt.
class PromptSize {
 public:
  /// Errors name `field`.
  PromptSize(const tfx::Model& model, const Field& field) : model_(&model), path_(field.path()) {}

  void check(size_t tokens) const {
    if (tokens > model_->info().context) refuse(fmt::format("{}", tokens));
  }

  /// Counts a text that will be part of the prompt, and errs on the low side. Tokenising a long text whole takes many
  /// times its size in memory, so this goes by slices, and stops once the context is exceeded.
  void add(std::string_view text) {
    constexpr size_t slice = 32768, most_for_a_cut = 64;
    bytes_ += text.size();
    // Until here the prompt is cheap to tokenise, or likely to fit.
    if (bytes_ <= std::max(4 * slice, model_->info().context)) return;
    for (; !text.empty(); text.remove_prefix(std::min(slice, text.size()))) {
      const size_t count =
          model_->tokenizer().encode(text.substr(0, slice), {.control = tfx::ControlTokens::parse}).size();
      tokens_ += count - std::min(count, most_for_a_cut);
      if (tokens_ > model_->info().context) refuse(fmt::format("at least {}", tokens_));
    }
  }

 private:
  [[noreturn]] void refuse(std::string_view count) const {
    throw HttpError(400,
                    fmt::format("'{}': {} tokens do not fit the context of {}", path_, count, model_->info().context),
                    "context_length_exceeded", path_);
  }

  const tfx::Model* model_;
  std::string path_;
  size_t bytes_ = 0, tokens_ = 0;
};

}  // namespace cli
