#pragma once

// Each command's arguments, and the function that carries it out. Results go to stdout and all else to stderr.

#include "cli/cli.hpp"
#include "cli/devices.hpp"
#include "cli/hub.hpp"

namespace cli {

struct ModelArguments {
  Families families;
  std::string name{};
  tfx::LoadOptions options{};
  std::string device{};

  tfx::Model load() const {
    const tfx::LoadOptions placed = with_device();
    tfx::Model model = families.load(locate(name), placed);
    report_placement(placed.placement, model.info().plan);
    return model;
  }
  tfx::ModelInfo inspect() const {
    const tfx::LoadOptions placed = with_device();
    tfx::ModelInfo info = families.inspect(locate(name), placed);
    report_placement(placed.placement, info.plan);
    return info;
  }
  tfx::SessionOptions session() const { return {.threads = options.threads}; }

 private:
  tfx::LoadOptions with_device() const {
    tfx::LoadOptions placed = options;
    placed.placement = cli::with_device(options.placement, device);
    return placed;
  }
};

struct GenerateArguments {
  std::string prompt, prompt_file, template_file, draft_model;
  tfx::ChatOptions chat;
  tfx::GenerateOptions options;
  bool raw = false, lookup = false;
};

struct BenchArguments {
  std::vector<size_t> prompts{512}, generations{128}, depths{0}, sequences{1};
  size_t repetitions = 5;
  std::string output = "md";
  bool profile = false, ceilings = false;
};

struct PerplexityArguments {
  std::string text_file, base_file;
  bool compare = false;
  size_t chunks = SIZE_MAX;
};

void run(const ModelArguments& model, const GenerateArguments& arguments);
void chat(const ModelArguments& model, const GenerateArguments& arguments);
void info(const ModelArguments& model);
void tokenize(const ModelArguments& model, const std::string& text);
void logits(const ModelArguments& model, const std::string& tokens_file, const std::string& output_file);
void convert(const ModelArguments& model, const std::string& output, const std::string& quant);
void bench(const ModelArguments& model, const BenchArguments& arguments);
void perplexity(const ModelArguments& model, const PerplexityArguments& arguments);

}  // namespace cli
