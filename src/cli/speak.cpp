#include "cli/speak.hpp"

#include <tfx/modality/speaker.hpp>

#include "cli/files.hpp"
#include "cli/sound_file.hpp"

namespace cli {
namespace {

namespace fs = std::filesystem;

tfx::Lfm2Voice load_voice(const ModelArguments& model, const Setup& setup, const SpeechArguments& arguments) {
  const fs::path path = locate(arguments.vocoder.empty() ? model.name : arguments.vocoder);
  if (arguments.vocoder.empty() && !fs::is_directory(path)) {
    throw tfx::Error(tfx::ErrorCode::unsupported, "speaking needs a vocoder: give --model-vocoder");
  }
  return {setup.model,
          path,
          {model.options.quantize, setup.chat.session.pool},
          arguments.decoder.empty() ? fs::path() : locate(arguments.decoder)};
}

class Voice {
 public:
  Voice(const ModelArguments& model, const Setup& setup, const GenerateArguments& arguments)
      : model_(&model),
        arguments_(&arguments),
        tokenizer_(setup.model.tokenizer()),
        template_(setup.chat.chat_template.empty() ? setup.model.chat_template()
                                                   : tfx::ChatTemplate(setup.chat.chat_template)),
        prompt_options_{.variables = setup.chat.variables},
        speaker_(load_voice(model, setup, arguments.speech), setup.chat.session),
        options_{.max_steps = setup.generate.max_tokens,
                 .text = setup.generate.sampling,
                 .on_text = emit,
                 .stop_strings = setup.generate.stop_strings},
        output_(arguments.speech.output) {
    if (setup.chat.system.starts_with("Perform ")) options_.mode = tfx::SpeechMode::sequential;
    options_.audio.temperature = arguments.speech.temperature;
    options_.audio.top_k = arguments.speech.top_k;
    options_.audio.seed = options_.text.seed;
  }

  void reply(std::vector<tfx::Message>& messages, const tfx::Message& turn, const tfx::Control& control) {
    std::vector<tfx::Message> all = messages;
    all.push_back(turn);
    const tfx::Prompt prompt = template_.prompt(tokenizer_, all, prompt_options_);
    const fs::path path = next_path();
    model_->check_output(path, arguments_->inputs());
    std::optional<WavWriter> file;  // An answer without sound leaves an older file alone.
    tfx::SpeechOptions options = options_;
    options.control = control;
    options.on_samples = [&](std::span<const float> samples) {
      (file ? *file : file.emplace(path, tfx::AudioFrame::sample_rate)).write(samples);
    };
    const Stopwatch clock;
    tfx::Speech speech = speaker_.answer(prompt, options);
    emit("\n");
    const double seconds = static_cast<double>(speech.samples.size()) / tfx::AudioFrame::sample_rate;
    fmt::print(
        stderr, "[{} after {:.2f} s{}]\n",
        file ? fmt::format("{:.2f} s of speech in {}", seconds, path.string()) : "the answer ended without speech",
        clock.seconds(), speech.reason == tfx::StopReason::context_full ? "; the context is full" : "");
    all.push_back(std::move(speech.message));
    messages = std::move(all);
  }

 private:
  fs::path next_path() {
    if (++answers_ == 1) return output_;
    return output_.parent_path() /
           fmt::format("{}-{}{}", output_.stem().string(), answers_, output_.extension().string());
  }

  const ModelArguments* model_;
  const GenerateArguments* arguments_;
  tfx::Tokenizer tokenizer_;
  tfx::ChatTemplate template_;
  tfx::PromptOptions prompt_options_;
  tfx::Speaker speaker_;
  tfx::SpeechOptions options_;
  fs::path output_;
  size_t answers_ = 0;
};

}  // namespace

SpokenReply open_voice(const ModelArguments& model, const Setup& setup, const GenerateArguments& arguments) {
  return std::bind_front(&Voice::reply, std::make_shared<Voice>(model, setup, arguments));
}

}  // namespace cli
