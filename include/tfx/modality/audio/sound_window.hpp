#pragma once

#include "tfx/modality/audio/resample.hpp"
#include "tfx/modality/sound.hpp"

namespace tfx::detail {

/// A window that slides over a `SoundSource`, in mono at another rate. It holds little more than its own samples.
class SoundWindow {
 public:
  SoundWindow(const SoundSource& source, size_t rate, size_t size)
      : source_(checked(&source)),
        size_(size),
        resampler_(source.sample_rate, rate),
        chunk_(chunk_instants * source.channels) {
    advance(0);
  }

  /// The samples that have been passed.
  size_t start() const { return start_; }
  /// They are fewer than the window's size only at the end of the sound.
  std::span<const float> samples() const { return std::span(samples_).first(std::min(size_, samples_.size())); }
  /// Whether the sound goes on behind the window.
  bool has_more() const { return samples_.size() > size_; }

  void advance(size_t count) {
    samples_.erase(samples_.begin(), samples_.begin() + static_cast<ptrdiff_t>(count));
    start_ += count;
    while (!ended_ && !has_more()) read_chunk();
  }

 private:
  static constexpr size_t chunk_instants = 4096;

  static const SoundSource* checked(const SoundSource* source) {
    Sound::check_format(source->sample_rate, source->channels);
    if (!source->read) throw Error(ErrorCode::invalid_argument, "the source has no function that reads it");
    return source;
  }

  void read_chunk() {
    const auto got = std::span(chunk_).first(std::min(source_->read(chunk_), chunk_.size()));
    resampler_.push(mixed_down(got, source_->channels, instants_), samples_);
    instants_ += got.size() / source_->channels;
    ended_ = got.empty();
    if (ended_) resampler_.finish(samples_);
  }

  const SoundSource* source_;
  size_t size_, start_ = 0, instants_ = 0;
  bool ended_ = false;
  SincResampler resampler_;
  std::vector<float> chunk_, samples_;
};

}  // namespace tfx::detail
