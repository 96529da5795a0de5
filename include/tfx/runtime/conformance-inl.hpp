#pragma once

#include <unistd.h>

#include <random>

#include "tfx/core/paths.hpp"
#include "tfx/runtime/conformance.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/session/session_file.hpp"

namespace tfx {
namespace detail {

struct TemporaryFile {
  TemporaryFile() {
    const int descriptor = ::mkstemp(path.data());
    if (descriptor < 0) throw Error(ErrorCode::io, "{}: cannot create a temporary file", path);
    ::close(descriptor);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { ::unlink(path.c_str()); }

  std::string path = inside(std::filesystem::temp_directory_path(), "tfx-XXXXXX");
};

/// Each way of feeding one list of tokens returns its worst error.
class ConformanceRun {
 public:
  ConformanceRun(const Model& model, uint64_t seed) : engine_(model), random_(seed) {
    constexpr size_t length = 150;  // spans three tiles of the cache
    tokens_ = random_tokens(std::min(length, model.info().context));
    Sequence whole(model);
    const Rows logits = step({&whole, tokens_, {}, tokens_.size()});
    for (size_t i = 0; i < logits.count; ++i) expected_.emplace_back(logits[i].begin(), logits[i].end());
  }

  double chunked(size_t rows) {
    Sequence sequence(engine_.model());
    return finish(sequence, rows);
  }

  /// Between two other sequences that start at other times, take other strides and ask for other outputs.
  double batched() {
    std::vector<Sequence> sequences(3, Sequence(engine_.model()));
    Sequence& ours = sequences[1];
    double worst = 0;
    while (ours.size() < tokens_.size()) {
      const size_t first = ours.size(), rows = std::min(1 + below(9), tokens_.size() - first), wanted = 1 + below(rows);
      const std::vector<Token> other = random_tokens(1 + below(std::min<size_t>(5, tokens_.size())));
      for (Sequence* sequence : {&sequences.front(), &sequences.back()}) {
        if (below(16) == 0 || sequence->size() + other.size() > tokens_.size()) sequence->clear();
      }
      const size_t before = below(2);
      const std::array batch{Work{&sequences.front(), other, {}, before},
                             Work{&ours, std::span(tokens_).subspan(first, rows), {}, wanted, {}, tokens_.size()},
                             Work{&sequences.back(), std::span(other).first(1)}};
      worst = std::max(worst, error(engine_.step(batch).slice(before, wanted), first + rows - wanted));
    }
    return worst;
  }

  /// Goes astray, then back to a place with a checkpoint or to one without.
  double rewound(bool checkpoint) {
    Sequence sequence = halfway();
    const size_t position = sequence.size();
    if (checkpoint) sequence.checkpoint();
    step({&sequence, random_tokens(1 + below(tokens_.size() - position))});
    sequence.rewind(position);
    return finish(sequence, 16);
  }

  /// Steps are stopped after random layers, and then taken up again.
  double cancelled() {
    Sequence sequence = halfway();
    double worst = 0;
    while (sequence.size() < tokens_.size()) {
      if (below(2) == 0) sequence.checkpoint();
      const size_t first = sequence.size(), count = std::min(1 + below(24), tokens_.size() - first);
      const size_t last_layer = below(engine_.model().info().ranks[0].end_layer);
      std::stop_source stop;
      const Observer stopper{[&](const Intermediate& value) {
        if (value.layer == last_layer) stop.request_stop();
      }};
      try {
        step({&sequence, std::span(tokens_).subspan(first, count)}, {.observer = &stopper, .stop = stop.get_token()});
        return HUGE_VAL;
      } catch (const Error& failure) {
        if (failure.code() != ErrorCode::cancelled) throw;
      }
      const size_t back = sequence.rewind(first);
      const Rows logits = step({&sequence, std::span(tokens_).subspan(back, first + count - back), {}, count});
      worst = std::max(worst, error(logits, first));
    }
    return worst;
  }

