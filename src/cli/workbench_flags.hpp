#pragma once

// The flags of the commands that check, measure and convert a model.

#include "cli/commands.hpp"
#include "cli/flags.hpp"

namespace cli {

inline void add_bench(CLI::App& command, BenchArguments& arguments) {
  const auto add_list = [&](const char* names, std::vector<size_t>& values, int64_t least, const char* description) {
    command.add_option(names, values, description)->delimiter(',')->check(at_least(least))->capture_default_str();
  };
  add_list("-p,--n-prompt", arguments.prompts, 0, "Tokens to prefill");
  add_list("-n,--n-gen", arguments.generations, 0, "Tokens to decode");
  add_list("--verify", arguments.verified, 1, "Rows in one step of speculation, whose later half is rejected");
  add_list("-d,--n-depth", arguments.depths, 0, "Tokens already in the cache");
  add_list("--parallel", arguments.sequences, 1, "Sequences that decode together");
  command.add_option("-r,--repetitions", arguments.repetitions)->check(at_least(1))->capture_default_str();
  command.add_option("-o,--output", arguments.output)->check(CLI::IsMember({"md", "json"}))->capture_default_str();
  command.add_flag("--profile", arguments.profile, "Show where the time goes, by policy and by operation");
  command.add_option("--trace", arguments.trace, "Profile, and write each test's first run to this file for Perfetto");
  command.add_flag("--ceilings", arguments.ceilings, "Measure this machine's bandwidth and int8 rate; needs no model");
  CLI::Option* family = command.add_option("--family", arguments.family, "Time this family on generated weights")
                            ->excludes(command.get_option("-m")->required(false));
  const auto read_size = [&](const std::string& given) {
    const size_t equals = given.find('=');
    return equals != std::string::npos &&
           read_number(given.substr(equals + 1), arguments.sizes[given.substr(0, equals)]);
  };
  add_repeated(command, "--size", "Its sizes as KEY=N,KEY=N, such as embedding_length=4096,block_count=32", read_size)
      ->delimiter(',')
      ->needs(family);
}

inline void add_perplexity(CLI::App& command, PerplexityArguments& arguments) {
  command.add_option("-f,--file", arguments.text_file, "The text");
  command.add_option("--chunks", arguments.chunks, "The most chunks to score")->check(at_least(1));
  CLI::Option* base = command.add_option("--kl-divergence-base,--save-all-logits", arguments.base_file,
                                         "Where to save the log-probabilities");
  command.add_flag("--kl-divergence", arguments.compare, "Compare with that file, on its text, and do not write it")
      ->needs(base);
  command.get_option("-c")->description("Tokens in a chunk; 0 is 512");
}

inline void add_comparison(CLI::App& command, CompareArguments& arguments) {
  command.add_option("recording,-f,--file", arguments.recording, "A file from tfx-record")->required();
  command.add_flag("!--no-feed", arguments.options.feed, "Let errors pile up: never go on from the reference's values");
  command
      .add_option("--tolerance", arguments.options.tolerance,
                  "The largest relative error; the default suits each policy")
      ->check(CLI::PositiveNumber);
  command.add_flag("-q,--quiet", arguments.quiet, "Print nothing but a divergence");
}

inline void add_conversion(CLI::App& command, ConvertArguments& arguments) {
  tfx::ConvertOptions& options = arguments.options;
  command.add_option("-o,--output", arguments.output)->required();
  CLI::Option* quant = command.add_option("--quant", options.quant, "By default, weights keep their formats")
                           ->check(CLI::IsMember(tfx::quant_names(), CLI::ignore_case));
  CLI::Option* text = command
                          .add_option("--calibrate", arguments.text_file,
                                      "A text file, on which the model runs to round better; - is stdin")
                          ->needs(quant);
  command.add_option("--calibrate-tokens", options.calibration_tokens, "The most tokens of it to use")
      ->check(at_least(1))
      ->capture_default_str()
      ->needs(text);
  command.add_option("--imatrix", options.imatrix, "A file from llama-imatrix, in place of a text")
      ->needs(quant)
      ->excludes(text);
  command.add_option("-t,--threads", options.threads, "0 is as many as this process may use")
      ->check(CLI::Range(size_t{0}, tfx::ThreadPool::max_threads));
  command.add_flag("--force", options.force, "Replace the output even if it is another model");
}

}  // namespace cli
