#pragma once

// A saved conversation is JSON: {"messages": [{"role": …, "content": …}]}. Any model can go on with it.

#include <filesystem>

#include "cli/encoders.hpp"

namespace cli {

/// An image or a sound, by the file that it came from.
struct MediaFile {
  Medium medium;
  std::string path;
};

/// A message, without the encodings of its media.
struct SavedMessage {
  tfx::Message message;
  std::vector<MediaFile> files;
};

/// Throws, and leaves the file alone, if that exists and is no saved conversation.
void save_chat(const std::filesystem::path& path, std::span<const SavedMessage> messages);
std::vector<SavedMessage> load_chat(const std::filesystem::path& path);

}  // namespace cli
