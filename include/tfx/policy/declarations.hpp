#pragma once

// What a policy reads in a step beside its own rows and state. It asks the `Loader` for a handle when it is built, and
// shows that handle to the `Step`. So the engine knows all of it in advance, and checks a step before it changes
// anything.

#include <map>
#include <string>
#include <vector>

#include "tfx/backend/kv_cache.hpp"

namespace tfx {

/// A handle to rows that last for a whole step, one for each of its rows. See `Loader::produce`.
struct SharedValue {
  size_t index;
};

/// A handle to a named input that gives each row an id. See `Loader::id_input`.
struct IdInput {
  size_t index;
};

/// A handle to a named input that gives a sequence any number of rows. See `Loader::rows_input`.
struct RowsInput {
  size_t index;
};

/// A handle to the state of an earlier layer. See `Loader::earlier_state`.
template <class State>
struct EarlierState {
  size_t index;
};

/// The steps in which a `RowsInput` must be given.
enum class Required : uint8_t { never, at_start, always };

namespace detail {

/// A constant whose address stands for the type `T`.
template <class T>
inline constexpr char type_tag = 0;

/// All that a model's policies have declared. A handle is an index into one of these lists.
struct Declarations {
  struct Named {
    std::string name;
    size_t size;  ///< the width of the rows or, for ids, how many different ones there are
    Required required = Required::never;
  };

  /// Layer `reader` reads a state of layer `source`.
  struct StateLink {
    size_t reader, source;
    const void* type;

    bool operator==(const StateLink&) const = default;
  };

  std::vector<Named> shared_values, id_inputs, rows_inputs;
  std::vector<StateLink> state_links;
  std::map<size_t, std::vector<AttentionShape>> caches;  ///< by layer
  bool reads_tokens = false;
  bool causal = true;
  /// Whether the lists come from a build of the whole model. A rank of a pipeline starts from such lists, so that all
  /// ranks agree on the handles.
  bool complete = false;

  /// The floats that a row carries from layer to layer beside the residual stream: the shared values, then its token.
  size_t carried_width() const {
    size_t width = reads_tokens ? 1 : 0;
    for (const Named& value : shared_values) width += value.size;
    return width;
  }
};

}  // namespace detail
}  // namespace tfx
