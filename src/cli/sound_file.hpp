#pragma once

#include <memory>
#include <span>
#include <string>
#include <tfx/modality/sound.hpp>
#include <vector>

namespace cli {

struct Recording {
  std::vector<float> samples;  ///< mono
  size_t sample_rate = 0;
};

/// Opens the sound of a WAV, FLAC, Ogg or MP3 file, or of any other kind that libsndfile reads. The bytes must outlive
/// the result.
tfx::SoundSource open_sound(std::string_view bytes);
/// The same for a file, which is read as the sound is. "-" is stdin.
tfx::SoundSource open_sound_file(const std::string& path);
/// All of a sound that is short enough for an encoder.
Recording decode_sound(std::string_view bytes);

/// A mono WAV file of 16 bits, which is complete after each `write`.
class WavWriter {
 public:
  WavWriter(std::string path, size_t sample_rate);
  void write(std::span<const float> samples);

 private:
  std::string path_;
  std::shared_ptr<void> file_;
};

}  // namespace cli
