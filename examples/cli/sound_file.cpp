#include "cli/sound_file.hpp"

#include <sndfile.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <numeric>
#include <tfx/modality/sound.hpp>

namespace cli {
namespace {

using tfx::Error;
using tfx::ErrorCode;

/// Bytes in memory, as libsndfile reads a file.
struct MemoryFile {
  std::string_view bytes;
  sf_count_t at = 0;

  static MemoryFile& from(void* self) { return *static_cast<MemoryFile*>(self); }

  sf_count_t seek(sf_count_t offset, int whence) {
    const sf_count_t size = std::ssize(bytes), origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? at : size;
    return at = origin + std::clamp(offset, -origin, size - origin);
  }

  sf_count_t read(void* out, sf_count_t count) {
    const auto copied = static_cast<sf_count_t>(
        bytes.copy(static_cast<char*>(out), static_cast<size_t>(count), static_cast<size_t>(at)));
    at += copied;
    return copied;
  }

  static SF_VIRTUAL_IO callbacks() {
    return {.get_filelen = [](void* self) -> sf_count_t { return std::ssize(from(self).bytes); },
            .seek = [](sf_count_t offset, int whence, void* self) { return from(self).seek(offset, whence); },
            .read = [](void* out, sf_count_t count, void* self) { return from(self).read(out, count); },
            .write = nullptr,
            .tell = [](void* self) { return from(self).at; }};
  }
};

/// libsndfile reads a WAV file that was cut as a shorter one. Programs that write to a pipe cannot know the size, and
/// state none or about the largest.
void require_whole_wav(std::string_view bytes) {
  if (!bytes.starts_with("RIFF") || bytes.size() < 8) return;
  size_t stated = 0;
  for (size_t i = 8; i-- > 4;) stated = stated << 8 | static_cast<uint8_t>(bytes[i]);
  constexpr size_t unknown = 0x7FFF0000, slack = 8;  // Some programs count the header that states it.
  if (stated < unknown && bytes.size() + slack < stated + 8) {
    throw Error(ErrorCode::bad_file, "the sound is cut or damaged: it has {} of {} bytes", bytes.size(), stated + 8);
  }
}

}  // namespace

Recording decode_sound(std::string_view bytes) {
  if (bytes.empty()) throw Error(ErrorCode::bad_file, "the sound file is empty");
  require_whole_wav(bytes);
  MemoryFile memory{bytes};
  SF_VIRTUAL_IO callbacks = MemoryFile::callbacks();
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file(sf_open_virtual(&callbacks, SFM_READ, &info, &memory),
                                                         sf_close);
  if (!file) throw Error(ErrorCode::bad_file, "the sound is not WAV or FLAC, or is damaged: {}", sf_strerror(nullptr));

  const auto rate = static_cast<size_t>(info.samplerate), channels = static_cast<size_t>(info.channels);
  const bool counted = info.frames != SF_COUNT_MAX;
  tfx::Sound::check_size(counted ? static_cast<size_t>(info.frames) : rate, rate, channels);
  Recording recording{{}, rate};
  std::vector<float> second(rate * channels);
  while (const auto count = static_cast<size_t>(sf_readf_float(file.get(), second.data(), info.samplerate))) {
    tfx::Sound::check_size(std::max(rate, recording.samples.size() + count), rate, channels);
    for (const float* instant = second.data(); instant != second.data() + count * channels; instant += channels) {
      recording.samples.push_back(std::accumulate(instant, instant + channels, 0.0F) / static_cast<float>(channels));
    }
  }
  // An MP3 file's count is a guess.
  if (counted && (info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC && std::ssize(recording.samples) < info.frames) {
    throw Error(ErrorCode::bad_file, "the sound is cut or damaged: it has {} of {} samples", recording.samples.size(),
                info.frames);
  }
  return recording;
}

WavWriter::WavWriter(std::string path, size_t sample_rate) : path_(std::move(path)) {
  SF_INFO info{0, static_cast<int>(sample_rate), 1, SF_FORMAT_WAV | SF_FORMAT_PCM_16, 0, 0};
  SNDFILE* file = sf_open(path_.c_str(), SFM_WRITE, &info);
  if (file == nullptr) throw Error(ErrorCode::io, "cannot write {}: {}", path_, sf_strerror(nullptr));
  file_ = std::shared_ptr<SNDFILE>(file, sf_close);
  sf_command(file, SFC_SET_CLIPPING, nullptr, SF_TRUE);
  sf_command(file, SFC_SET_UPDATE_HEADER_AUTO, nullptr, SF_TRUE);
}

void WavWriter::write(std::span<const float> samples) {
  auto* file = static_cast<SNDFILE*>(file_.get());
  if (sf_write_float(file, samples.data(), std::ssize(samples)) != std::ssize(samples)) {
    throw Error(ErrorCode::io, "cannot write {}: {}", path_, sf_strerror(file));
  }
}

}  // namespace cli
