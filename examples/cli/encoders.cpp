#include "cli/encoders.hpp"

#include <tfx/modality/lfm2_audio.hpp>
#include <tfx/modality/lfm2_vision.hpp>

#include "cli/files.hpp"
#include "cli/hub.hpp"
#include "cli/image_file.hpp"
#include "cli/sound_file.hpp"

namespace cli {
namespace {

std::optional<Medium> medium_of(const tfx::Metadata& keys) {
  if (keys.contains("clip.audio.block_count") || keys.contains("config.encoder.d_model")) return Medium::sound;
  return keys.contains_prefix("config.vision_config.") ? std::optional(Medium::image) : std::nullopt;
}

}  // namespace

Encoders::Encoders(tfx::Model model, std::string model_name, const std::string& encoder, tfx::ModalityOptions options)
    : model_(std::move(model)), model_name_(std::move(model_name)), options_(std::move(options)) {
  if (encoder.empty()) return;
  path_ = locate(encoder);
  open(medium_of(tfx::open_checkpoint(path_).metadata).value_or(Medium::image));
}

void Encoders::preload() {
  if (!path_.empty()) return;
  const std::filesystem::path path = locate(model_name_);
  const std::optional<Medium> medium =
      std::filesystem::is_directory(path) ? medium_of(tfx::open_checkpoint(path).metadata) : std::nullopt;
  try {
    if (medium) open(*medium);
  } catch (const tfx::Error& error) {  // Text does without it.
    encoders_[*medium].encode = [error](std::string_view /*bytes*/, const tfx::Control&) -> tfx::Media {
      throw tfx::Error(error);
    };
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
    encoder.encode = [eye = tfx::Lfm2Vision(model_, path, options_)](std::string_view bytes,
                                                                     const tfx::Control& control) {
      const Pixels pixels = decode_image(bytes);
      return eye.encode({pixels.width, pixels.height, pixels.rgb}, control);
    };
  } else {
    encoder.encode = [ear = tfx::Lfm2Audio(model_, path, options_)](std::string_view bytes,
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
