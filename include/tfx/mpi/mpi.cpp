// The one translation unit of `tfx::mpi`.

#include "tfx/mpi/mpi.hpp"

#include "tfx/mpi/device_server.hpp"
#include "tfx/mpi/follower.hpp"
#include "tfx/mpi/joint_load.hpp"
#include "tfx/mpi/remote_device.hpp"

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

std::vector<Device> mpi::share_devices(MPI_Comm communicator, const Device& own) {
  const std::shared_ptr<MPI_Comm> shared(new MPI_Comm(detail::duplicate(communicator)), [](MPI_Comm* duplicate) {
    if (detail::mpi_is_running()) MPI_Comm_free(duplicate);
    delete duplicate;
  });
  int rank = 0, size = 0;
  MPI_Comm_rank(*shared, &rank);
  MPI_Comm_size(*shared, &size);
  int first_without = own.is_cpu() ? rank : size;
  detail::check_mpi(MPI_Allreduce(MPI_IN_PLACE, &first_without, 1, MPI_INT, MPI_MIN, *shared));
  if (first_without < size) throw Error(ErrorCode::no_device, "rank {} has no device to share", first_without);

  std::vector<Device> others;
  if (rank > 0) detail::DeviceServer(*shared, own).run();
  for (int other = 1; rank == 0 && other < size; ++other) {
    others.emplace_back(std::make_shared<detail::RemoteAccelerator>(shared, other));
  }
  return others;
}

}  // namespace tfx
