#pragma once

// The inputs that each target starts from, made from tests/data.

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "fuzz/targets.hpp"
#include "support/dialects.hpp"
#include "support/gguf_bytes.hpp"

namespace test::fuzz {

using Seeds = std::vector<std::string>;

/// In order, so that a seeded test means the same on every file system.
inline std::set<fs::path> entries_of(std::string_view folder) {
  return {fs::directory_iterator(data_path(folder)), {}};
}

inline std::string gguf_header_of(const fs::path& path, bool with_tokenizer) {
  const tfx::Checkpoint checkpoint = tfx::open_checkpoint(path);
  tfx::Metadata kept;
  for (const auto& [key, value] : checkpoint.metadata.entries()) {
    if (key == "general.architecture" || key.starts_with(checkpoint.key("")) ||
        (with_tokenizer && key.starts_with("tokenizer."))) {
      kept.set(key, value);
    }
  }
  return gguf_header(kept, checkpoint.tensors);
}

inline Seeds gguf_seeds() {
  Seeds seeds;
  for (const char* folder : {"models", "quantized"}) {
    for (const fs::path& path : entries_of(folder)) {
      if (path.extension() == ".gguf" && path.stem() != "gpt2") seeds.push_back(gguf_header_of(path, false));
    }
  }
  for (const char* name : {"models/llama.gguf", "models/qwen3.gguf", "quants/llama-Q4_K_M.gguf"}) {
    seeds.push_back(gguf_header_of(data_path(name), true));
  }
  seeds.push_back(joined({gguf_header_of(data_path("models/glm4moe.gguf"), false), "\xff"}));  // No weight is a number.
  return seeds;
}

inline Seeds folder_seeds() {
  Seeds seeds;
  for (const fs::path& folder : entries_of("odd")) {
    if (!fs::exists(folder / "model.safetensors") || folder.stem() == "gpt2") continue;
    const std::string tensors = read_file(folder / "model.safetensors");
    size_t length = 0;
    std::memcpy(&length, tensors.data(), sizeof length);
    seeds.push_back(joined({read_file(folder / "config.json"), tensors.substr(sizeof length, length),
                            folder.stem() == "gemma" ? R"({"weight_map": {"model.norm.weight": "shard"}})" : ""}));
  }
  return seeds;
}

inline Seeds tokenizer_seeds() {
  Seeds seeds;
  for (const char* parent : {"hf", "text"}) {
    for (const fs::path& folder : entries_of(parent)) {
      if (!fs::is_directory(folder)) continue;
      seeds.push_back(joined({"<s>It's 1234 café\r\n\n  你好 🙂<end> <|im_end|>\xff",
                              read_if_there(folder / "tokenizer_config.json"), R"({"eos_token_id": [1, 2]})",
                              read_if_there(folder / "tokenizer.json") + read_if_there(folder / "tokenizer.model")}));
    }
  }
  return seeds;
}

inline Seeds template_seeds() {
  const auto fixture = nlohmann::json::parse(read_file(data_path("text/templates.json")));
  Seeds seeds;
  for (const nlohmann::json& example : fixture["cases"]) {
    seeds.push_back(joined({example[0].get<std::string>(), fixture["context"].dump()}));
  }
  for (const char* reply :
       {R"(<think>Hm</think> So.<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>)",
        R"(<|tool_call_start|>[f(a=[True, None, -1.5e3,], b={'k': (1, 2)}, c='\ud83d\ude00\n')]<|tool_call_end|>)",
        "<tool_call>\n<function=weather>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        R"([TOOL_CALLS][{"name": "weather", "arguments": "{\"days\": 2}"}])", R"(<|python_tag|>weather.call(days=2))",
        R"({"name": "weather", "parameters": {}}; {"name": "weather"})"}) {
    seeds.push_back(
        joined({"{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% endfor %}", "Hi", reply}));
    seeds.push_back(joined({"{{ tools | tojson }}{{ messages[1].tool_calls }}", "<|im_end|>", reply}));
  }
  return seeds;
}

inline Seeds grammar_seeds() {
  Seeds seeds{joined({R"(root ::= ("ab"){2,3} [0-9]{2} "x"{1,} "y"{,1} | "c"? |)", "abab12x"}),
              joined({R"(root ::= [^a-c\]] . "\x41\u00e9\U0001F600\"" [+-])", "d日Aé😀\"-"}),
              joined({"# sums\nroot ::= term (\"+\" term)*\nterm ::= [0-9]+ | \"(\" root \")\"\n", "(1+(23))+4"})};
  for (const nlohmann::json& example : nlohmann::json::parse(read_file(data_path("text/schemas.json")))) {
    const nlohmann::json& text = example[example["valid"].empty() ? "invalid" : "valid"].back();
    seeds.push_back(joined({example["schema"].get<std::string>(), text.get<std::string>()}));
  }
  return seeds;
}

inline Seeds reply_seeds() {
  Seeds seeds;
  for (const auto& [signs, call] : dialects) {
    const std::string reply = "<think>Hm</think>" + tfx::detail::replace_all(call, "tide", "weather");
    seeds.push_back(joined({signs, reply}));
    seeds.push_back(joined(
        {signs, reply + reply,
         R"({"required": ["port"], "properties": {"port": {"maxLength": 3, "type": ["string", "null"]}, "days": {"enum": [2, "x"]}}})"}));
  }
  return seeds;
}

inline Seeds session_seeds() {
  const TemporaryFolder folder;
  Seeds seeds;
  for (char choice = 0; const tfx::Model& model : session_models()) {
    tfx::Session session(model, {.threads = 1});
    const auto rows = std::make_shared<const std::vector<float>>(model.info().width, 0.5F);
    session.assign(tfx::Prompt{.tokens = {3, 1, 4, 1, 5}, .insets = {{2, 1, rows}}});
    session.checkpoint();
    session.feed(std::array{9, 2, 6, 5, 3, 5, 8});
    session.save(folder / "session");
    std::string file = read_file(folder / "session");
    seeds.push_back(file.replace(file.size() - sizeof(uint64_t), sizeof(uint64_t), 1, choice++));
  }
  return seeds;
}

}  // namespace test::fuzz
