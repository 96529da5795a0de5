#pragma once

// Learned rows that are added to the embeddings, as in BERT and Whisper.

#include "tfx/policy/loader.hpp"
#include "tfx/policy/step.hpp"

namespace tfx {
namespace detail {

inline void add_table_rows(Step& step, const Tensor& table, std::span<const Token> indices, Rows x) {
  const Rows learned = step.scratch(x.count, x.width);
  step.ops().look_up(table, indices, learned);
  step.ops().copy(learned, {x, true});
}

}  // namespace detail

/// An `InputPosition` that adds each position's row of `position_embd`.
class AbsolutePosition {
 public:
  AbsolutePosition(const Loader& loader, size_t width)
      : table_(loader.tensor("position_embd", {width, loader.size("context_length")})) {
    if (loader.context() <= table_.rows()) return;
    throw Error(ErrorCode::invalid_argument, "a context of {} is beyond the {} positions that the model has learned",
                loader.context(), table_.rows());
  }

  void forward(Step& step, Rows x) const {
    const std::span<Token> positions = step.scratch<Token>(x.count);
    for (const Segment& segment : step.segments()) {
      std::iota(&positions[segment.first_row], &positions[segment.first_row] + segment.rows,
                static_cast<Token>(segment.position));
    }
    detail::add_table_rows(step, table_, positions, x);
  }

 private:
  Tensor table_;
};

/// The name of the `NamedInput` that has a `TextPair`'s types.
inline constexpr std::string_view token_types_input = "token_types";

/// A part of a `Prologue` that adds the row of `token_types` for each token's type. Without the input, that is 0.
class TokenTypes {
 public:
  static bool matches(const Loader& loader) { return loader.has("token_types"); }

  explicit TokenTypes(const Loader& loader)
      : table_(loader.tensor("token_types", {loader.width(), loader.extent("token_types", 1).value_or(2)})),
        types_(loader.id_input(token_types_input, table_.rows())) {}

  void forward(Step& step, Rows x) const { detail::add_table_rows(step, table_, step.input(types_), x); }

 private:
  Tensor table_;
  IdInput types_;
};

}  // namespace tfx
