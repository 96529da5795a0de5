#include "cli/server/requests.hpp"

#include <charconv>
#include <tfx/core/base64.hpp>
#include <tfx/text/grammar.hpp>

#include "cli/server/chat_prompt.hpp"
#include "cli/server/prompt_size.hpp"
#include "cli/server/tools.hpp"

namespace cli {
namespace {

constexpr size_t most_copies = 128, most_alternatives = 20;

/// The clients of other local servers say "none" or "no limit" with it.
bool is_minus_one(const Field& field) {
  return field && field.json().is_number_integer() && !field.json().is_number_unsigned() && field.json() == -1;
}

std::vector<tfx::Token> read_prompt(const Field& part, const tfx::Model& model) {
  PromptSize size(model, part);
  part.is_text() ? size.add(part.view()) : size.check(part.json().size());
  // Whoever skips the template writes its control tokens by hand.
  std::vector<tfx::Token> tokens =
      part.is_text() ? model.tokenizer().encode(part.view(), {.add_bos = true, .control = tfx::ControlTokens::parse})
                     : read_tokens(part, model);
  size.check(tokens.size());
  part.require(!tokens.empty(), "is empty");
  return tokens;
}

tfx::SamplingStage read_bias(const Field& field, const tfx::Model& model) {
  field.require(field.json().is_object(), "must be an object");
  std::vector<tfx::Candidates::Entry> biases;
  for (const auto& [key, value] : field.json().items()) {
    size_t token = SIZE_MAX;
    const bool whole = std::from_chars(key.data(), key.data() + key.size(), token).ptr == key.data() + key.size();
    field[key].require(whole && token < model.info().vocabulary, "is not the id of a token");
    const float amount = field[key].number(0);
    biases.push_back({static_cast<tfx::Token>(token), amount <= -100 ? -HUGE_VALF : amount});
  }
  return tfx::stage::bias(std::move(biases));
}

void read_sampling(const Field& body, const tfx::Model& model, tfx::Sampling& sampling) {
  for (const auto& [name, setting] : {std::pair{"temperature", &sampling.temperature},
                                      {"top_p", &sampling.top_p},
                                      {"min_p", &sampling.min_p},
                                      {"repeat_penalty", &sampling.repeat_penalty},
                                      {"frequency_penalty", &sampling.frequency_penalty},
                                      {"presence_penalty", &sampling.presence_penalty}}) {
    if (const Field value = body[name]) *setting = value.number(0);
  }
  if (const Field count = body["top_k"]) sampling.top_k = is_minus_one(count) ? 0 : count.count(0);
  if (const Field seed = body["seed"]) {
    seed.require(seed.json().is_number_integer(), "must be an integer");
    sampling.seed = is_minus_one(seed) ? std::nullopt : std::optional(seed.json().get<uint64_t>());
  }
  if (const Field bias = body["logit_bias"]) sampling.stages.push_back(read_bias(bias, model));
}

/// Requests share a cache only if they agree in every field that clients use to say who is asking.
std::string read_cache_salt(const Field& body) {
  constexpr size_t longest = 1024;
  std::string salt;
  for (const char* name : {"cache_salt", "prompt_cache_key", "safety_identifier", "user"}) {
    const std::string_view part = body[name] ? body[name].view() : "";
    body[name].require(part.size() <= longest, fmt::format("may have up to {} bytes", longest));
    salt += fmt::format("{}:{}", part.size(), part);
  }
  return salt;
}

GenerationRequest read_common(const Served& served, const Field& body, size_t max_tokens) {
  constexpr size_t most_stops = 64, longest_stop = 1024;
  GenerationRequest request{.stream = body["stream"].flag(),
                            .stream_usage = body["stream_options"]["include_usage"].flag(),
                            .copies = body["n"].count(1, 1, most_copies),
                            .inputs = {},
                            .cache_salt = read_cache_salt(body),
                            .options = served.options};
  tfx::GenerateOptions& options = request.options;
  for (const char* name : {"n_predict", "max_tokens", "max_completion_tokens"}) {
    max_tokens = is_minus_one(body[name]) ? SIZE_MAX : body[name].count(max_tokens);
  }
  options.max_tokens = std::min(options.max_tokens, max_tokens);
  read_sampling(body, served.model, options.sampling);
  const Field stops = body["stop"];
  for (const Field& stop : stops.is_text() ? std::vector{stops} : stops.items()) {
    if (stop.view().empty()) continue;
    options.stop_strings.push_back(stop.text());
    stops.require(options.stop_strings.size() <= most_stops && stop.text().size() <= longest_stop,
                  fmt::format("may hold {} strings of up to {} bytes", most_stops, longest_stop));
  }
  if (const Field grammar = body["grammar"]; !grammar.text("").empty()) {
    body["response_format"].require(!body["response_format"], "cannot be used with 'grammar'");
    options.constraint = tfx::Grammar::from_gbnf(grammar.text());
  }
  return request;
}

/// The result is empty for free text.
std::string read_schema(const Field& format) {
  const std::string type = format ? format["type"].text() : "text";
  if (type == "text") return {};
  if (type == "json_object") return format["schema"] ? to_text(format["schema"].json()) : R"({"type": "object"})";
  format["type"].require(type == "json_schema", "must be text, json_object or json_schema");
  return to_text(format["json_schema"]["schema"].json());
}

/// What the images and sounds of one request share.
struct MediaContext {
  const Connected* connected;
  std::string_view cache_salt;
  size_t files = 0;  ///< This many have been read so far.
};

tfx::Media read_media(const Served& served, const Field& part, MediaContext& context) {
  constexpr size_t most_files = 32;
  const bool image = part["type"].text() == "image_url";
  part["type"].require(image || part["type"].text() == "input_audio", "must be text, image_url or input_audio");
  const Field field = image ? part["image_url"]["url"] : part["input_audio"]["data"];
  field.require(++context.files <= most_files, fmt::format("is more than {} images and sounds", most_files));

  const Field detail = part["image_url"]["detail"];
  detail.require(detail.text("") != "low", "cannot be low: the model's encoder decides an image's size");

  constexpr std::string_view mark = ";base64,";
  const std::string_view text = field.view();
  const bool is_url = text.starts_with("data:") && text.find(mark) != std::string::npos;
  field.require(is_url || !image, "must be a data: URL in base64; nothing is fetched");
  const auto bytes = tfx::from_base64(text.substr(is_url ? text.find(mark) + mark.size() : 0));
  field.require(bytes.has_value(), "is not valid base64");
  const ClientWatch watch(*context.connected, served.options.control.stop);
  return served.encoders->from_bytes(image ? Medium::image : Medium::sound, *bytes, {watch.token()},
                                     context.cache_salt);
}

/// A refusal is what the assistant said in place of an answer.
bool is_text(const Field& part) { return part["type"].view() == "text" || part["type"].view() == "refusal"; }
std::string_view text_of(const Field& part) { return part[part["type"].text()].view(); }

/// Some clients send them as an object, and not as its text.
std::string arguments_of(const Field& call) {
  const Field arguments = call["function"]["arguments"];
  return arguments && arguments.json().is_object() ? to_text(arguments.json()) : arguments.text("");
}

Field reasoning_of(const Field& message) {
  return message[message["reasoning_content"] ? "reasoning_content" : "reasoning"];
}

/// Counts what any template would show. Many leave out earlier reasoning, also where it is part of the content, so each
/// piece of that only has to fit by itself.
void count_message(const tfx::Model& model, const Field& message, PromptSize& size) {
  const auto text = [](const Field& field) { return field ? field.view() : ""; };
  const auto add_content = [&](std::string_view content) {
    const size_t close = message["role"].view() == "assistant" ? content.rfind("</think>") : std::string_view::npos;
    const size_t answer = close == std::string_view::npos ? 0 : close;
    PromptSize(model, message).add(content.substr(0, answer));
    size.add(content.substr(answer));
  };
  const Field content = message["content"];
  if (content.is_text()) add_content(content.view());
  for (const Field& part : content.is_text() ? std::vector<Field>{} : content.items()) {
    if (is_text(part)) add_content(text_of(part));
  }
  PromptSize(model, message).add(text(reasoning_of(message)));
  for (const char* name : {"name", "refusal", "tool_call_id"}) size.add(text(message[name]));
  for (const Field& call : message["tool_calls"].items()) {
    for (const Field& part : {call["id"], call["function"]["name"]}) size.add(text(part));
    size.add(arguments_of(call));
  }
}

/// This runs before any of the conversation is rendered.
void count_prompt(const Served& served, const Field& body, const ToolOffer& tools, PromptSize& size) {
  for (const Field& message : body["messages"].items()) count_message(served.model, message, size);
  for (const tfx::Tool& tool : tools.listed) {
    for (const std::string* part : {&tool.name, &tool.description, &tool.parameters}) size.add(*part);
  }
  for (const char* name : {"chat_template_kwargs", "reasoning_effort", "verbosity"}) {
    if (const Field variables = body[name]) PromptSize(served.model, variables).add(to_text(variables.json()));
  }
}

tfx::Message read_message(const Served& served, const Field& field, MediaContext& media) {
  field.refuse({"audio", "function_call"});
  const Field content = field["content"];
  tfx::Message message{.role = field["role"].text(),
                       .content = content.is_text() ? content.text() : "",
                       .reasoning = reasoning_of(field).text(""),
                       .tool_call_id = field["tool_call_id"].text(""),
                       .name = field["name"].text("")};
  bool after_text = false;
  for (const Field& part : content.is_text() ? std::vector<Field>{} : content.items()) {
    if (is_text(part)) {
      message.content.append(after_text ? "\n" : "").append(text_of(part));
    } else {
      message.attachments.push_back({read_media(served, part, media), message.content.size()});
    }
    after_text = is_text(part);
  }
  message.content += field["refusal"].text("");
  if (message.role == "developer") message.role = "system";
  field["role"].require(std::set<std::string>{"system", "user", "assistant", "tool"}.contains(message.role),
                        "must be system, developer, user, assistant or tool");
  if (message.role != "assistant") field["content"].json();
  for (const Field& call : field["tool_calls"].items()) {
    call["type"].require(call["type"].text("function") == "function", "must be function");
    message.tool_calls.push_back({call["id"].text(""), call["function"]["name"].text(), arguments_of(call)});
  }
  return message;
}

}  // namespace

std::vector<Field> listed_inputs(const Field& field, size_t most) {
  const Json& json = field.json();
  if (json.is_string() || (json.is_array() && !json.empty() && json[0].is_number())) return {field};
  field.require(!json.empty() && json.size() <= most, fmt::format("must hold from 1 to {} texts", most));
  return field.items();
}

std::vector<tfx::Token> read_tokens(const Field& list, const tfx::Model& model) {
  list.require(list.json().is_array(), "must be an array");
  std::vector<tfx::Token> tokens;
  for (const Json& entry : list.json()) {
    const Field id(&entry, fmt::format("{}[{}]", list.path(), tokens.size()));
    id.json();
    tokens.push_back(static_cast<tfx::Token>(id.count(0, 0, model.info().vocabulary - 1)));
  }
  return tokens;
}

GenerationRequest read_chat_request(const Served& served, const Field& body, const Connected& connected) {
  GenerationRequest request = read_common(served, body, SIZE_MAX);
  request.chat = true;
  body.refuse({"audio", "function_call", "functions", "moderation", "web_search_options"});
  for (const Field& modality : body["modalities"].items()) modality.require(modality.view() == "text", "must be text");
  body["top_logprobs"].require(body["logprobs"].flag() || body["top_logprobs"].count(0) == 0, "needs 'logprobs'");
  if (body["logprobs"].flag()) request.options.logprobs = body["top_logprobs"].count(0, 0, most_alternatives);
  if (!body["parallel_tool_calls"].flag(true)) request.most_calls = 1;

  const ToolOffer tools(body);
  PromptSize size(served.model, body["messages"]);
  count_prompt(served, body, tools, size);
  std::vector<tfx::Message> messages;
  MediaContext media{&connected, request.cache_salt};
  for (const Field& message : body["messages"].items()) messages.push_back(read_message(served, message, media));
  body["messages"].require(!messages.empty(), "needs at least one message");
  if (!served.chat.system.empty() && messages[0].role != "system") {
    messages.insert(messages.begin(), {"system", served.chat.system});
  }
  // A constraint holds the model to the schema, but only words can tell it what the format is for.
  const std::string purpose = body["response_format"]["json_schema"]["description"].text("");
  size.add(purpose);
  if (!purpose.empty()) messages.back().content += "\n\n" + purpose;
  request.inputs.push_back({ChatPrompt(served, std::move(messages), tools.listed).render(body)});
  size.check(request.inputs[0].prompt.tokens.size());

  const std::string schema = read_schema(body["response_format"]);
  if (!tools.forced.empty()) {
    body["grammar"].require(body["grammar"].text("").empty(), "cannot be used with this 'tool_choice'");
    request.options.constraint = tools.grammar(tools.forced);
    return request;
  }
  request.options.calls = tools.rules();
  if (!schema.empty()) {
    request.options.constraint =
        tools.listed.empty() ? tfx::Grammar::from_json_schema(schema) : tools.grammar(tools.listed, schema);
  }
  return request;
}

GenerationRequest read_completion_request(const Served& served, const Field& body, const Connected& /*connected*/) {
  constexpr size_t usual_tokens = 16;  // OpenAI's default
  constexpr size_t most_choices = 16384;
  GenerationRequest request = read_common(served, body, usual_tokens);
  body["suffix"].require(body["suffix"].text("").empty(), "is not supported");
  body["best_of"].require(body["best_of"].count(1) <= request.copies, "is not supported");
  if (body["logprobs"]) request.options.logprobs = body["logprobs"].count(0, 0, most_alternatives);
  const bool echo = body["echo"].flag();
  request.scores_prompt = echo && body["logprobs"];
  if (const std::string schema = read_schema(body["response_format"]); !schema.empty()) {
    request.options.constraint = tfx::Grammar::from_json_schema(schema);
  }

  const tfx::Tokenizer& tokenizer = served.model.tokenizer();
  const size_t most_prompts = std::min(most_inputs, most_choices / request.copies);
  for (const Field& part : listed_inputs(body["prompt"], most_prompts)) {
    std::vector<tfx::Token> tokens = read_prompt(part, served.model);
    std::string text = echo ? tokenizer.decode(std::span(tokens).subspan(tokens[0] == tokenizer.bos() ? 1 : 0)) : "";
    request.inputs.push_back({{std::move(tokens)}, std::move(text)});
  }
  return request;
}

}  // namespace cli
