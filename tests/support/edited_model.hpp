#pragma once

#include "support/common.hpp"
#include "support/gguf_bytes.hpp"

namespace test {

/// A reference model after `edit`, through a file.
template <class F = tfx::Builtin>
tfx::Model load_edited(const std::string& stem, const std::function<void(tfx::Checkpoint&)>& edit,
                       const tfx::LoadOptions& options = {}) {
  tfx::Checkpoint checkpoint = tfx::open_checkpoint(data_path(stem + ".gguf"));
  edit(checkpoint);
  const TemporaryFolder folder;
  write_file(folder / "edited.gguf", gguf_bytes(checkpoint));
  return tfx::load<F>(folder / "edited.gguf", options);
}

}  // namespace test
