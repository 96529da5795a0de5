#pragma once

#include <openssl/evp.h>

#include <span>

#include "cli/files.hpp"
#include "cli/hub/files.hpp"

namespace cli::hub {

/// The hash of the file at `path`, of the kind that is listed for `entry`.
inline std::string hash_of(const fs::path& path, const Entry& entry) {
  const auto check = [](bool succeeded) {
    if (!succeeded) throw Error(ErrorCode::io, "OpenSSL cannot compute a hash");
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(context && EVP_DigestInit_ex(context.get(), entry.in_lfs() ? EVP_sha256() : EVP_sha1(), nullptr) == 1);
  const auto add = [&](std::string_view bytes) {
    check(EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()) == 1);
  };

  if (!entry.in_lfs()) add(fmt::format("blob {}", entry.size) + '\0');  // Git hashes this header too.
  const File file = open_file(path, "rbe");
  std::string buffer(size_t{1} << 18, '\0');
  while (std::feof(file.get()) == 0) {
    add({buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get())});
    if (std::ferror(file.get()) != 0) fail_on(path, "read");
  }

  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(context.get(), digest.data(), &size) == 1);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

inline bool is_intact(const fs::path& path, const Entry& entry) {
  return has_size(path, entry.size) && hash_of(path, entry) == entry.etag();
}

}  // namespace cli::hub
