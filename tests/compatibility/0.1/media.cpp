// Images and speech.

#include <tfx/modality/lfm2_audio.hpp>
#include <tfx/modality/lfm2_vision.hpp>
#include <tfx/modality/speaker.hpp>

#include "check.hpp"

namespace {

static_assert(tfx::Encoder<tfx::Lfm2Vision, tfx::Image> && tfx::Encoder<tfx::Lfm2Audio, tfx::Sound>);

void check_images() {
  const tfx::Model model = tfx::load(data / "vision/model");
  const tfx::ModalityOptions options{.quantize = {}, .pool = {}, .observer = nullptr};
  const std::vector<uint8_t> grey(size_t{3} * 40 * 30, 128);
  tfx::Media media = tfx::Lfm2Vision(model, data / "vision/mmproj.gguf", options)
                         .encode({.width = 40, .height = 30, .pixels = grey}, {});
  media.add_rows(std::vector<float>(model.info().width, 1), model.info().width, 0);
  tfx::Prompt prompt{{1}};
  prompt.append(media);
  const tfx::Inset& inset = prompt.insets.back();
  check(inset.position == media.tokens.size() && inset.count == 1 && inset.end() == prompt.tokens.size());
  check(inset.rows == media.insets.back().rows && media != tfx::Media{});
  check(tfx::Session(model).assign(prompt).width == model.info().vocabulary);
}

void check_speech() {
  const tfx::Model model = tfx::load(audio / "model");
  const std::vector<float> silence(4000);
  const tfx::Media heard =
      tfx::Lfm2Audio(model, audio / "model", {}).encode({.samples = silence, .sample_rate = 16'000, .channels = 1}, {});
  const std::array messages{
      tfx::Message{.role = "user", .content = "", .attachments = {tfx::Attachment{.media = heard, .offset = 0}}}};
  const tfx::Lfm2Voice voice(model, audio / "model", {}, audio / "mimi");
  std::string text;
  size_t samples = 0;
  const tfx::SpeechOptions options{.mode = tfx::SpeechMode::interleaved,
                                   .max_steps = 10,
                                   .text = {.stages = {tfx::stage::bias({{200, 99}})}},
                                   .audio = {.stages = {tfx::stage::bias({{89, 99}})}},
                                   .control = {},
                                   .on_text = [&](std::string_view piece) { text += piece; },
                                   .on_samples = [&](std::span<const float> more) { samples += more.size(); }};
  const tfx::Speech speech =
      tfx::Speaker(voice, {}).answer(model.chat_template().prompt(model.tokenizer(), messages), options);
  check(speech.text == text && speech.reason == tfx::StopReason::length && speech.message.role == "assistant");
  check(speech.frames.size() == 4 && speech.frames[0].codes[0] == 89 && samples == 4 * tfx::AudioFrame::samples);
  check(speech.reused_tokens == 0 && voice.backbone() == model &&
        voice.decoder().decode(speech.frames) == speech.samples);

  tfx::AudioDecoder::Stream stream =
      tfx::AudioDecoder(audio / "tokenizer-tiny.gguf", {}, audio / "vocoder-tiny.gguf").stream();
  const size_t pushed = stream.push(speech.frames).size();
  check(pushed + stream.finish().size() == samples);
}

}  // namespace

void check_media() {
  check_images();
  check_speech();
}
