#pragma once

// Refuses a model that cannot run by its header or its config, before its weights are downloaded.

#include <tfx/io/open.hpp>

#include "cli/hub.hpp"
#include "cli/hub/client.hpp"

namespace cli::hub {

/// A reader of the first bytes of a GGUF file or a `config.json`, as they arrive. It passes over other files.
class HeaderCheck {
 public:
  static constexpr size_t most_bytes = size_t{256} << 20;

  HeaderCheck(const Entry& file, const KeyCheck& check)
      : file_(&file), check_(&check), done_(file.path != "config.json" && !file.path.ends_with(".gguf")) {}

  /// Throws once the bytes so far name something that is not supported. A download that resumes is not checked again.
  void add(std::string_view bytes, size_t offset) {
    if (offset == 0) start_.clear();
    if (done_ || offset != start_.size()) return;
    start_ += bytes;
    // Reading again only after the bytes have doubled keeps the work linear.
    if (start_.size() < 2 * read_ && start_.size() < file_->size) return;
    read_ = start_.size();
    const std::optional<tfx::Metadata> keys = tfx::peek_keys(start_);
    // Of a split model, only the first part has the model's keys.
    if (keys && *check_ && keys->find<size_t>("split.no").value_or(0) == 0) (*check_)(*keys);
    done_ = keys || read_ > most_bytes;
  }

  /// Checks the file by a request of its own, which it breaks off after the header. Any failure to get that far is
  /// left for the download to meet.
  void run(const Client& client, const std::string& url) {
    struct Finished : std::exception {};
    try {
      client.get({.url = url, .last_byte = std::min(file_->size, most_bytes) - 1},
                 [&](std::string_view bytes, size_t offset) {
                   add(bytes, offset);
                   if (done_) throw Finished{};
                 });
    } catch (const Finished&) {
      return;
    }
  }

 private:
  const Entry* file_;
  const KeyCheck* check_;
  bool done_;
  std::string start_;
  size_t read_ = 0;
};

}  // namespace cli::hub
