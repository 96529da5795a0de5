#include <sys/resource.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <tfx/io/parsing/byte_reader.hpp>
#include <tfx/runtime/convert.hpp>

#include "gpt2/gpt2.hpp"
#include "support/edited_model.hpp"

using namespace test;
using enum tfx::ErrorCode;
using Strings = std::vector<std::string>;

namespace {

/// A model, and the file that `convert` made of it.
struct Converted {
  explicit Converted(const fs::path& input, const std::string& quant = "")
      : is_gpt2(input.stem() == "gpt2"),
        report((is_gpt2 ? tfx::convert<Gpt2> : tfx::convert<>)(input, path, {.quant = quant, .threads = 2})) {}

  tfx::Model load() const { return (is_gpt2 ? tfx::load<Gpt2> : tfx::load<>)(path, {}); }
  tfx::Checkpoint open() const { return tfx::open_checkpoint(path); }
  bool warns(std::string_view words) const {
    return std::ranges::any_of(report.warnings,
                               [&](const std::string& text) { return text.find(words) != std::string::npos; });
  }

  TemporaryFolder folder;
  fs::path path = folder / "model.gguf";
  bool is_gpt2;
  tfx::ConvertReport report;
};

/// A copy of a Hugging Face folder.
struct Copy {
  explicit Copy(const char* model, const char* name = "model") : path(folder / name) {
    fs::copy(data_path(model), path);
  }

  /// Applies a JSON merge patch to one of its files.
  void patch(const char* file, const char* changes) const {
    auto json = nlohmann::json::parse(read_file(path / file));
    json.merge_patch(nlohmann::json::parse(changes));
    write_file(path / file, json.dump());
  }
  void take_tokenizer(const std::string& name) const {
    fs::copy(data_path("text/" + name + "/tokenizer.json"), path, fs::copy_options::overwrite_existing);
  }

  TemporaryFolder folder;
  fs::path path;
};

/// Each key's stored type, which `Metadata` does not keep. An array's is 100 more than its elements'.
std::map<std::string, uint32_t> key_types(const fs::path& path) {
  constexpr uint32_t text = 8, array = 9;
  constexpr std::array<size_t, 13> sizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  const std::string bytes = read_file(path);
  tfx::detail::ByteReader in(bytes);
  in.take(16);
  std::map<std::string, uint32_t> types;
  for (auto keys = in.read<uint64_t>(); keys > 0; --keys) {
    const std::string key(in.take(in.read<uint64_t>()));
    const auto type = in.read<uint32_t>(), element = type == array ? in.read<uint32_t>() : type;
    for (auto n = type == array ? in.read<uint64_t>() : 1; n > 0; --n) {
      in.take(element == text ? in.read<uint64_t>() : sizes.at(element));
    }
    types[key] = type == array ? 100 + element : type;
  }
  return types;
}

Strings tensor_list(const tfx::Checkpoint& checkpoint) {
  Strings lines;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    lines.push_back(name + " " + std::string(tensor.format().name()));
    for (const size_t extent : tensor.shape()) lines.back() += fmt::format(" {}", extent);
  }
  return lines;
}

/// Every key of `expected` must be in `actual`, with its type and value, but for those that end in one of `excused`.
void check_keys(const fs::path& actual, const fs::path& expected, const Strings& excused) {
  const tfx::Metadata ours = tfx::open_checkpoint(actual).metadata, theirs = tfx::open_checkpoint(expected).metadata;
  auto types = key_types(actual);
  for (const auto& entry : key_types(expected)) {
    const std::string& key = entry.first;
    if (std::ranges::any_of(excused, [&](const std::string& ending) { return key.ends_with(ending); })) continue;
    CAPTURE(key);
    REQUIRE(ours.contains(key));
    CHECK(types[key] == entry.second);
    CHECK((ours.entries().at(key) == theirs.entries().at(key)));
  }
}

/// The models of a folder of test data, by the stems of their references.
Strings models_in(const std::string& folder) {
  Strings stems;
  for (const fs::directory_entry& entry : fs::directory_iterator(data_path(folder))) {
    const fs::path& path = entry.path();
    if (path.extension() == ".logits") stems.push_back(folder + "/" + path.stem().string());
  }
  return stems;
}

double relative_distance(const tfx::Tensor& actual, const tfx::Tensor& expected) {
  return worst_error(actual.values(), expected.values(), 1);
}

/// Doubles a weight at each load.
struct DoubledNorm {
  static void prepare(tfx::Checkpoint& checkpoint) {
    tfx::hf::map_values(checkpoint, "output_norm", [](float w) { return 2 * w; });
  }
};

}  // namespace

