#include <nlohmann/json.hpp>
#include <tfx/modality/transcriber.hpp>

#include "support/devices.hpp"
#include "support/stages.hpp"
#include "support/trials.hpp"

using namespace test;
using nlohmann::json;
using enum tfx::ErrorCode;

namespace {

constexpr size_t whisper_rate = 16000, whisper_window = 2 * whisper_rate;

/// As `chirp` in fixtures/make_whisper.py.
std::vector<float> chirp(size_t samples) {
  std::vector<float> values(samples);
  for (size_t i = 0; i < samples; ++i) {
    const double t = static_cast<double>(i) / whisper_rate;
    values[i] =
        static_cast<float>(0.4 * std::sin(2000 * t + 900 * t * t) * std::sin(5 * t) + 0.1 * std::sin(17000 * t));
  }
  return values;
}

json transcribed() { return json::parse(read_file(data_path("whisper/expected.json"))); }

tfx::Transcriber tiny_whisper(const tfx::ModalityOptions& options = {}) {
  const fs::path folder = data_path("whisper/model");
  return {tfx::load(folder, {.placement = options.placement}), folder, options};
}

void check_transcript(const tfx::Transcriber& whisper, const json& reference) {
  const std::vector<float> sound = chirp(reference.at("samples"));
  size_t announced = 0;
  const tfx::Transcript transcript =
      whisper.transcribe({sound, whisper_rate}, {.language = reference.value("language", ""),
                                                 .translate = reference.value("translate", false),
                                                 .timestamps = reference.at("timestamps"),
                                                 .prompt = reference.value("prompt", ""),
                                                 .on_segment = [&](const auto&) { ++announced; }});
  json segments;
  const auto rounded = [](double seconds) { return std::nearbyint(seconds * 1000) / 1000; };
  for (const tfx::Transcript::Segment& one : transcript.segments)
    segments.push_back({{"times", {rounded(one.start), rounded(one.end)}}, {"text", one.text}});
  CHECK(segments.dump() == reference.at("segments").dump());
  CHECK(transcript.language == reference.at("detected").get<std::string>());
  CHECK(announced == segments.size());
}

}  // namespace

TEST_CASE("Whisper's stages, languages, texts and times match transformers") {
  const json all = transcribed();
  Stages stages;
  check_transcript(tiny_whisper({.observer = &stages.recorder}), all.at("cases").at("plain"));
  stages.check(all.at("stages"));
  for (const auto& [name, reference] : all.at("cases").items()) {
    INFO(name);
    check_transcript(tiny_whisper(), reference);
  }
}

TEST_CASE("Whisper transcribes the same under every placement") {
  for (const auto& [name, placement] : placements(Mock::open())) {
    INFO(name);
    check_transcript(tiny_whisper({.placement = placement}), transcribed().at("cases").at("timed"));
  }
}

TEST_CASE("A recording is read little further than the window that is being transcribed") {
  const std::vector<float> sound = chirp(20 * whisper_window);
  size_t read = 0, reports = 0;
  const auto stereo = [&](std::span<float> room) {
    const size_t count = std::min({room.size() / 2, sound.size() - read, size_t{333}});
    for (size_t i = 0; i < count; ++i) room[2 * i] = room[2 * i + 1] = sound[read++];
    return 2 * count;
  };
  const tfx::Control control{.progress = [&](size_t done, size_t total) {
    CHECK(total == 40'000);
    CHECK(read <= done * whisper_rate / 1000 + whisper_window + 1000);
    ++reports;
  }};
  const tfx::Transcriber whisper = tiny_whisper();
  const tfx::Transcript streamed =
      whisper.transcribe(tfx::SoundSource{stereo, whisper_rate, 2, sound.size()}, {.control = control});
  CHECK(reports >= 20);
  CHECK(streamed.seconds == 40);
  CHECK(streamed.text() == whisper.transcribe({sound, whisper_rate}).text());
  CHECK(std::ranges::is_sorted(streamed.segments, {}, &tfx::Transcript::Segment::start));
}

TEST_CASE("Silence gets no words, and what follows it keeps its times") {
  const tfx::Transcriber whisper = tiny_whisper();
  std::vector<float> sound(2 * whisper_window);
  CHECK(whisper.transcribe({sound, whisper_rate}).segments.empty());
  const std::vector<float> speech = chirp(whisper_window);
  sound.insert(sound.end(), speech.begin(), speech.end());
  CHECK(whisper.transcribe({sound, whisper_rate}).segments.at(0).start ==
        4 + whisper.transcribe({speech, whisper_rate}).segments.at(0).start);
}

TEST_CASE("What Whisper cannot take is refused") {
  const tfx::Transcriber whisper = tiny_whisper();
  std::vector<float> sound = chirp(500);
  const tfx::Sound brief{sound, whisper_rate};
  CHECK(whisper.languages() == std::vector<std::string>{"en", "de", "fr"});
  check_fails(invalid_argument, {"'xx'", "en de fr"}, [&] { whisper.transcribe(brief, {.language = "xx"}); });
  check_fails(invalid_argument, {"empty"}, [&] { whisper.transcribe(tfx::Sound{{}, whisper_rate}); });
  const std::stop_source stop;
  stop.request_stop();
  check_fails(cancelled, {"cancelled"}, [&] { whisper.transcribe(brief, {.control = {stop.get_token()}}); });
  sound[7] = NAN;
  check_fails(invalid_argument, {"7"}, [&] { whisper.transcribe(brief); });

  const fs::path folder = data_path("whisper/model");
  check_fails(unsupported, {"a language model", "transcribe"}, [&] { tfx::Transcriber(model_named("qwen3"), folder); });
  check_fails(unsupported, {"a speech recogniser", "tfx::Transcriber"}, [&] { tfx::Embedder{tfx::load(folder)}; });
}

TEST_CASE("A transcriber that runs out of memory throws an Error, leaks nothing and goes on") {
  const tfx::Transcriber whisper = tiny_whisper({.pool = std::make_shared<tfx::ThreadPool>(1)});
  const std::vector<float> sound = chirp(500);
  const auto transcribe = [&] { return whisper.transcribe({sound, whisper_rate}); };
  const std::string text = transcribe().text();
  at_each_allocation([&](Trial& trial) { trial.fails(transcribe); });
  CHECK(transcribe().text() == text);
}
