#pragma once

// LFM2-Audio's depth transformer makes a frame from one of the backbone's hidden states. It is a causal model of one
// position for each codebook, and each position has an embedding, a view of the hidden state and a head of its own.

#include "tfx/modality/audio_frame.hpp"
#include "tfx/modality/common/backbone.hpp"
#include "tfx/modality/common/side_model.hpp"
#include "tfx/modality/speech/depth_import.hpp"

namespace tfx::detail {

/// A codebook's codes, and the one that ends the audio.
inline constexpr size_t depth_codes = AudioFrame::codebook_size + 1;

inline std::string codebook_tensor(size_t book, std::string_view part) {
  return fmt::format("depth_embeddings.{}.{}", book, part);
}

/// Calls `visit(segment, row, position)` for each row of a step.
template <class Visit>
void for_each_row(const Step& step, const Visit& visit) {
  for (size_t s = 0; s < step.segments().size(); ++s) {
    const Segment& segment = step.segments()[s];
    for (size_t i = 0; i < segment.rows; ++i) visit(s, segment.first_row + i, segment.position + i);
  }
}

/// The embedding of the code before a position. The first position has none.
class PreviousCode {
 public:
  static Token token(size_t position, Token previous_code) {
    return static_cast<Token>(position * depth_codes) + previous_code;
  }

  explicit PreviousCode(const Loader& loader) {
    for (size_t book = 0; book < AudioFrame::codebooks; ++book) {
      tables_.push_back(loader.tensor(codebook_tensor(book, "embedding"), {loader.width(), depth_codes}));
    }
  }

  void forward(Step& step, std::span<const Token> tokens, Rows out) const {
    for (size_t row = 0; row < tokens.size(); ++row) {
      const size_t position = static_cast<size_t>(tokens[row]) / depth_codes;
      const Token code = tokens[row] - token(position, 0);
      if (position == 0) {
        std::ranges::fill(out[row], 0.0F);
      } else {
        step.ops().look_up(tables_[position - 1], {&code, 1}, out.slice(row, 1));
      }
    }
  }

 private:
  std::vector<Tensor> tables_;
};

/// A part that adds each position's projection of the input "backbone", which is one hidden state.
class AddBackboneState {
 public:
  static constexpr std::string_view input_name = "backbone";

  explicit AddBackboneState(const Loader& loader) {
    const size_t width = loader.width(), inputs = loader.extent("depth_linear", 0).value_or(1);
    const Tensor weight = loader.tensor("depth_linear", {inputs, AudioFrame::codebooks * width});
    const Vector bias = loader.optional_vector("depth_linear.bias", {weight.rows()});
    for (size_t first = 0; first < weight.rows(); first += width) {
      projections_.push_back(
          {loader.matrix({weight.slice(first, width)}), bias.empty() ? bias : bias.subspan(first, width)});
    }
    state_ = loader.rows_input(input_name, inputs, Required::always);
  }

  void forward(Step& step, Rows x) const {
    for_each_row(step, [&](size_t segment, size_t row, size_t position) {
      step.ops().project(step.input(state_, segment), projections_.at(position), onto(x.slice(row, 1)));
    });
  }

 private:
  std::vector<Linear> projections_;
  RowsInput state_{};
};

/// A norm and a head for each position's codebook.
class CodebookHeads {
 public:
  explicit CodebookHeads(const Loader& loader) {
    for (size_t book = 0; book < AudioFrame::codebooks; ++book) {
      norms_.emplace_back(loader, NormSite{codebook_tensor(book, "embedding_norm"), loader.width()});
      heads_.push_back(
          loader.linear(codebook_tensor(book, "to_logits"), loader.width(), depth_codes, Loader::Precision::high));
    }
  }

  static size_t outputs() { return depth_codes; }

  void forward(Step& step, Rows in, Rows logits) const {
    for_each_row(step, [&](size_t /*segment*/, size_t row, size_t position) {
      step.ops().project(normed(step, norms_.at(position), in.slice(row, 1)), heads_[position], logits.slice(row, 1));
    });
    step.observe("logits", logits);
  }

