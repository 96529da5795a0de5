#pragma once

#include "cli/commands.hpp"
#include "cli/speak.hpp"

namespace cli {

/// A chat whose answers are printed, and with `--speak` also spoken.
class Conversation {
 public:
  Conversation(const ModelArguments& model, const Setup& setup, const GenerateArguments& arguments);

  void reply(const tfx::Message& turn, const tfx::GenerateOptions& options);
  std::vector<tfx::Message>& messages() { return chat_.messages(); }

 private:
  tfx::Chat chat_;
  SpokenReply speak_;
};

/// Encodes the files of `--image` and `--audio`.
std::vector<tfx::Attachment> encode_attachments(const Setup& setup, const GenerateArguments& arguments);

}  // namespace cli
