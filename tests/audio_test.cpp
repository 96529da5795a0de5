#include <nlohmann/json.hpp>
#include <tfx/modality/lfm2_audio.hpp>
#include <tfx/modality/speaker.hpp>

#include "cli/sound_file.hpp"
#include "support/devices.hpp"
#include "support/stages.hpp"
#include "support/trials.hpp"

using namespace test;
using nlohmann::json;
using tfx::AudioFrame;
using tfx::Token;
using enum tfx::ErrorCode;

namespace {

json expected() { return json::parse(read_file(data_path("audio/expected.json"))); }

/// As `sound` in fixtures/make_audio.py.
std::vector<float> sound(size_t rate, size_t channels, size_t instants) {
  std::vector<float> samples;
  for (size_t i = 0; i < instants; ++i) {
    for (size_t channel = 0; channel < channels; ++channel) {
      const float saw = static_cast<float>((i * (channel + 3) + i * i / rate) % 256) - 128;
      const float noise = static_cast<float>((i * i * 31 + i * 7 + channel) % 251) - 125;
      samples.push_back((saw + noise * static_cast<float>(i * 9 / rate % 4)) / 1024);
    }
  }
  return samples;
}

/// As `codes` in fixtures/make_audio.py.
std::vector<AudioFrame> frames(size_t count) {
  std::vector<AudioFrame> all(count);
  for (size_t i = 0; i < count; ++i) {
    for (size_t book = 0; book < AudioFrame::codebooks; ++book) {
      all[i].codes[book] = static_cast<Token>((i * i + 5 * book * i + 7 * book) % 24 * 89);
    }
  }
  return all;
}

tfx::AudioDecoder open_decoder(std::string_view name) {
  return tfx::AudioDecoder(audio_path(name), {}, audio_path("vocoder-tiny.gguf"));
}

void check_speech(const tfx::Speech& speech, const json& reference) {
  std::vector<Token> tokens;
  std::vector<std::array<Token, 8>> heard, spoken;
  for (const auto& step : reference.at("steps").get<std::vector<std::vector<Token>>>()) {
    tokens.push_back(step.size() == 1 ? step[0] : 0);
    if (step.size() > 1 && step[0] != 2048) std::ranges::copy(step, heard.emplace_back().begin());
  }
  for (const AudioFrame& frame : speech.frames) spoken.push_back(frame.codes);
  CHECK(speech.message.attachments.at(0).media.tokens == tokens);
  CHECK(spoken == heard);
  CHECK(speech.text == reference.at("text").get<std::string>());
  CHECK(speech.reason == (reference.at("ended") ? tfx::StopReason::end_token : tfx::StopReason::length));
  CHECK(speech.samples.size() == heard.size() * AudioFrame::samples);
  check_spread(speech.samples, reference.at("samples"));
}

tfx::Speech tell(const tfx::Model& model, const tfx::Lfm2Audio& ear, tfx::Speaker& speaker, const tfx::Sound& question,
                 const tfx::SpeechOptions& options) {
  const std::vector<tfx::Message> messages{{"system", "Respond with interleaved text and audio."},
                                           {.role = "user", .content = "", .attachments = {{ear.encode(question)}}}};
  return speaker.answer(model.chat_template().prompt(model.tokenizer(), messages), options);
}

}  // namespace

TEST_CASE("Every stage of the sound encoder matches liquid-audio, from a folder and from GGUF") {
  const tfx::Model model = tfx::load(audio_path("model"));
  const fs::path path = audio_path(GENERATE("model", "mmproj-tiny.gguf"));
  const json clips = expected().at("clips");
  for (const json& reference : clips) {
    const auto [rate, channels, instants] = reference.at("clip").get<std::array<size_t, 3>>();
    INFO(path << " at " << rate << " Hz");
    Stages stages;
    const tfx::Lfm2Audio encoder(model, path, {.observer = &stages.recorder});
    stages.values["rows"] = *encoder.encode({sound(rate, channels, instants), rate, channels}).insets.at(0).rows;
    stages.check(reference.at("stages"));
  }
}

