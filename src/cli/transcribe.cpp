// `transcribe`.

#include "cli/commands.hpp"
#include "cli/interrupt.hpp"
#include "cli/progress.hpp"
#include "cli/sound_file.hpp"
#include "cli/transcript_file.hpp"

namespace cli {
namespace {

/// The command's JSON is the server's verbose one, as it would otherwise hold no more than the text does.
std::string format_of(const TranscribeArguments& arguments) {
  const std::string extension = std::filesystem::path(arguments.output).extension();
  const bool telling = extension == ".srt" || extension == ".vtt" || extension == ".json";
  const std::string format = !arguments.format.empty() ? arguments.format : telling ? extension.substr(1) : "text";
  return format == "json" ? "verbose_json" : format;
}

}  // namespace

void transcribe(const ModelArguments& model_arguments, const TranscribeArguments& arguments) {
  if (!arguments.output.empty()) model_arguments.check_output(arguments.output, {arguments.file});
  const tfx::SoundSource source = open_sound_file(arguments.file);
  const tfx::Model model = model_arguments.load();
  const tfx::Transcriber transcriber(model, model_arguments.path(),
                                     model_arguments.modality(model_arguments.session(model)));

  const Interruption interruption;
  std::optional<tfx::AtomicFile> file;
  if (!arguments.output.empty()) file.emplace(arguments.output);
  TranscriptWriter writer(format_of(arguments), arguments.options);
  ProgressBar bar([](size_t total) { return fmt::format("transcribing {} s", total / 1000); });
  const auto write = [&](const std::string& part) { file ? file->write(std::as_bytes(std::span(part))) : emit(part); };

  tfx::TranscribeOptions options = writer.options();
  options.on_segment = [&](const tfx::Transcript::Segment& segment) { write(writer.add(segment)); };
  options.control.stop = interruption.token();
  // Text that appears on the same terminal shows the progress itself.
  if (file || writer.is_json() || ::isatty(STDOUT_FILENO) == 0) options.control.progress = bar.callback();
  const Stopwatch clock;
  const tfx::Transcript transcript = transcriber.transcribe(source, options);
  bar.clear();
  write(writer.finish(transcript));
  if (file) file->commit();
  fmt::print(stderr, "[{:.1f} s of {} in {:.3f} s]\n", transcript.seconds,
             transcript.segments.empty() ? "no speech" : "'" + transcript.language + "'", clock.seconds());
}

}  // namespace cli