TEST_CASE("Every family converts from a folder, and computes what it did") {
  const Strings stems = models_in("odd");
  CHECK(stems.size() == 24);
  for (const std::string& stem : stems) {
    CAPTURE(stem);
    const Reference reference(stem);
    CHECK(reference.error(Converted(data_path(stem), "f32").load()) < 1e-2);
    CHECK(reference.error(Converted(data_path(stem), "F16").load()) < 1e-2);

    const Converted kept(data_path(stem));
    CHECK(reference.error(kept.load()) < 1e-2);
    CHECK(kept.report.bytes == fs::file_size(kept.path));
    const tfx::Checkpoint checkpoint = kept.open();
    for (const char* name : {"*.ffn_up.#", "*.ffn_gate_up_exps", "*.attn_kv_b", "*.ssm_in"}) {
      CHECK(checkpoint.names(name).empty());
    }
    for (const auto& [key, value] : checkpoint.metadata.entries()) CHECK(!key.starts_with("config."));
  }
}

TEST_CASE("A folder converts to what llama.cpp's converter made of it") {
  const std::string name = GENERATE("llama", "qwen3moe", "gemma2", "lfm2");
  CAPTURE(name);
  const Converted ours(data_path("hf/" + name), "F16");
  const fs::path theirs = data_path("models/" + name + ".gguf");
  CHECK(Reference("models/" + name).error(ours.load()) < 1e-2);
  CHECK(ours.report.warnings.empty());
  check_keys(ours.path, theirs, {"general.name", "size_label", "add_eos_token", "padding_token_id"});

  const tfx::Checkpoint actual = ours.open(), expected = tfx::open_checkpoint(theirs);
  REQUIRE(tensor_list(actual) == tensor_list(expected));
  for (const auto& [tensor, values] : expected.tensors)
    CHECK(relative_distance(actual.tensors.at(tensor), values) < 1e-6);
}

TEST_CASE("Every file of llama.cpp's converter keeps its keys, their types and its tensors") {
  for (const std::string& stem : models_in("models")) {
    CAPTURE(stem);
    const fs::path original = data_path(stem + ".gguf");
    const Converted again(original, "F16");
    check_keys(again.path, original, {"expert_group_count", "expert_group_used_count"});
    CHECK(tensor_list(again.open()) == tensor_list(tfx::open_checkpoint(original)));
    CHECK(Reference(stem).error(again.load()) < 1e-2);
  }
}

TEST_CASE("Quantised experts and latent maps convert from every layout") {
  for (const std::string& stem : models_in("quantized")) {
    CAPTURE(stem);
    CHECK(Reference(stem).error(Converted(data_path(stem + ".gguf")).load()) < 5e-2);
    CHECK(Reference(stem).error(Converted(data_path(stem + ".gguf"), "F32").load()) < 1e-2);
  }
}

TEST_CASE("Each mix has llama-quantize's formats, and weights as close") {
  const std::string mix = GENERATE("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0");
  CAPTURE(mix);
  const Converted floats(data_path("quants/llama-Q8_0.gguf"), "F32"), ours(floats.path, mix);
  const fs::path theirs = data_path("quants/llama-" + mix + ".gguf");
  check_keys(ours.path, theirs, {});
  CHECK(ours.report.warnings.empty());

  const tfx::Checkpoint exact = floats.open(), actual = ours.open(), expected = tfx::open_checkpoint(theirs);
  REQUIRE(tensor_list(actual) == tensor_list(expected));
  for (const auto& [name, tensor] : exact.tensors) {
    CAPTURE(name);
    CHECK(relative_distance(actual.tensors.at(name), tensor) <=
          1.03 * relative_distance(expected.tensors.at(name), tensor) + 1e-3);
  }
}

TEST_CASE("Rows that are not whole blocks take llama-quantize's spare formats") {
  const auto [mix, spare, limit] = GENERATE(table<const char*, const char*, double>(
      {{"Q4_K_M", "Q5_0", 0.05}, {"Q5_K_M", "Q5_1", 0.045}, {"Q6_K", "Q8_0", 0.01}}));
  const tfx::Checkpoint exact = tfx::open_checkpoint(data_path("models/qwen3moe.gguf"));
  const tfx::Checkpoint actual = Converted(data_path("hf/qwen3moe"), mix).open();
  const auto format = [&](const char* name) { return std::string(actual.tensors.at(name).format().name()); };
  CHECK(format("blk.0.ffn_up_exps.weight") == spare);
  CHECK(relative_distance(actual.tensors.at("blk.0.ffn_up_exps.weight"), exact.tensors.at("blk.0.ffn_up_exps.weight")) <
        limit);
  CHECK(format("blk.0.ffn_down_exps.weight") == "F16");  // Its rows are 16 long.
  CHECK(format("blk.0.ffn_gate_inp.weight") == "F32");
  CHECK(format("blk.0.attn_k.weight") == "Q8_0");  // There are 8 experts.
  CHECK(format("output.weight") == "Q8_0");
}

