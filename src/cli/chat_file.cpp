#include "cli/chat_file.hpp"

#include <nlohmann/json.hpp>
#include <tfx/io/atomic_file.hpp>

#include "cli/files.hpp"

namespace cli {

void save_chat(const std::filesystem::path& path, std::span<const SavedMessage> messages) {
  if (std::filesystem::exists(path) && !std::filesystem::is_empty(path)) {
    try {
      load_chat(path);
    } catch (const tfx::Error&) {
      throw tfx::Error(tfx::ErrorCode::io, "{} is no saved conversation, so it is not replaced", path.string());
    }
  }
  auto all = nlohmann::ordered_json::array();
  for (const auto& [message, files] : messages) {
    auto& entry = all.emplace_back(nlohmann::ordered_json{{"role", message.role}, {"content", message.content}});
    if (!message.reasoning.empty()) entry["reasoning_content"] = message.reasoning;
    for (const auto& [medium, file] : files)
      entry["files"].push_back({{medium == Medium::image ? "image" : "audio", file}});
  }
  tfx::AtomicFile out(path);
  out.write(nlohmann::ordered_json{{"messages", std::move(all)}}.dump(2, ' ', false,
                                                                      nlohmann::json::error_handler_t::replace) +
            '\n');
  out.commit();
}

std::vector<SavedMessage> load_chat(const std::filesystem::path& path) try {
  const auto document = nlohmann::json::parse(read_text(path));
  std::vector<SavedMessage> all;
  for (const auto& entry : document.at("messages").get_ref<const nlohmann::json::array_t&>()) {
    SavedMessage& saved = all.emplace_back();
    saved.message = {entry.at("role").get<std::string>(), entry.at("content").get<std::string>(),
                     entry.value("reasoning_content", "")};
    if (entry.contains("tool_calls")) {
      throw tfx::Error(tfx::ErrorCode::unsupported, "{} has tool calls, and this chat has no tools", path.string());
    }
    if (!entry.contains("files")) continue;
    for (const auto& file : entry["files"]) {
      const bool is_image = file.contains("image");
      saved.files.push_back(
          {is_image ? Medium::image : Medium::sound, file.at(is_image ? "image" : "audio").get<std::string>()});
    }
  }
  return all;
} catch (const nlohmann::json::exception& error) {
  throw tfx::Error(tfx::ErrorCode::invalid_argument, "{} is no saved conversation: {}", path.string(), error.what());
}

}  // namespace cli
