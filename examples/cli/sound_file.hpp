#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace cli {

struct Recording {
  std::vector<float> samples;  ///< mono
  size_t sample_rate = 0;
};

/// A WAV or FLAC file's sound, or that of any other kind that libsndfile reads.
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
