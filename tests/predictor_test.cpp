#include <tfx/runtime/convert.hpp>
#include <tfx/runtime/decoding/decode_loop.hpp>
#include <tfx/runtime/scheduler.hpp>

#include "support/allocations.hpp"
#include "support/edited_model.hpp"
#include "support/mock_device.hpp"

using namespace test;

namespace predictor_test {
namespace {

using tfx::Token;
using Tokens = std::vector<Token>;

constexpr size_t reference_guesses = 4;

fs::path fixture(const std::string& name) { return data_path("predictors/" + name); }

/// The model of a case, which is a target with its own prediction layer, or a head for the Llama.
tfx::Model load_case(const std::string& name, tfx::LoadOptions options = {}) {
  if (!name.starts_with("eagle3")) return tfx::load(fixture(name), options);
  options.draft_head = fixture(name);
  return tfx::load(fixture("llama"), options);
}

Reference reference_of(const std::string& name) { return Reference("predictors/" + fs::path(name).stem().string()); }

/// Drives a predictor through the public `Engine`. Returns its logits for the prompt and for all guesses but the last.
std::vector<float> chained_logits(const tfx::Model& model, std::span<const Token> tokens) {
  const std::optional<tfx::Model> found = model.predictor();
  if (!found) throw std::runtime_error("the model has no predictor");
  const tfx::Model& predictor = *found;
  const tfx::ModelInfo& info = predictor.info();
  const size_t rows = tokens.size() - reference_guesses - 1, width = info.target_layers.size() * model.info().width;
  const auto pool = std::make_shared<tfx::ThreadPool>(2);

  std::vector<float> states(rows * width);
  tfx::Sequence sequence(model);
  const tfx::Capture capture{.layers = info.target_layers, .rows = {states.data(), rows, width, width}};
  tfx::Engine(model, pool).step({.sequence = &sequence, .tokens = tokens.first(rows), .capture = capture});

  const bool is_eagle = info.architecture == "eagle3";
  const size_t own_layer = is_eagle ? 1 : tfx::Capture::final_norm;
  std::vector<float> own(info.width), logits;
  tfx::Engine engine(predictor, pool);
  tfx::Sequence cache(predictor);
  const auto step = [&](std::span<const Token> fed, const tfx::NamedInput& input) {
    const tfx::Rows out = engine.step({.sequence = &cache,
                                       .tokens = fed,
                                       .outputs = tfx::all_rows,
                                       .inputs = {&input, 1},
                                       .capture = {{&own_layer, 1}, {own.data(), 1, own.size(), own.size()}}});
    logits.insert(logits.end(), out.data, out.data + out.count * out.width);
  };
  step(tokens.subspan(1, rows), {.name = tfx::target_states_input, .rows = states});
  for (size_t i = rows + 1; i + 1 < tokens.size(); ++i) {
    step(tokens.subspan(i, 1), {.name = is_eagle ? tfx::draft_states_input : tfx::target_states_input, .rows = own});
  }
  return logits;
}

double draft_error(const tfx::Model& model, const Reference& expected) {
  return worst_error(chained_logits(model, expected.tokens), expected.logits, expected.tokens.size() - 2);
}

/// A history that a decode loop keeps up to date, and whose predictor can be asked at any time.
class Guesser final : public tfx::detail::Request {
 public:
  explicit Guesser(const tfx::Model& model, size_t batch = 0)
      : known(model), loop_(model, {.threads = 1, .batch = batch}) {
    history = &known;
    known.use_predictor(true);
  }

  tfx::detail::TokenHistory known;

  void compute(std::span<const Token> tokens) {
    known.assign({{tokens.begin(), tokens.end()}});
    loop_.run_round(*this);
  }

  /// Computes all but the last token, unless that has been done.
  Tokens guesses_after(std::span<const Token> tokens) {
    const std::span<const Token> computed = tokens.first(tokens.size() - 1);
    if (known.shared_with(computed, {}) < computed.size()) compute(computed);
    known.assign({{tokens.begin(), tokens.end()}});
    known.computed = computed.size();
    Tokens draft(reference_guesses);
    draft.resize(known.predict(loop_.predictor_engine(), draft));
    known.rewind(computed.size());
    return draft;
  }

  void consume(tfx::Rows /*rows*/) override {}

