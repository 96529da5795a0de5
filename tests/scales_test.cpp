// Matrices whose scales are tensors of their own, and the errors for formats that tfx lacks.

#include <tfx/backend/cpu/pack.hpp>
#include <tfx/io/weight_scales.hpp>
#include <tfx/runtime/convert.hpp>

#include "support/edited_model.hpp"
#include "support/product_checks.hpp"

using namespace test;
using enum tfx::ErrorCode;

namespace {

tfx::Checkpoint with_scales_joined(const fs::path& path, const std::function<void(tfx::Checkpoint&)>& edit = {}) {
  tfx::Checkpoint checkpoint = tfx::open_checkpoint(path);
  if (edit) edit(checkpoint);
  tfx::detail::join_scales(checkpoint);
  return checkpoint;
}

}  // namespace

TEST_CASE("Scales follow their rows through views and stacks, on every SIMD target") {
  struct Case {
    const char* format;
    size_t columns, tile_columns, tile_rows;
  };
  const Case size = GENERATE(Case{"F8_E4M3", 301, 128, 50}, Case{"F8_E4M3", 500, 500, 1}, Case{"NVFP4", 832, 832, 130});
  constexpr size_t rows = 130, experts = 2;
  const size_t across = tfx::detail::ceil_div(size.columns, size.tile_columns);
  const size_t down = tfx::detail::ceil_div(rows, size.tile_rows);
  for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
    Rig rig(*kernels);
    const tfx::Tensor flat = random_weights(rig, tfx::Format::named(size.format), size.columns, rows * experts);
    const tfx::Vector scales = rig.vector(experts * down * across);
    const tfx::Tensor scaled =
        tfx::Tensor(flat.format(), {size.columns, rows, experts}, {std::shared_ptr<void>(), flat.row(0)})
            .scaled({scales.begin(), scales.end()}, size.tile_columns, size.tile_rows);
    const auto source = [](size_t row) { return row * 7 % rows; };
    const std::vector stack{scaled.slice(0, rows).select_rows(rows, source),
                            scaled.slice(rows, rows).select_rows(rows, source)};

    const std::vector<float> plain = flat.values();
    std::vector<float> expected;
    for (size_t i = 0; i < experts * rows; ++i) {
      const size_t e = i / rows, row = source(i % rows), first_scale = (e * down + row / size.tile_rows) * across;
      for (size_t c = 0; c < size.columns; ++c) {
        expected.push_back(plain[(e * rows + row) * size.columns + c] * scales[first_scale + c / size.tile_columns]);
      }
    }
    CHECK(std::ranges::equal(stack[1].values(), std::span(expected).subspan(rows * size.columns)));

    for (const auto& [tokens, repack] : {std::pair{size_t{1}, true}, {9, true}, {3, false}}) {
      const Rows x = exact_inputs(rig, tokens * experts, size.columns), out = rig.rows(tokens * experts, rows);
      rig.ops().project_heads(x, rig.matrix(stack, repack), out);
      for (size_t i = 0; i < out.count * rows; ++i) {
        const std::span<const float> row(&expected[i % (experts * rows) * size.columns], size.columns),
            in = x[i / rows];
        rig.expect(out[i / rows][i % rows], dot(row, in), 2e-6 * std::sqrt(dot(row, row) * dot(in, in)));
      }
    }
    CAPTURE(size.format, size.columns, kernels->target);
    CHECK(rig.worst() <= 1);
  }
}

TEST_CASE("A scaled matrix takes at most 1.1 times its stored size") {
  for (const auto& [name, scale_columns] : {std::pair{"F8_E4M3", size_t{128}}, {"NVFP4", 1024}}) {
    const tfx::Matrix matrix{
        .format = tfx::Format::named(name), .columns = 1024, .rows = 256, .scale_columns = scale_columns};
    for (const tfx::detail::Kernels* kernels : tfx::detail::supported_kernels()) {
      CHECK(10 * tfx::detail::packed_bytes(kernels->lanes, matrix) <= matrix.format.row_bytes(1024) * 256 * 11);
    }
  }
  const auto bytes = [](const char* name) { return tfx::inspect(data_path(name)).weight_bytes; };
  CHECK(10 * bytes("current/hf/qwen3-QNVFP4") <= 11 * fs::file_size(data_path("current/qwen3-QNVFP4.gguf")));
  CHECK(bytes("current/hf/qwen3-QNVFP4") == bytes("current/qwen3-QNVFP4.gguf"));
}

