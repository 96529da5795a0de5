// The only file of the command that sees MPI.

#include "cli/ranks.hpp"

#ifdef TFX_HAVE_MPI
#include <tfx/mpi/mpi.hpp>

namespace cli {
namespace {

/// The first rank's complaint, or nothing if none has one. All ranks must call it.
std::optional<std::string> first_complaint(int rank, const std::optional<std::string>& own) {
  int first = own ? rank : INT32_MAX;
  MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (first == INT32_MAX) return std::nullopt;
  std::string text = own.value_or("");
  int size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, first, MPI_COMM_WORLD);
  text.resize(static_cast<size_t>(size));
  MPI_Bcast(text.data(), size, MPI_CHAR, first, MPI_COMM_WORLD);
  return text;
}

/// Finalising would wait for the rank that is gone.
void end_job(const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

}  // namespace

Ranks::~Ranks() {
  if (!arguments_) return;
  if (!joined_) first_complaint(rank_, "");
  MPI_Finalize();
}

void Ranks::start(const RankArguments& arguments) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  arguments_ = arguments;
}

void Ranks::prepare_all(const std::function<void()>& prepare) {
  std::optional<std::string> complaint;
  try {
    prepare();
  } catch (const std::exception& error) {
    complaint = fmt::format("rank {}: {}", rank_, error.what());
  }
  joined_ = true;
  complaint = first_complaint(rank_, complaint);
  if (complaint == "") throw Dismissed{};
  if (complaint) throw std::runtime_error(*complaint);
}

std::vector<tfx::Device> Ranks::share_devices(const std::function<tfx::Device()>& prepare) {
  tfx::Device own;
  prepare_all([&] { own = prepare(); });
  return tfx::mpi::share_devices(MPI_COMM_WORLD, own);
}

tfx::Pipeline Ranks::join(const std::function<void()>& prepare) {
  prepare_all(prepare);
  const std::chrono::duration<double> timeout(arguments_->timeout);
  return tfx::mpi::pipeline(MPI_COMM_WORLD, {.layers = arguments_->layers,
                                             .chunk = arguments_->chunk,
                                             .memory = arguments_->memory,
                                             .timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout),
                                             .on_lost = end_job});
}

void Ranks::follow(const tfx::Model& model) const {
  try {
    tfx::mpi::follow(model);
  } catch (const std::exception& error) {
    end_job(error);
  }
}

}  // namespace cli

#else

namespace cli {

Ranks::~Ranks() = default;

void Ranks::start(const RankArguments& /*arguments*/) {
  throw tfx::Error(tfx::ErrorCode::unsupported, "this build has no MPI support; build the preset 'mpi'");
}

// Nothing gets this far.
tfx::Pipeline Ranks::join(const std::function<void()>& /*prepare*/) {
  joined_ = true;
  return {};
}
std::vector<tfx::Device> Ranks::share_devices(const std::function<tfx::Device()>& /*prepare*/) {
  joined_ = true;
  return {};
}
void Ranks::follow(const tfx::Model& /*model*/) const {}

}  // namespace cli

#endif
