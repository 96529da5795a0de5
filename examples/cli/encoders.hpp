#pragma once

#include <deque>
#include <mutex>
#include <tfx/modality/options.hpp>
#include <tfx/tfx.hpp>

namespace cli {

enum class Medium : uint8_t { image, sound };

/// Turns image and sound files into a model's media, and remembers the latest few. Any thread may use it; they take
/// turns.
class Encoders {
 public:
  /// Without an `encoder`, the model's own folder is tried when the first file comes.
  Encoders(tfx::Model model, std::string model_name, const std::string& encoder, tfx::ModalityOptions options);

  tfx::Media from_bytes(Medium medium, std::string_view bytes, const tfx::Control& control = {});
  tfx::Media from_file(Medium medium, const std::string& path, const tfx::Control& control = {});

 private:
  struct Encoder {
    std::function<tfx::Media(std::string_view bytes, const tfx::Control&)> encode;
    std::deque<std::pair<std::string, tfx::Media>> recent;
  };

  Encoder& open(Medium medium);

  tfx::Model model_;
  std::string model_name_;
  tfx::ModalityOptions options_;
  std::filesystem::path path_;  // the encoder's
  std::mutex mutex_;
  std::map<Medium, Encoder> encoders_;
};

}  // namespace cli
