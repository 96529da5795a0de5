#include <sys/resource.h>

#include <csignal>
#include <tfx/core/checksum.hpp>

#include "support/common.hpp"

using namespace test;
using tfx::Session;
using enum tfx::ErrorCode;

namespace {

/// Saves the first 30 of a reference's tokens, with a checkpoint after 20.
void save_prefix(const std::string& name, const fs::path& path) {
  const std::vector<tfx::Token> tokens = Reference("models/" + name).tokens;
  Session session(model_named(name));
  session.feed(std::span(tokens).first(20));
  session.checkpoint();
  session.feed(std::span(tokens).subspan(20, 10));
  session.save(path);
}

/// Restores a file, keeps `kept` of its tokens and feeds the rest of the reference's. Returns the rows computed.
size_t resume(const std::string& name, const tfx::Model& model, const fs::path& path, size_t kept = 30) {
  const Reference reference("models/" + name);
  size_t rows = 0;
  const tfx::Observer counter{
      [&](const tfx::Intermediate& value) { rows += value.name == "embedding" ? value.values.count : 0; }};
  Session session(model, {.observer = &counter});
  session.restore(path);
  CHECK(std::ranges::equal(session.tokens(), std::span(reference.tokens).first(30)));
  session.rewind(kept);
  CHECK(worst_error(session.feed(std::span(reference.tokens).subspan(kept)), std::span(reference.logits).last(304), 1) <
        5e-2);
  return rows;
}

/// Changes one word, and gives the file the checksum that it then needs.
std::string with_word(std::string bytes, size_t index, uint64_t word) {
  std::memcpy(&bytes[8 * index], &word, 8);
  tfx::detail::Checksum checksum;
  checksum.add(std::as_bytes(std::span(bytes).first(bytes.size() - 8)));
  word = checksum.value();
  std::memcpy(&bytes[bytes.size() - 8], &word, 8);
  return bytes;
}

}  // namespace

TEST_CASE("The checksum is the documented one") {
  tfx::detail::Checksum checksum;
  checksum.add(std::as_bytes(std::span(std::string_view("TFXSESSNabc"))));
  CHECK(checksum.value() == 0xa6fff2ac2f2a441d);  // from that formula, in Python's integers
}

TEST_CASE("The identity of the weights is the documented one, however they are loaded") {
  const TemporaryFolder folder;
  for (const tfx::LoadOptions& options :
       {tfx::LoadOptions{.threads = 3}, {.repack = false}, {.simd = tfx::simd_targets().back()}}) {
    Session(tfx::load(data_path("quants/llama-Q8_0.gguf"), options)).save(folder / "saved");
    uint64_t identity = 0;
    read_file(folder / "saved").copy(reinterpret_cast<char*>(&identity), 8, 16);
    CHECK(identity == 0xf6b013c3d1fcc179);  // from the formula, in Python's integers
  }
}

TEST_CASE("A session is refused by a model that differs in any one weight") {
  const TemporaryFolder folder;
  const auto [name, repack] =
      GENERATE(table<std::string, bool>({{"mixtral", true}, {"deepseek3", true}, {"lfm2", false}}));
  save_prefix(name, folder / "saved");
  const std::string file = read_file(data_path("models/" + name + ".gguf"));
  const auto bytes = std::as_bytes(std::span(file));
  for (const auto& [tensor_name, tensor] : tfx::detail::open_gguf(bytes, nullptr).tensors) {
    std::string changed = file;
    changed[static_cast<size_t>(tensor.row(tensor.rows() / 3) - bytes.data()) + tensor.row_bytes() - 4] ^= 1;
    INFO(tensor_name);
    Session session(tfx::load_from_memory(std::as_bytes(std::span(changed)), {.repack = repack}));
    check_fails(bad_model, {"different model"}, [&] { session.restore(folder / "saved"); });
  }
}

TEST_CASE("A restored session goes on without computing its tokens again") {
  const TemporaryFolder folder;
  const auto [name, from_25] =
      GENERATE(table<std::string, size_t>({{"gemma2", 15}, {"deepseek3", 15}, {"lfm2", 20}, {"qwen3next", 20}}));
  save_prefix(name, folder / "saved");
  CHECK(resume(name, model_named(name, {.context = 64}), folder / "saved") == 10);
  CHECK(resume(name, model_named(name), folder / "saved", 25) == from_25);
}

