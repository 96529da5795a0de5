// What users stored with 0.1, and the targets that a build may lack.

#include <tfx/runtime/benchmark.hpp>

#include "check.hpp"
#ifdef TFX_HAVE_CUDA
#include <tfx/backend/cuda/cuda.hpp>
#endif
#ifdef TFX_HAVE_MPI
#include <tfx/mpi/mpi.hpp>
#endif

namespace {

/// Each session holds the first 30 tokens of its reference, with a checkpoint after 20. In lfm2's, rows from the
/// embedding table stand for the tokens 4 and 5.
void check_stored_files() {
  for (const std::string name : {"gemma2", "deepseek2", "lfm2", "qwen3next"}) {
    const Reference reference("models/" + name);
    const std::span<const tfx::Token> tokens = reference.tokens;
    tfx::Session session(tfx::load(data / "models" / (name + ".gguf")));
    session.restore(stored / (name + ".session"));
    check(session.tokens().size() == 30 && std::ranges::equal(session.tokens().subspan(6), tokens.subspan(6, 24)));
    check(reference.ends_in(session.feed(tokens.subspan(30))));
    for (const size_t size : {20U, 10U}) {
      session.rewind(size);
      check(reference.ends_in(session.feed(tokens.subspan(size))));
    }
  }
  for (const std::string name : {"mistral", "deepseek2"}) {
    check(Reference("../compatibility/0.1/" + name).fits(tfx::load(stored / (name + ".gguf"))));
  }
}

void check_optional_targets() {
#ifdef TFX_HAVE_CUDA
  check(failure_of([] { tfx::cuda::open(999); }) == tfx::ErrorCode::no_device);
#endif
#ifdef TFX_HAVE_MPI
  const tfx::mpi::Options options{
      .layers = {1, 1}, .chunk = 8, .memory = 1, .timeout = std::chrono::seconds(5), .on_lost = [](const tfx::Error&) {
      }};
  const tfx::Pipeline pipeline = tfx::mpi::pipeline(MPI_COMM_WORLD, options);
  const fs::path path = data / "models/llama.gguf";
  check(failure_of([&] { tfx::load(path, {.pipeline = pipeline}); }) ==
        tfx::ErrorCode::invalid_argument);  // no MPI_Init
  check(failure_of([&] { tfx::mpi::follow(tfx::load(path)); }) == tfx::ErrorCode::invalid_argument);
#endif
}

/// It would take seconds, so it is only compiled.
[[maybe_unused]] void measure() {
  tfx::add_benchmarks<tfx::ShortConv>(tfx::BenchmarkShape{.keys = {{"block_count", 1}}});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  data = argv[1], stored = argv[2], audio = argv[3], scratch = argv[4];
  for (const auto part :
       {check_stored_files, check_running, check_text, check_extending, check_media, check_optional_targets}) {
    part();
  }
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