  double forked() {
    Sequence original = halfway();
    Sequence copy = original;
    step({&original, random_tokens(tokens_.size() - original.size())});
    return finish(copy, 16);
  }

  /// Through a file, with a checkpoint to return to afterwards.
  double restored() {
    Sequence saved = halfway();
    const size_t position = saved.size();
    saved.checkpoint();
    step({&saved, std::span(tokens_).subspan(position, ceil_div(tokens_.size() - position, 2))});
    const TemporaryFile file;
    SessionFile::save(file.path, tokens_, {}, saved);
    Sequence sequence = SessionFile::open(file.path, engine_.model()).sequence, earlier = sequence;
    earlier.rewind(position);
    return std::max(finish(sequence, 16), finish(earlier, 16));
  }

  /// The first layer, then the rest from its output.
  double split_by_layers() {
    Sequence sequence(engine_.model());
    const Rows stream = step({&sequence, tokens_, {}, tokens_.size()}, {.end_layer = 1});
    const std::vector<float> rows(stream.data, stream.data + stream.count * stream.width);
    return error(step({&sequence, {}, rows, tokens_.size()}, {.first_layer = 1}), 0);
  }

 private:
  /// Every sequence is the start of one of the whole length, which some models' results depend on.
  Rows step(Work work, const StepOptions& options = {}) {
    work.length = tokens_.size();
    return engine_.step(work, options);
  }

  size_t below(size_t limit) { return random_() % limit; }

  std::vector<Token> random_tokens(size_t count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(below(engine_.model().info().vocabulary));
    return tokens;
  }

  Sequence halfway() {
    Sequence sequence(engine_.model());
    if (tokens_.size() > 1) step({&sequence, std::span(tokens_).first(tokens_.size() / 2), {}, 0});
    return sequence;
  }

  double finish(Sequence& sequence, size_t rows) {
    double worst = 0;
    for (size_t first = sequence.size(); first < tokens_.size(); first += rows) {
      const size_t count = std::min(rows, tokens_.size() - first);
      worst = std::max(worst, error(step({&sequence, std::span(tokens_).subspan(first, count), {}, count}), first));
    }
    return worst;
  }

  double error(Rows logits, size_t first_position) const {
    double worst = 0;
    for (size_t row = 0; row < logits.count; ++row) {
      double distance = 0, length = 0;
      for (size_t i = 0; i < logits.width; ++i) {
        const double expected = expected_[first_position + row][i];
        distance += (logits[row][i] - expected) * (logits[row][i] - expected);
        length += expected * expected;
      }
      worst = std::isfinite(distance) ? std::max(worst, distance == 0 ? 0 : std::sqrt(distance / length)) : HUGE_VAL;
    }
    return worst;
  }

  Engine engine_;
  std::mt19937_64 random_;
  std::vector<Token> tokens_;
  std::vector<std::vector<float>> expected_;
};

}  // namespace detail

TFX_INLINE Conformance check_conformance(const Model& model, uint64_t seed) {
  detail::ConformanceRun run(model, seed);
  Conformance result{{{"in chunks of 7", run.chunked(7)},
                      {"token by token", run.chunked(1)},
                      {"batched", run.batched()},
                      {"rewound", run.rewound(false)},
                      {"rewound to a checkpoint", run.rewound(true)},
                      {"cancelled and resumed", run.cancelled()},
                      {"forked", run.forked()},
                      {"saved and restored", run.restored()}}};
  if (model.info().layers.size() > 1 && model.info().ranks.size() == 1) {
    result.checks.push_back({"split by layers", run.split_by_layers()});
  }
  return result;
}

TFX_INLINE std::string Conformance::report() const {
  std::string lines;
  for (const Check& check : checks) {
    lines += fmt::format("{:<6}{:<26}{:.1e}\n", check.error <= tolerance ? "ok" : "FAIL", check.name, check.error);
  }
  return lines;
}

}  // namespace tfx
