#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "cli/files.hpp"

namespace cli {

inline void add_rules(tfx::Placement& placement, std::string_view text) {
  std::ranges::copy(tfx::parse_placement_rules(text), std::back_inserter(placement.rules));
}

inline CLI::Option* add_size(CLI::App& command, const char* name, size_t& target, const char* description,
                             double least = 1) {
  const std::map<std::string, double> units{{"b", 1},        {"kb", 1e3},    {"mb", 1e6},   {"gb", 1e9},
                                            {"k", 0x1p10},   {"m", 0x1p20},  {"g", 0x1p30}, {"kib", 0x1p10},
                                            {"mib", 0x1p20}, {"gib", 0x1p30}};
  return command
      .add_option_function<double>(
          name, [&target](double bytes) { target = static_cast<size_t>(bytes); }, description)
      ->transform(CLI::AsNumberWithUnit(units).description("SIZE"))
      ->check(CLI::Range(least, 1e18, ""));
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

  const auto check_names = [](std::string& names) -> std::string {
    names = CLI::detail::to_lower(names);
    const bool known = names == "cpu" || names == "cuda" || names == "auto" || gpu_indices(names);
    return known ? "" : names + " is not cpu, cuda, auto, or a list of different GPUs such as cuda0,cuda1";
  };
  add("--device", model.devices.names,
      "cpu, cuda, a list such as cuda0,cuda1, or auto, which fits the model to the GPU's memory")
      ->transform(CLI::Validator(check_names, "{cpu,cuda,auto}"));
  add_each(
      "--split-mode",
      [&](const std::string& mode) {
        model.devices.takes_all = mode != "none";
        placement.split = mode == "row" ? tfx::Split::rows : tfx::Split::layers;
      },
      "(-sm) Use every GPU, and give each whole layers, or rows of every matrix")
      ->check(CLI::IsMember({"none", "layer", "row"}));
  add("--tensor-split", placement.shares, "(-ts) Each GPU's share, such as 3,1; the default follows free memory")
      ->delimiter(',')
      ->check(CLI::NonNegativeNumber);
  add_each(
      "--gpu-kernels", [&](const std::string& kernels) { model.devices.experimental = kernels == "experimental"; },
      "The kernels for short steps; the experimental ones have not been timed on a GPU")
      ->check(CLI::IsMember({"measured", "experimental"}));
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
      "(-ot) PATTERN=CPU, PATTERN=CUDA or PATTERN=CUDA1; a tensor follows the first rule that matches its name");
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

  placement.hot_experts = tfx::Placement::spare_memory;
  add_size(command, "--hot-experts", placement.hot_experts,
           "The GPU memory for copies of the CPU's most used experts; the default is half of what is spare", 0)
      ->group("Placement");
  add_size(command, "--vram", placement.memory, "Each GPU's memory to stay within: bytes, or with a unit such as 7.5G")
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
  CLI::Option* mpi =
      command.add_flag("--mpi", ranks.enabled, "Run as one rank of a pipeline or, with -sm row, of a split among GPUs")
          ->group("MPI");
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