TEST_CASE("Clips that share a step of the Conformer do not hear each other") {
  const tfx::Model model = tfx::build_model<tfx::Lfm2Audio::Network>(
      tfx::detail::open_audio_encoder(audio_path("mmproj-tiny.gguf")), {.context = 64});
  const std::array clips{sound(16000, 1, 9000), sound(16000, 1, 4000)};
  tfx::Engine engine(model);
  std::vector<tfx::Sequence> sequences(2, tfx::Sequence(model));
  std::vector<tfx::Work> batch;
  std::vector<float> apart;
  for (size_t i = 0; i < clips.size(); ++i) {
    batch.push_back({.sequence = &sequences[i], .outputs = tfx::all_rows, .features = clips[i]});
    std::ranges::copy(tfx::detail::values_of(engine.step(batch[i])), std::back_inserter(apart));
    sequences[i].clear();
  }
  CHECK(std::ranges::equal(tfx::detail::values_of(engine.step(batch)), apart));
}

TEST_CASE("The sound encoder, the depth transformer and the decoders give the same under every placement") {
  const tfx::Model model = tfx::load(audio_path("model"));
  const std::vector<float> question = sound(16000, 1, 9000);
  const auto results = [&](const tfx::ModalityOptions& options) {
    const tfx::SpeechOptions speech{
        .max_steps = 9, .text = {.stages = {tfx::stage::bias({{200, 99}})}}, .audio = tfx::Sampling::greedy()};
    return std::array{*tfx::Lfm2Audio(model, audio_path("model"), options).encode({question}).insets.at(0).rows,
                      tfx::AudioDecoder(audio_path("mimi"), options).decode(frames(17)),
                      tfx::Speaker({model, audio_path("model"), options}).answer({{1, 2, 3}}, speech).samples};
  };
  const auto on_cpu = results({});
  for (const auto& [name, placement] : placements(Mock::open())) {
    if (placement.cpu_moe) continue;  // They have no experts.
    const auto placed = results({.placement = placement});
    for (size_t part = 0; part < placed.size(); ++part) {
      CAPTURE(name, part);
      REQUIRE(!placed[part].empty());
      CHECK(worst_error(placed[part], on_cpu[part], 1) < 1e-3);
    }
  }
}

TEST_CASE("Mimi's embedding and head keep their states through a fork and a checkpoint") {
  const tfx::Model model = tfx::build_model<tfx::detail::Mimi>(
      tfx::detail::import_mimi(tfx::open_checkpoint(audio_path("mimi"))), {.context = 64});
  const std::vector<float> codes = tfx::detail::features_of(frames(3));
  tfx::Engine engine(model);
  const auto decode = [&](tfx::Sequence& sequence, size_t outputs = tfx::all_rows) {
    return tfx::detail::values_of(engine.step({.sequence = &sequence, .outputs = outputs, .features = codes}));
  };
  tfx::Sequence sequence(model);
  const std::vector<float> first = decode(sequence);
  sequence.checkpoint();
  tfx::Sequence fork = sequence;
  const std::vector<float> second = decode(sequence);
  CHECK_FALSE(std::ranges::equal(first, second));
  CHECK(std::ranges::equal(decode(fork), second));
  CHECK(sequence.rewind(9) == 6);
  CHECK(std::ranges::equal(decode(sequence), second));
  check_fails(invalid_argument, {"has a state", "all 6 rows"}, [&] { decode(sequence, 1); });
}

TEST_CASE("Mimi and the detokenizer match their references") {
  const std::string name = GENERATE("mimi", "kyutai.safetensors", "model/audio_detokenizer", "tokenizer-tiny.gguf");
  INFO(name);
  const std::vector<float> samples = open_decoder(name).decode(frames(140));
  CHECK(samples.size() == 140 * AudioFrame::samples);
  check_spread(samples, expected().at("decoders").at(name.ends_with(".gguf") ? "model/audio_detokenizer" : name));
}

TEST_CASE("Streamed audio equals audio decoded in one piece") {
  const tfx::AudioDecoder decoder = open_decoder(GENERATE("mimi", "kyutai.safetensors", "model/audio_detokenizer"));
  const std::vector<AudioFrame> all = frames(170);
  const std::vector<float> whole = decoder.decode(all);
  for (const size_t group : {1U, 7U, 50U}) {
    tfx::AudioDecoder::Stream stream = decoder.stream();
    std::vector<float> samples;
    for (size_t first = 0; first < all.size(); first += group) {
      const size_t count = std::min(group, all.size() - first);
      check_fails(invalid_argument, {"2048"}, [&] { stream.push(std::array{all[0], AudioFrame{{2048}}}); });
      std::ranges::copy(stream.push(std::span(all).subspan(first, count)), std::back_inserter(samples));
      REQUIRE(samples.size() + 480 >= (first + count) * AudioFrame::samples);
    }
    std::ranges::copy(stream.finish(), std::back_inserter(samples));
    CHECK(std::ranges::equal(samples, whole));
    check_fails(invalid_argument, {"over"}, [&] { stream.push(all); });
  }
  CHECK(decoder.decode({}).empty());
}