TEST_CASE("An NVFP4 checkpoint has the weights of the file that llama.cpp made of it, and converts to those") {
  const fs::path folder = data_path("current/hf/qwen3-QNVFP4");
  const tfx::Checkpoint expected = with_scales_joined(data_path("current/qwen3-QNVFP4.gguf"));
  CHECK((with_scales_joined(folder).tensors.at("model.layers.0.mlp.up_proj.weight").values() ==
         expected.tensors.at("blk.0.ffn_up.weight").values()));

  const TemporaryFolder out;
  tfx::convert(folder, out / "kept.gguf");
  const tfx::Checkpoint converted = with_scales_joined(out / "kept.gguf");
  CHECK(converted.tensors.size() == expected.tensors.size());
  for (const std::string& name : expected.names("blk.*")) {
    CAPTURE(name);
    CHECK(converted.tensors.at(name).format() == expected.tensors.at(name).format());
    CHECK((converted.tensors.at(name).values() == expected.tensors.at(name).values()));
  }
}

TEST_CASE("ModelOpt's NVFP4 has the weights of the file that llama.cpp made of the same codes") {
  const bool has_config = GENERATE(false, true);
  const tfx::Checkpoint joined = with_scales_joined(data_path("current/hf/qwen3-QNVFP4"), [&](tfx::Checkpoint& all) {
    const tfx::Metadata before = all.metadata;
    for (const auto& [key, value] : before.entries()) {
      if (key.starts_with("config.quantization_config")) all.metadata.erase(key);
    }
    if (has_config) all.metadata.set("config.quantization_config.quant_method", "modelopt");
    if (has_config) all.metadata.set("config.quantization_config.quant_algo", "NVFP4");
    for (const std::string& name : all.names("*.weight_packed")) {
      const std::string stem = name.substr(0, name.rfind('.'));
      const float divisor = tfx::detail::take_tensor(all, stem + ".weight_global_scale").values()[0];
      all.tensors[stem + ".weight"] = tfx::detail::take_tensor(all, name);
      all.tensors[stem + ".weight_scale_2"] = tfx::Tensor::from(std::vector{1 / divisor}, {1});
      all.tensors[stem + ".input_scale"] = all.tensors[stem + ".k_scale"] = tfx::Tensor::from(std::vector{1.0F}, {1});
    }
    all.erase("*.input_global_scale");
  });
  CHECK(joined.names("*_scale*").empty());
  CHECK((joined.tensors.at("model.layers.0.mlp.up_proj.weight").values() ==
         with_scales_joined(data_path("current/qwen3-QNVFP4.gguf")).tensors.at("blk.0.ffn_up.weight").values()));
}

TEST_CASE("A `weight_scale` in FP8 multiplies the matrix, each row or each tile") {
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  const tfx::Tensor stored = tfx::open_checkpoint(data_path("current/qwen3-QFP8")).tensors.at(name);
  const size_t rows = stored.rows(), columns = stored.columns();
  for (const auto& [height, width] : {std::pair{rows, columns}, {1, columns}, {100, 128}}) {
    tfx::Checkpoint checkpoint;
    const std::string keys = "config.quantization_config.";
    checkpoint.metadata.set(keys + "quant_method", "compressed-tensors");
    checkpoint.metadata.set(keys + "format", "float-quantized");
    if (height == 100) {
      checkpoint.metadata.set(keys + "config_groups.group_0.weights.block_structure", std::vector<int64_t>{100, 128});
    }
    const size_t across = tfx::detail::ceil_div(columns, width), down = tfx::detail::ceil_div(rows, height);
    std::vector<float> scales(across * down), expected = stored.values();
    std::iota(scales.begin(), scales.end(), 2.0F);
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] *= scales[i / columns / height * across + i % columns / width];
    checkpoint.tensors = {{name, stored}, {name + "_scale", tfx::Tensor::from(scales, {across, down})}};
    tfx::detail::join_scales(checkpoint);
    CAPTURE(height, width);
    CHECK((checkpoint.tensors.at(name).values() == expected));
  }
}

