#pragma once

// Names that become paths in the cache. They come from the user, from the hub, or from other programs' files.

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <tfx/core/error.hpp>

namespace cli::hub {

namespace fs = std::filesystem;
using tfx::Error;
using tfx::ErrorCode;

/// Whether `path` names something below the folder that it is joined to.
inline bool stays_inside(const std::string& path) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  const std::string enclosed = '/' + path + '/';
  return std::ranges::none_of(path, is_control) &&
         std::ranges::none_of(std::array{"//", "/./", "/../"},
                              [&](auto step) { return enclosed.find(step) != std::string::npos; });
}

inline bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

/// `OWNER/REPO[@REVISION][:SELECTOR]`
struct Name {
  explicit Name(std::string_view text) : repository(text) {
    const auto cut = [](std::string& from, size_t at) {
      std::string tail = at == std::string::npos ? "" : from.substr(at + 1);
      from.resize(std::min(at, from.size()));
      return tail;
    };
    selector = cut(repository, repository.find(':'));
    // The revision may also come last, but a file may have an '@' in its name.
    std::string& marked =
        repository.find('@') != std::string::npos || selector.ends_with(".gguf") ? repository : selector;
    const size_t at = marked.find('@');
    revision = cut(marked, at);
    // The cache spells the slash as "--", which the hub therefore allows in no name.
    if (std::ranges::count(repository, '/') != 1 || !stays_inside(repository) ||
        repository.find("--") != std::string::npos || (at != std::string::npos && !stays_inside(revision))) {
      throw Error(ErrorCode::invalid_argument, "this is not of the form hf:OWNER/REPO[@REVISION][:FILE or QUANT]");
    }
  }

  /// The branch, tag or commit.
  std::string ref() const { return revision.empty() ? "main" : revision; }

  std::string repository, revision, selector;
};

}  // namespace cli::hub
