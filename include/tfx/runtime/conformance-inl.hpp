#pragma once

#include <unistd.h>

#include <deque>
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

/// Made-up values for each named input that a model takes. Ids follow from the position. Rows come with a sequence's
/// first step, or with each step if they must.
class MadeUpInputs {
 public:
  MadeUpInputs(const ModelInfo& info, std::mt19937_64& random) : info_(&info) {
    for (const ModelInfo::Input& input : info.id_inputs) {
      for (Token& id : ids_.emplace_back(most_positions)) {
        id = static_cast<Token>(random() % input.size);
      }
    }
    std::normal_distribution<float> normal;
    for (const ModelInfo::Input& input : info.rows_inputs) {
      for (float& value : rows_.emplace_back(most_rows * input.size)) value = normal(random);
    }
  }

  static constexpr size_t most_positions = 150;  ///< They span three tiles of the cache.

  /// The inputs of a work's rows. Another sequence than the one that is being checked gets fewer rows.
  std::span<const NamedInput> of(const Work& work, size_t rows, bool another) {
    const size_t position = work.sequence->size();
    std::vector<NamedInput>& inputs = given_.emplace_back();
    for (size_t i = 0; i < ids_.size(); ++i) {
      inputs.push_back({.name = info_->id_inputs[i].name, .ids = std::span(ids_[i]).subspan(position, rows)});
    }
    for (size_t i = 0; i < rows_.size(); ++i) {
      const auto& [name, width, in_every_step] = info_->rows_inputs[i];
      const auto values = std::span(rows_[i]).last((another ? 1 : most_rows) * width);
      if (position == 0 || in_every_step) inputs.push_back({.name = name, .rows = values});
    }
    return inputs;
  }

 private:
  static constexpr size_t most_rows = 5;

  const ModelInfo* info_;
  std::vector<std::vector<Token>> ids_;
  std::vector<std::vector<float>> rows_;
  std::deque<std::vector<NamedInput>> given_;
};

