#pragma once

// The forms in which a transcript is written. Their names are those of OpenAI's `response_format`.

#include <tfx/modality/transcriber.hpp>

#include "cli/server/json.hpp"

namespace cli {

/// A writer of a transcript in one form, segment by segment. Its functions return the next part of the file.
class TranscriptWriter {
 public:
  static constexpr std::array<std::string_view, 5> formats{"text", "srt", "vtt", "json", "verbose_json"};

  /// `format` is one of `formats`.
  TranscriptWriter(std::string format, tfx::TranscribeOptions options)
      : format_(std::move(format)), options_(std::move(options)) {
    options_.timestamps = format_ != "text" && format_ != "json";
  }

  /// The options, with timestamps if this form has them.
  const tfx::TranscribeOptions& options() const { return options_; }
  bool is_json() const { return format_.ends_with("json"); }

  std::string add(const tfx::Transcript::Segment& segment) {
    const bool first = ++segments_ == 1;
    if (is_json()) return {};
    if (format_ == "text") return segment.text.substr(first ? segment.text.find_first_not_of(' ') : 0);
    const std::string number = format_ == "srt" ? fmt::format("{}\n", segments_) : first ? vtt_header : "";
    return fmt::format("{}{} --> {}\n{}\n\n", number, clock_time(segment.start), clock_time(segment.end),
                       cue_text(segment.text));
  }

  std::string finish(const tfx::Transcript& transcript) const {
    if (format_ == "text") return "\n";
    if (!is_json()) return format_ == "vtt" && segments_ == 0 ? vtt_header : "";
    if (format_ == "json") return to_text({{"text", transcript.text()}}) + '\n';
    Json segments = Json::array();
    for (const tfx::Transcript::Segment& segment : transcript.segments) {
      segments.push_back({{"id", segments.size()},
                          {"start", segment.start},
                          {"end", segment.end},
                          {"text", segment.text},
                          {"tokens", segment.tokens},
                          {"temperature", options_.temperature},
                          {"avg_logprob", segment.mean_logprob},
                          {"no_speech_prob", segment.no_speech_probability}});
    }
    return to_text({{"task", options_.translate ? "translate" : "transcribe"},
                    {"language", transcript.language},
                    {"duration", transcript.seconds},
                    {"text", transcript.text()},
                    {"segments", std::move(segments)}}) +
           '\n';
  }

  /// Returns all of a transcript's file.
  std::string whole(const tfx::Transcript& transcript) {
    std::string file;
    for (const tfx::Transcript::Segment& segment : transcript.segments) file += add(segment);
    return file + finish(transcript);
  }

 private:
  static constexpr const char* vtt_header = "WEBVTT\n\n";

  std::string clock_time(double seconds) const {
    const int64_t time = std::llround(seconds * 1000);
    return fmt::format("{:02}:{:02}:{:02}{}{:03}", time / 3'600'000, time / 60'000 % 60, time / 1000 % 60,
                       format_ == "srt" ? ',' : '.', time % 1000);
  }

  /// A cue is one line, in which nothing may read as an arrow or, in WebVTT, as markup.
  std::string cue_text(std::string_view text) const {
    std::string cue;
    for (const char c : text) {
      if (format_ == "vtt" && (c == '&' || c == '<' || c == '>')) {
        cue += c == '&' ? "&amp;" : c == '<' ? "&lt;" : "&gt;";
      } else if (static_cast<uint8_t>(c) > ' ') {
        cue.append(c == '>' && cue.ends_with("--") ? " " : "").push_back(c);
      } else if (!cue.empty() && !cue.ends_with(' ')) {
        cue += ' ';
      }
    }
    return cue;
  }

  std::string format_;
  tfx::TranscribeOptions options_;
  size_t segments_ = 0;
};

}  // namespace cli