TEST_CASE("Converting a scaled checkpoint to another format applies its scales") {
  const auto [name, stem, quant] =
      GENERATE(table<std::string, std::string, std::string>({{"qwen3-QFP8", "qwen3-QFP8", ""},
                                                             {"qwen3-QFP8", "qwen3-QFP8", "F16"},
                                                             {"hf/qwen3-QNVFP4", "qwen3-QNVFP4", "F16"}}));
  const TemporaryFolder out;
  tfx::convert(data_path("current/" + name), out / "model.gguf", {.quant = quant});
  CAPTURE(name, quant);
  CHECK(Reference("current/" + stem).error(tfx::load(out / "model.gguf")) < (quant.empty() ? 5e-2 : 1e-2));
}

TEST_CASE("Scales that are missing or do not fit are refused, by the name of their tensor") {
  const auto refuses = [](const char* model, const std::string& name, std::string_view words,
                          const tfx::Tensor& given) {
    const auto edit = [&](tfx::Checkpoint& checkpoint) {
      REQUIRE(checkpoint.tensors.erase(name) == 1);
      if (given.size() > 0) checkpoint.tensors[name] = given;
    };
    check_fails(bad_model, {words, name.substr(0, name.rfind('.'))},
                [&] { with_scales_joined(data_path(model), edit); });
  };
  const auto filled = [](float value, size_t columns, size_t rows) {
    return tfx::Tensor::from(std::vector(columns * rows, value), {columns, rows});
  };
  const std::string up = "model.layers.0.mlp.up_proj.weight";
  refuses("current/qwen3-QFP8", up + "_scale_inv", "missing", {});
  refuses("current/qwen3-QFP8", up + "_scale_inv", "3 scales for its 2 tiles", filled(1, 3, 2));
  refuses("current/qwen3-QFP8", up + "_scale_inv", "4 scales for its 6 tiles", filled(1, 2, 2));
  refuses("current/hf/qwen3-QNVFP4", up + "_scale", "F8_E4M3", filled(1, 8, 192));
  refuses("current/hf/qwen3-QNVFP4", up + "_global_scale", "scale of inf", filled(0, 1, 1));
  refuses("current/qwen3-QNVFP4.gguf", "blk.0.ffn_up.scale", "2 scales", filled(1, 2, 1));
}

TEST_CASE("Other quantised checkpoints are refused by name, from their config alone") {
  const auto [settings, name] = GENERATE(table<std::string, std::string>(
      {{R"("quant_method": "gptq", "bits": 4)", "gptq"},
       {R"("quant_method": "fp8", "fmt": "e5m2")", "e5m2"},
       {R"("quant_method": "compressed-tensors", "format": "pack-quantized")", "(pack-quantized)"},
       {R"("quant_method": "modelopt", "quant_algo": "W4A8_AWQ")", "modelopt (W4A8_AWQ)"},
       {R"("bits": 4, "group_size": 64)", "unnamed"}}));
  const std::string config = R"({"quantization_config": {)" + settings + "}}";
  const TemporaryFolder folder;
  write_file(folder / "config.json", config);
  check_fails(unsupported, {name, "nvfp4-pack-quantized", "docs/formats.md"}, [&] { tfx::load(folder.path()); });
  check_fails(unsupported, {name}, [&] { tfx::peek_keys(R"({"text_config": )" + config + "}"); });
  CHECK_FALSE(tfx::peek_keys(config.substr(0, config.size() - 1)));
}

TEST_CASE("A GGUF file's header tells its architecture, and any format that tfx lacks") {
  const tfx::Checkpoint checkpoint = tfx::open_checkpoint(data_path("models/llama.gguf"));
  std::string header = gguf_header(checkpoint.metadata, checkpoint.tensors);
  for (const size_t size : {size_t{2}, size_t{100}, header.size() - 1})
    CHECK_FALSE(tfx::peek_keys(header.substr(0, size)));
  tfx::Metadata keys = tfx::peek_keys(header).value_or(tfx::Metadata{});
  CHECK_NOTHROW(tfx::require_family(keys));
  keys.set("general.architecture", "spiral");
  check_fails(unsupported, {"spiral", "llama", "docs/add-an-architecture.md"}, [&] { tfx::require_family(keys); });

  header[header.size() - 12] = static_cast<char>(139);  // The last tensor ends with its type and an offset of 8 bytes.
  check_fails(unsupported, {"IQ4_K", "139", "IQ3_S", "docs/formats.md"}, [&] { tfx::peek_keys(header); });
}
