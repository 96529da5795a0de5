#pragma once

#include <deque>
#include <mutex>
#include <tfx/modality/options.hpp>
#include <tfx/tfx.hpp>

namespace cli {

enum class Medium : uint8_t { image, sound };

/// A model's encoders, which turn image and sound files into its media and remember the latest few. Any thread may use
/// them; the threads take turns.
class Encoders {
 public:
  /// Without an `encoder`, the model's own folder is tried when the first file comes.
  Encoders(tfx::Model model, std::string model_name, const std::string& encoder, tfx::ModalityOptions options);

  /// Loads the encoder in the model's own folder now, if there is one, so that later changes to the folder do not
  /// matter.
  void preload();

  /// A file is remembered only for callers with the same `cache_salt`, so that timing tells nobody what others sent.
  tfx::Media from_bytes(Medium medium, std::string_view bytes, const tfx::Control& control = {},
                        std::string_view cache_salt = {});
  tfx::Media from_file(Medium medium, const std::string& path, const tfx::Control& control = {});

 private:
  struct Encoded {
    std::string cache_salt, bytes;
    tfx::Media media;
  };

  struct Encoder {
    std::function<tfx::Media(std::string_view bytes, const tfx::Control&)> encode;
    std::deque<Encoded> recent;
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
