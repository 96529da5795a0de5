#pragma once

// What rank 0 of a pipeline knows of the ranks that hold the later layers. `mpi/` implements it.

#include <memory>
#include <optional>
#include <vector>

#include "tfx/backend/operands.hpp"
#include "tfx/core/function_ref.hpp"
#include "tfx/core/non_copyable.hpp"

namespace tfx {

class Checkpoint;
struct Work;
struct StepOptions;

namespace detail {

/// Stands for an object that each later rank holds, and that ends with this one.
struct Remote : NonCopyable {
  uint64_t id = 0;
};

/// A `Sequence`'s state in the later layers.
struct RemoteSequence : Remote {
  virtual std::unique_ptr<RemoteSequence> clone() = 0;
  /// If it returns less than `position`, the ranks may disagree: rewind them again, to that.
  virtual size_t rewind(size_t position) = 0;
  virtual void checkpoint() = 0;
  /// The layers' fields, as a session file has them; nothing if a layer cannot be saved.
  virtual std::optional<std::vector<std::byte>> save() = 0;
  /// `fields` may go on past the last layer's.
  virtual void restore(size_t position, std::span<const std::byte> fields) = 0;
};

/// The rest of an `Engine`'s steps.
struct RemoteEngine : Remote {
  using OwnLayers = FunctionRef<Rows(std::span<const Work>)>;

  /// Passes the batch through `own_layers` piece by piece, and sends each on.
  virtual void start(std::span<const Work> batch, const StepOptions& options, OwnLayers own_layers) = 0;
  /// The outputs of the oldest step that has started.
  virtual Rows finish() = 0;
};

struct RemoteAdapter {
  const Remote* adapter;
  float scale;
};

/// Any thread may call it.
struct Downstream : NonCopyable {
  virtual std::unique_ptr<RemoteSequence> make_sequence() = 0;
  virtual std::unique_ptr<RemoteEngine> make_engine(std::span<const RemoteAdapter> adapters) = 0;
  virtual std::unique_ptr<Remote> load_adapter(const Checkpoint& file) = 0;
  virtual size_t state_bytes(size_t tokens) = 0;
};

}  // namespace detail
}  // namespace tfx
