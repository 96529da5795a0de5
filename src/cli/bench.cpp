// `bench` times what llama-bench does: random tokens, logits for the last of a prompt and for every decoded token, and
// no loading, tokenising or sampling.

#include <nlohmann/json.hpp>
#include <random>
#include <tfx/runtime/trace.hpp>

#include "cli/commands.hpp"
#include "cli/files.hpp"

namespace cli {
namespace {

struct Test {
  size_t prompt, generated, depth, sequences;
  bool verifies = false;  ///< The prompt is one token and its guesses.

  double tokens() const { return static_cast<double>(prompt + generated * sequences); }
  std::string name() const {
    return (prompt > 0 ? fmt::format("{}{}", verifies ? "verify" : "pp", prompt) : fmt::format("tg{}", generated)) +
           (depth > 0 ? fmt::format(" @ d{}", depth) : "") + (sequences > 1 ? fmt::format(" x {}", sequences) : "");
  }
};

struct Result {
  Test test;
  std::vector<double> rates{};  // tokens/s
  tfx::Profile profile{};
  double seconds = 0;

  double mean() const { return std::accumulate(rates.begin(), rates.end(), 0.0) / static_cast<double>(rates.size()); }
  double deviation() const {
    double squares = 0;
    for (const double rate : rates) squares += (rate - mean()) * (rate - mean());
    return std::sqrt(squares / std::max(1.0, static_cast<double>(rates.size()) - 1));
  }
};

class Bench {
 public:
  Bench(const tfx::Model& model, std::shared_ptr<tfx::ThreadPool> pool)
      : engine_(model, std::move(pool)), batch_(model.info().plan.batch) {}

  void set_depth(size_t depth) {
    if (!sequences_.empty() && sequences_[0].size() == depth) return;
    sequences_.assign(1, tfx::Sequence(engine_.model()));
    prefill(depth, {});
    sequences_[0].checkpoint();
  }

  Result measure(const Test& test, size_t repetitions, bool profile, bool traces) {
    set_depth(test.depth);
    sequences_.resize(test.sequences, tfx::Sequence(sequences_[0]));
    Result result{test};
    run({std::min(test.prompt, batch_), std::min<size_t>(test.generated, 1), test.depth, test.sequences, test.verifies},
        {});  // Warms up.
    for (size_t i = 0; i < repetitions; ++i) {
      result.profile.traces = traces && i == 0;
      const double seconds = run(test, {.profile = profile ? &result.profile : nullptr});
      result.rates.push_back(test.tokens() / seconds);
      result.seconds += seconds;
    }
    return result;
  }

 private:
  std::vector<tfx::Token> random_tokens(size_t count) {
    std::vector<tfx::Token> tokens(count);
    for (tfx::Token& token : tokens) token = static_cast<tfx::Token>(random_() % engine_.model().info().vocabulary);
    return tokens;
  }

  void prefill(size_t count, const tfx::StepOptions& options) {
    while (count > 0) {
      const std::vector<tfx::Token> tokens = random_tokens(std::min(count, batch_));
      count -= tokens.size();
      engine_.step({sequences_.data(), tokens, {}, count == 0 ? 1U : 0U}, options);
    }
  }

  void verify(size_t rows, const tfx::StepOptions& options) {
    tfx::Sequence& sequence = sequences_[0];
    const std::vector<tfx::Token> tokens = random_tokens(rows);
    engine_.step({.sequence = &sequence, .tokens = tokens, .outputs = rows, .guesses = rows - 1}, options);
    engine_.roll_back(sequence, sequence.size() - rows / 2);
  }

  /// Each sequence gets every nth token. In a pipeline they go as one group for each rank, and as in a scheduler a
  /// group's next step waits for the logits of its last.
  void decode(std::span<const tfx::Token> tokens, const tfx::StepOptions& options) {
    const size_t count = sequences_.size(), groups = std::min(count, engine_.model().info().ranks.size());
    std::vector<tfx::Work> work;
    for (size_t first = 0; first < tokens.size(); first += count) {
      for (size_t group = 0; group < groups; ++group) {
        if (first > 0) engine_.finish();
        work.clear();
        for (size_t s = group; s < count; s += groups) work.push_back({&sequences_[s], tokens.subspan(first + s, 1)});
        engine_.start(work, options);
      }
    }
    for (size_t group = 0; group < groups && !tokens.empty(); ++group) engine_.finish();
  }

