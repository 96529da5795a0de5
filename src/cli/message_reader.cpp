#include "cli/message_reader.hpp"

#include <histedit.h>
#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cwctype>
#include <iostream>
#include <tfx/io/text_file.hpp>

namespace cli {

/// libedit on stdin, with its echo on stderr. The history lasts for one run, so nothing that is typed reaches the disk.
class MessageReader::Editor {
 public:
  Editor() {
    // libedit reads characters in the locale's encoding, and tfx's text is UTF-8 whatever that is.
    // NOLINTBEGIN(concurrency-mt-unsafe): no other thread uses the locale
    if (std::setlocale(LC_CTYPE, "") == nullptr || std::string_view(::nl_langinfo(CODESET)) != "UTF-8") {
      static_cast<void>(std::setlocale(LC_CTYPE, "C.UTF-8"));
    }
    // NOLINTEND(concurrency-mt-unsafe)
    // A libedit that was built elsewhere does not know where this system keeps its descriptions of terminals.
    ::setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);  // NOLINT(concurrency-mt-unsafe)
    line_.reset(::el_init("tfx", stdin, stderr, stderr));
    if (!line_ || !history_) throw std::bad_alloc();
    constexpr int remembered_lines = 1000;
    ::history(history_.get(), &event_, H_SETSIZE, remembered_lines);
    ::history(history_.get(), &event_, H_SETUNIQUE, 1);
    EditLine* line = line_.get();
    ::el_set(line, EL_CLIENTDATA, this);
    ::el_set(line, EL_EDITOR, "emacs");
    ::el_set(line, EL_SIGNAL, 1);
    ::el_set(line, EL_HIST, ::history, history_.get());
    ::el_set(line, EL_PROMPT, +[](EditLine* owner) { return of(owner).prompt_; });
    ::el_set(
        line, EL_ADDFN, "tfx-paste", "Insert pasted text", +[](EditLine* owner, int) { return of(owner).paste(); });
    for (const auto& [key, action] : {std::pair{"\\e[200~", "tfx-paste"},
                                      {"^I", "ed-insert"},
                                      {"^R", "em-inc-search-prev"},
                                      {"^W", "ed-delete-prev-word"},
                                      {"\\e[3~", "ed-delete-next-char"}}) {
      ::el_set(line, EL_BIND, key, action, nullptr);
    }
    ::el_set(line, EL_ADDFN, "tfx-enter", "End the message", +[](EditLine* owner, int) { return of(owner).enter(); });
    for (const char* key : {"^J", "^M"}) ::el_set(line, EL_BIND, key, "tfx-enter", nullptr);
    ::el_source(line, nullptr);
  }

  /// Ctrl-C drops the line, and gives an empty one.
  std::optional<std::string> read(const char* prompt) {
    prompt_ = prompt;
    const auto previous = std::signal(SIGINT, [](int) {});
    static_cast<void>(std::fputs("\033[?2004h", stderr));  // The terminal then marks what is pasted.
    int count = 0;
    const char* text = ::el_gets(line_.get(), &count);
    const bool is_interrupted = text == nullptr && count < 0 && errno == EINTR;
    static_cast<void>(std::fputs("\033[?2004l\n", stderr));
    static_cast<void>(std::signal(SIGINT, previous));
    if (text == nullptr) return is_interrupted ? std::optional<std::string>("") : std::nullopt;
    std::string line(text, static_cast<size_t>(count));
    if (line.ends_with('\n')) line.pop_back();
    if (!line.empty()) ::history(history_.get(), &event_, H_ENTER, line.c_str());
    return line;
  }

 private:
  static Editor& of(EditLine* line) {
    void* editor = nullptr;
    ::el_get(line, EL_CLIENTDATA, &editor);
    return *static_cast<Editor*>(editor);
  }

  /// Inserts all up to the mark that ends a paste. Terminals send its line breaks as carriage returns.
  unsigned char paste() {
    constexpr std::wstring_view end = L"\033[201~";
    std::wstring text;
    wchar_t previous = 0;
    for (wchar_t next = 0; !text.ends_with(end) && ::el_wgetc(line_.get(), &next) == 1; previous = next) {
      if (next != 0 && (next != '\n' || previous != '\r')) text += next == '\r' ? L'\n' : next;
    }
    if (text.ends_with(end)) text.resize(text.size() - end.size());
    // libedit's buffer only doubles for each insertion.
    constexpr size_t piece = 256;
    for (size_t at = 0; at < text.size(); at += piece) ::el_winsertstr(line_.get(), text.substr(at, piece).c_str());
    return CC_REFRESH;
  }

  /// Some terminals do not mark a paste. Its line breaks are those that more input follows before anyone could type it.
  unsigned char enter() {
    constexpr int milliseconds = 5;
    pollfd input{STDIN_FILENO, POLLIN, 0};
    const bool is_pasted = ::poll(&input, 1, milliseconds) > 0 && input.revents == POLLIN && !at_command();
    const LineInfoW* info = ::el_wline(line_.get());
    if (!is_pasted) ::el_cursor(line_.get(), static_cast<int>(info->lastchar - info->cursor));
    ::el_winsertstr(line_.get(), L"\n");
    return is_pasted ? CC_REFRESH : CC_NEWLINE;
  }

  /// A command is one line, also when it has been typed ahead.
  bool at_command() const {
    const LineInfoW* info = ::el_wline(line_.get());
    const std::wstring_view line(info->buffer, info->lastchar);
    return line.size() > 1 && line[0] == '/' && std::iswalpha(static_cast<wint_t>(line[1])) != 0;
  }

  std::unique_ptr<History, void (*)(History*)> history_{::history_init(), ::history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> line_{nullptr, ::el_end};
  HistEvent event_{};
  const char* prompt_ = "";
};

MessageReader::MessageReader() : editor_(::isatty(STDIN_FILENO) != 0 ? std::make_unique<Editor>() : nullptr) {}
MessageReader::~MessageReader() = default;

std::optional<std::string> MessageReader::read_line(bool is_first) {
  if (editor_) return editor_->read(is_first ? "> " : ". ");
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

std::optional<std::string> MessageReader::read() {
  std::string message;
  while (const std::optional<std::string> line = read_line(message.empty())) {
    message += tfx::checked_text(*line, "stdin");
    if (!message.ends_with('\\')) return message;
    message.back() = '\n';
  }
  return message.empty() ? std::nullopt : std::optional(message);
}

}  // namespace cli
