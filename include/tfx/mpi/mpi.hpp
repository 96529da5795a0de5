#pragma once

// A model over the ranks of an MPI communicator: as a pipeline, or split among their GPUs. Link `tfx::mpi`.

#include <mpi.h>

#include <chrono>

#include "tfx/runtime/load.hpp"

namespace tfx::mpi {

/// The settings of a pipeline.
struct Options {
  /// How many layers each rank takes. Empty shares them out by free memory. Only rank 0's is read.
  std::vector<size_t> layers{};
  /// Steps travel in pieces of about this many rows; 0 means a quarter of the least `Plan::batch`. Only rank 0's is
  /// read.
  size_t chunk = 0;
  /// The bytes that count as this rank's free memory; 0 means to measure them.
  size_t memory = 0;
  /// A rank is lost when it has given no sign of life for this long. It gives them while it loads and computes, too.
  std::chrono::milliseconds timeout = std::chrono::minutes(1);
  /// This is called from a thread of the library, on the rank that finds another lost. It is the place to end the job,
  /// since an idle rank 0 makes no call that could throw.
  std::function<void(const Error&)> on_lost{};
};

/// Returns a value for `LoadOptions::pipeline`. MPI must have been initialised with `MPI_THREAD_MULTIPLE`. Each load
/// works on its own duplicate of the communicator. If it fails on one rank, it throws on all.
///
/// Rank 0 uses its model like any other. Each other rank passes its own to `follow`.
Pipeline pipeline(MPI_Comm communicator, Options options = {});

/// Runs this rank's layers, on `LoadOptions::threads`, until rank 0 has dropped its model or finalises MPI.
/// Throws `ErrorCode::device_failure` if a rank is lost.
void follow(const Model& model);

/// Lends every rank's device to rank 0, for a model that is split by rows. All ranks must call it.
///
/// On rank 0 it returns the others' devices, for `Placement::more_devices`. On those it serves rank 0 until that has
/// dropped them or finalises MPI, and then returns none. They need no copy of the model's file.
std::vector<Device> share_devices(MPI_Comm communicator, const Device& own);

}  // namespace tfx::mpi