TEST_CASE("Spoken conversations match liquid-audio in tokens, codes and sound, from a folder and from GGUF") {
  const bool gguf = GENERATE(false, true);
  const std::string mode = GENERATE("interleaved", "sequential");
  INFO(mode << (gguf ? " from GGUF" : ""));
  const tfx::Model model = tfx::load(audio_path(gguf ? "tiny.gguf" : "model"));
  const tfx::Lfm2Audio ear(model, audio_path(gguf ? "mmproj-tiny.gguf" : "model"));
  tfx::Speaker speaker({model, audio_path(gguf ? "vocoder-tiny.gguf" : "model")});
  const json conversation = expected().at("conversations").at(mode);
  std::vector<tfx::Message> messages{{"system", conversation.at("system")}};
  for (size_t earlier = 0; const json& reference : conversation.at("turns")) {
    messages.push_back({"user", reference.at("prompt")});
    if (earlier == 0) messages.back().attachments = {{ear.encode({sound(16000, 1, 16000)})}};
    const tfx::Prompt prompt = model.chat_template().prompt(model.tokenizer(), messages);
    std::string text;
    std::vector<float> samples;
    const tfx::Speech speech = speaker.answer(
        prompt,
        {.mode = mode == "interleaved" ? tfx::SpeechMode::interleaved : tfx::SpeechMode::sequential,
         .max_steps = reference.at("max_steps"),
         .audio = tfx::Sampling::greedy(),
         .on_text = [&](std::string_view piece) { text += piece; },
         .on_samples = [&](std::span<const float> more) { std::ranges::copy(more, std::back_inserter(samples)); }});
    check_speech(speech, reference);
    CHECK(text == speech.text);
    CHECK(std::ranges::equal(samples, speech.samples));
    CHECK(speech.reused_tokens + 1 >= earlier);
    earlier = prompt.tokens.size() + reference.at("steps").size();
    messages.push_back(speech.message);
  }
}

TEST_CASE("A speaker gives the same answer after a stop and after a callback that throws, and heeds the context") {
  const tfx::Model model = tfx::load(audio_path("model"), {.context = 96});
  const tfx::Lfm2Audio ear(model, audio_path("model"));
  tfx::Speaker speaker({model, audio_path("model"), {}, audio_path("mimi")});
  const std::vector<float> question = sound(16000, 1, 8000);
  tfx::SpeechOptions options{.text = {.stages = {tfx::stage::bias({{7, -HUGE_VALF}})}, .seed = 1}};
  options.audio.seed = 2;
  const tfx::Speech first = tell(model, ear, speaker, {question}, options);
  CHECK(first.reason == tfx::StopReason::context_full);
  REQUIRE(first.frames.size() > 1);

  tfx::SpeechOptions disturbed = options;
  disturbed.on_samples = [](std::span<const float> /*samples*/) { throw std::logic_error("no device"); };
  CHECK_THROWS_AS(tell(model, ear, speaker, {question}, disturbed), std::logic_error);
  const std::stop_source stop;
  disturbed.control.stop = stop.get_token();
  disturbed.on_samples = [&](std::span<const float> /*samples*/) { stop.request_stop(); };
  const tfx::Speech stopped = tell(model, ear, speaker, {question}, disturbed);
  CHECK(stopped.reason == tfx::StopReason::cancelled);
  CHECK(stopped.samples.size() == AudioFrame::samples);
  CHECK(std::ranges::equal(tell(model, ear, speaker, {question}, options).samples, first.samples));
}

