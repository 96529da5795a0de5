#pragma once

// OpenAI's requests to transcribe and to translate, which are forms.

#include <charconv>
#include <map>

#include "cli/transcript_file.hpp"

namespace cli {

/// The fields of a form. A name that ends in "[]" may come many times.
using Form = std::multimap<std::string, std::string, std::less<>>;

/// Returns the writer of the answer, which also has the request's options. The form must have a "file".
inline TranscriptWriter read_transcription_request(const Form& form, bool translate) {
  const auto require = [](bool holds, const std::string& name, std::string_view rule) {
    if (!holds) throw HttpError(400, fmt::format("'{}' {}", name, rule), nullptr, name);
  };
  require(form.contains("file"), "file", "is required");
  std::string format = "json";
  tfx::TranscribeOptions options{.translate = translate};
  for (const auto& [name, value] : form) {
    require(name.ends_with("[]") || form.count(name) == 1, name, "is there twice");
    if (name == "language") {
      options.language = value;
    } else if (name == "prompt") {
      options.prompt = value;
    } else if (name == "response_format") {
      format = value;
      require(std::ranges::count(TranscriptWriter::formats, format) > 0, name,
              "must be json, text, srt, vtt or verbose_json");
    } else if (name == "temperature") {
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), options.temperature);
      require(error == std::errc{} && end == value.data() + value.size() && options.temperature >= 0 &&
                  options.temperature <= 1,
              name, "must be a number from 0 to 1");
    } else if (name.starts_with("timestamp_granularities")) {
      require(value == "segment", name, "can only be segment");
    } else if (name == "stream") {
      require(value == "false", name, "is not supported");
    } else {
      require(name == "file" || name == "model" || name == "user" || (name == "chunking_strategy" && value == "auto"),
              name, "is not supported");
    }
  }
  return {format, std::move(options)};
}

}  // namespace cli
