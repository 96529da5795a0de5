// Sparse and compressed attention, beyond the logits of data/current: long selections, invariance and bad files.

#include <nlohmann/json.hpp>
#include <tfx/backend/operations/sparse_attention.hpp>
#include <tfx/runtime/convert.hpp>

#include "support/allocations.hpp"
#include "support/edited_model.hpp"
#include "support/kernel_rig.hpp"

using namespace test;

namespace {

constexpr std::array sparse_families{"deepseek32", "glm-dsa", "deepseek4", "glm5-next", "qwen4exp"};

/// Rows of multiples of 1/64, which both formats of the cache hold exactly, as each run of 32 peaks at 127/64.
tfx::Rows exactly_cached(Rig& rig, size_t count, size_t heads, size_t size) {
  const tfx::Rows rows = rig.rows(count, heads * size);
  for (size_t row = 0; row < count; ++row) {
    for (size_t i = 0; i < rows.width; ++i) {
      rows[row][i] = (i % size % 32 == 0 ? 127 : static_cast<float>(rig.random()() % 201) - 100) / 64;
    }
  }
  return rows;
}

tfx::KvCache cache_of(Rig& rig, const tfx::AttentionShape& shape, tfx::Rows k, tfx::Rows v) {
  tfx::KvCache cache(shape);
  rig.ops().attend({shape, std::array{tfx::Segment{0, k.count}}, std::array{&cache}, {}, k, v, {}});
  return cache;
}

/// One head's attention to the listed keys, in doubles.
std::vector<double> attend_in_doubles(const tfx::AttentionShape& shape, size_t head, std::span<const float> q,
                                      tfx::Rows k, tfx::Rows v, std::span<const float> listed, double sink) {
  const size_t kv_head = head / (shape.heads / shape.kv_heads);
  std::vector<double> sums(shape.value_size);
  double total = std::exp(sink);
  for (const float entry : listed) {
    if (entry < 0) break;
    const auto row = static_cast<size_t>(entry);
    const auto key = k[row].subspan(kv_head * shape.key_size, shape.key_size);
    const double weight =
        std::exp(shape.scale * std::inner_product(key.begin(), key.end(), &q[head * key.size()], 0.0));
    total += weight;
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] += weight * (shape.latent ? key[i] : v[row][kv_head * sums.size() + i]);
  }
  for (double& sum : sums) sum /= total;
  return sums;
}

/// A copy of a folder of data/current, with a JSON merge patch on its config.
tfx::Model load_with_config(const std::string& name, const std::string& patch, const tfx::LoadOptions& options = {}) {
  const TemporaryFolder folder;
  fs::copy(data_path("current/" + name), folder / "model");
  auto config = nlohmann::json::parse(read_file(folder / "model/config.json"));
  config.merge_patch(nlohmann::json::parse(patch));
  write_file(folder / "model/config.json", config.dump());
  return tfx::load(folder / "model", options);
}

}  // namespace

