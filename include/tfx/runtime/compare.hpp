#pragma once

// Finds where a model first departs from the PyTorch module that it was written after.

#include <filesystem>

#include "tfx/runtime/model.hpp"
#include "tfx/runtime/session/session_options.hpp"

namespace tfx {

/// The settings of `compare`.
struct CompareOptions {
  /// Puts the reference's value in place of each one that has been compared, so that errors do not pile up.
  bool feed = true;
  /// The largest error that is no divergence. By default it suits each kind of value, and the model's formats.
  std::optional<double> tolerance{};
  /// Its threads and adapters are used.
  SessionOptions session{};
};

/// How far each value inside a model is from the reference's.
struct Comparison {
  /// The output of a policy or, without an `ordinal`, that of the embedding, of a whole layer or of the model.
  struct Entry {
    std::optional<size_t> layer;
    std::optional<size_t> ordinal;  ///< among the policies that its layer ran, from 1
    std::string policy;
    std::string counterpart{};  ///< the recorded value that it resembles, or empty if there is none
    double error = 0;           ///< the relative L2 distance from that, at the worst position
    double tolerance = 0;
    bool diverges = false;
    std::vector<size_t> positions{};  ///< where the error is beyond the tolerance
  };

  std::vector<Entry> entries;  ///< in the order in which they were computed

  /// It is null if the model matches.
  const Entry* first_divergence() const {
    const auto found = std::ranges::find_if(entries, &Entry::diverges);
    return found == entries.end() ? nullptr : &*found;
  }
};

/// Runs the tokens of a recording from `tfx-record` through the model. Each policy's output is held against the
/// recorded value of its layer that it is nearest to, so no names need to correspond.
Comparison compare(const Model& model, const std::filesystem::path& recording, const CompareOptions& options = {});

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/runtime/workbench/compare-inl.hpp"
#endif
