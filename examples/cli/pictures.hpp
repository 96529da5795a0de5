#pragma once

#include <deque>
#include <mutex>
#include <tfx/tfx.hpp>

namespace cli {

struct Pixels {
  size_t width = 0, height = 0;
  std::vector<uint8_t> rgb;
};

/// A PNG or JPEG file's picture, upright and with white behind what is transparent.
Pixels decode_image(std::string_view bytes);

/// Turns image files into a model's media, and remembers the latest few. Any thread may use it; they take turns.
class Pictures {
 public:
  /// Without an `encoder`, the model's own folder is tried when the first image comes.
  Pictures(tfx::Model model, std::string model_name, const std::string& encoder, std::optional<tfx::Format> quantize,
           std::shared_ptr<tfx::ThreadPool> pool);

  tfx::Media from_bytes(std::string_view bytes, const tfx::Control& control = {});
  tfx::Media from_file(const std::string& path, const tfx::Control& control = {});

 private:
  void open(const std::filesystem::path& path);

  tfx::Model model_;
  std::string model_name_;
  std::optional<tfx::Format> quantize_;
  std::shared_ptr<tfx::ThreadPool> pool_;
  std::function<tfx::Media(const Pixels&, const tfx::Control&)> encode_;
  std::mutex mutex_;
  std::deque<std::pair<std::string, tfx::Media>> recent_;
};

}  // namespace cli
