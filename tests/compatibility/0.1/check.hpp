#pragma once

// A program as a user of tfx 0.1 would write it from the docs. It changes only with an upgrade step in CHANGELOG.md,
// and includes nothing of the other tests.

#include <fstream>
#include <source_location>
#include <tfx/tfx.hpp>

namespace fs = std::filesystem;

inline fs::path data, stored, audio, scratch;  // the reference models, this folder, the speech models, one to write in
inline int failures = 0;

inline void check(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) ++failures, fmt::print(stderr, "{}:{}: the check failed\n", where.file_name(), where.line());
}

inline std::optional<tfx::ErrorCode> failure_of(const std::function<void()>& action) try {
  action();
  return std::nullopt;
} catch (const tfx::Error& error) {
  return error.code();
}

template <class T>
std::vector<T> read_values(const fs::path& path) {
  std::vector<T> values(fs::file_size(path) / sizeof(T));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(values.data()), std::ssize(values) * long{sizeof(T)});
  return values;
}

/// Tokens, and the logits that an independent implementation gave for them.
struct Reference {
  explicit Reference(const std::string& stem) : logits(read_values<float>(data / (stem + ".logits"))) {
    std::ifstream words(data / (stem + ".tokens"));
    tokens.assign(std::istream_iterator<tfx::Token>(words), {});
  }

  /// Whether these are the logits after the last token.
  bool ends_in(std::span<const float> actual) const {
    const std::span<const float> expected = std::span(logits).last(logits.size() / tokens.size());
    double distance = 0, length = 0;
    for (size_t i = 0; i < expected.size() && actual.size() == expected.size(); ++i) {
      distance += std::pow(actual[i] - expected[i], 2);
      length += std::pow(expected[i], 2);
    }
    return distance < 1e-4 * length;
  }
  bool fits(const tfx::Model& model) const { return ends_in(tfx::Session(model).feed(tokens)); }

  std::vector<tfx::Token> tokens;
  std::vector<float> logits;
};

void check_running();
void check_text();
void check_extending();
void check_media();
