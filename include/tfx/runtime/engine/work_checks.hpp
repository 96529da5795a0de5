#pragma once

// Whether one `Work` suits a model, apart from the state of its sequence.

#include "tfx/model/network.hpp"
#include "tfx/runtime/engine/work.hpp"
#include "tfx/runtime/model_info.hpp"

namespace tfx::detail {

/// Whether a step from this layer on passes through the model's entrance.
inline bool enters(const Network& network, size_t first_layer) { return first_layer == 0 && network.entrance; }

/// The width of `Work::embeddings` in a step from this layer on.
inline size_t embedding_width(const Network& network, size_t first_layer) {
  return network.width + (enters(network, first_layer) ? 0 : network.declared.carried_width());
}

/// The positions that the work adds to its sequence.
inline size_t row_count(const Network& network, const Work& work, size_t first_layer) {
  if (!work.features.empty() && network.entrance && network.entrance->features > 0) {
    return network.entrance->rows_for(work.features.size() / network.entrance->features);
  }
  return work.tokens.size() + work.embeddings.size() / embedding_width(network, first_layer);
}

inline const NamedInput* find_input(const Work& work, std::string_view name) {
  const auto found = std::ranges::find(work.inputs, name, &NamedInput::name);
  return found == work.inputs.end() ? nullptr : &*found;
}

/// The checks of one work, whose errors give its place in the batch.
class WorkCheck {
 public:
  WorkCheck(const Network& network, const Work& work, size_t index) : network_(&network), work_(&work), index_(index) {}

  template <class... Args>
  void require(bool holds, fmt::format_string<Args...> rule, Args&&... args) const {
    if (holds) return;
    throw Error(ErrorCode::invalid_argument, "work {} of the step: {}", index_,
                fmt::format(rule, std::forward<Args>(args)...));
  }

  /// Returns the number of rows.
  size_t rows(const ModelInfo& info, size_t first_layer) const {
    const Work& work = *work_;
    const std::array given{!work.tokens.empty(), !work.embeddings.empty(), !work.features.empty()};
    require(std::ranges::count(given, true) == 1, "it needs either tokens or embeddings{}",
            info.features > 0 ? " or features" : "");
    if (work.embeddings.empty()) {
      const std::string_view kind = work.tokens.empty() ? "features" : "tokens";
      require(first_layer == 0, "{} can only enter at layer 0", kind);
      require(network_->entrance != nullptr, "{} can only enter a pipeline on rank 0", kind);
      require((work.tokens.empty() ? info.features : info.vocabulary) > 0, "the model takes no {}", kind);
    }
    const size_t width = embedding_width(*network_, first_layer), count = row_count(*network_, work, first_layer);
    require(work.embeddings.size() % width == 0, "its embeddings are not whole rows of {}", width);
    if (network_->declared.reads_tokens && !enters(*network_, first_layer)) {
      for (size_t end = width; end <= work.embeddings.size(); end += width) {
        const float token = work.embeddings[end - 1];
        require(token == 0 || (token > 0 && token < static_cast<float>(info.vocabulary)),
                "its embeddings do not end in tokens, as those from the earlier layers do");
      }
    }
    require(work.features.empty() || (work.features.size() % info.features == 0 && count > 0),
            "its features are not whole rows of {}, or too few", info.features);
    require(work.outputs <= count, "it asks for more outputs than it has rows");
    require(work.coordinates.empty() || work.coordinates.size() == count, "it has {} coordinates for {} rows",
            work.coordinates.size(), count);
    return count;
  }

  /// In a model that is not causal, rows that came apart would not see each other.
  void whole_sequence(size_t position, size_t count) const {
    require(position == 0, "the model is not causal, so a sequence of {} positions cannot go on to {}; feed it anew",
            position, position + count);
    require(work_->length <= count, "the model is not causal, so a sequence of {} positions cannot come in steps of {}",
            work_->length, count);
  }

  void named_inputs(size_t position, size_t count) const {
    const Declarations& declared = network_->declared;
    for (const NamedInput& input : work_->inputs) {
      require(find_input(*work_, input.name) == &input, "it has the input '{}' twice", input.name);
      const auto of_ids = std::ranges::find(declared.id_inputs, input.name, &Declarations::Named::name);
      const auto of_rows = std::ranges::find(declared.rows_inputs, input.name, &Declarations::Named::name);
      if (of_ids != declared.id_inputs.end()) {
        require(input.ids.size() == count && input.rows.empty(), "the input '{}' has {} ids for {} rows", input.name,
                input.ids.size(), count);
        for (const Token id : input.ids) {
          require(id >= 0 && std::cmp_less(id, of_ids->size), "the input '{}' has the id {}, where there are {}",
                  input.name, id, of_ids->size);
        }
      } else {
        require(of_rows != declared.rows_inputs.end(), "the model has no input '{}'", input.name);
        require(input.ids.empty() && !input.rows.empty() && input.rows.size() % of_rows->size == 0,
                "the input '{}' is not whole rows of {}", input.name, of_rows->size);
      }
    }
    for (const auto& [name, width, required] : declared.rows_inputs) {
      const bool needed = required == Required::always || (required == Required::at_start && position == 0);
      require(!needed || find_input(*work_, name) != nullptr, "it needs the input '{}'", name);
    }
  }

  /// `whole` says whether the step runs all of the model in this process.
  void capture(size_t count, bool whole) const {
    const auto& [layers, rows] = work_->capture;
    if (rows.count == 0) return;
    require(whole, "only a step that runs all layers in one process can capture hidden states");
    require(rows.count <= count, "it captures {} rows, and has {}", rows.count, count);
    require(rows.data != nullptr && rows.width == layers.size() * network_->width,
            "it captures {} layers of width {} into rows of {}", layers.size(), network_->width, rows.width);
    for (const size_t layer : layers) {
      if (layer == Capture::final_norm) {
        require(!network_->exit->has_epilogue, "the final norm's output cannot be captured after an epilogue");
      } else {
        require(layer <= network_->layers.size(), "it captures layer {} of {}", layer, network_->layers.size());
      }
    }
  }

  /// For a step that passes through the exit.
  void results(const Exit& exit, size_t count, bool hidden_states) const {
    require(hidden_states || exit.outputs > 0, "the model has no head, so it gives hidden states and no logits");
    require(!exit.needs_all_rows || (!hidden_states && work_->outputs == count),
            "the model's head pools rows or has a state, so the step must ask for its results of all {} rows", count);
  }

 private:
  const Network* network_;
  const Work* work_;
  size_t index_;
};

}  // namespace tfx::detail
