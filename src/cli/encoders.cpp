#include "cli/encoders.hpp"

#include <tfx/modality/encoders.hpp>

#include "cli/files.hpp"
#include "cli/hub.hpp"
#include "cli/image_file.hpp"
#include "cli/sound_file.hpp"

namespace cli {
namespace {

/// The media that a file or a folder has an encoder for. Of a folder, only config.json is read.
std::vector<Medium> media_of(const std::filesystem::path& path) {
  const tfx::Metadata keys = tfx::read_keys(path);
  std::vector<Medium> media;
  if (tfx::has_encoder<tfx::Image>(keys)) media.push_back(Medium::image);
  if (tfx::has_encoder<tfx::Sound>(keys)) media.push_back(Medium::sound);
  return media;
}

}  // namespace

Encoders::Encoders(tfx::Model model, std::string model_name, const std::string& encoder, tfx::ModalityOptions options)
    : model_(std::move(model)), model_name_(std::move(model_name)), options_(std::move(options)) {
  if (encoder.empty()) return;
  path_ = locate(encoder);
  const std::vector<Medium> media = media_of(path_);
  if (media.empty()) open(Medium::image);  // This fails, and says what the file is and what it should be.
  for (const Medium medium : media) open(medium);
}

void Encoders::preload() {
  if (!path_.empty()) return;
  const std::filesystem::path path = locate(model_name_);
  if (!std::filesystem::is_directory(path)) return;
  for (const Medium medium : media_of(path)) {
    try {
      open(medium);
    } catch (const tfx::Error& error) {  // Text does without it.
      encoders_[medium].encode = [error](std::string_view /*bytes*/, const tfx::Control&) -> tfx::Media {
        throw tfx::Error(error);
      };
    }
  }
}

Encoders::Encoder& Encoders::open(Medium medium) {
  Encoder& encoder = encoders_[medium];
  if (encoder.encode) return encoder;
  const std::filesystem::path path = path_.empty() ? locate(model_name_) : path_;
  if (path_.empty() && !std::filesystem::is_directory(path)) {
    throw tfx::Error(tfx::ErrorCode::unsupported, "images and sounds need an encoder: give --mmproj");
  }
  if (medium == Medium::image) {
    encoder.encode = [eye = tfx::load_encoder<tfx::Image>(model_, path, options_)](std::string_view bytes,
                                                                                   const tfx::Control& control) {
      const Pixels pixels = decode_image(bytes);
      return eye.encode({pixels.width, pixels.height, pixels.rgb}, control);
    };
  } else {
    encoder.encode = [ear = tfx::load_encoder<tfx::Sound>(model_, path, options_)](std::string_view bytes,
                                                                                   const tfx::Control& control) {
      const Recording recording = decode_sound(bytes);
      return ear.encode({recording.samples, recording.sample_rate}, control);
    };
  }
  return encoder;
}

tfx::Media Encoders::from_bytes(Medium medium, std::string_view bytes, const tfx::Control& control,
                                std::string_view cache_salt) {
  constexpr size_t remembered = 8;  // A client sends a conversation's files again with each turn.
  const std::scoped_lock turn(mutex_);
  auto& [encode, recent] = open(medium);
  for (const Encoded& known : recent) {
    if (known.cache_salt == cache_salt && known.bytes == bytes) return known.media;
  }
  recent.push_front({std::string(cache_salt), std::string(bytes), encode(bytes, control)});
  if (recent.size() > remembered) recent.pop_back();
  return recent.front().media;
}

tfx::Media Encoders::from_file(Medium medium, const std::string& path, const tfx::Control& control) {
  const std::string bytes = read_bytes(path);
  try {
    return from_bytes(medium, bytes, control);
  } catch (const tfx::Error& error) {
    throw tfx::Error(error.code(), "{}: {}", path, error.what());
  }
}

}  // namespace cli
