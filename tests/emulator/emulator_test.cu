// The emulator must find the faults that it is there for. It also counts what the backend asks of a GPU.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <numeric>
#include <set>
#include <tfx/backend/cuda/cuda.hpp>

#include "support/wide_model.hpp"
#include "tfx/backend/cuda/primitives.cuh"

using namespace tfx::detail::gpu;

namespace {

struct Words {
  uint32_t* at;
};

/// Runs one block of 64 threads, on 64 words of device memory that count up from 0. It has 1024 shared bytes.
std::array<uint32_t, 64> run(void (*kernel)(Words)) {
  const tfx::Buffer memory(256, tfx::cuda::open());
  std::array<uint32_t, 64> words{};
  std::iota(words.begin(), words.end(), 0);
  cudaMemcpyAsync(memory.data(), words.data(), 256, cudaMemcpyDefault, cudaStreamPerThread);
  Words argument{reinterpret_cast<uint32_t*>(memory.data())};
  void* address = &argument;
  const cudaLaunchConfig_t config{1, 64, 1024, cudaStreamPerThread, nullptr, 0};
  cudaLaunchKernelExC(&config, entry_point(kernel), &address);
  cudaMemcpyAsync(words.data(), memory.data(), 256, cudaMemcpyDefault, cudaStreamPerThread);
  return words;
}

/// Returns what a process that runs the kernel says before it aborts.
std::string last_words(void (*kernel)(Words)) {
  const test::TemporaryFolder folder;
  const pid_t child = ::fork();
  if (child == 0) {
    std::signal(SIGABRT, SIG_DFL);
    if (std::freopen((folder / "log").c_str(), "w", stderr) != nullptr) std::setbuf(stderr, nullptr);
    run(kernel);
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? test::read_file(folder / "log") : "";
}

/// The launches of a decode step's third layer, in a step of this many sequences.
size_t launches_per_layer(tfx::cuda::Kernels kernels, size_t sequences) {
  const tfx::Model model = test::wide_model("Q4_K", false, {.placement = {tfx::cuda::open(0, kernels)}}, 3);
  const auto launches = [&](size_t layers) {
    std::vector<tfx::Sequence> all(sequences, tfx::Sequence(model));
    const std::array<tfx::Token, 1> token{};
    std::vector<tfx::Work> batch;
    for (tfx::Sequence& sequence : all) batch.push_back({&sequence, token});
    const size_t before = emulator::counts().launches;
    tfx::Engine(model).step(batch, {.end_layer = layers, .hidden_states = true});
    return emulator::counts().launches - before;
  };
  return launches(3) - launches(2) - 1;  // The last layer is followed by the final norm.
}

}  // namespace

TEST_CASE("Shared memory starts poisoned, and asynchronous copies land late - Cuda") {
  CHECK(run([](Words out) { out.at[threadIdx.x] = shared_memory<uint32_t>()[threadIdx.x]; })[5] == UINT32_MAX);
  const auto words = run([](Words out) {
    if (threadIdx.x > 0) return;
    copy_async(shared_memory<uint4>(), out.at + 4, true);
    close_copy_group();
    out.at[0] = shared_memory<uint4>()->y;
    await_copy_groups<0>();
    out.at[1] = shared_memory<uint4>()->y;
  });
  CHECK(words[0] == UINT32_MAX);
  CHECK(words[1] == 5);
}

TEST_CASE("Warps take their turns in changing orders - Cuda") {
  std::set<uint32_t> last_warps;
  for (int i = 0; i < 20; ++i) last_warps.insert(run([](Words out) { out.at[0] = warp(); })[0]);
  CHECK(last_warps.size() == 2);
}

TEST_CASE("A kernel's faults end the program, and are named - Cuda") {
  const auto says = [](std::string_view fault, void (*kernel)(Words)) {
    return last_words(kernel).find(fault) != std::string::npos;
  };
  CHECK(says("out of bounds", [](Words out) { out.at[threadIdx.x + 1] = 0; }));
  CHECK(says("out of bounds", [](Words out) { out.at[0] = shared_memory<uint32_t>()[256]; }));
  CHECK(says("misaligned", [](Words out) { out.at[0] = reinterpret_cast<uint4*>(out.at + 1)->x; }));
  CHECK(says("missed an operation", [](Words out) { out.at[0] = lane() < 16 ? warp_sum(lane()) : 0; }));
  CHECK(says("not its device's", [](Words out) { out.at[0] = __ldg(&threadIdx.x); }));
  CHECK(last_words([](Words out) { out.at[threadIdx.x] = warp_sum(lane()); }).empty());
}

TEST_CASE("A layer stays within its budget of launches - Cuda") {
  using enum tfx::cuda::Kernels;
  CHECK(launches_per_layer(measured, 1) == 7);
  CHECK(launches_per_layer(measured, 16) == 19);
  CHECK(launches_per_layer(experimental, 1) == 5);
  CHECK(launches_per_layer(experimental, 16) == 9);
}

TEST_CASE("Only rows that are split pass between devices directly, and steady decoding replays graphs - Cuda") {
  for (const tfx::Split split : {tfx::Split::layers, tfx::Split::rows}) {
    const tfx::Placement placement{.device = tfx::cuda::open(0), .more_devices = {tfx::cuda::open(1)}, .split = split};
    tfx::Session session(test::wide_model("Q8_0", false, {.placement = placement}));
    const emulator::Counts before = emulator::counts();
    for (tfx::Token token = 0; token < 4; ++token) session.feed(token);
    CHECK((emulator::counts().bytes_between_devices > before.bytes_between_devices) == (split == tfx::Split::rows));
    CHECK(emulator::counts().graphs > before.graphs);
  }
}
