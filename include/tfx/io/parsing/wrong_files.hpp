#pragma once

// Names the things that often arrive in place of a model.

#include <algorithm>

#include "tfx/io/metadata.hpp"

namespace tfx::detail {

/// Throws if `bytes` are no part of any model.
inline void reject_non_models(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 64);
  const auto refuse = [](std::string_view what) { throw Error(ErrorCode::bad_file, "{}", what); };
  if (start.empty()) refuse("the file is empty");
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    refuse("the file begins with zeros, as an unfinished download does");
  }
  if (start.starts_with("version https://git-lfs")) {
    refuse("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`");
  }
  for (const std::string_view tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<head", "<?xml"}) {
    if (start.find(tag) != std::string_view::npos) refuse("this is a web page, not a model; download the file itself");
  }
}

/// Throws for a file that lacks the signature of `format`. Text is quoted, because it is usually a server's complaint.
[[noreturn]] inline void refuse_as(std::string_view format, std::string_view bytes) {
  reject_non_models(bytes);
  const std::string_view line = bytes.substr(0, std::min<size_t>(bytes.find_first_of("\r\n"), 200));
  if (line.size() >= 4 && std::ranges::all_of(line, [](char c) { return c >= ' ' && c <= '~'; })) {
    throw Error(ErrorCode::bad_file, "not a {} file: it begins with the text '{}'", format, line);
  }
  throw Error(ErrorCode::bad_file, "not a {} file", format);
}

}  // namespace tfx::detail
