#pragma once

#include <memory>
#include <span>

#include "tfx/core/config.hpp"
#include "tfx/core/non_copyable.hpp"

namespace tfx {

class Checkpoint;
class Model;

namespace detail {

struct Executor;
struct ScaledAdapter;
class SequenceState;

/// A handle of an object that each later rank of a pipeline holds, and that ends with the handle.
struct Remote : NonCopyable {
  uint64_t id = 0;
};

/// The later ranks of a pipeline, as rank 0 sees them. It makes the forms of a sequence and of an executor that span
/// all the ranks. `mpi/` implements it, and any thread may call it.
struct Downstream : NonCopyable {
  virtual std::unique_ptr<SequenceState> make_sequence(const Model& model) = 0;
  /// The result passes each step through `own_layers`, and then on.
  virtual std::unique_ptr<Executor> make_executor(std::unique_ptr<Executor> own_layers,
                                                  std::span<const ScaledAdapter> adapters) = 0;
  virtual std::unique_ptr<Remote> load_adapter(const Checkpoint& file) = 0;
  virtual size_t state_bytes(size_t tokens) = 0;
};

}  // namespace detail
}  // namespace tfx
