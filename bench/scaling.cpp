// How cost grows with the job: each row times one, and one ten times its size.
//
//   tfx-bench-scaling MODEL TEXT [VOCABULARY...]
//
// MODEL needs a chat template and a context of 8192. TEXT is a file of prose, which is repeated. Each VOCABULARY is a
// GGUF file whose tokenizer is timed as well.

#include <fstream>
#include <tfx/tfx.hpp>

namespace {

/// Prepares a job of some size, and returns the part to time.
using Job = std::function<std::function<void()>(size_t size)>;

double milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

/// The best of three turns.
void compare(std::string_view name, size_t usual, const Job& job) {
  double small = HUGE_VAL, large = HUGE_VAL;
  for (int turn = 0; turn < 3; ++turn) {
    small = std::min(small, milliseconds(job(usual)));
    large = std::min(large, milliseconds(job(10 * usual)));
  }
  fmt::print("| {} | {} | {:.1f} | {:.1f} | {:.1f}× |\n", name, usual, small, large, large / small);
  std::fflush(stdout);
}

std::string repeated(std::string_view part, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += part;
  return text;
}

void time_tokenizer(std::string_view name, const tfx::Tokenizer& tokenizer, std::string_view prose) {
  const auto encoding = [&](std::string_view part) {
    return [&, part](size_t bytes) { return [&, text = repeated(part, bytes)] { tokenizer.encode(text); }; };
  };
  compare(fmt::format("{}: bytes of prose", name), 1'000'000, encoding(prose));
  for (const std::string_view character : {"a", " ", "\n", "1", "=", "灯"}) {
    compare(fmt::format("{}: bytes of {}", name, character == "\n" ? "newline" : fmt::format("'{}'", character)),
            100'000, encoding(character));
  }
}

std::vector<tfx::Message> conversation(size_t turns) {
  std::vector<tfx::Message> messages;
  for (size_t turn = 0; turn < turns; ++turn) {
    messages.push_back({"user", fmt::format("What comes after the number {}?", turn)});
    messages.push_back({"assistant", fmt::format("After it comes the number {}.", turn + 1)});
  }
  return messages;
}

void time_model(const tfx::Model& model) {
  compare("Tokens of a prompt", 512, [&](size_t count) {
    return [&, tokens = std::vector<tfx::Token>(count, 100)] { tfx::Session(model).feed(tokens); };
  });
  compare("Turns to render and tokenise", 1000, [&](size_t turns) {
    return [&, messages = conversation(turns)] { model.chat_template().prompt(model.tokenizer(), messages); };
  });
  compare("Turns before one more, with an answer of 16 tokens", 15, [&](size_t turns) {
    const auto chat = std::make_shared<tfx::Chat>(model);
    const auto answer = [chat] {
      chat->reply("Count on to a hundred.", {.max_tokens = 16, .sampling = tfx::Sampling::greedy()}).text();
    };
    chat->messages() = conversation(turns - 1);
    answer();
    return answer;
  });
  compare("Threads for a prompt of 128 tokens and 64 steps", tfx::default_thread_count(), [&](size_t threads) {
    return [&, threads] {
      tfx::Session session(model, {.threads = threads});
      session.feed(std::vector<tfx::Token>(128, 100));
      for (tfx::Token token = 0; token < 64; ++token) session.feed(token);
    };
  });
}

}  // namespace

int main(int argc, char** argv) try {
  std::ifstream file(argc < 3 ? "" : argv[2]);
  const std::string prose(std::istreambuf_iterator<char>(file), {});
  if (prose.empty()) throw std::invalid_argument("the arguments are MODEL TEXT [VOCABULARY...], with text in TEXT");
  const tfx::Model model = tfx::load(argv[1], {.quantize = tfx::Format::named("Q8_0")});
  fmt::print("| Job | Size | ms | ms at 10 times the size | Ratio |\n|---|---:|---:|---:|---:|\n");
  time_tokenizer("The model's tokenizer", model.tokenizer(), prose);
  for (const std::filesystem::path path : std::span(argv, static_cast<size_t>(argc)).subspan(3)) {
    time_tokenizer(path.stem().string(), tfx::Tokenizer(tfx::open_checkpoint(path).metadata), prose);
  }
  time_model(model);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
