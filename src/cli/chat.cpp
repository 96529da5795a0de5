// `chat`.

#include "cli/chat_file.hpp"
#include "cli/conversation.hpp"
#include "cli/files.hpp"
#include "cli/interrupt.hpp"
#include "cli/message_reader.hpp"

namespace cli {
namespace {

constexpr std::string_view chat_help =
    "/image FILE, /audio FILE  Add it to the next message, which may be empty\n"
    "/system [TEXT]            Set the system message, or show it\n"
    "/undo                     Take back the last message and its answer\n"
    "/save FILE, /load FILE    Keep the conversation as JSON, or go on with a kept one\n"
    "/clear, /help, /exit      Start over, show this, leave\n"
    "Ctrl-C stops an answer. End a line with \\ to continue it.\n";

/// A conversation, and the commands that act on it.
class ChatCommands {
 public:
  ChatCommands(const ModelArguments& model, GenerateArguments& arguments)
      : arguments_(&arguments), setup_(model, arguments) {
    tfx::require_kind(setup_.model.info(), tfx::ModelKind::language_model);
    setup_.encoders->preload();
    conversation_.emplace(model, setup_, arguments);
    attachments_ = encode_attachments(setup_, arguments);
    for (size_t i = 0; i < attachments_.size(); ++i) remember(attachments_[i], arguments.attachments[i]);
  }

  /// Any line that is no command is a message.
  void take(const std::string& line, const std::stop_token& stop) {
    setup_.generate.control.stop = stop;
    const size_t space = std::min(line.find_first_of(" \n"), line.size());
    const std::string command = line.substr(0, space);
    const std::string rest = line.substr(std::min(line.find_first_not_of(" \n", space), line.size()));
    if (command == "/image" || command == "/audio") {
      attachments_.push_back(encode({command == "/image" ? Medium::image : Medium::sound, file_in(rest, command)}));
    } else if (command == "/save" || command == "/load") {
      command == "/save" ? save(file_in(rest, command)) : load(file_in(rest, command));
    } else if (command == "/system") {
      rest.empty() ? show_system() : set_system(rest);
    } else if (line == "/undo") {
      undo();
    } else if (line == "/clear") {
      messages().resize(has_system() ? 1 : 0);
      attachments_.clear();
    } else if (line == "/help") {
      fmt::print(stderr, "{}", chat_help);
    } else if (!line.empty() || !attachments_.empty()) {
      conversation_->reply({.role = "user", .content = line, .attachments = attachments_}, setup_.generate);
      attachments_.clear();
    }
  }

 private:
  std::vector<tfx::Message>& messages() { return conversation_->messages(); }
  bool has_system() { return !messages().empty() && messages()[0].role == "system"; }

  /// No shell has seen the line, so a leading tilde is expanded here.
  static std::string file_in(const std::string& text, std::string_view command) {
    if (text.empty()) throw tfx::Error(tfx::ErrorCode::invalid_argument, "{} needs a file", command);
    const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe)
    return text.starts_with("~/") && home != nullptr ? home + text.substr(1) : text;
  }

  void remember(const tfx::Attachment& attachment, const std::pair<Medium, std::string>& file) {
    files_.emplace_back(attachment.media, MediaFile{file.first, std::filesystem::absolute(file.second)});
  }

  tfx::Attachment encode(const MediaFile& file) {
    tfx::Attachment attachment{setup_.encoders->from_file(file.medium, file.path, setup_.generate.control)};
    // As one of the inputs, it is safe from being replaced by a spoken answer.
    remember(attachment, arguments_->attachments.emplace_back(file.medium, file.path));
    return attachment;
  }

  void show_system() {
    fmt::print(stderr, "[{}]\n", has_system() ? messages()[0].content : "there is no system message");
  }

  void set_system(const std::string& text) {
    if (!has_system()) messages().insert(messages().begin(), {"system", ""});
    messages()[0].content = text;
  }

  void undo() {
    const auto last = std::ranges::find(messages().rbegin(), messages().rend(), "user", &tfx::Message::role);
    fmt::print(stderr, "[{}]\n",
               last != messages().rend() ? "took back the last message" : "there is nothing to take back");
    if (last != messages().rend()) messages().erase(std::prev(last.base()), messages().end());
  }

  void save(const std::string& path) {
    std::vector<SavedMessage> all;
    for (const tfx::Message& message : messages()) {
      SavedMessage& saved = all.emplace_back(SavedMessage{message, {}});
      for (const tfx::Attachment& attachment : message.attachments) {
        const auto known = std::ranges::find(files_, attachment.media, &std::pair<tfx::Media, MediaFile>::first);
        if (known == files_.end()) throw tfx::Error(tfx::ErrorCode::unsupported, "spoken answers cannot be saved");
        saved.files.push_back(known->second);
      }
    }
    save_chat(path, all);
    fmt::print(stderr, "[saved {} messages to {}]\n", all.size(), path);
  }

  void load(const std::string& path) {
    std::vector<tfx::Message> all;
    for (auto& [message, files] : load_chat(path)) {
      for (const MediaFile& file : files) message.attachments.push_back(encode(file));
      all.push_back(std::move(message));
    }
    messages() = std::move(all);
    fmt::print(stderr, "[loaded {} messages from {}]\n", messages().size(), path);
  }

  GenerateArguments* arguments_;
  Setup setup_;
  std::optional<Conversation> conversation_;
  std::vector<tfx::Attachment> attachments_;  // These are for the next message.
  std::vector<std::pair<tfx::Media, MediaFile>> files_;
};

}  // namespace

void chat(const ModelArguments& model, GenerateArguments arguments) {
  arguments.prompt.file = "-";
  ChatCommands commands(model, arguments);
  MessageReader reader;
  if (reader.is_interactive()) fmt::print(stderr, "{}", chat_help);
  while (true) {
    if (reader.is_interactive()) fmt::print(stderr, "\n");
    try {
      const std::optional<std::string> message = reader.read();
      if (!message || message == "/exit") return;
      const std::stop_source stop;
      const CatchSignal guard(SIGINT, stop);
      commands.take(*message, stop.get_token());
    } catch (const std::runtime_error& error) {
      if (!reader.is_interactive()) throw;
      const auto* own = dynamic_cast<const tfx::Error*>(&error);
      const bool full = own != nullptr && own->code() == tfx::ErrorCode::context_full;
      fmt::print(stderr, "error: {}{}\n", error.what(), full ? "; send less, /clear, or use --drop-turns-for" : "");
    }
  }
}

}  // namespace cli