TEST_CASE("Speech ends at a stop string, and is the same up to there") {
  const tfx::Model model = tfx::load(audio_path("model"));
  tfx::Speaker speaker({model, audio_path("model"), {}, audio_path("mimi")});
  // The text is the alphabet, a token for each letter.
  size_t letters = 0;
  const tfx::SamplingStage alphabet = [&](tfx::Candidates& candidates) {
    const Token next = model.tokenizer().encode(std::string(1, static_cast<char>('a' + letters++))).at(0);
    candidates.drop_if([&](const auto& entry) { return entry.token != next; });
  };
  std::string heard;
  const auto answer = [&](std::vector<std::string> stops) {
    letters = 0;
    heard.clear();
    return speaker.answer({{1, 2, 3}}, {.max_steps = 40,
                                        .text = {.stages = {alphabet}},
                                        .audio = {.stages = {tfx::stage::bias({{2048, -HUGE_VALF}})}, .seed = 2},
                                        .on_text = [&](std::string_view piece) { heard += piece; },
                                        .stop_strings = std::move(stops)});
  };
  const tfx::Speech whole = answer({"bd"}), stopped = answer({"zz", "fgh"});
  REQUIRE(whole.text.starts_with("abcdefghi"));
  CHECK(whole.reason == tfx::StopReason::length);
  CHECK(stopped.reason == tfx::StopReason::stop_string);
  CHECK(stopped.text == "abcde");
  CHECK(heard == "abcde");
  REQUIRE((!stopped.frames.empty() && stopped.frames.size() < whole.frames.size()));
  for (size_t i = 0; i < stopped.frames.size(); ++i) CHECK(stopped.frames[i].codes == whole.frames[i].codes);
  check_fails(invalid_argument, {"stop string is empty"}, [&] { answer({""}); });
}

