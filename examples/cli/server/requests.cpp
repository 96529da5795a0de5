#include "cli/server/requests.hpp"

#include <charconv>
#include <tfx/text/grammar.hpp>

#include "cli/server/base64.hpp"

namespace cli {
namespace {

constexpr size_t most_choices = 128, most_alternatives = 20;

tfx::Token read_token(const Field& field, const tfx::Model& model) {
  field.json();
  return static_cast<tfx::Token>(field.count(0, 0, model.info().vocabulary - 1));
}

/// A text, a list of token ids, or a list of either.
std::vector<std::vector<tfx::Token>> read_inputs(const Field& field, const tfx::Model& model,
                                                 const tfx::EncodeOptions& encoding, size_t most) {
  const bool single =
      field.json().is_string() || (field.json().is_array() && !field.json().empty() && field.json()[0].is_number());
  const std::vector<Field> parts = single ? std::vector{field} : field.items();
  field.require(!parts.empty() && parts.size() <= most, fmt::format("must hold from 1 to {} texts", most));
  std::vector<std::vector<tfx::Token>> inputs;
  for (const Field& part : parts) {
    std::vector<tfx::Token>& tokens = inputs.emplace_back();
    if (part.is_text()) {
      tokens = model.tokenizer().encode(part.text(), encoding);
    } else {
      for (const Field& id : part.items()) tokens.push_back(read_token(id, model));
    }
    part.require(!tokens.empty(), "is empty");
  }
  return inputs;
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
  if (const Field count = body["top_k"]) sampling.top_k = count.count(0);
  if (const Field seed = body["seed"]) {
    seed.require(seed.json().is_number_integer(), "must be an integer");
    sampling.seed = seed.json().get<uint64_t>();
  }
  if (const Field bias = body["logit_bias"]) sampling.stages.push_back(read_bias(bias, model));
}

GenerationRequest read_common(const Served& served, const Field& body, size_t max_tokens) {
  constexpr size_t most_stops = 64, longest_stop = 1024;
  GenerationRequest request{.stream = body["stream"].flag(),
                            .stream_usage = body["stream_options"]["include_usage"].flag(),
                            .copies = body["n"].count(1, 1, most_choices),
                            .choices = {},
                            .options = served.options};
  tfx::GenerateOptions& options = request.options;
  max_tokens = body["max_completion_tokens"].count(body["max_tokens"].count(max_tokens));
  options.max_tokens = std::min(options.max_tokens, max_tokens);
  read_sampling(body, served.model, options.sampling);
  const Field stops = body["stop"];
  for (const Field& stop : stops.is_text() ? std::vector{stops} : stops.items()) {
    options.stop_strings.push_back(stop.text());
    stops.require(options.stop_strings.size() <= most_stops && stop.text().size() <= longest_stop,
                  fmt::format("may hold {} strings of up to {} bytes", most_stops, longest_stop));
  }
  if (const Field grammar = body["grammar"]) {
    body["response_format"].require(!body["response_format"], "cannot be used with 'grammar'");
    options.constraint = tfx::Grammar::from_gbnf(grammar.text());
  }
  return request;
}

/// Empty for free text.
std::string read_schema(const Field& format) {
  const std::string type = format ? format["type"].text() : "text";
  if (type == "text") return {};
  if (type == "json_object") return R"({"type": "object"})";
  format["type"].require(type == "json_schema", "must be text, json_object or json_schema");
  return to_text(format["json_schema"]["schema"].json());
}

/// Adds to `files`, the count of the request's.
tfx::Media read_media(const Served& served, const Field& part, const Connected& connected, size_t& files) {
  constexpr size_t most_files = 32;
  const bool image = part["type"].text() == "image_url";
  part["type"].require(image || part["type"].text() == "input_audio", "must be text, image_url or input_audio");
  const Field field = image ? part["image_url"]["url"] : part["input_audio"]["data"];
  field.require(++files <= most_files, fmt::format("is more than {} images and sounds", most_files));

  constexpr std::string_view mark = ";base64,";
  const std::string text = field.text();
  const bool is_url = text.starts_with("data:") && text.find(mark) != std::string::npos;
  field.require(is_url || !image, "must be a data: URL in base64; nothing is fetched");
  const auto bytes = from_base64(std::string_view(text).substr(is_url ? text.find(mark) + mark.size() : 0));
  field.require(bytes.has_value(), "is not valid base64");
  const ClientWatch watch(connected, served.options.control.stop);
  return served.encoders->from_bytes(image ? Medium::image : Medium::sound, *bytes, {watch.token()});
}

tfx::Message read_message(const Served& served, const Field& field, const Connected& connected, size_t& files) {
  const Field content = field["content"];
  tfx::Message message{.role = field["role"].text(),
                       .content = content.is_text() ? content.text() : "",
                       .reasoning = field["reasoning_content"].text(""),
                       .tool_call_id = field["tool_call_id"].text("")};
  bool after_text = false;
  for (const Field& part : content.is_text() ? std::vector<Field>{} : content.items()) {
    const bool is_text = part["type"].text() == "text";
    if (is_text) {
      message.content += (after_text ? "\n" : "") + part["text"].text();
    } else {
      message.attachments.push_back({read_media(served, part, connected, files), message.content.size()});
    }
    after_text = is_text;
  }
  if (message.role == "developer") message.role = "system";
  field["role"].require(std::set<std::string>{"system", "user", "assistant", "tool"}.contains(message.role),
                        "must be system, developer, user, assistant or tool");
  if (message.role != "assistant") field["content"].json();
  for (const Field& call : field["tool_calls"].items()) {
    message.tool_calls.push_back(
        {call["id"].text(""), call["function"]["name"].text(), call["function"]["arguments"].text("")});
  }
  return message;
}

std::vector<tfx::Tool> read_tools(const Field& field) {
  std::vector<tfx::Tool> tools;
  for (const Field& entry : field.items()) {
    entry["type"].require(entry["type"].text() == "function", "must be function");
    const Field function = entry["function"];
    tfx::Tool& tool = tools.emplace_back(tfx::Tool{function["name"].text(), function["description"].text("")});
    if (function["parameters"]) tool.parameters = to_text(function["parameters"].json());
  }
  return tools;
}

/// Returns the tools of which one has to be called, and takes away those that may not be.
std::vector<tfx::Tool> read_tool_choice(const Field& choice, std::vector<tfx::Tool>& tools) {
  if (choice && !choice.is_text()) {
    const Field name = choice["function"]["name"];
    const auto named = std::ranges::find(tools, name.text(), &tfx::Tool::name);
    name.require(named != tools.end(), "is not among 'tools'");
    return {*named};
  }
  const std::string mode = choice.text("auto");
  choice.require(mode == "auto" || mode == "none" || mode == "required", "must be auto, none, required or a function");
  choice.require(mode != "required" || !tools.empty(), "needs 'tools'");
  if (mode == "none") tools.clear();
  return mode == "required" ? tools : std::vector<tfx::Tool>{};
}

}  // namespace

GenerationRequest read_chat_request(const Served& served, const Field& body, const Connected& connected) {
  GenerationRequest request = read_common(served, body, SIZE_MAX);
  request.chat = true;
  for (const char* name : {"functions", "audio"}) body[name].require(!body[name], "is not supported");
  if (body["logprobs"].flag()) request.options.logprobs = body["top_logprobs"].count(0, 0, most_alternatives);
  if (!body["parallel_tool_calls"].flag(true)) request.most_calls = 1;

  std::vector<tfx::Message> messages;
  for (size_t files = 0; const Field& message : body["messages"].items())
    messages.push_back(read_message(served, message, connected, files));
  body["messages"].require(!messages.empty(), "needs at least one message");
  if (!served.chat.system.empty() && messages[0].role != "system") {
    messages.insert(messages.begin(), {"system", served.chat.system});
  }

  tfx::PromptOptions prompt{.variables = served.chat.variables, .tools = read_tools(body["tools"])};
  if (const Field variables = body["chat_template_kwargs"]) prompt.variables = to_text(variables.json());
  const std::vector<tfx::Tool> forced = read_tool_choice(body["tool_choice"], prompt.tools);
  const std::string schema = read_schema(body["response_format"]);
  if (!forced.empty()) {
    body["grammar"].require(!body["grammar"], "cannot be used with this 'tool_choice'");
    request.options.constraint = tfx::Grammar::for_tool_call(forced);
  } else if (!schema.empty()) {
    request.options.constraint = prompt.tools.empty() ? tfx::Grammar::from_json_schema(schema)
                                                      : tfx::Grammar::for_tool_call(prompt.tools, schema);
  }
  const tfx::ChatTemplate& chat_template = served.chat_template ? *served.chat_template : served.model.chat_template();
  request.choices.assign(request.copies, {chat_template.prompt(served.model.tokenizer(), messages, prompt)});
  return request;
}

GenerationRequest read_completion_request(const Served& served, const Field& body, const Connected& /*connected*/) {
  constexpr size_t usual_tokens = 16;  // OpenAI's default
  GenerationRequest request = read_common(served, body, usual_tokens);
  body["suffix"].require(body["suffix"].text("").empty(), "is not supported");
  body["best_of"].require(body["best_of"].count(1) <= request.copies, "is not supported");
  if (body["logprobs"]) request.options.logprobs = body["logprobs"].count(0, 0, most_alternatives);
  const bool echo = body["echo"].flag();
  body["echo"].require(!echo || !body["logprobs"], "is not supported together with 'logprobs'");
  if (const std::string schema = read_schema(body["response_format"]); !schema.empty()) {
    request.options.constraint = tfx::Grammar::from_json_schema(schema);
  }

  // Whoever skips the template writes its control tokens by hand.
  const tfx::EncodeOptions encoding{.add_bos = true, .control = tfx::ControlTokens::parse};
  const tfx::Tokenizer& tokenizer = served.model.tokenizer();
  for (const auto& tokens : read_inputs(body["prompt"], served.model, encoding, most_choices / request.copies)) {
    const std::string text =
        echo ? tokenizer.decode(std::span(tokens).subspan(tokens[0] == tokenizer.bos() ? 1 : 0)) : "";
    request.choices.insert(request.choices.end(), request.copies, {{tokens}, text});
  }
  return request;
}

EmbeddingRequest read_embedding_request(const Served& served, const Field& body) {
  constexpr size_t most_inputs = 2048;
  const size_t width = served.model.info().width;
  body["dimensions"].require(body["dimensions"].count(width) == width, fmt::format("can only be {}", width));
  const std::string format = body["encoding_format"].text("float");
  body["encoding_format"].require(format == "float" || format == "base64", "must be float or base64");
  return {read_inputs(body["input"], served.model, {.add_bos = true, .add_eos = true}, most_inputs),
          format == "base64"};
}

}  // namespace cli
