#pragma once

// The targets for the files that go with a language model, and their seeds. Each input is a layout.

#include <tfx/modality/lfm2_audio.hpp>
#include <tfx/modality/lfm2_vision.hpp>
#include <tfx/modality/lfm2_voice.hpp>
#include <tfx/runtime/lora.hpp>

#include "fuzz/layout.hpp"
#include "fuzz/seeds.hpp"

namespace test::fuzz {

inline const tfx::Model& audio_backbone() {
  static const tfx::Model model = tfx::load(audio_path("model"));
  return model;
}

inline tfx::ModalityOptions modality_options(std::string_view input) {
  static const auto pool = std::make_shared<tfx::ThreadPool>(1);
  return {.quantize = load_options(input).quantize, .pool = pool};
}

inline void run_encoder(std::string_view input) {
  static const tfx::Model image_backbone = tfx::load(data_path("vision/model"));
  const Parts parts(input);
  const fs::path path = write_layout(parts);
  if (parts[0].starts_with("sound")) {
    const std::vector<float> samples(3000, 0.25F);
    tfx::Lfm2Audio(audio_backbone(), path, modality_options(input)).encode({samples});
    return;
  }
  const size_t width = input.size() % 2 == 0 ? 30 : 300, height = input.size() % 3 == 0 ? 1 : 170;
  const std::vector<uint8_t> pixels(width * height * tfx::Image::channels, 99);
  tfx::Lfm2Vision(image_backbone, path, modality_options(input)).encode({width, height, pixels});
}

inline Seeds encoder_seeds() {
  return {layout_of("image", data_path("vision/model")), layout_of("image.gguf", data_path("vision/mmproj.gguf")),
          layout_of("sound", audio_path("model")), layout_of("sound.gguf", audio_path("mmproj-tiny.gguf"))};
}

/// One frame, without the `Speaker` that would need a decoder too.
inline void use_depth_transformer(const fs::path& path, const tfx::ModalityOptions& options) {
  using tfx::detail::DepthTransformer;
  std::vector<float> hidden(audio_backbone().info().width, 1);
  const DepthTransformer depth(audio_backbone(), tfx::detail::open_depth_transformer(path), options);
  DepthTransformer::FrameSampler frames(depth);
  tfx::Sampler sampler({.seed = 1});
  depth.embed(frames.sample({hidden.data(), 1, hidden.size(), hidden.size()}, sampler));
}

inline void run_voice(std::string_view input) {
  const Parts parts(input);
  const fs::path path = write_layout(parts);
  if (parts[0].starts_with("depth")) return use_depth_transformer(path, modality_options(input));
  const tfx::AudioDecoder decoder(path, modality_options(input), audio_path("vocoder-tiny.gguf"));
  const std::array<tfx::AudioFrame, 2> frames{{{}, {{2047, 1, 2, 3, 4, 5, 6, 2047}}}};
  expect(decoder.decode(frames).size() == frames.size() * tfx::AudioFrame::samples, "each frame has its samples");
}

inline Seeds voice_seeds() {
  return {layout_of("depth", audio_path("model")),
          layout_of("depth.gguf", audio_path("vocoder-tiny.gguf")),
          layout_of("mimi", audio_path("mimi")),
          layout_of("mimi.safetensors", audio_path("kyutai.safetensors")),
          layout_of("detokenizer", audio_path("model/audio_detokenizer")),
          layout_of("detokenizer.gguf", audio_path("tokenizer-tiny.gguf"))};
}

/// By their files' names.
inline const std::map<std::string, tfx::Model, std::less<>>& adapted_models() {
  static const auto models = [] {
    std::map<std::string, tfx::Model, std::less<>> loaded;
    for (const std::string name : {"llama.gguf", "phi3.gguf", "deepseek3.gguf", "qwen3next.gguf", "lfm2moe.gguf"}) {
      loaded.emplace(name, tfx::load(data_path("models/" + name)));
    }
    return loaded;
  }();
  return models;
}

/// The layout's name is that of the model.
inline void run_adapter(std::string_view input) {
  const Parts parts(input);
  const auto named = adapted_models().find(parts[0]);
  if (named == adapted_models().end()) return;
  const tfx::Adapter adapter = tfx::load_adapter(named->second, write_layout(parts));
  tfx::Session session(named->second, {.threads = 1, .adapters = {adapter}});
  session.feed(std::array{0, 1, 2, 3, 4});
  session.feed(5);
}

/// A real adapter, and then one for each tensor outside the layers or in layer 1, whether it can be adapted or not.
inline Seeds adapter_seeds() {
  Seeds seeds{layout_of("llama.gguf", data_path("adapted/llama-lora.gguf"))};
  for (const auto& [file, model] : adapted_models()) {
    for (const auto& [name, tensor] : tfx::open_checkpoint(data_path("models/" + file)).tensors) {
      if (tensor.rows() == 1 || (name.starts_with("blk.") && !name.starts_with("blk.1."))) continue;
      const size_t inputs = tensor.columns(), outputs = tensor.shape()[1], count = tensor.rows() / outputs;
      const bool is_table = name == "token_embd.weight";
      tfx::Checkpoint adapter;
      adapter.metadata.set("general.architecture", model.info().architecture);
      adapter.metadata.set("adapter.type", "lora");
      adapter.tensors[name + ".lora_a"] = {{}, is_table ? tfx::Shape{2, outputs} : tfx::Shape{inputs, 2, count}, {}};
      adapter.tensors[name + ".lora_b"] = {{}, {2, is_table ? inputs : outputs, count}, {}};
      seeds.push_back(layout_of(file, adapter));
    }
  }
  return seeds;
}

}  // namespace test::fuzz
