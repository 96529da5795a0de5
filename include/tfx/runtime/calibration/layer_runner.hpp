#pragma once

#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"

namespace tfx::detail {

/// Runs texts through a model one layer at a time, all in one step. It keeps only the states that later layers read.
class LayerRunner {
 public:
  LayerRunner(Engine engine, std::vector<std::vector<Token>> texts)
      : engine_(std::move(engine)), texts_(std::move(texts)), sequences_(texts_.size(), Sequence(engine_.model())) {}

  size_t layers() const { return engine_.model().info().layers.size(); }
  size_t layers_done() const { return done_; }

  /// The first layer comes with the embedding, and the last with the head.
  void run_next(const std::stop_token& stop) {
    std::vector<Work> batch(texts_.size());
    for (size_t i = 0, row = 0; i < batch.size(); row += texts_[i++].size()) {
      batch[i] = {.sequence = &sequences_[i], .outputs = outputs_of(texts_[i].size())};
      if (done_ == 0) batch[i].tokens = texts_[i];
      if (done_ > 0) batch[i].embeddings = {stream_[row].data(), texts_[i].size() * stream_.width};
    }
    // Without an observer, the last layer would drop the rows whose logits are not asked for before its FFN.
    const Observer idle{[](const Intermediate& /*value*/) {}};
    stream_ = engine_.step(batch, {.first_layer = done_,
                                   .end_layer = done_ + 1,
                                   .hidden_states = is_last() && engine_.model().info().outputs == 0,
                                   .observer = &idle,
                                   .stop = stop});
    forget_state(done_++);
  }

 private:
  const Network& network() const { return data_of(engine_.model()).network; }
  bool is_last() const { return done_ + 1 == layers(); }

  /// The head gets only as many rows as keep their logits within 512 MiB.
  size_t outputs_of(size_t rows) const {
    const Exit& exit = *network().exit;
    if (!is_last() || exit.needs_all_rows || exit.outputs == 0) return all_rows;
    return std::clamp<size_t>((size_t{1} << 27) / exit.outputs / texts_.size(), 1, rows);
  }

  void forget_state(size_t layer) {
    if (std::ranges::count(network().declared.state_links, layer, &Declarations::StateLink::source) > 0) return;
    for (Sequence& sequence : sequences_) state_of(sequence).slots[layer].state = network().layers[layer]->make_state();
  }

  Engine engine_;
  std::vector<std::vector<Token>> texts_;
  std::vector<Sequence> sequences_;
  Rows stream_;
  size_t done_ = 0;
};

}  // namespace tfx::detail
