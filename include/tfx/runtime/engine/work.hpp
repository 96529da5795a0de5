#pragma once

// What a caller gives to one step of an `Engine`.

#include <stop_token>

#include "tfx/policy/observer.hpp"
#include "tfx/text/media.hpp"

namespace tfx {

class Sequence;

/// A row's place along each axis, such as time, height and width.
using Coordinates = std::array<int32_t, max_axes>;

/// An input that a policy has declared with `Loader::id_input` or `Loader::rows_input`. It holds for one step.
struct NamedInput {
  std::string_view name;
  std::span<const Token> ids{};   ///< one for each of the work's rows
  std::span<const float> rows{};  ///< any number, of the width that was declared
};

/// As `Work::outputs`, asks for every row of the work.
inline constexpr size_t all_rows = SIZE_MAX;

/// A request for the hidden states of a work's last rows, beside its outputs. The step must run all layers, in one
/// process.
struct Capture {
  /// As a layer, this stands for the final norm's output. A family with an `Epilogue` cannot give it.
  static constexpr size_t final_norm = SIZE_MAX;

  /// The layers whose inputs are wanted. The number of layers stands for the last one's output.
  std::span<const size_t> layers{};
  /// The caller's memory, with as many rows as are wanted. Each gets the states of those layers, side by side.
  Rows rows{};
};

/// One sequence's part in a step. It has one of tokens, embeddings and features.
struct Work {
  Sequence* sequence = nullptr;
  std::span<const Token> tokens{};
  /// Rows of the model's width or, in a step that starts past layer 0, of its `ModelInfo::stream_width`.
  std::span<const float> embeddings{};
  size_t outputs = 1;  ///< how many of the last rows to return
  /// They are placed by their positions in the sequence. Those outside these tokens are ignored.
  std::span<const Inset> insets{};
  /// The length that the sequence will have once all that is known of it has been fed; 0 means at the end of this step.
  /// A step computes a sequence again if this has crossed a `ModelInfo::longest_short`.
  size_t length = 0;
  /// Rows of `ModelInfo::features` floats for the model's embedding, such as an image's patches.
  std::span<const float> features{};
  /// One for each row. Without them, a row's place along every axis is its position, but for the grids among
  /// the insets.
  std::span<const Coordinates> coordinates{};
  std::span<const NamedInput> inputs{};
  /// How many of the last rows `Engine::roll_back` may take back. It must be less than `outputs`, or 0.
  size_t guesses = 0;
  Capture capture{};
};

/// The settings of one `Engine::step`.
struct StepOptions {
  /// Runs layers [first_layer, end_layer). A step that starts past layer 0 takes, as embeddings, the rows that the
  /// layers before it returned. One that stops short returns the residual stream. A pipeline runs them all.
  size_t first_layer = 0, end_layer = SIZE_MAX;
  /// Returns the final norm's output in place of logits.
  bool hidden_states = false;
  const Observer* observer = nullptr;
  Profile* profile = nullptr;
  /// Fails the step with `ErrorCode::cancelled`, after the layer that is running.
  std::stop_token stop{};
  /// If it is not 0, a row of results has only this many of the best logits, and then their tokens as floats, in the
  /// order of the tokens. They are picked where the head is. It can be up to 256, and a pipeline has none.
  size_t shortlist = 0;
};

}  // namespace tfx
