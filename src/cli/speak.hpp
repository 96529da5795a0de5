#pragma once

#include "cli/commands.hpp"

namespace cli {

/// Adds a user's message and an answer to the messages. It prints the answer's text, and writes its sound to a file.
using SpokenReply =
    std::function<void(std::vector<tfx::Message>& messages, const tfx::Message& turn, const tfx::Control&)>;

/// The first answer goes to `arguments.speech.output`, and later ones to that name with -2, -3 and so on.
SpokenReply open_voice(const ModelArguments& model, const Setup& setup, const GenerateArguments& arguments);

}  // namespace cli
