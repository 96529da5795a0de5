#pragma once

// Whether a network that has been built will compute what its file describes.

#include "tfx/io/layers.hpp"
#include "tfx/model/network.hpp"
#include "tfx/policy/loader.hpp"

namespace tfx::detail {

/// Whether a tensor belongs to the dense layers of an embedding, which are a model of their own.
inline bool follows_pooling(std::string_view tensor) {
  constexpr std::string_view prefix = "dense_";
  return tensor.starts_with(prefix) && tensor.find_first_not_of("0123456789", prefix.size()) > prefix.size();
}

/// The tensors that no policy has taken, but for those of trailing prediction blocks and of such dense layers.
inline std::vector<std::string> unclaimed_tensors(LoadContext& context) {
  const Loader global(context);
  const size_t layers = global.layer_count();
  // The keys of a folder do not count its prediction layer, so that they are the same with and without one.
  const bool predicts = context.checkpoint->tensors.contains(prediction_mark(layers));
  const size_t blocks = std::max(global.size("block_count"), layers + (predicts ? 1 : 0));
  std::vector<std::string> names;
  for (const auto& [name, tensor] : context.checkpoint->tensors) {
    const std::optional<size_t> block = layer_of(name);
    if (context.claimed.contains(name) || (block >= layers && block < blocks)) continue;
    if (!follows_pooling(name) || context.checkpoint->architecture() == "sentence") names.push_back(name);
  }
  return names;
}

inline void require_all_claimed(LoadContext& context) {
  if (const std::vector<std::string> left = unclaimed_tensors(context); !left.empty()) {
    throw Error(ErrorCode::bad_model, "no policy of the family '{}' uses the tensor '{}', so the result would be wrong",
                context.checkpoint->architecture(), left[0]);
  }
}

/// Refuses a file that asks for attention in both directions, for a family that is causal.
inline void require_causal_file(const Checkpoint& checkpoint) {
  for (const auto& [name, both_ways] : {std::pair{"is_causal", false}, {"use_bidirectional_attention", true}}) {
    if (checkpoint.config<bool>(name) != both_ways) continue;
    throw Error(ErrorCode::unsupported, "config.json has \"{}\": {}: this is an encoder, not a causal language model",
                name, both_ways);
  }
  if (checkpoint.metadata.find<bool>(checkpoint.key("attention.causal")) == false) {
    throw Error(ErrorCode::unsupported, "this is an encoder, not a causal language model");
  }
}

/// Each state that one of these layers reads must be in this process, and of the type that the reader expects.
inline void require_linked_states(const Network& network) {
  for (const auto& [reader, source, type] : network.declared.state_links) {
    if (reader < network.first_layer || reader >= network.first_layer + network.layers.size()) continue;
    if (source < network.first_layer) {
      throw Error(ErrorCode::unsupported,
                  "layer {} reads the state of layer {}, so the ranks' shares of the layers must not part them", reader,
                  source);
    }
    if (network.layers[source - network.first_layer]->make_state()->find(type) == nullptr) {
      throw Error(ErrorCode::bad_model, "layer {} reads a state of layer {}, which has none of that type", reader,
                  source);
    }
  }
}

/// A pipeline cuts each step into pieces, and passes on one row for each token.
inline void require_divisible(const Network& network) {
  const auto require = [](bool holds, std::string_view kind) {
    if (!holds) throw Error(ErrorCode::unsupported, "a pipeline cannot run a model {}", kind);
  };
  require(network.declared.causal, "that is not causal");
  require(!network.entrance || network.entrance->features == 0, "that takes features");
  require(!network.exit || !network.exit->needs_all_rows, "whose head pools rows or has a state");
}

inline void check_network(const Network& network, LoadContext& context) {
  if (network.declared.causal) require_causal_file(*context.checkpoint);
  network.entrance&& network.exit ? require_all_claimed(context) : require_divisible(network);
  require_linked_states(network);
}

}  // namespace tfx::detail
