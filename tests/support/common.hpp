#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <tfx/tfx.hpp>

#include "support/files.hpp"

namespace test {

inline constexpr bool sanitized = TFX_SANITIZED;

/// Skips the test if the third-party data is not there.
inline fs::path shared_data(std::string_view name) {
  fs::path path = fs::path(TFX_SHARED_DATA) / name;
  if (!fs::exists(path)) {
    SKIP(
        "third-party data is missing: " << path
                                        << "; tests/fixtures/make_third_party_data.py makes it of a copy of llama.cpp");
  }
  return path;
}

inline tfx::Model model_named(const std::string& name, const tfx::LoadOptions& options = {}) {
  return tfx::load(data_path("models/" + name + ".gguf"), options);
}

inline std::vector<float> read_floats(const fs::path& path) {
  const std::string bytes = read_file(path);
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

inline std::vector<tfx::Token> parse_tokens(const std::string& text) {
  std::istringstream in(text);
  return {std::istream_iterator<tfx::Token>(in), {}};
}

/// The logits of every position, fed `chunk` tokens at a time.
inline std::vector<float> all_logits(tfx::Session session, std::span<const tfx::Token> tokens, size_t chunk) {
  std::vector<float> logits;
  for (size_t first = 0; first < tokens.size(); first += chunk) {
    const size_t count = std::min(chunk, tokens.size() - first);
    const tfx::Rows rows = session.feed(tokens.subspan(first, count), count);
    logits.insert(logits.end(), rows.data, rows.data + rows.count * rows.width);
  }
  return logits;
}

inline std::vector<float> all_logits(const tfx::Model& model, std::span<const tfx::Token> tokens, size_t chunk = 512,
                                     size_t threads = 0, const std::vector<tfx::Adapter>& adapters = {}) {
  if (tokens.size() <= model.info().longest_short) {
    return all_logits(tfx::Session(model, {.threads = threads, .adapters = adapters}), tokens, chunk);
  }
  // Only an engine can be told that the first chunks belong to a long sequence.
  tfx::Engine engine(model, std::make_shared<tfx::ThreadPool>(threads), adapters);
  tfx::Sequence sequence(model);
  std::vector<float> logits;
  for (size_t first = 0; first < tokens.size(); first += chunk) {
    const auto part = tokens.subspan(first, std::min(chunk, tokens.size() - first));
    const tfx::Rows rows = engine.step({&sequence, part, {}, part.size(), {}, tokens.size()});
    logits.insert(logits.end(), rows.data, rows.data + rows.count * rows.width);
  }
  return logits;
}

/// Relative L2 distance at the worst position.
inline double worst_error(std::span<const float> actual, std::span<const float> expected, size_t positions) {
  REQUIRE(actual.size() == expected.size());
  double worst = 0;
  for (size_t width = actual.size() / positions, first = 0; first < actual.size(); first += width) {
    double distance = 0, length = 0;
    for (size_t i = first; i < first + width; ++i) {
      distance += std::pow(actual[i] - expected[i], 2);
      length += std::pow(expected[i], 2);
    }
    worst = std::isnan(distance) ? HUGE_VAL : std::max(worst, std::sqrt(distance / length));
  }
  return worst;
}

/// Tokens, and the logits that an independent implementation gave for them.
struct Reference {
  explicit Reference(const std::string& stem)
      : tokens(parse_tokens(read_file(data_path(stem + ".tokens")))),
        logits(read_floats(data_path(stem + ".logits"))) {}

  double error(const tfx::Model& model, size_t chunk = 512) const {
    return worst_error(all_logits(model, tokens, chunk, 2), logits, tokens.size());
  }

  std::vector<tfx::Token> tokens;
  std::vector<float> logits;
};

/// `action` must throw a `tfx::Error` of this code whose message has all of `words`.
inline void check_fails(tfx::ErrorCode code, std::initializer_list<std::string_view> words,
                        const std::function<void()>& action) {
  try {
    action();
    FAIL_CHECK("nothing was thrown; expected an error about " << *words.begin());
  } catch (const tfx::Error& error) {
    INFO(error.what());
    CHECK(error.code() == code);
    for (const std::string_view word : words) {
      CHECK(std::string_view(error.what()).find(word) != std::string_view::npos);
    }
  }
}

}  // namespace test