 private:
  tfx::detail::DecodeLoop loop_;
};

Tokens random_tokens(size_t count, Token seed) {
  Tokens tokens(count);
  for (Token& token : tokens) token = (seed = (seed * 1103 + 12345) % 65537) % 53;
  return tokens;
}

tfx::GenerateOptions options_with(size_t guesses, uint64_t seed) {
  const tfx::SamplingStage endless = tfx::stage::bias({{2, -999}});
  return {.max_tokens = 70,
          .sampling = {.stages = {endless}, .temperature = seed % 2 == 0 ? 0.0F : 0.3F, .seed = seed},
          .logprobs = 0,
          .max_draft = guesses,
          .fixed_draft = true};
}

std::vector<std::pair<Token, float>> choices(std::span<const tfx::Logprobs> all) {
  std::vector<std::pair<Token, float>> chosen;
  for (const tfx::Logprobs& one : all) chosen.emplace_back(one.chosen.token, one.chosen.logprob);
  return chosen;
}

struct Answer {
  Answer(tfx::Session& session, const Tokens& prompt, const tfx::GenerateOptions& options) {
    tfx::Generation generation(session, prompt, options);
    generation.text();
    chosen = choices(generation.logprobs());
    drafted = generation.drafted_tokens();
    accepted = generation.accepted_tokens();
  }

