#pragma once

// Changes that keep an input well formed, and so get past its parser to the code that trusts the values.

#include <array>
#include <cctype>
#include <cstring>
#include <random>
#include <string>

namespace test::fuzz {

using Random = std::mt19937_64;

inline const auto& pick(const auto& options, Random& random) { return options[random() % options.size()]; }

/// Where the numbers in a text begin, leaving out those that are part of a name.
inline std::vector<size_t> number_starts(std::string_view text) {
  std::vector<size_t> starts;
  for (size_t i = 1; i < text.size(); ++i) {
    if (text[i] >= '0' && text[i] <= '9' && std::string_view(" :,[({").find(text[i - 1]) != std::string::npos) {
      starts.push_back(i);
    }
  }
  return starts;
}

inline std::string number_at(const std::string& text, size_t start) {
  return text.substr(start, text.find_first_not_of("0123456789.e-", start) - start);
}

/// Replaces a number in JSON, a template or a grammar.
inline void change_written_number(std::string& input, Random& random) {
  constexpr std::array numbers{"0",
                               "1",
                               "2",
                               "3",
                               "7",
                               "32",
                               "33",
                               "64",
                               "-1",
                               "0.5",
                               "1e-45",
                               "1e39",
                               "1e308",
                               "65536",
                               "null",
                               "false",
                               "\"1\"",
                               "[1, 0]",
                               "16777216",
                               "4294967296",
                               "9223372036854775807",
                               "[]",
                               "-1e39",
                               "255",
                               "100000",
                               "-9223372036854775807"};
  const std::vector<size_t> starts = number_starts(input);
  if (starts.empty()) return;
  const size_t start = pick(starts, random);
  input.replace(start, number_at(input, start).size(), pick(numbers, random));
}

/// Changes a size, and the same size nearby or everywhere, so that the tensors which share it still agree. Or it gives
/// each layer a value of its own, drops some lines, or does what `change_written_number` does.
inline void change_layout(std::string& input, Random& random) {
  std::vector<size_t> starts = number_starts(input);
  const size_t kind = random() % 8;
  if (starts.empty() || kind == 0) return change_written_number(input, random);
  const size_t start = pick(starts, random);
  if (kind == 1) {
    const size_t line = input.rfind('\n', start) + 1;
    input.erase(line, input.find('\n', start + random() % 2 * (random() % 200)) - line + 1);
    return;
  }
  const std::string old = number_at(input, start);
  const size_t size = std::strtoull(old.c_str(), nullptr, 10);
  const std::string changed = std::to_string(
      pick(std::array{size / 2, size * 2, size * 3, size + 1, size - 1, size_t{1}, 1 + random() % 64}, random));
  if (kind == 2) {
    input.replace(start, old.size(), '[' + old + ',' + changed + ',' + old + ',' + changed + ']');
    return;
  }
  const size_t reach = pick(std::array<size_t, 5>{0, 70, 200, 1000, input.size()}, random);
  for (; !starts.empty(); starts.pop_back()) {
    const size_t at = starts.back();
    if (at + reach >= start && at <= start + reach && number_at(input, at) == old)
      input.replace(at, old.size(), changed);
  }
}

template <class T>
void overwrite(std::string& input, size_t offset, T value) {
  if (offset + sizeof value <= input.size()) std::memcpy(&input[offset], &value, sizeof value);
}

inline uint32_t edgy_count(Random& random) {
  constexpr std::array<uint32_t, 10> edges{0, 1, 64, 65, 256, 65536, 1 << 24, INT32_MAX, 1U << 31, UINT32_MAX};
  return random() % 2 == 0 ? pick(edges, random) : static_cast<uint32_t>(random() % 34);
}

/// Replaces the value of one of a GGUF file's keys. They are found by their types, which follow a letter of the name.
inline void change_key(std::string& input, Random& random) {
  constexpr std::array reals{0.F, -1.F, 1.F, 0.5F, 1e-45F, 1e-20F, 1e20F, 3e38F, HUGE_VALF, -HUGE_VALF, NAN};
  constexpr std::string_view u32{"\4\0\0\0", 4}, f32{"\6\0\0\0", 4};
  std::vector<size_t> types;
  for (size_t i = 1; i < input.size(); ++i) {
    const std::string_view rest = std::string_view(input).substr(i);
    if (input[i - 1] >= 'a' && (rest.starts_with(u32) || rest.starts_with(f32))) types.push_back(i);
  }
  if (types.empty()) return;
  const size_t type = pick(types, random);
  input[type] == u32[0] ? overwrite(input, type + 4, edgy_count(random))
                        : overwrite(input, type + 4, pick(reals, random));
}

/// Replaces one of the small 8-byte words of a session file: a count, a length or a position.
inline void change_word(std::string& input, Random& random) {
  std::vector<size_t> words;
  for (size_t i = 0; i + 8 <= input.size(); i += 8) {
    if (input[i] != 0 && input.compare(i + 3, 5, "\0\0\0\0\0", 5) == 0) words.push_back(i);
  }
  if (words.empty()) return;
  overwrite(input, pick(words, random), uint64_t{edgy_count(random)} << (random() % 8 == 0 ? 32 : 0));
}

}  // namespace test::fuzz