TEST_CASE("Audio parts and sounds that do not fit are refused") {
  const tfx::Model model = tfx::load(audio_path("model")), other = tfx::load(data_path("models/lfm2.gguf"));
  const fs::path mmproj = audio_path("mmproj-tiny.gguf"), vocoder = audio_path("vocoder-tiny.gguf");
  check_fails(bad_model, {"mmproj-tiny.gguf", "width 24", "64"}, [&] { return tfx::Lfm2Audio(other, mmproj); });
  check_fails(unsupported, {"'lfm2'", "sounds"},
              [&] { return tfx::Lfm2Audio(model, data_path("vision/mmproj.gguf")); });
  check_fails(unsupported, {"LFM2-Audio"}, [&] { return tfx::Lfm2Audio(model, data_path("hf/lfm2")); });
  check_fails(bad_model, {"vocoder-tiny.gguf", "width 24"}, [&] { return tfx::Lfm2Voice(other, vocoder); });
  check_fails(bad_model, {"vocoder"}, [&] { return tfx::Lfm2Voice(model, mmproj); });
  check_fails(unsupported, {"neither Mimi"}, [&] { return tfx::AudioDecoder(mmproj); });
  check_fails(bad_model, {"missing"}, [&] { return tfx::AudioDecoder(audio_path("model/model.safetensors")); });
  check_fails(invalid_argument, {"vocoder-"}, [&] { return tfx::AudioDecoder(audio_path("tokenizer-tiny.gguf")); });
  const TemporaryFolder folder;
  fs::copy(vocoder, folder / "vocoder-alone.gguf");
  check_fails(io, {"no audio decoder"}, [&] { return tfx::Lfm2Voice(model, folder / "vocoder-alone.gguf"); });

  const tfx::Lfm2Audio ear(model, mmproj);
  std::vector<float> samples(601'001);
  check_fails(invalid_argument, {"empty"}, [&] { ear.encode({}); });
  check_fails(invalid_argument, {"20 ms"}, [&] { ear.encode({std::span(samples).first(319)}); });
  check_fails(invalid_argument, {"601 s", "600"}, [&] { ear.encode({samples, 1000}); });
  check_fails(invalid_argument, {"0 Hz"}, [&] { ear.encode({samples, 0}); });
  check_fails(invalid_argument, {"0 channels"}, [&] { ear.encode({samples, 16000, 0}); });
  check_fails(invalid_argument, {"2 channels"}, [&] { ear.encode({samples, 16000, 2}); });
  const tfx::Media silence = ear.encode({std::span(samples).first(4000)});
  CHECK(std::ranges::all_of(*silence.insets.at(0).rows, [](float x) { return std::isfinite(x); }));
  const std::stop_source stop;
  stop.request_stop();
  check_fails(cancelled, {"cancelled"}, [&] { ear.encode({samples}, {stop.get_token()}); });
  samples[9] = NAN;
  check_fails(invalid_argument, {"sample 9"}, [&] { ear.encode({samples}); });
}

TEST_CASE("A Mimi whose residual block changes the width is refused as it loads") {
  tfx::Checkpoint file = tfx::detail::import_mimi(tfx::open_checkpoint(audio_path("mimi")));
  file.tensors["decoder.12.block.3.weight"] = tfx::Tensor::from(std::vector<float>(5), {1, 1, 5});
  file.tensors["decoder.12.block.3.bias"] = tfx::Tensor::from(std::vector<float>(5), {5});
  file.tensors["decoder.14.weight"] = tfx::Tensor::from(std::vector<float>(15), {3, 5, 1});
  check_fails(bad_model, {"decoder.12", "5 channels to 2"},
              [&] { tfx::build_model<tfx::detail::Mimi>(file, {.context = 8}); });
}

TEST_CASE("Audio parts that run out of memory throw an Error, leak nothing and go on") {
  const tfx::Model model = tfx::load(audio_path("model"));
  const fs::path mmproj = audio_path("mmproj-tiny.gguf"), vocoder = audio_path("vocoder-tiny.gguf"),
                 decoder = audio_path(GENERATE("mimi", "tokenizer-tiny.gguf"));
  const tfx::ModalityOptions options{.pool = std::make_shared<tfx::ThreadPool>(1)};
  at_each_allocation([&](Trial& trial) { trial.fails([&] { tfx::Lfm2Audio(model, mmproj, options); }); });
  at_each_allocation([&](Trial& trial) { trial.fails([&] { tfx::Lfm2Voice(model, vocoder, options, decoder); }); });

  const tfx::Lfm2Audio ear(model, mmproj, options);
  const std::vector<float> question = sound(8000, 1, 400);
  at_each_allocation([&](Trial& trial) { trial.fails([&] { ear.encode({question, 8000}); }); });

  const tfx::Lfm2Voice voice(model, vocoder, options, decoder);
  const tfx::Prompt prompt{{1, 2, 3}};
  tfx::SpeechOptions speech{.max_steps = 8, .text = {.stages = {tfx::stage::bias({{7, -HUGE_VALF}})}, .seed = 1}};
  speech.audio.seed = 2;
  const std::vector<float> whole = tfx::Speaker(voice).answer(prompt, speech).samples;
  REQUIRE(!whole.empty());
  at_each_allocation([&](Trial& trial) {
    tfx::Speaker speaker(voice, {.pool = options.pool});
    trial.fails([&] { speaker.answer(prompt, speech); });
    REQUIRE(speaker.answer(prompt, speech).samples == whole);
  });
}

TEST_CASE("Ogg and MP3 files decode to nearly what was recorded") {
  const cli::Recording exact = cli::decode_sound(read_file(data_path("whisper/long.flac")));
  const cli::Recording lossy =
      cli::decode_sound(read_file(data_path(GENERATE("whisper/timed.ogg", "whisper/timed.mp3"))));
  CHECK(lossy.sample_rate == 16000);
  CHECK(worst_error(lossy.samples, std::span(exact.samples).first(32000), 1) < 0.1);
}

TEST_CASE("Sound files decode to what was recorded, and cut ones are refused") {
  size_t files = 0;
  for (const fs::path& path : fs::directory_iterator(data_path("audio/files"))) {
    const std::string name = path.filename(), file = read_file(path);
    INFO(name);
    const size_t rate = std::stoul(name), channels = std::stoul(name.substr(name.find('-') + 1));
    const std::vector<float> recorded = sound(rate, channels, 1200);
    const cli::Recording recording = cli::decode_sound(file);
    CHECK(recording.sample_rate == rate);
    const float step =
        name.find("U8") != std::string::npos || name.find("ULAW") != std::string::npos ? 0x1p-7F : 0x1p-15F;
    CHECK(std::ranges::equal(recording.samples, tfx::detail::mono({recorded, rate, channels}),
                             [&](float a, float b) { return std::abs(a - b) <= step; }));
    for (const size_t size : {size_t{0}, size_t{5}, size_t{30}, file.size() / 2, file.size() - 25}) {
      check_fails(bad_file, {""}, [&] { cli::decode_sound(file.substr(0, size)); });
    }
    ++files;
  }
  CHECK(files == 8);

  std::string piped = read_file(data_path("audio/files/16000-1-PCM_16.wav"));
  for (const size_t size_field : {4U, 40U}) piped.replace(size_field, 4, "\xFF\xFF\xFF\xFF");
  CHECK(cli::decode_sound(piped).samples.size() == 1200);
  check_fails(invalid_argument, {"625 s"}, [&] { cli::decode_sound(piped + std::string(20'000'000, '\0')); });
}