TEST_CASE("Sparse attention matches scalar code, and reads only the keys that are selected") {
  constexpr size_t length = 700, rows = 3;
  tfx::AttentionShape shape = GENERATE(tfx::AttentionShape{.heads = 6, .kv_heads = 2, .key_size = 37, .value_size = 19},
                                       tfx::AttentionShape{5, 1, 70, 41, 1, 0, 0, true});
  shape.scale = 0.1F;
  shape.quantized = GENERATE(false, true);
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    CAPTURE(kernels->target, shape.latent, shape.quantized);
    Rig rig(*kernels);
    const tfx::Rows k = exactly_cached(rig, length, shape.kv_heads, shape.key_size);
    const tfx::Rows v = exactly_cached(rig, length, shape.kv_heads, shape.value_size);
    const tfx::Rows q = rig.rows(rows, shape.heads * shape.key_size),
                    out = rig.rows(rows, shape.heads * shape.value_size);
    const tfx::Vector sinks = rig.vector(shape.heads);

    // The rows list several spans of scattered keys, a run that is read in place, and nothing.
    const tfx::Rows selection = rig.rows(rows, 310);
    for (size_t i = 0; i < selection.width; ++i) {
      selection[0][i] = i < 300 ? static_cast<float>(2 * i) : -1;
      selection[1][i] = i < 150 ? static_cast<float>(64 + i) : -1;
      selection[2][i] = -1;
    }
    for (size_t unlisted = 215; !shape.quantized && unlisted < length; unlisted += 2) {
      std::ranges::fill(k[unlisted], NAN);
      std::ranges::fill(v[unlisted], NAN);
    }

    const tfx::KvCache cache = cache_of(rig, shape, k, v);
    rig.ops().run(tfx::op::AttendSelected{{{{tfx::CacheView(cache), selection}}}, length - rows, sinks, q, out});
    size_t wrong = 0;
    for (size_t i = 0; i < rows * shape.heads; ++i) {
      const size_t row = i / shape.heads, head = i % shape.heads;
      const std::vector<double> expected = attend_in_doubles(shape, head, q[row], k, v, selection[row], sinks[head]);
      for (size_t j = 0; j < expected.size(); ++j) {
        wrong += std::abs(out[row][head * expected.size() + j] - expected[j]) < 1e-4 ? 0 : 1;
      }
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("An indexer lists the blocks with the best scores, and the earlier of equal ones") {
  constexpr size_t blocks = 300, block = 3, budget = 140, rows = 20, position = blocks * block - rows;
  constexpr auto listing = tfx::op::SelectKeys::Listing::positions_and_tail;
  const tfx::AttentionShape shape{.heads = 3, .kv_heads = 1, .key_size = 5};
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    Rig rig(*kernels);
    // Small integers make all scores exact, and many equal.
    const auto integers = [&](size_t count, size_t width) {
      const tfx::Rows values = rig.rows(count, width, 1.5F);
      for (size_t i = 0; i < count * width; ++i)
        values[i / width][i % width] = std::round(values[i / width][i % width]);
      return values;
    };
    const tfx::Rows k = integers(blocks, 5), q = integers(rows, 15), weights = integers(rows, 3);
    const tfx::Rows out = rig.rows(rows, tfx::op::SelectKeys::width(budget, block, listing));
    const tfx::KvCache cache = cache_of(rig, shape, k, k.columns(0, 0));
    rig.ops().run(tfx::op::SelectKeys{tfx::CacheView(cache, block), position, budget, listing, q, weights, out});

    for (size_t row = 0; row < rows; ++row) {
      const size_t end = position + row + 1;
      std::vector<std::pair<float, size_t>> ranking(end / block);
      for (size_t b = 0; b < ranking.size(); ++b) {
        ranking[b].second = b;
        for (size_t h = 0; h < 3; ++h) {
          const float product = std::inner_product(k[b].begin(), k[b].end(), &q[row][5 * h], 0.0F);
          ranking[b].first -= weights[row][h] * std::max(product, 0.0F);
        }
      }
      std::ranges::sort(ranking);
      std::vector<float> expected;
      for (size_t p = 0; p < end; ++p) {
        const auto is_its_block = [&](const auto& entry) { return entry.second == p / block; };
        if (p / block == ranking.size() || std::ranges::any_of(std::span(ranking).first(budget), is_its_block)) {
          expected.push_back(static_cast<float>(p));
        }
      }
      expected.resize(out.width, -1);
      CAPTURE(kernels->target, row);
      CHECK(std::ranges::equal(out[row], expected));
    }
  }
}

TEST_CASE("Long selections give logits that ignore threads and batches, and decoding them allocates nothing") {
  std::vector<tfx::Token> tokens(400);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<tfx::Token>(i * i % 293);
  for (const std::string name : sparse_families) {
    CAPTURE(name);
    tfx::LoadOptions options{.context = 512};
    options.overrides.set(name + ".attention.indexer.top_k", name == "deepseek4" ? 70 : 200);
    const tfx::Model model = tfx::load(data_path("current/" + name + ".gguf"), options);
    const std::vector<float> whole = all_logits(model, tokens, 512, 1);
    CHECK((all_logits(model, tokens, 37, 3) == whole));
    CHECK((all_logits(model, tokens, 1, 2) == whole));

    tfx::Session session(model, {.threads = 2});
    for (const tfx::Token token : std::span(tokens).first(300)) session.feed(token);
    const size_t before = allocations();
    for (const tfx::Token token : std::span(tokens).last(100)) session.feed(token);
    CHECK(allocations() == before);
  }
}

// As they are, these models choose 9 keys and 2 experts, and rounding tips a few of those choices.
TEST_CASE("A Q8_0 cache stays close in sparse families that take all their keys and experts") {
  const std::string all = R"({"index_topk": 4096, "num_experts_per_tok": 6, "topk_group": 2})";
  for (const std::string name : {"deepseek32-odd", "glm-dsa-odd"}) {
    CAPTURE(name);
    const std::vector<tfx::Token> tokens = Reference("current/" + name).tokens;
    CHECK(worst_error(all_logits(load_with_config(name, all, {.quantized_cache = true}), tokens),
                      all_logits(load_with_config(name, all), tokens), tokens.size()) < 5e-2);
  }
}

TEST_CASE("Sparse families give the same logits after conversion") {
  for (const std::string name : sparse_families) {
    for (const std::string& stem : {"current/" + name, "current/" + name + "-odd"}) {
      CAPTURE(stem);
      const fs::path source = data_path(stem.ends_with("-odd") ? stem : stem + ".gguf");
      const TemporaryFolder folder;
      tfx::convert(source, folder / "model.gguf", {.threads = 2});
      const std::vector<tfx::Token> tokens = Reference(stem).tokens;
      CHECK(worst_error(all_logits(tfx::load(folder / "model.gguf"), tokens), all_logits(tfx::load(source), tokens),
                        tokens.size()) < 2e-3);
    }
  }
}

TEST_CASE("The configs of sparse families may be spelt as their publishers do") {
  const auto error = [](const std::string& name, const std::string& patch) {
    return Reference("current/" + name).error(load_with_config(name, patch));
  };
  CHECK(error("glm-dsa-odd", R"({"indexer_types": null})") < 1e-2);
  CHECK(error("glm-dsa-odd", R"({"indexer_types": null, "index_topk_pattern": null, "index_topk_freq": 4})") < 1e-2);
  CHECK(
      error("deepseek4-odd", R"({"layer_types": null, "compress_ratios": [128, 4, 0, 0], "partial_rotary_factor": null,
    "mlp_layer_types": null, "num_hash_layers": 1, "rope_parameters": null,
    "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 32}})") < 1e-2);
}

TEST_CASE("Sparse families refuse by name what they would run wrongly") {
  const auto refuses = [](const std::string& name, const std::string& patch, std::string_view word) {
    check_fails(tfx::ErrorCode::unsupported, {word}, [&] { load_with_config(name, patch); });
  };
  refuses("glm-dsa-odd", R"({"indexer_rope_interleave": false})", "indexer_rope_interleave");
  refuses("deepseek4-odd", R"({"scoring_func": "sigmoid"})", "scoring_func");
  refuses("deepseek4-odd", R"({"mlp_layer_types": ["moe", "hash_moe", "moe"]})", "mlp_layer_types");
  refuses("glm5-next-odd", R"({"text_config": {"qk_rope_head_dim": 2}})", "qk_rope_head_dim");
  refuses("qwen4exp-odd", R"({"text_config": {"output_gate_type": "silu"}})", "output_gate_type");
  refuses("qwen4exp-odd", R"({"text_config": {"ple_layer_ids": [1, 2]}})", "ple_layer_ids");

  const auto rejects = [](const std::string& name, const std::string& key, std::vector<int64_t> value,
                          const char* word) {
    tfx::LoadOptions options;
    options.overrides.set(name + "." + key, std::move(value));
    check_fails(tfx::ErrorCode::bad_model, {word}, [&] { tfx::load(data_path("current/" + name + ".gguf"), options); });
  };
  rejects("glm-dsa", "attention.indexer.types", {0, 1, 1}, "selected_keys");
  rejects("glm5-next", "attention.indexer.kpool", {5, 5, 5, 5}, "top_k");
  rejects("qwen4exp", "ple.head_offsets", {0, 101, 204, 500}, "ple.head_offsets");
  check_fails(tfx::ErrorCode::bad_model, {"ffn_gate_tid2eid", "expert 5"}, [] {
    load_edited("current/deepseek4", [](tfx::Checkpoint& checkpoint) {
      checkpoint.edit("blk.0.ffn_gate_tid2eid", [](const tfx::Tensor& table) {
        return tfx::Tensor::from(std::vector<float>(table.size(), 5), table.shape());
      });
    });
  });
}