/// The ways of feeding one list of tokens to a model. Each returns its worst error.
class ConformanceRun {
 public:
  ConformanceRun(const Model& model, uint64_t seed) : engine_(model), random_(seed), inputs_(model.info(), random_) {
    tokens_ = random_tokens(std::min(MadeUpInputs::most_positions, model.info().context));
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
      std::array batch{Work{&sequences.front(), other, {}, before},
                       Work{&ours, std::span(tokens_).subspan(first, rows), {}, wanted, {}, tokens_.size()},
                       Work{&sequences.back(), std::span(other).first(1)}};
      worst = std::max(worst, error(step_around(batch).slice(before, wanted), first + rows - wanted));
    }
    return worst;
  }

  /// The same for a model that is not causal, whose sequences come whole.
  double batched_whole() {
    std::vector<Sequence> sequences(3, Sequence(engine_.model()));
    const std::vector<Token> before = random_tokens(1 + below(tokens_.size())), after = random_tokens(1);
    const size_t skipped = count_results(before);
    std::array batch{Work{&sequences.front(), before, {}, all_rows}, Work{&sequences[1], tokens_, {}, all_rows},
                     Work{&sequences.back(), after, {}, all_rows}};
    return error(step_around(batch).slice(skipped, expected_.size()), 0);
  }

  /// A sequence that held other tokens, and then a step that was stopped, for a model that is not causal.
  double reused() {
    Sequence sequence(engine_.model());
    step({&sequence, random_tokens(tokens_.size()), {}, all_rows});
    if (sequence.rewind(tokens_.size() / 2) != 0 || !stops({&sequence, tokens_, {}, all_rows})) return HUGE_VAL;
    sequence.rewind(0);
    return finish(sequence, tokens_.size());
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

  /// Each step ends in guesses, of which the wrong ones are taken back.
  double rolled_back() {
    Sequence sequence(engine_.model());
    double worst = 0;
    while (sequence.size() < tokens_.size()) {
      const size_t first = sequence.size(), count = std::min(1 + below(12), tokens_.size() - first);
      const size_t right = 1 + below(count);
      std::vector<Token> fed = random_tokens(count);
      std::copy_n(&tokens_[first], right, fed.begin());
      const Rows logits = step({.sequence = &sequence, .tokens = fed, .outputs = count, .guesses = count - 1});
      worst = std::max(worst, error(logits.slice(0, right), first));
      if (!engine_.roll_back(sequence, first + right)) break;  // A mixer's `rewind` may decline.
    }
    return worst;
  }
  bool rolls_back() const { return engine_.rolls_back(); }

  /// Steps are stopped after random layers, and then taken up again.
  double cancelled() {
    Sequence sequence = halfway();
    double worst = 0;
    while (sequence.size() < tokens_.size()) {
      if (below(2) == 0) sequence.checkpoint();
      const size_t first = sequence.size(), count = std::min(1 + below(24), tokens_.size() - first);
      if (!stops({&sequence, std::span(tokens_).subspan(first, count)})) return HUGE_VAL;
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
  Rows step(Work work, StepOptions options = {}) {
    work.length = tokens_.size();
    work.inputs = inputs_.of(work, work.tokens.empty() ? tokens_.size() : work.tokens.size(), false);
    options.hidden_states = !compares_logits();
    return engine_.step(work, options);
  }

  /// The middle one of the batch is the sequence that is being checked.
  Rows step_around(std::array<Work, 3>& batch) {
    for (Work& work : batch) work.inputs = inputs_.of(work, work.tokens.size(), &work != &batch[1]);
    return engine_.step(batch, {.hidden_states = !compares_logits()});
  }

  /// A head that pools gives fewer results than a whole sequence has tokens.
  size_t count_results(std::span<const Token> tokens) {
    Sequence sequence(engine_.model());
    Work work{&sequence, tokens, {}, all_rows};
    work.inputs = inputs_.of(work, tokens.size(), true);
    return engine_.step(work, {.hidden_states = !compares_logits()}).count;
  }

  /// Whether a step fails as cancelled when it is stopped after a random layer.
  bool stops(const Work& work) {
    const size_t last_layer = below(engine_.model().info().ranks[0].end_layer);
    std::stop_source stop;
    const Observer stopper{[&](const Intermediate& value) {
      if (value.layer == last_layer) stop.request_stop();
    }};
    try {
      step(work, {.observer = &stopper, .stop = stop.get_token()});
      return false;
    } catch (const Error& failure) {
      if (failure.code() != ErrorCode::cancelled) throw;
      return true;
    }
  }

  bool compares_logits() const { return engine_.model().info().outputs > 0; }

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
  MadeUpInputs inputs_;
  std::vector<Token> tokens_;
  std::vector<std::vector<float>> expected_;
};

}  // namespace detail

TFX_INLINE Conformance check_conformance(const Model& model, uint64_t seed) {
  if (model.info().vocabulary == 0) {
    throw Error(ErrorCode::unsupported, "the conformance checks feed tokens, and this model takes none");
  }
  detail::ConformanceRun run(model, seed);
  Conformance result;
  if (model.info().causal) {
    result.checks = {{"in chunks of 7", run.chunked(7)},
                     {"token by token", run.chunked(1)},
                     {"batched", run.batched()},
                     {"rewound", run.rewound(false)},
                     {"rewound to a checkpoint", run.rewound(true)},
                     {"cancelled and resumed", run.cancelled()},
                     {"forked", run.forked()},
                     {"saved and restored", run.restored()}};
  } else {
    result.checks = {{"batched", run.batched_whole()}, {"rewound and cancelled", run.reused()}};
  }
  if (model.info().layers.size() > 1 && model.info().ranks.size() == 1) {
    result.checks.push_back({"split by layers", run.split_by_layers()});
  }
  if (model.info().causal && run.rolls_back()) result.checks.push_back({"guesses rolled back", run.rolled_back()});
  return result;
}

TFX_INLINE std::string Conformance::report() const {
  std::string lines;
  for (const Check& check : checks) {
    lines += fmt::format("{:<6}{:<36}{:.1e}\n", check.error <= tolerance ? "ok" : "FAIL", check.name, check.error);
  }
  return lines;
}

}  // namespace tfx
