#pragma once

// Chooses an encoder from a file, as `load` chooses a family.

#include "tfx/modality/lfm2_audio.hpp"
#include "tfx/modality/lfm2_vision.hpp"
#include "tfx/modality/qwen35_vision.hpp"
#include "tfx/modality/smolvlm_vision.hpp"

namespace tfx {

/// An `Encoder` that a file can be searched for. `matches` is given the file's `read_keys`, and `kind` names the
/// encoder in messages.
template <class E>
concept LoadableEncoder =
    std::constructible_from<E, const Model&, const std::filesystem::path&, const ModalityOptions&> &&
    requires(const Metadata& keys) {
      { E::matches(keys) } -> std::convertible_to<bool>;
      { E::kind } -> std::convertible_to<std::string_view>;
    };

/// Encoders for `load_encoder` to choose among. Of two that take an input and match a file, the later wins.
template <LoadableEncoder... Members>
struct Encoders {
  template <class... More>
  using With = Encoders<Members..., More...>;
};

/// The encoders of images and sounds that tfx brings.
using BuiltinEncoders = Encoders<Lfm2Vision, SmolVlmVision, Qwen35Vision, Lfm2Audio>;

/// Any `Encoder` of one kind of input. Copies share it.
template <class Input>
class AnyEncoder {
 public:
  template <Encoder<Input> E>
  explicit AnyEncoder(std::shared_ptr<const E> encoder)
      : encode_([encoder = std::move(encoder)](const Input& input, const Control& control) {
          return encoder->encode(input, control);
        }) {}

  /// Returns the tokens and rows that stand for the input in a prompt.
  Media encode(const Input& input, const Control& control = {}) const { return encode_(input, control); }

 private:
  std::function<Media(const Input&, const Control&)> encode_;
};

namespace detail {

/// One encoder, instantiated.
template <class Input>
struct EncoderVariant {
  std::string_view kind;
  bool (*matches)(const Metadata& keys);
  AnyEncoder<Input> (*load)(const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options);
};

/// The members that take `Input`, the last one first.
template <class Input, class... Members>
std::vector<EncoderVariant<Input>> encoder_variants(Encoders<Members...> /*list*/) {
  std::vector<EncoderVariant<Input>> variants;
  [[maybe_unused]] const auto add = [&]<class E>(std::type_identity<E>) {
    if constexpr (Encoder<E, Input>) {
      const auto load = [](const Model& backbone, const std::filesystem::path& path, const ModalityOptions& options) {
        return AnyEncoder<Input>(std::make_shared<const E>(backbone, path, options));
      };
      variants.insert(variants.begin(), {E::kind, [](const Metadata& keys) -> bool { return E::matches(keys); }, load});
    }
  };
  (add(std::type_identity<Members>{}), ...);
  return variants;
}

template <class Input>
std::string plural_of() {
  return std::same_as<Input, Image>   ? "images"
         : std::same_as<Input, Sound> ? "sounds"
                                      : "inputs of " + type_name<Input>();
}

}  // namespace detail

/// Whether a file or a folder with these `read_keys` holds an encoder of `Input`.
template <class Input, class List = BuiltinEncoders>
bool has_encoder(const Metadata& keys) try {
  return std::ranges::any_of(detail::encoder_variants<Input>(List{}),
                             [&](const auto& one) { return one.matches(keys); });
}
TFX_CATCH_OUT_OF_MEMORY

/// Loads the encoder of `Input` from an mmproj GGUF file or a Hugging Face folder, for the model `backbone`.
template <class Input, class List = BuiltinEncoders>
AnyEncoder<Input> load_encoder(const Model& backbone, const std::filesystem::path& path,
                               const ModalityOptions& options = {}) {
  return detail::naming(path.native(), [&] {
    const Metadata keys = read_keys(path);
    std::string known;
    for (const auto& [kind, matches, load] : detail::encoder_variants<Input>(List{})) {
      if (matches(keys)) return load(backbone, path, options);
      known.insert(0, fmt::format("'{}'{}", kind, known.empty() ? "" : " or "));
    }
    std::optional<std::string> type;
    for (const char* key : {"clip.projector_type", "config.model_type", "general.architecture"}) {
      if (!type) type = keys.find<std::string>(key);
    }
    throw Error(ErrorCode::unsupported, "its type is '{}', and {} need {}", type.value_or("unknown"),
                detail::plural_of<Input>(),
                known.empty() ? "an encoder that the list lacks" : known + " as their encoder");
  });
}

}  // namespace tfx