TEST_CASE("Split files are joined, and no file replaces itself") {
  const Converted joined(*fs::directory_iterator(data_path("quants/split")));
  CHECK(!joined.open().metadata.contains("split.count"));
  CHECK(joined.report.warnings.empty());
  CHECK(Reference("quants/llama-Q4_K_M").error(joined.load()) < 5e-2);

  const Converted apart(joined.path, "Q8_0");
  CHECK(apart.warns("second time"));
  const std::string before = read_file(joined.path), converted = read_file(apart.path);
  check_fails(invalid_argument, {"part of the model"},
              [&] { tfx::convert(joined.path, joined.path, {.force = true}); });
  check_fails(invalid_argument, {"another model", "force"}, [&] { tfx::convert(apart.path, joined.path); });
  CHECK((read_file(joined.path) == before));
  tfx::convert(joined.path, apart.path, {.quant = "Q8_0", .threads = 1});
  CHECK((read_file(apart.path) == converted));
}

TEST_CASE("Tokenizers convert to the same ids") {
  const auto [name, rule, warning] =
      GENERATE(table<std::string, const char*, const char*>({{"whole-words", "llama-bpe", ""},
                                                             {"prepend", "default", ""},
                                                             {"metaspace", "default", "space"},
                                                             {"nfc", "qwen2", "NFC"}}));
  const Copy model("odd/llama");
  model.take_tokenizer(name);
  const Converted converted(model.path);
  const tfx::Tokenizer before(tfx::open_checkpoint(model.path).metadata), after(converted.open().metadata);
  CAPTURE(name, converted.report.warnings);
  CHECK(converted.open().metadata.get<std::string>("tokenizer.ggml.pre") == rule);
  CHECK(converted.warns(warning));
  CHECK(converted.warns("whitespace"));

  const auto fixture = nlohmann::json::parse(read_file(data_path("text/ids.json")));
  for (const std::string& text : fixture.at("texts").get<Strings>()) {
    const tfx::EncodeOptions options{.add_bos = true, .control = tfx::ControlTokens::parse};
    CAPTURE(text);
    CHECK(after.encode(text, options) == before.encode(text, options));
    CHECK(after.decode(before.encode(text)) == before.decode(before.encode(text)));
  }
}

