// The one translation unit of `tfx::mpi`.

#include "tfx/mpi/mpi.hpp"

#include "tfx/mpi/follower.hpp"
#include "tfx/mpi/joint_load.hpp"

namespace tfx {
namespace detail {
namespace {

class MpiLoader final : public PipelineLoader {
 public:
  MpiLoader(MPI_Comm communicator, mpi::Options options) : communicator_(communicator), options_(std::move(options)) {}

  std::shared_ptr<ModelData> load(const std::filesystem::path& path, const LoadOptions& options,
                                  std::span<const Variant> variants, bool fill) const override {
    const auto ring = std::make_shared<Ring>(communicator_, options_.timeout, options_.on_lost);
    if (ring->size() == 1 && options_.layers.empty()) {
      LoadOptions alone = options;
      alone.pipeline.reset();
      return load_model(path, alone, variants, fill);
    }
    return JointLoad(ring, path, options, options_).run(variants, fill);
  }

 private:
  MPI_Comm communicator_;
  mpi::Options options_;
};

}  // namespace
}  // namespace detail

Pipeline mpi::pipeline(MPI_Comm communicator, Options options) {
  if (options.timeout < detail::Ring::least_timeout) {
    throw Error(ErrorCode::invalid_argument, "a pipeline's timeout must be at least a second");
  }
  return std::make_shared<detail::MpiLoader>(communicator, std::move(options));
}

void mpi::follow(const Model& model) { detail::Follower(model).run(); }

}  // namespace tfx