  std::vector<std::pair<Token, float>> chosen;
  size_t drafted, accepted;
};

Answer answer_of(const tfx::Model& model, const Tokens& prompt, const tfx::GenerateOptions& options) {
  tfx::Session session(model, {.threads = 1});
  return {session, prompt, options};
}

/// The guesses that rounds of two get right in an answer, if each round's come from a predictor that starts afresh.
size_t right_guesses(const tfx::Model& model, Tokens text, const Answer& answer) {
  size_t known = text.size() + 1, right = 0;
  for (const auto& [token, logprob] : answer.chosen) text.push_back(token);
  for (; known < text.size(); ++known) {
    const Tokens guesses = Guesser(model).guesses_after(std::span(text).first(known));
    for (size_t i = 0; i < 2 && known + 1 < text.size() && guesses.at(i) == text[known]; ++i, ++known) ++right;
  }
  return right;
}

}  // namespace

TEST_CASE("Predictors give the reference logits and guesses, from their own states too") {
  const std::string name =
      GENERATE("glm4moe", "glm4moe.gguf", "deepseek3", "deepseek32", "glm-dsa", "qwen3next", "qwen35", "qwen35.gguf",
               "qwen35moe", "eagle3", "eagle3.gguf", "eagle3-speculators");
  CAPTURE(name);
  const tfx::Model model = load_case(name);
  const Reference expected = reference_of(name);
  CHECK(draft_error(model, expected) < 1e-2);
  CHECK(draft_error(load_case(name, {.repack = false}), expected) < 1e-2);

  const auto guesses = expected.tokens.end() - reference_guesses;
  for (const size_t batch : {3U, 64U}) {
    CHECK(Guesser(model, batch).guesses_after({expected.tokens.begin(), guesses}) ==
          Tokens(guesses, expected.tokens.end()));
  }
}

TEST_CASE("A converted file keeps the prediction layer") {
  const std::string name =
      GENERATE("glm4moe", "deepseek3", "deepseek32", "glm-dsa", "qwen3next", "qwen35", "qwen35moe", "qwen35.gguf");
  CAPTURE(name);
  const TemporaryFolder folder;
  tfx::convert(fixture(name), folder / "model.gguf", {.threads = 1});
  CHECK(draft_error(tfx::load(folder / "model.gguf"), reference_of(name)) < 1e-2);
  if (!fs::exists(fixture(name + ".gguf"))) return;

  const tfx::Checkpoint ours = tfx::open_checkpoint(folder / "model.gguf");
  const tfx::Checkpoint theirs = tfx::open_checkpoint(fixture(name + ".gguf"));
  CHECK(ours.names("blk.2.*") == theirs.names("blk.2.*"));
  for (const char* key : {"block_count", "nextn_predict_layers", "attention.recurrent_layers"}) {
    CHECK(ours.metadata.find<std::vector<int64_t>>(ours.key(key)) ==
          theirs.metadata.find<std::vector<int64_t>>(ours.key(key)));
  }
}

TEST_CASE("A predictor shares its target's table and head, and may outlive the target") {
  const auto has_own_table = [](const char* name) {
    return load_case(name).predictor().value_or(load_case(name)).info().table_bytes > 0;
  };
  CHECK(has_own_table("glm4moe"));
  CHECK_FALSE(has_own_table("deepseek3"));  // Its file repeats the target's.
  CHECK_FALSE(has_own_table("qwen35"));

  const auto with_head = [](tfx::Checkpoint& file) {
    file.tensors["blk.2.nextn.shared_head_head.weight"] = file.tensors.at("token_embd.weight");
  };
  CHECK(load_edited("predictors/qwen35", with_head).info().predictor_bytes >
        load_case("qwen35.gguf").info().predictor_bytes);

  const auto first_logits = [](const tfx::Model& predictor) {
    const std::vector<float> states(predictor.info().width, 1);
    const tfx::NamedInput input{.name = tfx::target_states_input, .rows = states};
    tfx::Sequence sequence(predictor);
    tfx::Engine engine(predictor, std::make_shared<tfx::ThreadPool>(1));
    const tfx::Rows logits = engine.step({.sequence = &sequence, .tokens = Tokens{5}, .inputs = {&input, 1}});
    return std::vector(logits[0].begin(), logits[0].end());
  };
  const tfx::Model kept = load_case("qwen35"), orphan = load_case("qwen35").predictor().value_or(kept);
  CHECK(first_logits(orphan) == first_logits(kept.predictor().value_or(kept)));
}

TEST_CASE("A prediction layer that is broken, unwanted or beside a device leaves the model as it is") {
  const Tokens tokens = random_tokens(9, 1);
  const tfx::Model whole = load_case("qwen35.gguf");
  const std::string lost = GENERATE("blk.2.nextn.hnorm.weight", "blk.2.attn_q.weight", "blk.2.nextn.eh_proj.weight");
  std::string log;
  const tfx::Model broken = load_edited(
      "predictors/qwen35", [&](tfx::Checkpoint& file) { file.tensors[lost] = file.tensors.at("token_embd.weight"); },
      {.log = [&](tfx::LogLevel /*level*/, std::string_view message) { log += message; }});
  CHECK(!broken.predictor());
  CHECK(log.find("the prediction layer is not used: the tensor") != std::string::npos);
  CHECK(all_logits(broken, tokens) == all_logits(whole, tokens));

  const tfx::Device device(std::make_shared<MockAccelerator>());
  CHECK(!load_case("qwen35", {.placement = {.device = device}}).predictor());

  // A session that was saved without the layer opens with it, and nothing is computed again.
  const tfx::Model plain = load_case("qwen35", {.prediction_layer = false});
  CHECK((!plain.predictor() && plain.info().predictor_bytes == 0));
  const TemporaryFolder folder;
  tfx::Session saved(plain, {.threads = 1}), restored(load_case("qwen35"), {.threads = 1});
  saved.feed(tokens);
  saved.save(folder / "session");
  restored.restore(folder / "session");
  restored.feed(4);
  CHECK(restored.reused_tokens() == tokens.size());
}

TEST_CASE("A draft head that does not fit its target names the cause") {
  using enum tfx::ErrorCode;
  const auto load_with = [](const fs::path& target, const std::function<void(tfx::Checkpoint&)>& edit) {
    tfx::Checkpoint head = tfx::open_checkpoint(fixture("eagle3.gguf"));
    edit(head);
    const TemporaryFolder folder;
    write_file(folder / "head.gguf", gguf_bytes(head));
    tfx::load(target, {.draft_head = folder / "head.gguf"});
  };
  const auto as_it_is = [](tfx::Checkpoint& /*head*/) {};
  check_fails(invalid_argument, {"head.gguf", "width of 36", "64"},
              [&] { load_with(data_path("models/llama.gguf"), as_it_is); });
  check_fails(invalid_argument, {"[2, 3, 4]", "has 2 layers"}, [&] { load_with(data_path("odd/llama"), as_it_is); });
  check_fails(invalid_argument, {"vocabulary of 60", "53"}, [&] {
    load_with(fixture("llama"), [](tfx::Checkpoint& head) { head.metadata.set("eagle3.vocab_size", 60); });
  });
  check_fails(invalid_argument, {"d2t", "token 53"}, [&] {
    load_with(fixture("llama"),
              [](tfx::Checkpoint& head) { head.tensors["d2t"] = tfx::Tensor::from(std::vector<float>(42, 53), {42}); });
  });
  check_fails(bad_model, {"output.weight", "the target has none"},
              [&] { load_with(fixture("llama"), [](tfx::Checkpoint& head) { head.erase("output"); }); });
  check_fails(invalid_argument, {"not a draft head"},
              [] { tfx::load(fixture("llama"), {.draft_head = fixture("qwen35")}); });
  for (const char* head : {"eagle3", "eagle3.gguf"}) {
    check_fails(unsupported, {"draft head", "--model-draft"}, [&] { tfx::load(fixture(head)); });
  }
}

TEST_CASE("Captures leave the outputs as they are, in a batch and on a device, and are checked") {
  const bool on_device = GENERATE(false, true);
  const tfx::Device device = on_device ? tfx::Device(std::make_shared<MockAccelerator>()) : tfx::Device();
  const tfx::Model model = tfx::load(fixture("llama"), {.placement = {.device = device}});
  const size_t width = model.info().width;
  const Tokens first = random_tokens(5, 1), second = random_tokens(7, 2);
  tfx::Engine engine(model, std::make_shared<tfx::ThreadPool>(1));
  const auto run = [&](size_t outputs, const tfx::Capture& capture, const tfx::StepOptions& options) {
    tfx::Sequence one(model), other(model);
    const std::array batch{tfx::Work{.sequence = &one, .tokens = first, .outputs = 2},
                           tfx::Work{.sequence = &other, .tokens = second, .outputs = outputs, .capture = capture}};
    const tfx::Rows rows = engine.step(batch, options);
    return std::vector(rows.data, rows.data + rows.count * rows.width);
  };

  const std::array<size_t, 2> layers{tfx::Capture::final_norm, 3};
  std::vector<float> states(4 * layers.size() * width);
  const tfx::Rows rows{states.data(), 4, layers.size() * width, layers.size() * width};
  CHECK(run(1, {layers, rows}, {}) == run(1, {}, {}));
  const std::array expected{run(4, {}, {.hidden_states = true}), run(4, {}, {.end_layer = 3})};
  for (size_t row = 0; row < rows.count; ++row) {
    for (size_t i = 0; i < layers.size(); ++i) {
      CHECK(std::ranges::equal(rows[row].subspan(i * width, width),
                               std::span(expected[i]).subspan((2 + row) * width, width)));
    }
  }

  const auto refuses = [&](std::string_view words, const tfx::Capture& capture, const tfx::StepOptions& options) {
    check_fails(tfx::ErrorCode::invalid_argument, {words}, [&] { run(1, capture, options); });
  };
  refuses("all layers", {layers, rows}, {.end_layer = 3});
  refuses("captures 8 rows", {std::span(layers).first(1), rows.split(width)}, {});
  refuses("into rows of 72", {std::span(layers).first(1), rows}, {});
  refuses("layer 8 of 7", {std::array<size_t, 2>{0, 8}, rows}, {});
}

TEST_CASE("A predictor's cache follows guesses, rewinding and forks") {
  const tfx::Model model = load_case(GENERATE("deepseek3", "eagle3"));
  const Tokens text = random_tokens(120, 3);
  const auto start = [&](size_t size) { return std::span(text).first(size); };
  const auto fresh = [&](std::span<const Token> tokens) { return Guesser(model).guesses_after(tokens); };

  Guesser guesser(model, 7);
  for (const size_t size : {2U, 3U, 6U, 50U, 51U}) CHECK(guesser.guesses_after(start(size)) == fresh(start(size)));
  // Rounds without guesses, and a step whose last rows are taken back.
  for (size_t size = 51; size < 90; ++size) guesser.compute(start(size));
  Tokens wrong(text.begin(), text.begin() + 92);
  wrong.insert(wrong.end(), {7, 7, 7});
  guesser.compute(wrong);
  CHECK(guesser.guesses_after(start(93)) == fresh(start(93)));

  Guesser fork(model);
  fork.known = guesser.known;
  CHECK(fork.guesses_after(start(110)) == fresh(start(110)));
  guesser.known.rewind(20);
  CHECK(guesser.guesses_after(start(30)) == fresh(start(30)));
  CHECK(guesser.guesses_after(random_tokens(9, 4)) == fresh(random_tokens(9, 4)));

  // Without the states of the last computed row there is no guess, and one more row is enough to begin again.
  fork.known.use_predictor(false);
  fork.compute(start(115));
  fork.known.use_predictor(true);
  CHECK(fork.guesses_after(start(116)).empty());
  CHECK(fork.guesses_after(start(117)).size() == reference_guesses);
}

TEST_CASE("A predictor reads only the end of a long prompt") {
  const tfx::Model model = load_case("eagle3", {.context = 1200});
  const Tokens text = random_tokens(tfx::detail::PredictorState::max_prompt_rows + 100, 5);
  const Tokens guesses = Guesser(model, 70).guesses_after(text);
  CHECK(guesses.size() == reference_guesses);
  CHECK(guesses == Guesser(model, 1200).guesses_after(text));
}

TEST_CASE("Generations use a predictor unasked, and answer as without it") {
  const std::string name = GENERATE("qwen35", "eagle3", "glm-dsa");
  CAPTURE(name);
  const tfx::Model model = load_case(name, {.context = 200});
  const tfx::Model plain = tfx::load(fixture(name == "eagle3" ? "llama" : name), {.prediction_layer = false});
  std::vector<Answer> alone;
  size_t accepted = 0;
  tfx::Scheduler scheduler(model, {.slots = 3, .chunk = 5, .session = {.threads = 1}});
  std::vector<tfx::Job> jobs;
  for (Token seed = 0; seed < 4; ++seed) {
    const Tokens prompt = random_tokens(12, seed);
    const tfx::GenerateOptions options = options_with(2, static_cast<uint64_t>(seed));
    alone.push_back(answer_of(model, prompt, options));
    CHECK(alone.back().chosen == answer_of(plain, prompt, options_with(0, static_cast<uint64_t>(seed))).chosen);
    accepted += alone.back().accepted;
    CHECK(alone.back().accepted == right_guesses(model, prompt, alone.back()));
    jobs.push_back(scheduler.submit({prompt}, options));
  }
  for (size_t i = 0; i < jobs.size(); ++i) {
    const tfx::Completion result = jobs[i].result();
    CHECK(choices(result.logprobs) == alone[i].chosen);
    CHECK((result.drafted_tokens == alone[i].drafted && result.accepted_tokens == alone[i].accepted));
  }
  if (name != "glm-dsa") CHECK(accepted > 0);  // These two have been trained.

  // A session that is forked or restored goes on guessing.
  const TemporaryFolder folder;
  tfx::Session session(model, {.threads = 1}), restored(model, {.threads = 1});
  const Answer before(session, random_tokens(12, 0), options_with(2, 0));
  CHECK(Answer(restored, random_tokens(12, 1), options_with(2, 1)).chosen == alone[1].chosen);
  session.save(folder / "session");
  restored.restore(folder / "session");
  tfx::Session fork = session.fork();
  Tokens longer(session.tokens().begin(), session.tokens().end());
  longer.push_back(9);
  const Answer expected = answer_of(model, longer, options_with(0, 1));
  for (tfx::Session* other : {&fork, &restored}) {
    const Answer after(*other, longer, options_with(2, 1));
    CHECK(after.chosen == expected.chosen);
    CHECK(after.drafted >= 40);  // No round gives more than three tokens, and each has two guesses.
  }
}

TEST_CASE("Decoding with a predictor allocates nothing") {
  tfx::Session session(load_case(GENERATE("qwen35", "eagle3")), {.threads = 1});
  tfx::GenerateOptions options = options_with(2, 1);
  options.logprobs.reset();
  tfx::Generation generation(session, random_tokens(12, 1), options);
  for (int i = 0; i < 4; ++i) generation.next();
  const size_t warm = allocations(), drafted = generation.drafted_tokens();
  for (int i = 0; i < 15; ++i) generation.next();
  CHECK(allocations() == warm);
  CHECK(generation.drafted_tokens() >= drafted + 30);
}

}  // namespace predictor_test
