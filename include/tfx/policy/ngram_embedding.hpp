#pragma once

#include "tfx/policy/convolution.hpp"
#include "tfx/policy/hyper_connection.hpp"

namespace tfx {
namespace detail {

/// Embeddings of the n-grams that end at a token, for n from 2 to `ple.ngram_size`. Each n has several heads, and each
/// head hashes into its own range of the table's rows.
class NgramTable {
 public:
  explicit NgramTable(const Loader& global)
      : multipliers_(global.get<std::vector<int64_t>>("ple.layer_multipliers")),
        offsets_(global.get<std::vector<int64_t>>("ple.head_offsets")),
        sizes_(global.get<std::vector<int64_t>>("ple.head_vocab_sizes")),
        heads_(global.size("ple.heads_per_ngram")),
        size_(global.size("embedding_length_per_layer_input")),
        end_token_(global.get<Token>("ple.eos_token_id")) {
    const size_t longest = global.size("ple.ngram_size");
    global.require(longest > 1 && multipliers_.size() == longest, "ple.layer_multipliers",
                   "have an entry for each token of the longest n-gram, which has at least 2");
    global.require(sizes_.size() == (longest - 1) * heads_ && offsets_.size() == sizes_.size(), "ple.head_vocab_sizes",
                   "have an entry for each head, as 'ple.head_offsets' must");
    const auto add_shard = [&](const std::string& name) {
      const auto usual = static_cast<size_t>(offsets_.back()) + static_cast<size_t>(sizes_.back());
      shards_.push_back(global.tensor(name, {size_, global.extent(name, 1).value_or(usual)}));
      ends_.push_back((ends_.empty() ? 0 : ends_.back()) + shards_.back().rows());
    };
    const auto next_shard = [&] { return fmt::format("per_layer_token_embd.{}", shards_.size()); };
    while (global.has(next_shard())) add_shard(next_shard());
    if (shards_.empty()) add_shard("per_layer_token_embd");
    const auto rows = static_cast<int64_t>(ends_.back());
    for (size_t head = 0; head < sizes_.size(); ++head) {
      global.require(sizes_[head] > 0 && offsets_[head] >= 0 && sizes_[head] <= rows - offsets_[head],
                     "ple.head_offsets", "keep each head within the rows of 'per_layer_token_embd'");
    }
  }

  size_t longest() const { return multipliers_.size(); }
  /// The width of all heads, side by side.
  size_t width() const { return sizes_.size() * size_; }

  /// The tokens before the first, latest first. An end token stands in for those that are missing.
  std::vector<Token> no_tokens() const {
    std::vector<Token> tokens(longest() - 1, end_token_);
    return tokens;
  }

  /// Embeds the n-grams that end at `token`, and moves it into `earlier`. No n-gram reaches back past an end token.
  void look_up(Token token, std::span<Token> earlier, std::span<float> out) const {
    const auto term = [&](Token id, size_t i) {
      return static_cast<uint64_t>(id) * static_cast<uint64_t>(multipliers_[i]);
    };
    uint64_t hash = term(token, 0);
    for (size_t i = 0; i < earlier.size(); ++i) {
      hash ^= term(earlier[i], i + 1);
      for (size_t head = i * heads_; head < (i + 1) * heads_; ++head) {
        const size_t row = static_cast<size_t>(offsets_[head]) + hash % static_cast<uint64_t>(sizes_[head]);
        const auto shard = static_cast<size_t>(std::ranges::upper_bound(ends_, row) - ends_.begin());
        shards_[shard].decode_row(row - (shard == 0 ? 0 : ends_[shard - 1]), out.subspan(head * size_, size_));
      }
    }
    std::ranges::copy_backward(earlier.first(earlier.size() - 1), earlier.end());
    std::ranges::fill(token == end_token_ ? earlier : earlier.first(1), token);
  }

 private:
  std::vector<int64_t> multipliers_, offsets_, sizes_;
  size_t heads_, size_;  // the heads of each n, and the width of one
  Token end_token_;
  std::vector<Tensor> shards_;  // Checkpoints cut the table by rows, as it is very large.
  std::vector<size_t> ends_;    // the row after each shard's last
};

}  // namespace detail

/// Qwen4's n-gram embedding, a part that adds to the residual streams in the layer that `ple.layers` names. The n-grams
/// give a value, and a key for each stream. A stream takes as much of the value as it agrees with its key, both
/// directly and through a dilated causal convolution.
class NgramEmbedding {
 public:
  struct State {
    std::vector<Token> earlier;
    Buffer history;  ///< of the convolution
  };

