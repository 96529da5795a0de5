// A loaded model does not depend on its files.

#include <tfx/backend/cpu/kernels.hpp>
#include <tfx/backend/weight_store.hpp>
#include <tfx/runtime/lora.hpp>

#include "gpt2/gpt2.hpp"
#include "support/edited_model.hpp"
#include "support/own_layouts.hpp"

using namespace test;

namespace {

/// Overwrites each file in place, and then cuts it. `check` runs after both.
void spoil_files(const fs::path& folder, const std::function<void()>& check) {
  for (const fs::path& file : fs::directory_iterator(folder)) {
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary) << std::string(fs::file_size(file), '\x3C');
  }
  check();
  for (const fs::path& file : fs::directory_iterator(folder)) fs::resize_file(file, 0);
  check();
}

}  // namespace

TEST_CASE("Overwriting or cutting a loaded model's files changes no logit") {
  // Heads of their own and tied ones, one that is quantised apart from its table, and a table that a user's policy
  // keeps.
  const auto [name, quant] = GENERATE(table<std::string, std::string>({{"models/llama.gguf", ""},
                                                                       {"models/llama3.gguf", ""},
                                                                       {"hf/gemma2", ""},
                                                                       {"hf/gemma2", "Q8_0"},
                                                                       {"odd/gpt2", ""},
                                                                       {"odd/qwen3", ""}}));
  CAPTURE(name, quant);
  const TemporaryFolder folder, out;
  fs::copy(data_path(name), folder.path());
  const fs::path path = name.ends_with(".gguf") ? folder.path() / fs::path(name).filename() : folder.path();
  const tfx::LoadOptions options{.quantize = quant.empty() ? std::nullopt : std::optional(tfx::Format::named(quant))};
  const tfx::Model model = name.ends_with("gpt2") ? tfx::load<Gpt2>(path, options) : tfx::load(path, options);
  std::vector<tfx::Token> tokens(53);
  std::iota(tokens.begin(), tokens.end(), 0);
  const std::vector<float> before = all_logits(model, tokens);
  spoil_files(folder.path(), [&] {
    CHECK((all_logits(model, tokens) == before));
    tfx::Session(model).save(out / "saved");
  });
}

TEST_CASE("A table of several huge pages outlives its file, and so does an adapter") {
  const TemporaryFolder folder;
  tfx::Checkpoint file = tfx::open_checkpoint(data_path("models/llama.gguf"));
  constexpr size_t rows = 40'001;
  std::vector<float> values(rows * 64);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 1009) / 1009;
  file.tensors["token_embd.weight"] = file.tensors["output.weight"] = tfx::Tensor::from(values, {64, rows});
  tfx::hf::set(file, "vocab_size", rows);
  write_file(folder / "model.gguf", gguf_bytes(file));
  fs::copy(data_path("adapted/llama-lora.gguf"), folder / "lora.gguf");

  const tfx::Model large = tfx::load(folder / "model.gguf", {.threads = 3}),
                   small = tfx::load(data_path("models/llama.gguf"));
  const tfx::Adapter adapter = tfx::load_adapter(small, folder / "lora.gguf");
  CHECK(large.info().table_bytes == values.size() * sizeof(float));
  std::vector<tfx::Token> tokens;
  for (tfx::Token token = 0; token < tfx::Token{rows}; token += 1000) tokens.push_back(token);
  const std::vector<float> mapped = all_logits(tfx::load(folder / "model.gguf", {.repack = false}), tokens);
  const Reference adapted("adapted/llama");
  spoil_files(folder.path(), [&] {
    CHECK((all_logits(large, tokens) == mapped));
    CHECK(worst_error(all_logits(tfx::Session(small, {.adapters = {adapter}}), adapted.tokens, 512), adapted.logits,
                      adapted.tokens.size()) < 1e-2);
  });
}

TEST_CASE("A tied table takes no memory, and its rows are those of the file in every format") {
  const tfx::Checkpoint blocks = reference_blocks();
  for (const tfx::Format format : tfx::Format::all()) {
    const tfx::Tensor rows = blocks.tensors.at(std::string(format.name()));
    const tfx::Tensor table = rows.select_rows(37, [](size_t row) { return row * 3 % 4; });
    for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
      tfx::detail::WeightStore store(*kernels, true);
      const tfx::Tensor view = store.add_table(table);
      store.add({table}, format);
      tfx::ThreadPool pool(1);
      store.pack(pool, blocks);
      CAPTURE(format.name(), kernels->target);
      CHECK(store.table_bytes() == 0);
      CHECK((view.values() == table.values()));
    }
  }
  CHECK(tfx::inspect(data_path("models/llama3.gguf")).table_bytes == 0);
}