 private:
  std::vector<RmsNorm> norms_;
  std::vector<Linear> heads_;
};

/// The network, and the table that makes the backbone's next row from a frame. It is immutable.
class DepthTransformer {
 public:
  using Network =
      Family<"depth", Block<RmsNorm, Attention<Rope<Adjacent>, QkNorm<RmsNorm>>, GatedFfn<Silu>, Sequential>,
             Embed<PreviousCode>, Prologue<AddBackboneState>, OutputNorm<None>, Head<CodebookHeads>,
             Default<"vocab_size", AudioFrame::codebooks * depth_codes>>;

  /// As a frame's first code it ends the audio, and the other codes then are the same.
  static constexpr Token end_code = AudioFrame::codebook_size;

  /// The lengths of the turns in interleaved speech, in tokens and in frames.
  struct Turns {
    size_t text, audio;
  };

  /// One thread's means to make frames.
  class FrameSampler {
   public:
    explicit FrameSampler(const DepthTransformer& depth)
        : engine_(depth.network_.make_engine()), sequence_(depth.network_.model), observer_(depth.network_.observer) {}

    /// `hidden` is one row, after the backbone's final norm.
    AudioFrame sample(Rows hidden, Sampler& sampler) {
      const NamedInput state{.name = AddBackboneState::input_name, .rows = hidden[0]};
      AudioFrame frame;
      sequence_.clear();
      for (size_t i = 0; i < AudioFrame::codebooks; ++i) {
        const Token token = PreviousCode::token(i, i == 0 ? 0 : frame.codes[i - 1]);
        const Rows logits = engine_.step({.sequence = &sequence_, .tokens = {&token, 1}, .inputs = {&state, 1}},
                                         {.observer = observer_});
        // No decoder could play the end code in a later place.
        frame.codes[i] = sampler.sample(logits[0].first(i == 0 ? depth_codes : AudioFrame::codebook_size));
        if (frame.codes[0] == end_code) {
          frame.codes.fill(end_code);
          break;
        }
      }
      return frame;
    }

   private:
    Engine engine_;
    Sequence sequence_;
    const Observer* observer_;
  };

  DepthTransformer(const Model& backbone, Checkpoint view, const ModalityOptions& options)
      : turns_{turn_length(view, "text_turn", 6), turn_length(view, "audio_turn", 12)},
        feedback_(take_feedback(view, backbone)),
        network_(SideModel::build<Network>(std::move(view), options, backbone.info().simd)) {}

  Turns turns() const { return turns_; }

  /// The row that stands for a frame in the backbone: the sum of a row for each of its codes.
  std::vector<float> embed(const AudioFrame& frame) const {
    std::vector<float> sum(feedback_.columns()), row(sum.size());
    for (size_t book = 0; book < AudioFrame::codebooks; ++book) {
      feedback_.decode_row(book * depth_codes + static_cast<size_t>(frame.codes[book]), row);
      std::ranges::transform(sum, row, sum.begin(), std::plus{});
    }
    return sum;
  }

 private:
  static size_t turn_length(const Checkpoint& view, std::string_view key, size_t usual) {
    const size_t length = view.metadata.find<size_t>(view.key(key)).value_or(usual);
    if (length == 0) throw Error(ErrorCode::bad_model, "the key '{}' must be above 0", view.key(key));
    return length;
  }

  /// Moves the table out of the view, into memory of its own.
  static Tensor take_feedback(Checkpoint& view, const Model& backbone) {
    constexpr std::string_view name = "audio_embedding.embedding.weight";
    require_width(view, "depth_linear.weight", 0, backbone);
    require_width(view, name, 0, backbone);
    const Tensor stored = find_tensor(view, name);
    if (stored.rows() != AudioFrame::codebooks * depth_codes) {
      throw Error(ErrorCode::bad_model, "the tensor '{}' has {} rows, where {} are needed", name, stored.rows(),
                  AudioFrame::codebooks * depth_codes);
    }
    view.erase(name);
    const auto bytes = std::make_shared<const std::vector<std::byte>>(stored.row(0), stored.row(0) + stored.bytes());
    return {stored.format(), stored.shape(), {bytes, bytes->data()}};
  }

  Turns turns_;
  Tensor feedback_;
  SideModel network_;
};

}  // namespace tfx::detail
