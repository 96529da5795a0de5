#pragma once

// A model's files as text: only what is left of them once they are parsed. A change of a shape then needs no change of
// the offsets, so it reaches the code that trusts the shape.
//
// Parts: a name, which ends in .gguf or .safetensors unless it is a folder's; the keys or the config, in JSON; a line
// for each tensor, with its name and sizes; processor_config.json.

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "fuzz/targets.hpp"
#include "support/gguf_bytes.hpp"

namespace test::fuzz {

inline std::string layout_of(std::string_view name, const tfx::Checkpoint& file, const fs::path& folder = {}) {
  nlohmann::json keys = nlohmann::json::object();
  for (const auto& entry : file.metadata.entries()) {
    if (entry.first.starts_with("tokenizer.")) continue;
    std::visit([&](const auto& value) { keys[entry.first] = value; }, entry.second);
  }
  std::string tensors;
  for (const auto& [key, tensor] : file.tensors) tensors += fmt::format("{} {}\n", key, fmt::join(tensor.shape(), " "));
  if (folder.empty()) return joined({name, keys.dump(), tensors});
  return joined({name, read_file(folder / "config.json"), tensors, read_if_there(folder / "processor_config.json")});
}

inline std::string layout_of(std::string_view name, const fs::path& path) {
  if (path.extension() == ".safetensors") return layout_of(name, tfx::detail::open_safetensors(path));
  return layout_of(name, tfx::open_checkpoint(path), fs::is_directory(path) ? path : "");
}

/// In F16, and without their values.
inline tfx::Checkpoint::Tensors read_tensors(std::string_view text) {
  tfx::Checkpoint::Tensors tensors;
  std::istringstream lines{std::string(text)};
  double room = 4e6;  // weights
  for (std::string line, name; std::getline(lines, line);) {
    std::istringstream words(line);
    words >> name;
    const tfx::Shape shape(std::istream_iterator<size_t>(words), {});
    room -= std::accumulate(shape.begin(), shape.end(), 1.0,
                            [](double product, size_t size) { return product * static_cast<double>(size); });
    if (!(room > 0)) throw tfx::Error(tfx::ErrorCode::invalid_argument, "the layout is too large to write");
    tensors[name] = tfx::Tensor(tfx::Format::named("F16"), shape, {});
  }
  return tensors;
}

/// By way of a folder's config, which tfx turns into keys.
inline tfx::Metadata read_keys(std::string_view json) {
  const tfx::Metadata config =
      tfx::open_checkpoint(folder_of({{"config.json", json}, {"model.safetensors", safetensors_header("{}")}}))
          .metadata;
  tfx::Metadata keys;
  for (const auto& [key, value] : config.entries()) keys.set(key.substr(key.find('.') + 1), value);
  return keys;
}

/// Returns the path to open. The next call replaces the files.
inline fs::path write_layout(const Parts& parts) {
  const tfx::Checkpoint::Tensors tensors = read_tensors(parts[2]);
  const auto filled = [&](std::string_view header, size_t bytes) { return with_weights(header, parts, 4, bytes); };
  size_t bytes = 0;
  if (parts[0].ends_with(".gguf")) {
    for (const auto& [name, tensor] : tensors) bytes += tensor.bytes() + tfx::detail::GgufHeader::alignment;
    return folder_of({{"file.gguf", filled(gguf_header(read_keys(parts[1]), tensors), bytes)}}) / "file.gguf";
  }
  std::vector<std::string> entries;
  for (const auto& [name, tensor] : tensors) {
    entries.push_back(fmt::format(R"("{}":{{"dtype":"F16","shape":[{}],"data_offsets":[{},{}]}})", name,
                                  fmt::join(tensor.shape().rbegin(), tensor.shape().rend(), ","), bytes,
                                  bytes + tensor.bytes()));
    bytes += tensor.bytes();
  }
  const std::string file = filled(safetensors_header(fmt::format("{{{}}}", fmt::join(entries, ","))), bytes);
  const fs::path folder =
      folder_of({{"config.json", parts[1]}, {"model.safetensors", file}, {"processor_config.json", parts[3]}});
  return parts[0].ends_with(".safetensors") ? folder / "model.safetensors" : folder;
}

}  // namespace test::fuzz
