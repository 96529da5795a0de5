// Loading, stepping, sessions and conversion.

#include <tfx/runtime/convert.hpp>
#include <tfx/runtime/lora.hpp>

#include "check.hpp"

namespace {

using enum tfx::ErrorCode;

[[maybe_unused]] constexpr std::array error_codes{
    io,           bad_file,      bad_model, unsupported,    invalid_argument, context_full,
    bad_template, out_of_memory, no_device, device_failure, cancelled,        queue_full};

void check_loading(const fs::path& path, const Reference& reference) {
  size_t reports = 0, notes = 0;
  const tfx::Placement placement{.device = tfx::Device(),
                                 .layers = 0,
                                 .cpu_moe = true,
                                 .device_experts = 0,
                                 .rules = tfx::parse_placement_rules("nothing=CPU"),
                                 .fit = true,
                                 .memory = 0,
                                 .stream_threshold = 256,
                                 .batch = 16};
  const tfx::LoadOptions options{
      .quantize = tfx::Format::named("F32"),
      .context = 64,
      .quantized_cache = false,
      .threads = 1,
      .simd = tfx::simd_targets().back(),
      .repack = true,
      .placement = placement,
      .control = {.stop = {}, .progress = [&](size_t, size_t) { ++reports; }},
      .log = [&](tfx::LogLevel level,
                 std::string_view) { notes += level == tfx::LogLevel::info || level == tfx::LogLevel::warning; },
      .pipeline = {}};
  const tfx::Model model = tfx::load(path, options);
  check(reference.fits(model) && reports > 0 && notes > 0 && model == tfx::Model(model) && model.state_bytes(9) > 0);

  const tfx::ModelInfo info = tfx::inspect(path, options);
  check(info.architecture == "llama" && info.context == 64 && info.layers.size() == 2 && info.weight_bytes > 0);
  check(info.plan.batch == 16 && info.plan.unmatched_rules.size() == 1 && info.ranks.size() == 1);

  const auto bytes = std::make_shared<std::vector<std::byte>>(read_values<std::byte>(path));
  check(reference.fits(tfx::load_from_memory<tfx::Builtin>(*bytes, {}, bytes)));
  check(failure_of([] { tfx::load(scratch / "absent"); }) == io && tfx::Error(io, "{}", 1).what()[0] == '1');
}

void check_steps(const tfx::Model& model, const Reference& reference) {
  const auto pool = std::make_shared<tfx::ThreadPool>(2);

  std::vector<std::string> seen;
  const tfx::Observer observer{.receive =
                                   [&](const tfx::Intermediate& value) {
                                     if (value.layer == 1 && value.values.count == value.segments[0].rows)
                                       seen.emplace_back(value.name);
                                   },
                               .attention_weights = false};
  tfx::Profile profile;
  tfx::Engine engine(model, pool, {});
  tfx::Sequence sequence(model);
  const size_t count = reference.tokens.size();
  const tfx::Rows half =
      engine.step({.sequence = &sequence, .tokens = reference.tokens, .embeddings = {}, .outputs = count, .insets = {}},
                  {.first_layer = 0, .end_layer = 1, .hidden_states = false, .profile = &profile, .stop = {}});
  const std::vector<float> rows(half.data, half.data + half.count * half.stride);
  const std::array batch{tfx::Work{&sequence, {}, rows}};
  check(reference.ends_in(engine.step(batch, tfx::StepOptions{.first_layer = 1, .observer = &observer})[0]));
  check(std::ranges::count(seen, "hidden") == 1 && !profile.times.empty());
  check(sequence.model() == engine.model());

  sequence.checkpoint();
  tfx::Sequence fork = sequence;
  sequence.clear();
  const std::array last{tfx::Work{&fork, std::span(reference.tokens).subspan(fork.rewind(9))}};
  engine.start(last);
  check(reference.ends_in(engine.finish()[0]) && fork.size() == count && sequence.size() == 0);
}

void check_sessions(const tfx::Model& model, const Reference& reference) {
  const std::span<const tfx::Token> tokens = reference.tokens;
  tfx::Session session(
      model,
      tfx::SessionOptions{
          .threads = 1, .pool = {}, .batch = 7, .adapters = {}, .log = {}, .observer = nullptr, .profile = nullptr});
  session.feed(tokens[0]);
  check(session.feed(tokens.subspan(1, 8), 3, {}).count == 3);
  session.checkpoint();
  session.save(scratch / "saved");
  check(reference.ends_in(session.fork().assign(tokens)) && session.assign(tokens, 2, {}).count == 2);
  session.restore(scratch / "saved");
  check(reference.ends_in(session.assign(tfx::Prompt{reference.tokens})[0]) && session.reused_tokens() == 9);
  session.rewind(0);
  check(session.tokens().empty() && session.feed_media({reference.tokens, {}}, true, {}).width == 64);

  const tfx::Adapter adapter = tfx::load_adapter(session.model(), data / "adapted/llama-lora.gguf");
  const Reference adapted("adapted/llama");
  session.set_adapters({adapter.scaled(1)});
  check(adapted.ends_in(session.assign(adapted.tokens)));

  tfx::Embedder embedder(model, {.threads = 1});
  const tfx::EmbedOptions first{.pooling = tfx::Pooling::first, .normalize = false, .control = {}};
  check(embedder.embed(tokens, first) == embedder.embed(tokens.first(1), {tfx::Pooling::last, false}));
  check(embedder.embed("text").size() == 64);
}

void check_writing(const Reference& reference) {
  const tfx::ConvertOptions options{.quant = "F16", .threads = 1, .control = {}};
  const tfx::ConvertReport report = tfx::convert(data / "hf/llama", scratch / "converted", options);
  check(report.bytes == fs::file_size(scratch / "converted") && report.warnings.size() < 9);
  check(reference.fits(tfx::load(scratch / "converted")));
  for (const char* name : {"F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0"}) {
    check(std::ranges::count(tfx::quant_names(), name) == 1);
  }
}

}  // namespace

void check_running() {
  const fs::path path = data / "models/llama.gguf";
  const Reference reference("models/llama");
  check_loading(path, reference);
  check_steps(tfx::load(path), reference);
  check_sessions(tfx::load(path), reference);
  check_writing(reference);
}
