#pragma once

// The policies of EAGLE-3 heads. Their residual stream starts as hidden states, and the embedding stays beside it.

#include "tfx/policy/embedding.hpp"
#include "tfx/policy/prediction.hpp"

namespace tfx {

/// A part of a `Prologue` that replaces the rows by `fc` of the hidden states of the `target_layers`, which come side
/// by side. A sequence that brings the head's own states gets those as they are.
template <class Norm>
class FuseTargetStates {
 public:
  explicit FuseTargetStates(const Loader& loader)
      : FuseTargetStates(
            loader, loader.get<std::vector<int64_t>>("target_layers").size() * loader.size("target_hidden_size")) {}

  void forward(Step& step, Rows x) const {
    for (size_t s = 0; s < step.segments().size(); ++s) {
      const Rows own = step.input(own_, s), states = step.input(target_, s), out = x.slice(step.segments()[s]);
      if (own.count > 0) {
        step.ops().copy(own, out);
      } else {
        step.ops().project(norm_ ? normed(step, *norm_, states) : Input(states), fusion_, out);
      }
    }
  }

 private:
  FuseTargetStates(const Loader& loader, size_t inputs)
      : target_(loader.rows_input(target_states_input, inputs)),
        own_(loader.rows_input(draft_states_input, loader.width())),
        fusion_(loader.linear("fc", inputs, loader.width())) {
    if (loader.get<bool>("norm_before_fc", false)) norm_.emplace(loader, NormSite{"enc.output_norm", inputs});
  }

  RowsInput target_, own_;
  Linear fusion_;
  std::optional<Norm> norm_;
};

/// x += mixer([norm(e), norm(x)]); x += ffn(norm(x)), where e is the shared value `embedding`. The mixer reads rows of
/// twice the width. With the key `norm_before_residual`, its result is added to norm(x).
template <Name embedding>
struct BesideEmbedding {
  template <class Norm>
  class With {
   public:
    explicit With(const Loader& loader)
        : embedding_(loader.consume(embedding, loader.width())),
          embedding_norm_(loader, NormSite{"attn_norm", loader.width()}),
          state_norm_(loader, NormSite{"attn_norm_2", loader.width()}),
          before_ffn_(loader, NormSite{"ffn_norm", loader.width()}),
          norms_residual_(loader.get<bool>("norm_before_residual", false)) {}

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      const Rows joined = step.scratch(x.count, 2 * x.width), states = joined.columns(x.width, x.width);
      embedding_norm_.forward(step, step.shared(embedding_), joined.columns(0, x.width));
      state_norm_.forward(step, x, states);
      if (norms_residual_) step.ops().copy(states, x);
      run_branch(step, mixer, joined, onto(x));
      x = step.narrow(x);
      run_branch(step, ffn, normed(step, before_ffn_, x), onto(x));
    }

   private:
    SharedValue embedding_;
    Norm embedding_norm_, state_norm_, before_ffn_;
    bool norms_residual_;
  };
};

/// A `LinearHead` for the `draft_vocab_size` most frequent tokens, which is that much less to read for each guess.
class ReducedHead : public LinearHead {
 public:
  explicit ReducedHead(const Loader& loader)
      : ReducedHead(loader, loader.size("draft_vocab_size", loader.vocabulary_size())) {}

  size_t outputs() const { return outputs_; }

 private:
  ReducedHead(const Loader& loader, size_t outputs) : LinearHead(loader, 0, outputs), outputs_(outputs) {}

  size_t outputs_;
};

}  // namespace tfx
