// Rounding with error feedback, and conversions that use it.

#include <random>
#include <tfx/backend/cpu/cpu_ops.hpp>
#include <tfx/runtime/calibration/strip_rounder.hpp>
#include <tfx/runtime/convert.hpp>

#include "support/common.hpp"

namespace calibrating {
namespace {

using namespace test;
using namespace tfx::detail;
using Square = std::vector<std::vector<double>>;

/// Inputs whose columns are correlated, and of very different strengths.
struct Inputs {
  Inputs(size_t count, size_t width) : values(count * width), samples{{}, width} {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    std::normal_distribution<float> normal;
    for (size_t t = 0; t < count; ++t) {
      const std::array<float, 3> common{normal(random), normal(random), normal(random)};
      for (size_t i = 0; i < width; ++i) {
        values[t * width + i] = (2 * common[i % 3] + normal(random)) * static_cast<float>(1 + i * 7 % 11);
      }
      samples.rows.push_back(&values[t * width]);
    }
  }

  std::vector<float> values;
  InputSamples samples;
};

/// The inverse of the damped XᵀX, in the feedback's order, by Gauss and Jordan's method.
Square inverse_hessian(const InputSamples& inputs, const ErrorFeedback& feedback) {
  const size_t n = inputs.width;
  Square h(n, std::vector<double>(n));
  for (size_t i = 0; i < n; ++i) {
    h[i][i] = feedback.damping()[i];
    for (const float* row : inputs.rows) {
      for (size_t j = 0; j < n; ++j) h[i][j] += double{row[feedback.order()[i]]} * row[feedback.order()[j]];
    }
  }
  for (size_t k = 0; k < n; ++k) {
    const double pivot = std::exchange(h[k][k], 1);
    for (double& value : h[k]) value /= pivot;
    for (size_t i = 0; i < n; ++i) {
      const double factor = i == k ? 0 : std::exchange(h[i][k], 0);
      for (size_t j = 0; j < n && i != k; ++j) h[i][j] -= factor * h[k][j];
    }
  }
  return h;
}

/// Optimal Brain Quantisation as its paper has it: after each column, the others move along the inverse, from which
/// that column is then eliminated.
void round_by_the_paper(Square inverse, std::span<const size_t> order, const Grid& grid, const Square& steps,
                        const Square& floors, Square& weights) {
  for (size_t j = order.size(); j-- > 0;) {
    for (size_t r = 0; r < weights.size(); ++r) {
      const double step = steps[r][order[j] / grid.group], floor = floors[r][order[j] / grid.group];
      const double wanted = weights[r][order[j]];
      weights[r][order[j]] =
          step * std::clamp<double>(std::round((wanted + floor) / step), grid.lowest, grid.highest) - floor;
      for (size_t i = 0; i < j; ++i)
        weights[r][order[i]] -= (wanted - weights[r][order[j]]) * inverse[j][i] / inverse[j][j];
    }
    for (size_t i = 0; i < j; ++i) {
      for (size_t k = 0; k < j; ++k) inverse[i][k] -= inverse[i][j] * inverse[j][k] / inverse[j][j];
    }
  }
}

TEST_CASE("Error feedback chooses the levels that the published method does") {
  const auto [name, width] =
      GENERATE(std::pair<const char*, size_t>{"Q4_K", 256}, std::pair<const char*, size_t>{"Q6_K", 256},
               std::pair<const char*, size_t>{"Q4_0", 160}, std::pair<const char*, size_t>{"Q5_1", 96});
  constexpr size_t count = 11;
  const tfx::Format format = tfx::Format::named(name);
  const Grid& grid = *grid_of(format);
  const Inputs inputs(150, width);
  std::vector<float> values(count * width);
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
  const tfx::Tensor matrix = tfx::Tensor::from(values, {width, count});
  tfx::ThreadPool pool(3);

  Square inverse;
  for (const Kernels* kernels : supported_kernels()) {
    INFO(name << " on " << kernels->target);
    const ErrorFeedback feedback(inputs.samples, *kernels, pool, {});
    if (inverse.empty()) inverse = inverse_hessian(inputs.samples, feedback);
    std::vector<std::byte> stored(format.row_bytes(values.size()));
    std::vector<StripRounder::Row> rows(count);
    for (size_t r = 0; r < count; ++r) rows[r] = {&matrix, r, &stored[r * format.row_bytes(width)]};
    StripRounder(feedback, grid, *kernels).round(rows);

    Square expected(count), steps(count), floors(count);
    for (size_t r = 0; r < count; ++r) {
      expected[r].assign(&values[r * width], &values[r * width] + width);
      std::vector<Line> lines(width / grid.group);
      grid.read_lines(rows[r].stored, lines);
      for (const auto& [step, floor] : lines) steps[r].push_back(step), floors[r].push_back(floor);
    }
    round_by_the_paper(inverse, feedback.order(), grid, steps, floors, expected);

    // A value that lies within the rounding of floats of a tie sends the rest of its row another way.
    size_t equal_rows = 0;
    for (size_t r = 0; r < count; ++r) {
      std::vector<float> actual(width);
      format.decode(rows[r].stored, actual);
      if (std::ranges::equal(actual, expected[r], [](double a, double b) { return std::abs(a - b) < 1e-5; }))
        ++equal_rows;
    }
    CHECK(equal_rows >= count - 1);
  }
}

std::string prose(size_t first_day = 0, size_t days = 60) {
  std::string text;
  for (size_t i = first_day; i < first_day + days; ++i)
    text += fmt::format("On day {} the other rider came there, and then went on. ", i * i);
  return text;
}

TEST_CASE("Calibration reaches every kind of product, and brings the logits nearer in a file of the same size") {
  const std::string name = GENERATE("hf/llama", "hf/qwen3moe", "models/deepseek2.gguf", "models/qwen3next.gguf",
                                    "current/gemma4.gguf", "current/nemotron_h_moe.gguf", "current/glm5-next.gguf");
  INFO(name);
  const TemporaryFolder folder;
  const fs::path input = data_path(name);
  const tfx::ConvertReport plain = tfx::convert(input, folder / "plain", {.quant = "Q4_0"});
  const tfx::ConvertReport report =
      tfx::convert(input, folder / "one", {.quant = "Q4_0", .threads = 1, .calibration = prose()});
  tfx::convert(input, folder / "three", {.quant = "Q4_0", .threads = 3, .calibration = prose()});
  CHECK(report.bytes == plain.bytes);
  CHECK(report.warnings == plain.warnings);
  CHECK((read_file(folder / "one") == read_file(folder / "three")));

  const tfx::Model original = tfx::load(input);
  const std::vector<tfx::Token> tokens = original.tokenizer().encode(prose(70, 8), {.add_bos = true});
  const std::vector<float> expected = all_logits(original, tokens);
  const auto error = [&](const char* file) {
    return worst_error(all_logits(tfx::load(folder / file), tokens), expected, 1);
  };
  CHECK(error("one") < error("plain"));
}

TEST_CASE("A calibration that cannot be done says why, and leaves no file") {
  const TemporaryFolder folder;
  const auto refuses = [&](tfx::ErrorCode code, std::string_view words, const tfx::ConvertOptions& options) {
    check_fails(code, {words}, [&] { tfx::convert(data_path("hf/llama"), folder / "out", options); });
    CHECK(!fs::exists(folder / "out"));
  };
  using enum tfx::ErrorCode;
  refuses(invalid_argument, "there are 0 tokens", {.quant = "Q4_0", .calibration = ""});
  refuses(invalid_argument, "a quantised format", {.quant = "F16", .calibration = prose()});
  refuses(invalid_argument, "not both", {.quant = "Q4_0", .calibration = prose(), .imatrix = "x"});
  refuses(bad_file, "not an importance matrix", {.quant = "Q4_0", .imatrix = data_path("models/llama.gguf")});
  refuses(bad_file, "not an importance matrix", {.quant = "Q4_0", .imatrix = data_path("README.md")});
  write_file(folder / "short.dat",
             std::string_view("\1\0\0\0\23\0\0\0blk.0.attn_q.weight\1\0\0\0\1\0\0\0\0\0\0\0", 39));
  refuses(bad_model, "another model", {.quant = "Q4_0", .imatrix = folder / "short.dat"});

  const std::stop_source stop;
  refuses(cancelled, "cancelled",
          {.quant = "Q4_0", .control = {stop.get_token()}, .calibration = prose(), .log = [&](auto, auto) {
             stop.request_stop();
           }});
}

TEST_CASE("Both files of llama-imatrix lower the error in the columns that they weight") {
  const fs::path input = data_path("models/qwen3moe.gguf");
  const TemporaryFolder folder;
  tfx::convert(input, folder / "plain", {.quant = "Q4_0"});
  const tfx::Checkpoint original = tfx::open_checkpoint(input),
                        sums = tfx::open_checkpoint(data_path("imatrix/qwen3moe.gguf"));
  for (const std::string file : {"qwen3moe.gguf", "qwen3moe.dat"}) {
    tfx::convert(input, folder / file, {.quant = "Q4_0", .imatrix = data_path("imatrix/" + file)});
    for (const std::string name : {"blk.0.attn_output.weight", "blk.1.ffn_up_exps.weight"}) {
      const tfx::Tensor& whole = original.tensors.at(name);
      const std::vector<float> weights = whole.values(), importance = sums.tensors.at(name + ".in_sum2").values();
      const auto error = [&](const std::string& converted) {
        const std::vector<float> rounded = tfx::open_checkpoint(folder / converted).tensors.at(name).values();
        double sum = 0;
        for (size_t i = 0, columns = whole.columns(); i < weights.size(); ++i) {
          sum +=
              importance[i / columns / whole.shape()[1] * columns + i % columns] * std::pow(rounded[i] - weights[i], 2);
        }
        return sum;
      };
      CHECK(error(file) < 0.97 * error("plain"));
    }
  }
}

}  // namespace
}  // namespace calibrating
