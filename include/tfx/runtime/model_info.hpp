#pragma once

#include <map>

#include "tfx/core/pinning.hpp"
#include "tfx/model/placement.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx {

/// How the rows of a text become one embedding.
enum class Pooling : uint8_t {
  mean,
  first,
  last,
  max,            ///< each dimension's largest value
  weighted_mean,  ///< in which a row counts by its position, from 1
  sum_over_root,  ///< the sum over the square root of the number of rows
};

/// What a model is for.
enum class ModelKind : uint8_t {
  language_model,     ///< It has logits for each token.
  text_encoder,       ///< It has no head.
  reranker,           ///< Its head scores whole sequences.
  speech_recognizer,  ///< It is a decoder that attends to sound.
};

/// How a model embeds or scores texts. A folder of sentence-transformers states most of it.
struct SentenceSettings {
  size_t dimensions = 0;                         ///< of an embedding, after any dense layers
  bool normalize = true;                         ///< whether embeddings are scaled to a length of 1
  bool pools_prompt = true;                      ///< whether a prompt's rows count in the pooling
  std::map<std::string, std::string> prompts{};  ///< by name
  std::string default_prompt{};                  ///< a name; empty for none
  bool sigmoid_scores = false;                   ///< whether a reranker's scores are the sigmoids of its logits
};

/// What a model is made of, and what running it takes.
struct ModelInfo {
  /// The totals of the tensors that have one format.
  struct Tally {
    size_t tensors = 0, weights = 0, bytes = 0;
  };

  /// A process, and the layers [first_layer, end_layer) that it holds.
  struct Rank {
    size_t first_layer = 0, end_layer = 0;
    size_t weight_bytes = 0;
    std::string device;  ///< its name; empty for the CPU alone
  };

  /// A `NamedInput` that the model takes.
  struct Input {
    std::string name;
    size_t size = 0;  ///< the width of its rows or, for ids, how many different ones there are
    /// Whether each step must have it, and not only a sequence's first step, or none.
    bool in_every_step = false;
  };

  std::string name, architecture;
  size_t width = 0;
  size_t vocabulary = 0;  ///< 0 if the model takes no tokens
  size_t features = 0;    ///< the width of a row of `Work::features`; 0 if the model takes none
  size_t outputs = 0;     ///< the width of the head's rows, which is usually the vocabulary; 0 if there is no head
  /// The width of the rows that pass between two steps over ranges of layers. It is `width`, unless the layers share
  /// values or read tokens, which then follow the residual stream in each row.
  size_t stream_width = 0;
  std::vector<Input> id_inputs, rows_inputs;
  size_t context = 0;  ///< the longest sequence
  /// A longer sequence is computed otherwise at all its positions, as under LongRoPE. Most models have no such length.
  size_t longest_short = SIZE_MAX;
  /// Whether a row sees only earlier ones. If not, as in an encoder, a sequence must be fed whole, in one step.
  bool causal = true;
  std::string input, output;             ///< the policies before and after the layers
  std::vector<std::string> layers;       ///< each layer's composition
  std::map<std::string, Tally> formats;  ///< the file's tensors, by format
  std::string simd;
  /// On the CPU, steps of up to this many rows give the same logits. Only `LoadOptions::fast_math` sets a limit.
  size_t exact_rows = SIZE_MAX;
  bool repacked = true;             ///< otherwise some or all weights are read from the mapping as they are needed
  size_t weight_bytes = 0;          ///< of the matrices and vectors, in memory
  size_t table_bytes = 0;           ///< of this process's embedding table, unless the head's matrix serves as that
  size_t state_bytes = 0;           ///< of one sequence that fills the context; it grows to this with use
  Plan plan;                        ///< of this process
  Pooling pooling = Pooling::mean;  ///< unless the file names another
  Sampling sampling;                ///< what its publisher recommends, for the settings that a generation does not give
  std::vector<Rank> ranks;          ///< one, unless the model runs as a pipeline
  Pinning pinning = Pinning::none;  ///< of the pools that the library starts for this model

  bool has_draft_head = false;  ///< whether `LoadOptions::draft_head` gave it its predictor
  size_t predictor_bytes = 0;   ///< of the weights that `Model::predictor` adds; 0 if there is none
  /// In a predictor, the `Capture::layers` of its target that it takes.
  std::vector<size_t> target_layers;
  /// In a predictor with a reduced vocabulary, the token that each of its outputs stands for.
  std::vector<Token> output_tokens;

  ModelKind kind = ModelKind::language_model;
  SentenceSettings sentence;
};

}  // namespace tfx