  /// Returns the seconds taken, and leaves the sequences at the test's depth.
  double run(const Test& test, const tfx::StepOptions& options) {
    const std::vector<tfx::Token> tokens = random_tokens(test.generated * test.sequences);
    for (tfx::Sequence& sequence : sequences_) sequence.rewind(test.depth);  // Waits for a pipeline to make its copies.
    const Stopwatch clock;
    test.verifies ? verify(test.prompt, options) : prefill(test.prompt, options);
    decode(tokens, options);
    const double seconds = clock.seconds();
    for (tfx::Sequence& sequence : sequences_) sequence.rewind(test.depth);
    set_depth(test.depth);  // A window may have moved on too far to rewind.
    sequences_.resize(test.sequences, tfx::Sequence(sequences_[0]));
    return seconds;
  }

  tfx::Engine engine_;
  size_t batch_;
  std::vector<tfx::Sequence> sequences_;
  std::minstd_rand random_{1};  // NOLINT(bugprone-random-generator-seed): every run times the same tokens
};

std::vector<Test> list_tests(const BenchArguments& arguments) {
  std::vector<Test> tests;
  for (const size_t depth : arguments.depths) {
    for (const size_t prompt : arguments.prompts) tests.push_back({prompt, 0, depth, 1});
    for (const size_t rows : arguments.verified) tests.push_back({rows, 0, depth, 1, true});
    for (const size_t generated : arguments.generations) {
      for (const size_t sequences : arguments.sequences) tests.push_back({0, generated, depth, sequences});
    }
  }
  std::erase_if(tests, [](const Test& test) { return test.tokens() == 0; });
  return tests;
}

void print_profile(const Result& result) {
  const double tokens = result.test.tokens() * static_cast<double>(result.rates.size());
  const auto row = [&](std::string_view name, double seconds) {
    fmt::print("| {:>8.1f} | {:>4.1f}% | {} |\n", 1e6 * seconds / tokens, 100 * seconds / result.seconds, name);
  };
  fmt::print("\n{}\n| µs/token | share | policy |\n|---:|---:|---|\n", result.test.name());
  double rest = result.seconds;
  for (const auto& [policy, time] : result.profile.times) {
    row(policy, time.count());
    rest -= time.count();
  }
  row("other", rest);
  fmt::print("\n| µs/token | share | GB/s | GMAC/s | operation, within those |\n|---:|---:|---:|---:|---|\n");
  std::multimap<double, std::string, std::greater<>> by_time;
  for (const auto& [name, operation] : result.profile.operations) {
    const double seconds = operation.time.count();
    by_time.emplace(
        seconds, fmt::format("{:>5.1f} | {:>5.0f} | {}", static_cast<double>(operation.workload.bytes) / seconds / 1e9,
                             static_cast<double>(operation.workload.products) / seconds / 1e9, name));
  }
  for (const auto& [seconds, columns] : by_time) row(columns, seconds);
  fmt::print("\n{:.1f} GB/s read, {:.0f} GMAC/s\n",
             static_cast<double>(result.profile.workload.bytes) / result.seconds / 1e9,
             static_cast<double>(result.profile.workload.products) / result.seconds / 1e9);
}

nlohmann::ordered_json to_json(const Result& result, const ModelArguments& model, const tfx::ModelInfo& info,
                               size_t threads) {
  nlohmann::ordered_json row{{"model_filename", model.name.empty() ? info.architecture : model.name},
                             {"simd", info.simd},
                             {"n_threads", threads},
                             {"n_batch", info.plan.batch},
                             {"n_ranks", info.ranks.size()},
                             {"gpu_info", info.plan.device},
                             {"n_prompt", result.test.prompt},
                             {"n_gen", result.test.generated},
                             {"n_depth", result.test.depth},
                             {"n_parallel", result.test.sequences},
                             {"avg_ts", result.mean()},
                             {"stddev_ts", result.deviation()},
                             {"samples_ts", result.rates}};
  if (result.test.verifies) row["verifies"] = true;
  for (const auto& [policy, time] : result.profile.times) row["profile"][policy] = time.count() / result.seconds;
  for (const auto& [name, operation] : result.profile.operations) {
    row["operations"][name] = operation.time.count() / result.seconds;
  }
  return row;
}

/// Makes the model of `--family`, with room for every test.
tfx::Model generate_model(const ModelArguments& model, const BenchArguments& arguments) {
  if (model.families.generate == nullptr || model.ranks != nullptr) {
    throw std::invalid_argument("--family needs one process, and a program that starts with cli::main<F>");
  }
  tfx::RandomModel recipe = tfx::RandomModel::at_size(arguments.sizes);
  size_t context = std::max<size_t>(model.options.context, 1);
  for (const Test& test : list_tests(arguments)) context = std::max(context, test.depth + test.prompt + test.generated);
  recipe.keys["context_length"] = static_cast<double>(context);
  recipe.format = model.options.quantize.value_or(tfx::Format::named("Q4_K"));
  recipe.options = model.options;
  recipe.options.placement = with_devices(model.options.placement, model.devices);
  tfx::Model made = model.families.generate(arguments.family, recipe);
  const tfx::ModelInfo& info = made.info();
  fmt::print(stderr, "[{} layers, width {}, vocabulary {}, {} in {}]\n", info.layers.size(), info.width,
             info.vocabulary, format_bytes(info.weight_bytes), recipe.format.name());
  for (const std::string& layer : std::set(info.layers.begin(), info.layers.end())) fmt::print(stderr, "[{}]\n", layer);
  return made;
}

void write_trace(const std::string& path, const std::vector<Result>& results) {
  std::vector<tfx::Profile::Event> events;
  for (const Result& result : results)
    events.insert(events.end(), result.profile.events.begin(), result.profile.events.end());
  tfx::AtomicFile file(path);
  file.write(tfx::trace_json(events));
  file.commit();
}

}  // namespace

void bench(const ModelArguments& model_arguments, const BenchArguments& arguments) {
  const bool json = arguments.output == "json", traces = !arguments.trace.empty(),
             profiles = arguments.profile || traces;
  if (traces) model_arguments.check_output(arguments.trace, {});
  const auto pool = std::make_shared<tfx::ThreadPool>(model_arguments.options.threads, model_arguments.options.pinning);
  auto rows = nlohmann::ordered_json::array();
  if (arguments.ceilings) {
    const tfx::Ceilings ceilings = tfx::measure_ceilings(*pool, model_arguments.options.simd);
    const double bandwidth = ceilings.bytes_per_second / 1e9, products = ceilings.products_per_second / 1e9;
    rows.push_back({{"n_threads", pool->size()}, {"read_gb_s", bandwidth}, {"int8_gmac_s", products}});
    if (!json) {
      fmt::print("Ceilings on {} threads: {:.1f} GB/s read, {:.0f} int8 GMAC/s\n", pool->size(), bandwidth, products);
    }
    if (const tfx::Device gpu = with_devices(model_arguments.options.placement, model_arguments.devices).device;
        !gpu.is_cpu()) {
      const double gpu_bandwidth = tfx::measure_bandwidth(gpu) / 1e9;
      rows.back().update({{"gpu_info", gpu.name()}, {"gpu_read_gb_s", gpu_bandwidth}});
      if (!json) fmt::print("Ceiling on {}: {:.0f} GB/s read\n", gpu.name(), gpu_bandwidth);
    }
  }

  std::vector<Result> results;
  if (!model_arguments.name.empty() || !arguments.family.empty()) {
    const tfx::Model model =
        arguments.family.empty() ? model_arguments.load() : generate_model(model_arguments, arguments);
    tfx::require_kind(model.info(), tfx::ModelKind::language_model);
    Bench bench(model, pool);
    if (!json) fmt::print("| {:<20} | threads | {:>18} |\n|{:-<22}|--------:|{:->20}|\n", "test", "tokens/s", "", ":");
    for (const Test& test : list_tests(arguments)) {
      const Result& result = results.emplace_back(bench.measure(test, arguments.repetitions, profiles, traces));
      rows.push_back(to_json(result, model_arguments, model.info(), pool->size()));
      if (!json) {
        emit(fmt::format("| {:<20} | {:>7} | {:>9.2f} ± {:<6.2f} |\n", test.name(), pool->size(), result.mean(),
                         result.deviation()));
      }
    }
  }
  if (json) fmt::print("{}\n", rows.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
  if (!json && profiles) std::ranges::for_each(results, print_profile);
  if (traces) write_trace(arguments.trace, results);
}

}  // namespace cli
