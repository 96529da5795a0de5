#pragma once

#include "tfx/modality/lfm2_voice.hpp"
#include "tfx/runtime/session.hpp"
#include "tfx/text/completion.hpp"

namespace tfx {

/// It must suit the system message, from which the model tells its task.
enum class SpeechMode : uint8_t {
  interleaved,  ///< A few tokens and a few frames in turn, for "Respond with interleaved text and audio."
  sequential,   ///< Text, and frames where the model asks for them: for "Perform ASR." and "Perform TTS."
};

struct SpeechOptions {
  SpeechMode mode = SpeechMode::interleaved;
  /// Tokens and frames together.
  size_t max_steps = SIZE_MAX;
  Sampling text = Sampling::greedy();
  Sampling audio{.top_k = 4, .top_p = 1, .min_p = 0, .temperature = 1};
  /// A stop ends the speech with `StopReason::cancelled`. The progress is the prompt's.
  Control control{};
  /// These get the answer as it is made: whole UTF-8 characters, and mono samples at `AudioFrame::sample_rate`.
  std::function<void(std::string_view)> on_text{};
  std::function<void(std::span<const float>)> on_samples{};
};

struct Speech {
  std::string text;
  std::vector<AudioFrame> frames;
  std::vector<float> samples;
  /// The assistant's turn, for later prompts. Its tokens and frames are one attachment, in the order they were made.
  Message message;
  StopReason reason = StopReason::none;
  size_t reused_tokens = 0;  ///< of the prompt, which were not computed again
};

/// Answers prompts in text and sound. Like a `Session`, it computes only what a prompt adds to the last one and its
/// answer, stays usable after any failure, and is for one thread at a time.
class Speaker {
 public:
  explicit Speaker(Lfm2Voice voice, const SessionOptions& options = {})
      : voice_(std::move(voice)), session_(voice_.backbone(), options) {}

  Speech answer(const Prompt& prompt, const SpeechOptions& options = {}) try {
    if (prompt.tokens.empty()) throw Error(ErrorCode::invalid_argument, "the prompt is empty");
    Turn turn(voice_, options);
    try {
      turn.speech.reason = run(turn, prompt, options);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::cancelled) throw;
      turn.speech.reason = StopReason::cancelled;
    }
    return turn.finish();
  }
  TFX_CATCH_OUT_OF_MEMORY

 private:
  /// One answer: whose turn it is, and what has been said.
  class Turn {
   public:
    Turn(const Lfm2Voice& voice, const SpeechOptions& options) : voice_(&voice), options_(&options) {}

    Speech speech;
    Media latest;           ///< the last token or frame, for the backbone to read
    bool speaking = false;  ///< a frame is next

    /// Returns false at the end of the answer.
    bool write(std::span<const float> logits, std::span<const Token> history) {
      const Token token = text_sampler_.sample(logits, history);
      if (voice_->backbone().tokenizer().is_end(token)) return false;
      made_.append(latest = {{token}, {}});
      text_done_ |= token == voice_->text_end_;
      if (interleaved() ? --left_ == 0 || text_done_ : token == voice_->audio_start_) switch_to(true);
      add_text(text_.push(token));
      return true;
    }

    void speak(Rows hidden) {
      const AudioFrame frame = depth().sample(runner_, depth_state_, hidden, audio_sampler_);
      latest = {};
      latest.add_rows(depth().embed(runner_, frame), hidden.width, /*sentinel=*/0);
      made_.append(latest);
      if (interleaved() && --left_ == 0 && !text_done_) switch_to(false);
      if (frame.codes[0] == detail::DepthTransformer::end_code) {
        speaking = false;  // The text gets what is left of this turn, as in liquid-audio.
      } else {
        add_samples(sound_.push({&speech.frames.emplace_back(frame), 1}));
      }
    }

    Speech finish() {
      add_text(text_.flush());
      add_samples(sound_.finish());
      speech.message = {
          .role = "assistant", .content = "", .attachments = {{{std::move(made_.tokens), std::move(made_.insets)}}}};
      return std::move(speech);
    }

   private:
    const detail::DepthTransformer& depth() const { return voice_->depth_->net(); }
    bool interleaved() const { return options_->mode == SpeechMode::interleaved; }

    void switch_to(bool audio) {
      speaking = audio;
      left_ = audio ? depth().turns().audio : depth().turns().text;
    }

    void add_text(std::string_view piece) {
      speech.text += piece;
      if (options_->on_text && !piece.empty()) options_->on_text(piece);
    }

    void add_samples(std::span<const float> samples) {
      speech.samples.insert(speech.samples.end(), samples.begin(), samples.end());
      if (options_->on_samples && !samples.empty()) options_->on_samples(samples);
    }

    const Lfm2Voice* voice_;
    const SpeechOptions* options_;
    Sampler text_sampler_{options_->text.or_else(voice_->backbone().info().sampling)}, audio_sampler_{options_->audio};
    TextStream text_{voice_->backbone().tokenizer(), true};
    AudioDecoder::Stream sound_ = voice_->decoder().stream();
    detail::Runner runner_ = voice_->depth_->runner();
    detail::Stack::State depth_state_ = depth().make_state();
    size_t left_ = depth().turns().text;  // steps in this turn; past 0 it wraps, and the turn has no end
    bool text_done_ = false;
    Prompt made_;
  };

  StopReason run(Turn& turn, const Prompt& prompt, const SpeechOptions& options) {
    Rows next = session_.assign(prompt, 1, options.control);
    turn.speech.reused_tokens = session_.reused_tokens();
    session_.checkpoint();  // The next prompt may leave this answer out.
    for (size_t steps = 0; steps < options.max_steps; ++steps) {
      if (prompt.tokens.size() + steps >= voice_.backbone().info().context) return StopReason::context_full;
      if (steps > 0) next = session_.feed_media(turn.latest, turn.speaking, {options.control.stop});
      if (turn.speaking) {
        turn.speak(next);
      } else if (!turn.write(next[0], session_.tokens())) {
        return StopReason::end_token;
      }
    }
    return StopReason::length;
  }

  Lfm2Voice voice_;
  Session session_;
};

}  // namespace tfx
