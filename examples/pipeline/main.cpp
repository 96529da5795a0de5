// mpirun -n 2 tfx-pipeline MODEL QUESTION

#include <tfx/mpi/mpi.hpp>
#include <tfx/tfx.hpp>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  int level = 0, rank = 0, status = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  try {
    const tfx::Model model = tfx::load(argv[1], {.pipeline = tfx::mpi::pipeline(MPI_COMM_WORLD)});
    if (rank == 0) {
      tfx::Chat chat{model};
      for (std::string_view piece : chat.reply(argv[2], {.max_tokens = 200})) fmt::print("{}", piece);
    } else {
      tfx::mpi::follow(model);  // Returns when rank 0 drops its model.
    }
  } catch (const tfx::Error& error) {
    const bool lost = error.code() == tfx::ErrorCode::device_failure;
    if (rank == 0 || lost) fmt::print(stderr, "error: {}\n", error.what());
    if (lost) MPI_Abort(MPI_COMM_WORLD, 1);  // MPI_Finalize would wait for the rank that is gone.
    status = 1;
  }
  MPI_Finalize();
  return status;
}