  static bool matches(const Loader& loader) {
    const auto layers = loader.global().get<std::vector<int64_t>>("ple.layers", {});
    loader.require(layers.size() <= 1, "ple.layers", "name at most one layer, as there is one table");
    return !layers.empty() && std::cmp_equal(layers[0], loader.layer().value_or(0));
  }

  explicit NgramEmbedding(const Loader& loader)
      : streams_(loader),
        table_(loader.global()),
        keys_(loader.linear("ple_key", table_.width(), streams_.count() * loader.width())),
        value_(loader.linear("ple_value", table_.width(), loader.width())),
        key_norm_(detail::load_stream_norm(loader, "ple_norm_key", streams_.count())),
        query_norm_(detail::load_stream_norm(loader, "ple_norm_query", streams_.count())),
        convolution_norm_(detail::load_stream_norm(loader, "ple_norm_conv", streams_.count())),
        taps_(load_dilated_taps(loader, keys_.weight.rows, table_.longest())),
        device_(loader.state_device()) {
    loader.depend_on_tokens();
  }

  State make_state() const { return {table_.no_tokens(), {state_bytes(0), device_}}; }
  static void archive(State& state, Archive& archive) { archive(state.earlier, state.history); }
  size_t state_bytes(size_t /*tokens*/) const { return (taps_.size() - keys_.weight.rows) * sizeof(float); }

  void forward(Step& step, Rows x, States<State> states) const {
    Ops& ops = step.ops();
    const Rows embedded = step.scratch(x.count, table_.width());
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& segment = step.segments()[s];
      for (size_t row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
        step.save_state(s, row, std::span(states[s]->earlier));
        table_.look_up(step.tokens()[row], states[s]->earlier, embedded[row]);
      }
    }
    const Rows streams = streams_.all(step), value = step.scratch(x.count, x.width);
    const Rows keys = step.scratch(x.count, streams.width), gated = step.scratch(x.count, streams.width);
    ops.project(embedded, {{&keys_, keys}, {&value_, value}});
    ops.normalize(key_norm_, keys, keys);
    const Rows queries = step.resolve({streams, &query_norm_});
    for (size_t i = 0; i < x.count * streams_.count(); ++i) {
      const float gate = gate_of(queries.split(x.width)[i], keys.split(x.width)[i]);
      std::ranges::transform(value[i / streams_.count()], gated.split(x.width)[i].begin(),
                             [&](float v) { return gate * v; });
    }
    ops.copy(gated, onto(streams));

    const Rows convolved = step.scratch(x.count, streams.width);
    ops.normalize(convolution_norm_, gated, gated);
    for (size_t s = 0; s < states.size(); ++s) {
      const Segment& segment = step.segments()[s];
      step.recur(s, op::Convolve{taps_, states[s]->history.floats(), gated.slice(segment), convolved.slice(segment)});
    }
    ops.activate({Elementwise::silu}, convolved);
    ops.copy(convolved, onto(streams));
  }

 private:
  /// The sigmoid of the signed square root of the scaled dot product.
  static float gate_of(std::span<const float> query, std::span<const float> key) {
    const float score =
        std::inner_product(query.begin(), query.end(), key.begin(), 0.0F) / std::sqrt(static_cast<float>(key.size()));
    const float root = score == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(score), 1e-6F)), score);
    return 1 / (1 + std::exp(-root));
  }

  /// Taps of zero fill the gaps of the dilation.
  static Vector load_dilated_taps(const Loader& loader, size_t channels, size_t dilation) {
    const size_t length = loader.size("ple.conv_kernel");
    const std::vector<float> stored = loader.tensor("ple_conv1d", {length, channels}).values();
    std::vector<float> taps(((length - 1) * dilation + 1) * channels);
    for (size_t i = 0; i < stored.size(); ++i) taps[i % length * dilation * channels + i / length] = stored[i];
    return loader.keep(std::move(taps));
  }

  ResidualStreams streams_;
  detail::NgramTable table_;
  Linear keys_, value_;
  Normalization key_norm_, query_norm_, convolution_norm_;
  Vector taps_;
  Device device_;
};

template <>
inline constexpr bool rolls_back<NgramEmbedding> = true;

}  // namespace tfx