TEST_CASE("A splitting rule is recognised by what it does") {
  const auto convert_with = [](const Strings& patterns) {
    nlohmann::json steps;
    for (const std::string& pattern : patterns) {
      steps.push_back({{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}});
    }
    steps.push_back({{"type", "ByteLevel"}, {"use_regex", false}});
    const Copy model("hf/lfm2");
    model.patch("tokenizer.json",
                nlohmann::json{{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}}}.dump().c_str());
    const Converted converted(model.path);
    CHECK(converted.open().metadata.get<Strings>("tokenizer.tfx.split_patterns") == patterns);
    return std::pair(converted.open().metadata.get<std::string>("tokenizer.ggml.pre"),
                     converted.warns("splitting rule"));
  };
  const std::string rest = R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string words = R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|)";
  CHECK(convert_with({words + R"(\p{N})" + rest}) == std::pair<std::string, bool>("qwen2", false));
  CHECK(convert_with({words + R"(\p{N}{1,3})" + rest}) == std::pair<std::string, bool>("dbrx", false));
  CHECK(convert_with({words + R"(\p{N}{1,4})" + rest}).second);
  CHECK(convert_with({R"(\p{N}{1,3})", "[一-龥\u3040-ゟ゠-ヿ]+",
                      R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
                      R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"}) ==
        std::pair<std::string, bool>("deepseek-v3", false));
}

TEST_CASE("End tokens get llama.cpp's keys, and a folder's name changes no token") {
  const Copy model("hf/lfm2", "Phi-3 by name only");
  write_file(model.path / "generation_config.json", R"({"eos_token_id": [2, 40, 41, 42]})");
  const Converted converted(model.path);
  const tfx::Metadata metadata = converted.open().metadata;
  CHECK(metadata.get<int>("tokenizer.ggml.eot_token_id") == 40);
  CHECK(metadata.get<int>("tokenizer.ggml.eom_token_id") == 41);
  CHECK(converted.warns("may not stop"));

  const tfx::Tokenizer before(tfx::open_checkpoint(model.path).metadata), after(metadata);
  const tfx::EncodeOptions options{.control = tfx::ControlTokens::parse};
  CHECK(after.is_end(42));
  CHECK(after.encode("<|im_end|> \na", options) == before.encode("<|im_end|> \na", options));
}

TEST_CASE("What llama.cpp cannot express is a warning") {
  const auto [name, words] = GENERATE(table<const char*, const char*>({{"mistral", "after 5 tokens"},
                                                                       {"qwen2", "after 11 tokens"},
                                                                       {"qwen3", "yarn_beta_fast"},
                                                                       {"qwen3moe", "leading_dense_block_count"},
                                                                       {"qwen3moe", "expert_weights_norm"},
                                                                       {"qwen3next", "ssm.inner_size"},
                                                                       {"deepseek2", "group of experts"},
                                                                       {"deepseek3", "mscale"},
                                                                       {"smallthinker", "rope.layers"},
                                                                       {"llama", "no tokenizer"}}));
  CAPTURE(name, words);
  CHECK(Converted(data_path("odd") / name).warns(words));
}

TEST_CASE("A user's family converts, and its options act once") {
  using Mine = tfx::Extend<tfx::Llama, DoubledNorm>;
  const TemporaryFolder folder;
  const tfx::ConvertReport report = tfx::convert<Mine>(data_path("hf/llama"), folder / "mine.gguf");
  REQUIRE(report.warnings.size() == 1);
  CHECK(report.warnings[0].find("its own 'llama'") != std::string::npos);
  const std::vector<tfx::Token> tokens{1, 20, 30};
  CHECK(all_logits(tfx::load<Mine>(folder / "mine.gguf"), tokens) ==
        all_logits(tfx::load<Mine>(data_path("hf/llama")), tokens));
}

TEST_CASE("Progress rises to the size of the file") {
  const TemporaryFolder folder;
  std::vector<size_t> seen;
  size_t whole = 0;
  const auto progress = [&](size_t done, size_t total) {
    seen.push_back(done);
    whole = total;
  };
  tfx::convert(data_path("odd/mixtral"), folder / "out.gguf", {.control = {.progress = progress}});
  CHECK(std::ranges::adjacent_find(seen, std::greater_equal{}) == seen.end());
  CHECK(seen.back() == whole);
  CHECK(whole == fs::file_size(folder / "out.gguf"));
}

TEST_CASE("A conversion that fails leaves the old file, and nothing else") {
  const TemporaryFolder folder;
  const fs::path output = folder / "old.gguf", llama = data_path("hf/llama");
  write_file(output, "old");

  SECTION("wrong arguments") {
    check_fails(invalid_argument, {"Q3_X", "Q4_K_M"}, [&] { tfx::convert(llama, output, {.quant = "Q3_X"}); });
    check_fails(io, {"absent"}, [&] { tfx::convert(folder / "absent", output); });
    check_fails(io, {"absent", "cannot write"}, [&] { tfx::convert(llama, folder / "absent/new.gguf"); });
    check_fails(io, {"cannot write"}, [&] { tfx::convert(llama, folder.path()); });
    check_fails(bad_file, {"old.gguf"}, [&] { tfx::convert(output, output); });
    const Copy model("hf/llama");
    check_fails(invalid_argument, {"part of the model"},
                [&] { tfx::convert(model.path, model.path / "model.safetensors"); });
  }
  SECTION("a bad model") {
    const Copy model("hf/llama");
    model.patch("config.json", R"({"intermediate_size": 95})");
    check_fails(bad_model, {"ffn_gate", "95"}, [&] { tfx::convert(model.path, output); });
    check_fails(unsupported, {"gpt2"}, [&] { tfx::convert(data_path("odd/gpt2"), output); });
  }
  SECTION("a weight that the format cannot hold") {
    tfx::Checkpoint checkpoint = tfx::open_checkpoint(data_path("models/llama.gguf"));
    tfx::hf::map_values(checkpoint, "blk.1.attn_v", [](float w) { return w * 1e9F; });
    const TemporaryFolder other;
    write_file(other / "large.gguf", gguf_bytes(checkpoint));
    check_fails(bad_model, {"blk.1.attn_v", "F16"},
                [&] { tfx::convert(other / "large.gguf", output, {.quant = "F16"}); });
    tfx::convert(other / "large.gguf", other / "wide.gguf", {.quant = "BF16"});
  }
  SECTION("a stop") {
    for (const size_t percent : {0U, 50U, 100U}) {
      std::stop_source stop;
      const auto progress = [&](size_t done, size_t total) {
        CHECK(!stop.stop_requested());
        if (done * 100 >= total * percent) stop.request_stop();
      };
      check_fails(cancelled, {"cancelled"},
                  [&] { tfx::convert(llama, output, {.control = {stop.get_token(), progress}}); });
    }
  }
  SECTION("a full disk") {
    rlimit usual{};
    ::getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit small{50'000, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &small);
    std::optional<tfx::ErrorCode> code;  // Catch2 may be writing to a file, so nothing is checked under the limit.
    try {
      tfx::convert(llama, output);
    } catch (const tfx::Error& error) {
      code = error.code();
    }
    ::setrlimit(RLIMIT_FSIZE, &usual);
    static_cast<void>(std::signal(SIGXFSZ, handler));
    CHECK(code == io);
  }

  CHECK(read_file(output) == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}
