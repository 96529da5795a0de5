#pragma once

#include "tfx/modality/audio/sound_window.hpp"
#include "tfx/modality/audio/window_decoder.hpp"
#include "tfx/modality/transcriber.hpp"
#include "tfx/runtime/model_kind.hpp"

namespace tfx {
namespace detail {

/// One pass through a recording, window by window.
class Transcription {
 public:
  Transcription(const WhisperParts& parts, const SoundSource& source, const TranscribeOptions& options)
      : parts_(&parts),
        options_(&options),
        decoder_(parts, options),
        window_(source, rate, parts.window_samples()),
        with_timestamps_(options.timestamps || window_.has_more()),
        milliseconds_(source.instants * 1000 / source.sample_rate) {
    if (window_.samples().empty()) throw Error(ErrorCode::invalid_argument, "the sound is empty");
  }

  Transcript run() {
    while (!window_.samples().empty()) {
      throw_if_stopped(options_->control.stop);
      window_.advance(take_window());
      const size_t done = window_.samples().empty() ? milliseconds_ : window_.start() * 1000 / rate;
      report(options_->control, std::min(done, milliseconds_), milliseconds_);
    }
    transcript_.language = decoder_.language();
    transcript_.seconds = static_cast<double>(window_.start()) / rate;
    return std::move(transcript_);
  }

 private:
  static constexpr size_t rate = WhisperStem::sample_rate;

  /// Returns how many of the window's samples are done with.
  size_t take_window() {
    // Whisper makes words up where there are none. A window is passed over if it is below -80 dB, or if the model both
    // expects no speech and is unsure of its text. Those two bounds are OpenAI's.
    constexpr float silence = 1e-4F, likely_no_speech = 0.6F, unsure = -1;
    const std::span<const float> samples = window_.samples();
    if (std::ranges::all_of(samples, [](float sample) { return std::abs(sample) < silence; })) return samples.size();
    const WindowDecoder::Result result = decoder_.decode(samples, with_timestamps_);
    if (result.no_speech_probability > likely_no_speech && result.mean_logprob < unsure) return samples.size();
    if (with_timestamps_) return take_segments(result);
    add_segment(result, result.tokens, 0, samples.size());
    return samples.size();
  }

  /// Two times in a row part two segments. Text that no time closes was cut off by the window's end, and is left for
  /// the next window, which starts where the last whole segment ended.
  size_t take_segments(const WindowDecoder::Result& result) {
    const WhisperRules& rules = parts_->rules;
    const size_t size = window_.samples().size();
    const auto sample_at = [&](Token time) {
      return std::min(size, static_cast<size_t>(time - rules.first_timestamp) * WhisperStem::samples_per_row);
    };
    const auto are_times = [&](Token a, Token b) { return rules.is_timestamp(a) && rules.is_timestamp(b); };
    std::span<const Token> rest = result.tokens;
    size_t done = 0;
    for (auto last = std::ranges::adjacent_find(rest, are_times); last != rest.end();
         last = std::ranges::adjacent_find(rest, are_times)) {
      done = sample_at(*last);
      add_segment(result, {rest.begin(), last}, sample_at(rest[0]), done);
      rest = {last + 1, rest.end()};
    }
    const bool is_closed = rest.size() > 1 && rules.is_timestamp(rest.back());
    if (done > 0 && !is_closed) return done;
    if (!rest.empty()) add_segment(result, rest, sample_at(rest[0]), is_closed ? sample_at(rest.back()) : size);
    return size;
  }

  /// `first` and `last` count samples in the window.
  void add_segment(const WindowDecoder::Result& result, std::span<const Token> tokens, size_t first, size_t last) {
    const auto seconds = [&](size_t sample) { return static_cast<double>(window_.start() + sample) / rate; };
    Transcript::Segment segment{
        seconds(first), seconds(last), {}, {}, result.mean_logprob, result.no_speech_probability};
    std::ranges::copy_if(tokens, std::back_inserter(segment.tokens),
                         [&](Token token) { return token < parts_->rules.end; });
    append_repaired(segment.text, parts_->decoder.tokenizer().decode(segment.tokens));
    if (strip_left(segment.text).empty()) return;
    transcript_.segments.push_back(std::move(segment));
    if (options_->on_segment) options_->on_segment(transcript_.segments.back());
  }

  const WhisperParts* parts_;
  const TranscribeOptions* options_;
  WindowDecoder decoder_;
  SoundWindow window_;
  bool with_timestamps_;
  size_t milliseconds_;  // of the recording; 0 if that is not known
  Transcript transcript_;
};

}  // namespace detail

TFX_INLINE std::string Transcript::text() const {
  std::string all;
  for (const Segment& segment : segments) all += segment.text;
  return std::string(detail::strip_right(detail::strip_left(all)));
}

TFX_INLINE Transcriber::Transcriber(const Model& decoder, const std::filesystem::path& path,
                                    const ModalityOptions& options) {
  require_kind(decoder.info(), ModelKind::speech_recognizer);
  parts_ = detail::naming(path.native(), [&] {
    return std::make_shared<const detail::WhisperParts>(decoder, open_checkpoint(path), options);
  });
}

TFX_INLINE std::vector<std::string> Transcriber::languages() const {
  return parts_->rules.languages.empty() ? std::vector<std::string>{"en"} : parts_->rules.languages;
}

TFX_INLINE Transcript Transcriber::transcribe(const Sound& sound, const TranscribeOptions& options) const try {
  Sound::check_format(sound.sample_rate, sound.channels);
  auto read = [rest = sound.samples](std::span<float> room) mutable {
    const size_t count = std::min(room.size(), rest.size());
    std::ranges::copy(rest.first(count), room.begin());
    rest = rest.subspan(count);
    return count;
  };
  return transcribe(
      SoundSource{std::move(read), sound.sample_rate, sound.channels, sound.samples.size() / sound.channels}, options);
}
TFX_CATCH_OUT_OF_MEMORY

TFX_INLINE Transcript Transcriber::transcribe(const SoundSource& source, const TranscribeOptions& options) const try {
  return detail::Transcription(*parts_, source, options).run();
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
