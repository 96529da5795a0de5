#include "cli/sound_file.hpp"

#include <sndfile.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <numeric>

#include "cli/files.hpp"

namespace cli {
namespace {

using tfx::Error;
using tfx::ErrorCode;

/// A file that can seek, as libsndfile reads it.
SF_VIRTUAL_IO stdio_callbacks() {
  static constexpr auto as_file = [](void* file) { return static_cast<std::FILE*>(file); };
  return {.get_filelen = [](void* file) -> sf_count_t {
            const off_t here = ::ftello(as_file(file));
            ::fseeko(as_file(file), 0, SEEK_END);
            const off_t size = ::ftello(as_file(file));
            return ::fseeko(as_file(file), here, SEEK_SET) == 0 ? size : -1;
          },
          .seek = [](sf_count_t offset, int whence, void* file) -> sf_count_t {
            if (::fseeko(as_file(file), offset, whence) != 0)
              ::fseeko(as_file(file), 0, offset < 0 ? SEEK_SET : SEEK_END);
            return ::ftello(as_file(file));
          },
          .read =
              [](void* out, sf_count_t count, void* file) {
                return static_cast<sf_count_t>(std::fread(out, 1, static_cast<size_t>(count), as_file(file)));
              },
          .write = nullptr,
          .tell = [](void* file) -> sf_count_t { return ::ftello(as_file(file)); }};
}

/// libsndfile reads a WAV file that was cut as a shorter one. Programs that write to a pipe cannot know the size, and
/// state none or about the largest.
void require_whole_wav(std::string_view start, size_t size) {
  if (!start.starts_with("RIFF") || start.size() < 8) return;
  size_t stated = 0;
  for (size_t i = 8; i-- > 4;) stated = stated << 8 | static_cast<uint8_t>(start[i]);
  constexpr size_t unknown = 0x7FFF0000, slack = 8;  // Some programs count the header that states it.
  if (stated < unknown && size + slack < stated + 8) {
    throw Error(ErrorCode::bad_file, "the sound is cut or damaged: it has {} of {} bytes", size, stated + 8);
  }
}

/// A sound file that is being read. `prefix` starts the messages of its errors.
class SoundReader {
 public:
  SoundReader(File file, std::string prefix) : file_(std::move(file)), prefix_(std::move(prefix)) {
    SF_VIRTUAL_IO callbacks = stdio_callbacks();
    std::array<char, 8> start{};
    const size_t got = std::fread(start.data(), 1, start.size(), file_.get());
    callbacks.seek(0, SEEK_SET, file_.get());
    named([&] {
      if (got == 0) throw Error(ErrorCode::bad_file, "the sound file is empty");
      require_whole_wav({start.data(), got}, static_cast<size_t>(callbacks.get_filelen(file_.get())));
      sound_.reset(sf_open_virtual(&callbacks, SFM_READ, &info_, file_.get()));
      if (!sound_) {
        throw Error(ErrorCode::bad_file, "the sound is not WAV, FLAC, Ogg or MP3, or is damaged: {}",
                    sf_strerror(nullptr));
      }
      tfx::Sound::check_format(static_cast<size_t>(info_.samplerate), static_cast<size_t>(info_.channels));
    });
  }

  static tfx::SoundSource source(File file, std::string prefix = {}) {
    const auto reader = std::make_shared<SoundReader>(std::move(file), std::move(prefix));
    const SF_INFO& info = reader->info_;
    return {[reader](std::span<float> room) { return reader->read(room); }, static_cast<size_t>(info.samplerate),
            static_cast<size_t>(info.channels), info.frames == SF_COUNT_MAX ? 0 : static_cast<size_t>(info.frames)};
  }

 private:
  template <class Work>
  void named(const Work& work) const try {
    work();
  } catch (const Error& error) {
    throw Error(error.code(), "{}{}", prefix_, error.what());
  }

  size_t read(std::span<float> room) {
    const sf_count_t count = sf_readf_float(sound_.get(), room.data(), std::ssize(room) / info_.channels);
    instants_ += count;
    // An MP3 file's count is a guess.
    const bool is_counted = info_.frames != SF_COUNT_MAX && (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
    if (count == 0 && is_counted && instants_ < info_.frames) {
      throw Error(ErrorCode::bad_file, "{}the sound is cut or damaged: it has {} of {} samples", prefix_, instants_,
                  info_.frames);
    }
    if (std::ferror(file_.get()) != 0) throw Error(ErrorCode::io, "{}cannot read the sound", prefix_);
    return static_cast<size_t>(count * info_.channels);
  }

  File file_;
  std::string prefix_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> sound_{nullptr, sf_close};
  sf_count_t instants_ = 0;  // that have been read
};

/// Most formats need to seek, so what comes through a pipe goes to a file without a name first.
File with_seeking(File file, const std::string& path) {
  if (::fseeko(file.get(), 0, SEEK_CUR) == 0) return file;
  File copy(std::tmpfile(), std::fclose);
  if (!copy) fail_on(path, "make a temporary copy");
  std::vector<char> buffer(size_t{1} << 16);
  while (std::feof(file.get()) == 0) {
    const size_t count = std::fread(buffer.data(), 1, buffer.size(), file.get());
    if (std::ferror(file.get()) != 0) fail_on(path, "read");
    if (std::fwrite(buffer.data(), 1, count, copy.get()) != count) fail_on(path, "make a temporary copy");
  }
  if (::fseeko(copy.get(), 0, SEEK_SET) != 0) fail_on(path, "make a temporary copy");
  return copy;
}

}  // namespace

tfx::SoundSource open_sound(std::string_view bytes) {
  if (bytes.empty()) throw Error(ErrorCode::bad_file, "the sound file is empty");
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it is opened for reading
  File file(::fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "rb"), std::fclose);
  if (!file) throw std::bad_alloc();
  return SoundReader::source(std::move(file));
}

tfx::SoundSource open_sound_file(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    throw Error(ErrorCode::io, "{}: it is a folder, not a sound", path);
  return SoundReader::source(with_seeking(open_file(path == "-" ? "/dev/stdin" : path, "rb"), path),
                             (path == "-" ? "stdin" : path) + ": ");
}

Recording decode_sound(std::string_view bytes) {
  const auto [read, rate, channels, instants] = open_sound(bytes);
  tfx::Sound::check_size(instants > 0 ? instants : rate, rate, channels);
  Recording recording{{}, rate};
  std::vector<float> second(rate * channels);
  while (const size_t count = read(second)) {
    tfx::Sound::check_size(std::max(rate, recording.samples.size() + count / channels), rate, channels);
    for (const float* instant = second.data(); instant != second.data() + count; instant += channels) {
      recording.samples.push_back(std::accumulate(instant, instant + channels, 0.0F) / static_cast<float>(channels));
    }
  }
  tfx::Sound::check_size(recording.samples.size(), rate, channels);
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
