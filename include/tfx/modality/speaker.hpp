#pragma once

#include "tfx/modality/lfm2_voice.hpp"
#include "tfx/runtime/decoding/completion_builder.hpp"
#include "tfx/runtime/decoding/decode_loop.hpp"

namespace tfx {

/// How text and sound take turns. It must suit the system message, from which the model tells its task.
enum class SpeechMode : uint8_t {
  interleaved,  ///< A few tokens and a few frames in turn, for "Respond with interleaved text and audio."
  sequential,   ///< Text, and frames where the model asks for them: for "Perform ASR." and "Perform TTS."
};

/// The settings of `Speaker::answer`.
struct SpeechOptions {
  SpeechMode mode = SpeechMode::interleaved;
  /// This counts tokens and frames together.
  size_t max_steps = SIZE_MAX;
  Sampling text = Sampling::greedy();
  Sampling audio{.top_k = 4, .top_p = 1, .min_p = 0, .temperature = 1};
  /// A stop ends the speech with `StopReason::cancelled`. The progress is the prompt's.
  Control control{};
  /// These get the answer as it is made: whole UTF-8 characters, and mono samples at `AudioFrame::sample_rate`.
  std::function<void(std::string_view)> on_text{};
  std::function<void(std::span<const float>)> on_samples{};
  /// The text ends before the first of these, and no frame is made after that.
  std::vector<std::string> stop_strings{};
};

/// An answer in text and sound.
struct Speech {
  std::string text;
  std::vector<AudioFrame> frames;
  std::vector<float> samples;
  /// This is the assistant's turn, for later prompts. Its tokens and frames are one attachment, in the order they were
  /// made.
  Message message;
  StopReason reason = StopReason::none;
  size_t reused_tokens = 0;  ///< This many tokens of the prompt were not computed again.
};

/// A model and its voice, which answer prompts in text and sound. Like a `Session`, it computes only what a prompt adds
/// to the last one and its answer, stays usable after any failure, and is for one thread at a time.
class Speaker {
 public:
  explicit Speaker(Lfm2Voice voice, const SessionOptions& options = {}) try
      : voice_(std::move(voice)), loop_(voice_.backbone(), options), history_(voice_.backbone()) {}
  TFX_CATCH_OUT_OF_MEMORY

  /// Generates the next turn.
  Speech answer(const Prompt& prompt, const SpeechOptions& options = {}) try {
    SpeechRequest request(voice_, history_, prompt, options);
    detail::ran_to_end([&] {
      while (!request.over()) loop_.run_round(request);
    });
    return request.finish();
  }
  TFX_CATCH_OUT_OF_MEMORY

 private:
  /// The request for one answer. Each round makes a token from logits or, while it asks for hidden states, a frame.
  class SpeechRequest final : public detail::Request {
   public:
    SpeechRequest(const Lfm2Voice& voice, detail::TokenHistory& tokens, const Prompt& prompt,
                  const SpeechOptions& options)
        : voice_(&voice),
          options_(&options),
          text_(voice.backbone(), prompt, {.sampling = options.text, .stop_strings = options.stop_strings},
                /*text_only=*/true) {
      tokens.assign(prompt);
      history = &tokens;
      stop = options.control.stop;
      checkpoint_prompt = true;  // The next prompt may leave this answer out.
    }

    void report_progress(size_t done, size_t total) override { detail::report(options_->control, done, total); }

    /// The backbone reads the last token or frame.
    void append_input() override {
      if (!decoding) return;
      if (!made_.insets.empty() && made_.insets.back().end() == made_.tokens.size()) {
        history->insets.push_back({history->tokens.size(), 1, made_.insets.back().rows});
      }
      history->tokens.push_back(made_.tokens.back());
    }

    void consume(Rows rows) override {
      decoding = true;
      end_at_limit();
      if (!text_.ended()) hidden_states ? add_frame(rows) : add_token(rows[0]);
      end_at_limit();
      pass_on_text();
      done_ = text_.ended();
    }

    /// An answer that has not ended by now was cancelled.
    Speech finish() {
      text_.end(StopReason::cancelled);
      pass_on_text();
      add_samples(sound_.finish());
      speech_.message = {.role = "assistant", .content = "", .attachments = {{std::move(made_)}}};
      speech_.reason = text_.completion.reason;
      speech_.reused_tokens = reused_tokens;
      return std::move(speech_);
    }

   private:
    const detail::DepthTransformer& depth() const { return *voice_->depth_; }
    bool interleaved() const { return options_->mode == SpeechMode::interleaved; }

    void add_token(std::span<const float> logits) {
      const Token token = text_.add_token(logits, history->tokens);
      if (text_.completion.reason == StopReason::end_token) return;
      made_.tokens.push_back(token);
      text_done_ |= token == voice_->text_end_;
      if (interleaved() ? --left_ == 0 || text_done_ : token == voice_->audio_start_) switch_to(true);
    }

    void add_frame(Rows hidden) {
      const AudioFrame frame = frames_.sample(hidden, audio_sampler_);
      made_.add_rows(depth().embed(frame), hidden.width, /*sentinel=*/0);
      if (interleaved() && --left_ == 0 && !text_done_) switch_to(false);
      if (frame.codes[0] == detail::DepthTransformer::end_code) {
        hidden_states = false;  // The text gets what is left of this turn, as in liquid-audio.
      } else {
        add_samples(sound_.push({&speech_.frames.emplace_back(frame), 1}));
      }
    }

    void switch_to(bool audio) {
      hidden_states = audio;
      left_ = audio ? depth().turns().audio : depth().turns().text;
    }

    /// The builder sees only the tokens, and the limits count the frames too.
    void end_at_limit() {
      const size_t steps = made_.tokens.size();
      if (steps >= options_->max_steps) text_.end(StopReason::length);
      if (text_.completion.prompt_tokens + steps >= history->info().context) text_.end(StopReason::context_full);
    }

    void pass_on_text() {
      const std::string piece = std::exchange(text_.completion.text, {});
      speech_.text += piece;
      if (options_->on_text && !piece.empty()) options_->on_text(piece);
    }

    void add_samples(std::span<const float> samples) {
      speech_.samples.insert(speech_.samples.end(), samples.begin(), samples.end());
      if (options_->on_samples && !samples.empty()) options_->on_samples(samples);
    }

    const Lfm2Voice* voice_;
    const SpeechOptions* options_;
    detail::CompletionBuilder text_;
    Sampler audio_sampler_{options_->audio};
    AudioDecoder::Stream sound_ = voice_->decoder().stream();
    detail::DepthTransformer::FrameSampler frames_{depth()};
    size_t left_ = depth().turns().text;  // It counts the turn's steps down. Past 0 it wraps, and the turn has no end.
    bool text_done_ = false;
    Media made_;  // It has a position for each token and each frame.
    Speech speech_;
  };

  Lfm2Voice voice_;
  detail::DecodeLoop loop_;
  detail::TokenHistory history_;
};

}  // namespace tfx
