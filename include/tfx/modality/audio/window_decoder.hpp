#pragma once

// Turns one window of sound into Whisper's tokens.

#include <fmt/ranges.h>

#include "tfx/family/whisper_mapping.hpp"
#include "tfx/modality/audio/whisper_encoder.hpp"
#include "tfx/modality/audio/whisper_rules.hpp"
#include "tfx/modality/common/side_model.hpp"
#include "tfx/modality/transcriber.hpp"
#include "tfx/policy/cross_attention.hpp"

namespace tfx::detail {

/// What a `Transcriber` holds.
struct WhisperParts {
  WhisperParts(const Model& model, Checkpoint folder, const ModalityOptions& options)
      : decoder(model), rules(model, folder), encoder(build_encoder(model, std::move(folder), options)) {}

  size_t window_samples() const { return encoder.model.info().context * WhisperStem::samples_per_row; }

  Model decoder;
  WhisperRules rules;
  SideModel encoder;

 private:
  static SideModel build_encoder(const Model& decoder, Checkpoint folder, ModalityOptions options) {
    require_settings<size_t>(folder, {{"image_processor.sampling_rate", WhisperStem::sample_rate},
                                      {"image_processor.n_fft", MelBands::window},
                                      {"image_processor.hop_length", MelBands::hop}});
    folder.metadata.set("general.architecture", std::string(WhisperEncoder::name));
    folder.erase("proj_out");
    WhisperMapping::import_half(folder, "encoder");
    hf::set(folder, "context_length", hf::size(folder, "max_source_positions", 1500));
    hf::set(folder, "mel_bins", hf::size(folder, "num_mel_bins", 80));
    require_width(folder, "position_embd.weight", 0, decoder);
    // A GPU multiplies in F16, which is too narrow for the powers of a spectrum, and takes no rows that overlap.
    options.placement.rules.push_back({R"(^(mel\.|conv))", /*on_device=*/false});
    return SideModel::build<WhisperEncoder>(std::move(folder), options, decoder.info().simd);
  }
};

/// The engines and the settings of one transcription.
class WindowDecoder {
 public:
  struct Result {
    std::vector<Token> tokens;  ///< without the end token
    float mean_logprob = 0, no_speech_probability = 0;
  };

  WindowDecoder(const WhisperParts& parts, const TranscribeOptions& options)
      : parts_(&parts),
        rules_(&parts.rules),
        options_(&options),
        encoder_(parts.encoder.make_engine()),
        decoder_(parts.decoder, parts.encoder.pool),
        sequence_(parts.decoder),
        sampler_(Sampling{.top_k = 0, .top_p = 1, .min_p = 0, .temperature = options.temperature}),
        language_(named_language()),
        opening_(opening_tokens()) {}

  /// It is empty until it is known.
  std::string language() const {
    if (rules_->languages.empty()) return "en";
    return language_ ? rules_->languages[static_cast<size_t>(*language_ - rules_->start - 1)] : "";
  }

  /// Silence fills the window behind the samples.
  Result decode(std::span<const float> samples, bool with_timestamps) {
    padded_.assign(samples.begin(), samples.end());
    padded_.resize(parts_->window_samples());
    Sequence heard(parts_->encoder.model);
    const Rows encoded =
        encoder_.step({.sequence = &heard, .outputs = all_rows, .features = padded_},
                      {.hidden_states = true, .observer = parts_->encoder.observer, .stop = options_->control.stop});

    // The language is told without the prompt, which may be in another.
    if (needs_language() && opening_.size() > 1) detect_language(begin(encoded, {&rules_->start, 1}));
    std::span<float> logits = begin(encoded, opening_);
    if (needs_language()) detect_language(logits);
    Result result{.tokens = {}, .no_speech_probability = std::exp(logprob(logits, rules_->no_speech))};

    std::vector<Token> task;
    if (language_) task = {*language_, options_->translate ? rules_->translate : rules_->transcribe};
    if (!with_timestamps) task.push_back(rules_->no_timestamps);
    if (!task.empty()) logits = feed(task);
    for (float sum = 0;; logits = feed({&result.tokens.back(), 1})) {
      rules_->restrict(logits, result.tokens, with_timestamps);
      const Token token = sampler_.sample(logits);
      sum += logprob(logits, token);
      result.mean_logprob = sum / static_cast<float>(result.tokens.size() + 1);
      if (token != rules_->end) result.tokens.push_back(token);
      if (token == rules_->end || sequence_.size() + 1 >= parts_->decoder.info().context) return result;
    }
  }

 private:
  static float logprob(std::span<const float> logits, Token token) {
    return Logprobs::of(logits, token, 0).chosen.logprob;
  }

  std::optional<Token> named_language() const {
    const std::vector<std::string>& known = rules_->languages;
    const std::string& wanted = options_->language;
    if (known.empty() && (options_->translate || (!wanted.empty() && wanted != "en"))) {
      throw Error(ErrorCode::invalid_argument, "the model knows only English, and does not translate");
    }
    if (known.empty() || wanted.empty()) return std::nullopt;
    const auto found = std::ranges::find(known, wanted);
    if (found != known.end()) return rules_->start + 1 + static_cast<Token>(found - known.begin());
    throw Error(ErrorCode::invalid_argument, "the language '{:.40}' is none of the model's: {}", wanted,
                fmt::join(known, " "));
  }

  /// The prompt, if there is one, and the token that starts a transcript.
  std::vector<Token> opening_tokens() const {
    std::vector<Token> tokens;
    if (const std::string_view prompt = strip_right(strip_left(options_->prompt)); !prompt.empty()) {
      tokens = parts_->decoder.tokenizer().encode(fmt::format(" {}", prompt));
      std::erase_if(tokens, [&](Token token) { return token >= rules_->end; });  // Its text must not read as a time.
      const size_t most = std::max<size_t>(parts_->decoder.info().context / 2, 1) - 1;
      tokens.erase(tokens.begin(), tokens.end() - static_cast<ptrdiff_t>(std::min(most, tokens.size())));
      tokens.insert(tokens.begin(), rules_->previous);
    }
    tokens.push_back(rules_->start);
    return tokens;
  }

  bool needs_language() const { return !language_ && !rules_->languages.empty(); }

  void detect_language(std::span<const float> logits) {
    const auto candidates = logits.subspan(static_cast<size_t>(rules_->start) + 1, rules_->languages.size());
    language_ = rules_->start + 1 + static_cast<Token>(std::ranges::max_element(candidates) - candidates.begin());
  }

  /// Starts the sequence anew. This and `feed` return the logits that follow the tokens.
  std::span<float> begin(Rows encoded, std::span<const Token> tokens) {
    sequence_.clear();
    const NamedInput input{.name = encoder_output_input, .rows = {encoded.data, encoded.count * encoded.width}};
    return feed(tokens, {&input, 1});
  }

  std::span<float> feed(std::span<const Token> tokens, std::span<const NamedInput> inputs = {}) {
    return decoder_.step({.sequence = &sequence_, .tokens = tokens, .inputs = inputs},
                         {.stop = options_->control.stop})[0];
  }

  const WhisperParts* parts_;
  const WhisperRules* rules_;
  const TranscribeOptions* options_;
  Engine encoder_, decoder_;
  Sequence sequence_;
  Sampler sampler_;
  std::optional<Token> language_;
  std::vector<Token> opening_;
  std::vector<float> padded_;
};

}  // namespace tfx::detail
