#pragma once

#include <unistd.h>

#include "cli/hub/client.hpp"
#include "cli/hub/hash.hpp"
#include "cli/hub/header_check.hpp"

namespace cli::hub {

/// Redraws one line on a terminal. In a log it prints a line every few seconds.
class Progress {
 public:
  explicit Progress(const Entry& file) : file_(&file) {}

  void show(size_t done) {
    const bool finished = done == file_->size;
    if (!finished && clock_.seconds() < next_) return;
    next_ = clock_.seconds() + (terminal_ ? 0.1 : 5);
    fmt::print(stderr, "{}downloading {}: {}% of {}{}", terminal_ ? "\r" : "", file_->path,
               finished ? 100 : 100 * done / file_->size, format_bytes(file_->size),
               terminal_ && !finished ? "" : "\n");
  }

 private:
  const Entry* file_;
  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  Stopwatch clock_;
  double next_ = 0;
};

/// The bytes of one blob so far. They carry its hash in their name, so no other version can resume them.
class Download {
 public:
  Download(const Entry& file, const fs::path& blob, const KeyCheck& check)
      : file_(&file),
        header_(file, check),
        blob_(blob),
        part_(blob.native() + ".incomplete"),
        out_(open_file(part_, "abe")) {}
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download() {
    if (held_ == 0 && out_) ::unlink(part_.c_str());
  }

  /// The blob appears only once it is whole and has its hash.
  void run(const Client& client, const std::string& url) {
    if (held_ > file_->size) start_over();
    // What an earlier run left may be damaged, so a mismatch after resuming earns a second try.
    for (bool resumed = held_ > 0;; resumed = false) {
      receive(client, url);
      if (std::fflush(out_.get()) != 0 || ::fsync(::fileno(out_.get())) != 0) fail_on(part_, "write");
      const std::string hash = hash_of(part_, *file_);
      if (hash == file_->etag()) break;
      start_over();
      if (resumed) continue;
      throw Error(ErrorCode::io, "{} arrived damaged: its {} hash is {}, but {} was listed", file_->path,
                  file_->in_lfs() ? "SHA-256" : "git SHA-1", hash, file_->etag());
    }
    fs::rename(part_, blob_);
    out_.reset();
  }

 private:
  void receive(const Client& client, const std::string& url) {
    constexpr size_t most_at_once = 10'000'000'000;  // The hub's storage sends no answer above 50 GB.
    Progress progress(*file_);
    Retries retries;
    for (size_t furthest = held_; held_ < file_->size;) {
      Request request{.url = url, .first_byte = held_};
      if (file_->size > most_at_once) request.last_byte = std::min(held_ + most_at_once, file_->size) - 1;
      const Response response = client.get(request, [&](std::string_view bytes, size_t offset) {
        append(bytes, offset);
        progress.show(held_);
      });
      if (held_ == file_->size) break;
      if (response.succeeded() && response.status == 200) {
        const size_t sent = held_;
        start_over();
        throw Error(ErrorCode::io, "{} has {} bytes, but {} were listed", file_->path, sent, file_->size);
      }
      if (held_ > furthest) {
        furthest = held_;
        retries = {};
      } else {
        retries.after(response, url);
      }
    }
  }

  void append(std::string_view bytes, size_t offset) {
    if (offset != held_) start_over();
    if (bytes.size() > file_->size - held_) {
      start_over();
      throw Error(ErrorCode::io, "{} is larger than the {} bytes that were listed", file_->path, file_->size);
    }
    try {
      header_.add(bytes, offset);
    } catch (const Error&) {
      start_over();  // Otherwise the next run would resume past the header.
      throw;
    }
    held_ += bytes.size();
    if (std::fwrite(bytes.data(), 1, bytes.size(), out_.get()) != bytes.size()) fail_on(part_, "write");
  }

  void start_over() {
    if (std::fflush(out_.get()) != 0 || ::ftruncate(::fileno(out_.get()), 0) != 0) fail_on(part_, "write");
    held_ = 0;
  }

  const Entry* file_;
  HeaderCheck header_;
  fs::path blob_, part_;
  File out_;
  size_t held_ = fs::file_size(part_);
};

}  // namespace cli::hub
