// tfx-fuzz --target=NAME [--cpu-seconds=N] [--seeds=FOLDER] [libFuzzer's flags] CORPUS_OR_INPUT...
//
// `--seeds` writes the target's seeds into a folder before the run. Limits are in CPU time, which libFuzzer's own are
// not, so that a run means the same on a busy machine.

#include <sys/time.h>

#include <csignal>
#include <ctime>

#include "fuzz/all.hpp"

namespace {

using namespace test::fuzz;

constexpr time_t cpu_seconds_per_input = 30;

const Target* target = nullptr;
std::clock_t last_tick = std::numeric_limits<std::clock_t>::max();

std::string option(std::span<char* const> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
  }
  return {};
}

void abort_after(time_t cpu_seconds) {
  const itimerval timer{{}, {cpu_seconds, 0}};
  ::setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature
extern "C" int LLVMFuzzerInitialize(int* count, char*** values) {
  const std::span arguments(*values, static_cast<size_t>(*count));
  target = std::ranges::find(targets, option(arguments, "--target="), &Target::name);
  if (target == targets.end()) {
    for (const Target& known : targets) fmt::print(stderr, "--target={}\n", known.name);
    std::exit(2);
  }
  if (const std::string seconds = option(arguments, "--cpu-seconds="); !seconds.empty()) {
    last_tick = std::stol(seconds) * CLOCKS_PER_SEC;
  }
  if (const test::fs::path folder = option(arguments, "--seeds="); !folder.empty()) {
    test::fs::create_directories(folder);
    for (size_t i = 0; const std::string& seed : target->seeds()) test::write_file(folder / std::to_string(i++), seed);
  }
  std::signal(SIGPROF, [](int /*signal*/) { std::abort(); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (std::clock() > last_tick) std::raise(SIGUSR1);  // libFuzzer prints its totals and exits.
  abort_after(cpu_seconds_per_input);
  try {
    target->run({reinterpret_cast<const char*>(data), size});
  } catch (const tfx::Error& error) {
    if (std::getenv("TFX_FUZZ_VERBOSE") != nullptr) fmt::print(stderr, "{}\n", error.what());
  }
  abort_after(0);
  return 0;
}

/// One mutation in four is the target's own.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  if (seed % 4 != 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string input(reinterpret_cast<const char*>(data), size);
  Random random(seed);
  target->mutate(input, random);
  return input.copy(reinterpret_cast<char*>(data), max_size);
}
