#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "cli/files.hpp"

namespace cli {

inline void add_rules(tfx::Placement& placement, std::string_view text) {
  std::ranges::copy(tfx::parse_placement_rules(text), std::back_inserter(placement.rules));
}

inline CLI::Option* add_size(CLI::App& command, const char* name, size_t& target, const char* description) {
  const std::map<std::string, double> units{{"b", 1},        {"kb", 1e3},    {"mb", 1e6},   {"gb", 1e9},
                                            {"k", 0x1p10},   {"m", 0x1p20},  {"g", 0x1p30}, {"kib", 0x1p10},
                                            {"mib", 0x1p20}, {"gib", 0x1p30}};
  return command
      .add_option_function<double>(
          name, [&target](double bytes) { target = static_cast<size_t>(bytes); }, description)
      ->transform(CLI::AsNumberWithUnit(units).description("SIZE"))
      ->check(CLI::Range(1.0, 1e18, ""));
}

/// The flags that share a model between the CPU and a GPU. Rules count in the order in which they are given.
inline void add_placement(CLI::App& command, ModelArguments& model) {
  tfx::Placement& placement = model.options.placement;
  const auto add = [&](const char* names, auto&& target, const char* description) {
    return command.add_option(names, target, description)->group("Placement");
  };
  const auto add_each = [&](const char* names, const std::function<void(const std::string&)>& take,
                            const char* description) {
    return command.add_option_function(names, take, description)->group("Placement")->trigger_on_parse();
  };
  const CLI::Range count(int64_t{0}, int64_t{UINT32_MAX}, "COUNT");

  add("--device", model.device, "cpu, cuda, or auto, which fits the model to the GPU's memory if there is a GPU")
      ->transform(CLI::IsMember({"cpu", "cuda", "auto"}, CLI::ignore_case));
  add_each(
      "--n-gpu-layers,--gpu-layers",
      [&](const std::string& layers) {
        placement.layers = layers == "all" || layers == "-1" ? SIZE_MAX - 1 : std::stoull(layers, nullptr, 0);
      },
      "(-ngl) How many of the last layers go to the GPU; the head counts as one")
      ->check(CLI::IsMember({"all", "-1"}) | count);
  command.add_flag("--cpu-moe", placement.cpu_moe, "(-cmoe) Keep the routed experts on the CPU")->group("Placement");
  add("--gpu-experts", placement.device_experts, "Of each layer's experts on the CPU, move this many to the GPU")
      ->check(count);
  add_each(
      "--override-tensor",
      [&](const std::string& rules) {
        try {
          add_rules(placement, rules);
        } catch (const tfx::Error& error) {
          throw CLI::ValidationError("--override-tensor", error.what());
        }
      },
      "(-ot) PATTERN=CPU or PATTERN=CUDA; a tensor follows the first rule that matches its name");
  add_each(
      "--override-tensor-file",
      [&](const std::string& path) {
        const std::string rules = read_text(model.rule_files.emplace_back(path));
        try {
          add_rules(placement, rules);
        } catch (const tfx::Error& error) {
          throw tfx::Error(error.code(), "{}: {}", path, error.what());
        }
      },
      "A file of such rules, one on each line");

  add_size(command, "--vram", placement.memory, "The GPU memory to stay within: bytes, or with a unit such as 7.5G")
      ->group("Placement");
  command
      .add_option_function<size_t>(
          "--stream-threshold", [&](size_t tokens) { placement.stream_threshold = tokens == 0 ? SIZE_MAX : tokens; },
          "Steps of this many tokens stream the CPU's layers through the GPU; 0 is never")
      ->group("Placement")
      ->check(count)
      ->default_str(std::to_string(placement.stream_threshold));
}

/// The flags that share a model among the processes that `mpirun` starts.
inline void add_ranks(CLI::App& command, RankArguments& ranks) {
  CLI::Option* mpi = command.add_flag("--mpi", ranks.enabled, "Run as one rank of a pipeline")->group("MPI");
  const auto tunes_it = [&](CLI::Option* option) { return option->group("MPI")->needs(mpi); };
  const CLI::Range positive(int64_t{1}, int64_t{UINT32_MAX}, "POSITIVE");
  tunes_it(
      command.add_option("--mpi-layers", ranks.layers, "How many each rank takes; the default follows free memory"))
      ->delimiter(',')
      ->check(positive);
  tunes_it(add_size(command, "--mpi-memory", ranks.memory, "What counts as this rank's free memory, such as 200G"));
  tunes_it(
      command.add_option("--mpi-chunk", ranks.chunk, "Tokens that travel together; the default is a quarter of -b"))
      ->check(positive);
  tunes_it(command.add_option("--mpi-timeout", ranks.timeout, "Seconds without a sign of life until a rank is lost"))
      ->check(CLI::Range(1.0, 1e9, ""))
      ->capture_default_str();
}

}  // namespace cli
