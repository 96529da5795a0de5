#include "cli/pictures.hpp"

#include <tfx/modality/lfm2_vision.hpp>

#include "cli/files.hpp"
#include "cli/hub.hpp"

namespace cli {

Pictures::Pictures(tfx::Model model, std::string model_name, const std::string& encoder,
                   std::optional<tfx::Format> quantize, std::shared_ptr<tfx::ThreadPool> pool)
    : model_(std::move(model)), model_name_(std::move(model_name)), quantize_(quantize), pool_(std::move(pool)) {
  if (!encoder.empty()) open(locate(encoder));
}

void Pictures::open(const std::filesystem::path& path) {
  encode_ = [vision = tfx::Lfm2Vision(model_, path, {quantize_, pool_})](const Pixels& pixels,
                                                                         const tfx::Control& control) {
    return vision.encode({pixels.width, pixels.height, pixels.rgb}, control);
  };
}

tfx::Media Pictures::from_bytes(std::string_view bytes, const tfx::Control& control) {
  constexpr size_t remembered = 8;  // A client sends a conversation's images again with each turn.
  const std::scoped_lock turn(mutex_);
  if (!encode_) {
    const std::filesystem::path folder = locate(model_name_);
    if (!std::filesystem::is_directory(folder))
      throw tfx::Error(tfx::ErrorCode::unsupported, "images need an encoder: give --mmproj");
    open(folder);
  }
  for (const auto& [known, media] : recent_) {
    if (known == bytes) return media;
  }
  recent_.emplace_front(bytes, encode_(decode_image(bytes), control));
  if (recent_.size() > remembered) recent_.pop_back();
  return recent_.front().second;
}

tfx::Media Pictures::from_file(const std::string& path, const tfx::Control& control) {
  const std::string bytes = read_bytes(path);
  try {
    return from_bytes(bytes, control);
  } catch (const tfx::Error& error) {
    throw tfx::Error(error.code(), "{}: {}", path, error.what());
  }
}

}  // namespace cli
