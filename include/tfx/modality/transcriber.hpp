#pragma once

#include <filesystem>

#include "tfx/core/control.hpp"
#include "tfx/modality/options.hpp"
#include "tfx/modality/sound.hpp"
#include "tfx/runtime/model.hpp"

namespace tfx {
namespace detail {
struct WhisperParts;
}

/// What was said in a recording.
struct Transcript {
  /// A stretch of speech between two timestamps.
  struct Segment {
    double start = 0, end = 0;  ///< in seconds
    std::string text;           ///< It starts with a space where the language has those.
    std::vector<Token> tokens;  ///< of the text
    /// These two are those of the window that the segment was made in.
    float mean_logprob = 0, no_speech_probability = 0;
  };

  std::string language;  ///< a code such as "en"; empty if it was not given and there was only silence
  double seconds = 0;
  std::vector<Segment> segments;

  /// The segments' texts as one, without whitespace at its ends.
  std::string text() const;
};

/// The settings of a transcription.
struct TranscribeOptions {
  /// One of `Transcriber::languages`. Without it, the first window that is not silent decides.
  std::string language{};
  /// Writes English, whatever is spoken.
  bool translate = false;
  /// Lets the model cut its text into timed segments. A recording of more than one window always has them, as they
  /// tell where the next window starts. Without them, a short recording is one segment.
  bool timestamps = true;
  /// Text that each window seems to follow, such as the spellings of names. Only its end counts, up to half a context.
  std::string prompt{};
  /// 0 always takes the best token.
  float temperature = 0;
  /// Gets each segment as soon as it is made.
  std::function<void(const Transcript::Segment&)> on_segment{};
  /// Progress counts milliseconds of the recording, if its length is known.
  Control control{};
};

/// Whisper, in the role of turning speech into text. It works through a recording in windows of 30 s, so its memory
/// does not grow with the length. It is immutable, and cheap to copy.
class Transcriber {
 public:
  /// `decoder` has been loaded from the Hugging Face folder `path`, from which this loads the encoder. An observer gets
  /// the encoder's "mel", "embedding", and "hidden" of each layer.
  Transcriber(const Model& decoder, const std::filesystem::path& path, const ModalityOptions& options = {});

  /// The codes of the languages that the model knows.
  std::vector<std::string> languages() const;

  /// The sound may be of any length.
  Transcript transcribe(const Sound& sound, const TranscribeOptions& options = {}) const;
  Transcript transcribe(const SoundSource& source, const TranscribeOptions& options = {}) const;

 private:
  std::shared_ptr<const detail::WhisperParts> parts_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/modality/transcriber-inl.hpp"
#endif
