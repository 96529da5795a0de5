// The code of docs/embedding.md, from loading to serving many at once. It runs on any chat model.

#include <numeric>
#include <tfx/runtime/lora.hpp>
#include <tfx/runtime/scheduler.hpp>
#include <tfx/text/grammar.hpp>
#include <tfx/tfx.hpp>

namespace {

tfx::Model open_model(const char* path, const std::stop_token& stop) {
  const tfx::ModelInfo estimate = tfx::inspect(path, {.context = 4096});
  fmt::print(stderr, "this will take {} MB\n", (estimate.weight_bytes + estimate.state_bytes) >> 20);

  const auto progress = [](size_t done, size_t total) { fmt::print(stderr, "\rloading: {}%", 100 * done / total); };
  const auto log = [](tfx::LogLevel /*level*/, std::string_view message) { fmt::print(stderr, "\n{}\n", message); };
  return tfx::load(path, {.context = 4096, .control = {stop, progress}, .log = log});
}

void converse(const tfx::Model& model, const std::stop_token& stop) {
  tfx::Chat chat(model, {.system = "Answer briefly.", .drop_turns_for = 256});
  for (const char* question : {"Name a planet.", "How large is it?"}) {
    tfx::Generation answer = chat.reply(question, {.max_tokens = 60, .control = {stop}});
    for (std::string_view piece : answer) fmt::print("{}", piece);
    fmt::print("{}\n", answer.reason() == tfx::StopReason::cancelled ? " [stopped]" : "");
  }
}

void extract(const tfx::Model& model) {
  const tfx::Grammar person = tfx::Grammar::from_json_schema(R"({
    "type": "object", "required": ["name", "age"],
    "properties": {"name": {"type": "string", "maxLength": 40}, "age": {"type": "integer", "minimum": 0, "maximum": 150}}
  })");
  tfx::Chat chat(model);
  fmt::print("{}\n", chat.reply("As JSON: Ada is 36.", {.constraint = person}).text());
}

std::string run_tool(const tfx::ToolCall& call) { return fmt::format("{} says: 18 degrees and cloudy", call.name); }

void use_tools(const tfx::Model& model) {
  const tfx::Tool weather{"weather", "Gives the weather in a city.",
                          R"({"properties": {"city": {"type": "string"}}, "required": ["city"]})"};
  tfx::Chat chat(model, {.tools = {weather}});
  fmt::print("{}", chat.reply("Is it warm in Oslo?", {.max_tokens = 100}).text());

  std::vector<tfx::Message> results;
  for (const tfx::ToolCall& call : chat.messages().back().tool_calls) {
    results.push_back(tfx::Message::tool_result(call, run_tool(call)));
  }
  if (!results.empty()) fmt::print("{}", chat.reply_to(results, {.max_tokens = 100}).text());
  fmt::print("\n");
}

void sample_differently(const tfx::Model& model) {
  const tfx::SamplingStage no_stutter = [](tfx::Candidates& candidates) {
    if (float* logit = candidates.find(candidates.history().back())) *logit = -HUGE_VALF;
  };
  const auto sampling = tfx::Sampling::only({no_stutter, tfx::stage::temperature(1.2F), tfx::stage::min_p(0.1F)});
  tfx::Session session(model);
  fmt::print("{}\n", tfx::generate(session, "Once upon a time", {.max_tokens = 20, .sampling = sampling}).text());
}

void answer_many(const tfx::Model& model) {
  tfx::Scheduler scheduler(model, {.slots = 4});
  std::vector<tfx::Job> jobs;
  for (const char* question : {"Name a river.", "Name a tree.", "Name a bird."}) {
    const std::array messages{tfx::Message{"user", question}};
    jobs.push_back(scheduler.submit(model.chat_template().prompt(model.tokenizer(), messages), {.max_tokens = 20}));
  }
  for (tfx::Job& job : jobs) fmt::print("{}\n", job.result().text);
}

void compare(const tfx::Model& model) {
  tfx::Embedder embedder(model);
  const std::vector<float> cat = embedder.embed("a cat");
  const std::vector<std::string> others{"a kitten", "a tax return"};
  for (const std::vector<float>& other : embedder.embed_batch(others)) {
    fmt::print("cosine {:.2f}\n", std::inner_product(cat.begin(), cat.end(), other.begin(), 0.0F));
  }
}

void adapt(const tfx::Model& model, const char* path) {
  const tfx::Adapter adapter = tfx::load_adapter(model, path);
  tfx::Chat chat(model, {.session = {.adapters = {adapter.scaled(0.5F)}}});
  fmt::print("{}\n", chat.reply("Who are you?", {.max_tokens = 20}).text());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: tfx-assistant MODEL [ADAPTER]");
  const std::stop_source cancel_button;
  const tfx::Model model = open_model(argv[1], cancel_button.get_token());
  converse(model, cancel_button.get_token());
  for (const auto part : {extract, use_tools, sample_differently, answer_many, compare}) part(model);
  if (argc > 2) adapt(model, argv[2]);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