TEST_CASE("A session of format 1, which knows its model by samples, has its state computed again") {
  const std::string name = GENERATE("gemma2", "deepseek2", "qwen3next");
  CHECK(resume(name, model_named(name), data_path("../compatibility/0.1/" + name + ".session")) == 40);
  check_fails(bad_model, {"different model"},
              [&] { Session(model_named("gemma")).restore(data_path("../compatibility/0.1/" + name + ".session")); });
}

TEST_CASE("With other load options, a restored session computes its state again") {
  const TemporaryFolder folder;
  save_prefix("qwen3", folder / "saved");
  CHECK(resume("qwen3", model_named("qwen3", {.quantized_cache = true}), folder / "saved") == 40);
  CHECK(resume("qwen3", model_named("qwen3", {.quantize = tfx::Format::named("Q8_0")}), folder / "saved") == 40);
}

TEST_CASE("A file that cannot be restored is named, and the session stays as it was") {
  const TemporaryFolder folder;
  save_prefix("gptneox", folder / "good");
  const std::string good = read_file(folder / "good");
  Session session(model_named("gptneox"));
  session.feed(std::array{1, 2});
  const auto check_refused = [&](tfx::ErrorCode code, std::string_view words, const std::string& bytes) {
    write_file(folder / "bad", bytes);
    check_fails(code, {"bad", words}, [&] { session.restore(folder / "bad"); });
  };
  check_refused(bad_file, "not a tfx session", "");
  check_refused(bad_file, "not a tfx session", read_file(data_path("models/gptneox.gguf")));
  for (const size_t size : {size_t{8}, size_t{17}, size_t{24}, good.size() / 2, good.size() - 1})
    check_refused(bad_file, "cut", good.substr(0, size));
  for (size_t at = 16; at < good.size(); at += 997)
    check_refused(bad_file, "checksum", std::string(good).replace(at, 1, 1, static_cast<char>(good[at] ^ 0x80)));
  check_refused(unsupported, "version 3", with_word(good, 1, 3));
  check_refused(bad_file, "vocabulary", with_word(good, 4, 304));
  check_fails(io, {"nowhere"}, [&] { session.restore(folder / "nowhere"); });
  CHECK(std::ranges::equal(session.tokens(), std::array{1, 2}));

  // It has the same tensors, with other values.
  check_fails(bad_model, {"different model"},
              [&] { Session(model_named("gptneox-sequential")).restore(folder / "good"); });
  check_fails(context_full, {"30", "16"},
              [&] { Session(model_named("gptneox", {.context = 16})).restore(folder / "good"); });
}

TEST_CASE("A saved state whose sizes are wrong is dropped in favour of the tokens") {
  const TemporaryFolder folder;
  save_prefix("gemma2", folder / "good");
  constexpr size_t position_word = 4 + 30 / 2 + 2;  // It is followed by the first cache's fields.
  for (const size_t offset : {0U, 1U, 2U, 3U}) {
    write_file(folder / "bad", with_word(read_file(folder / "good"), position_word + offset, uint64_t{1} << 60));
    CHECK(resume("gemma2", model_named("gemma2"), folder / "bad") == 40);
  }
}

TEST_CASE("A session is not saved over a model") {
  const TemporaryFolder folder;
  fs::copy(data_path("models/llama.gguf"), folder / "model");
  check_fails(invalid_argument, {"is a model"}, [&] { Session(model_named("llama")).save(folder / "model"); });
  CHECK((read_file(folder / "model") == read_file(data_path("models/llama.gguf"))));
}

TEST_CASE("A save that fails leaves the old file, and nothing else") {
  const TemporaryFolder folder;
  write_file(folder / "saved", "old");
  Session session(model_named("llama"));
  session.feed(std::array{1, 2, 3});
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  check_fails(io, {"saved", "too large"}, [&] { session.save(folder / "saved"); });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  check_fails(io, {"No such file"}, [&] { session.save(folder / "nowhere/saved"); });
  CHECK(read_file(folder / "saved") == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}
