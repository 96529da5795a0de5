#include "cli/server/anthropic.hpp"

namespace cli {
namespace anthropic {
namespace {

/// Turns a block of text, an image or a document into a part of a message.
Json read_part(const Field& block) {
  const std::string_view type = block["type"].view();
  if (type == "text") return text_part(block["text"].view());
  block["type"].require(type == "image" || type == "document", "is not supported here");
  const Field source = block["source"];
  if (type == "document") {
    source["type"].require(source["type"].view() == "text", "must be text");
    block["citations"].require(!block["citations"]["enabled"].flag(), "is not supported");
    std::string text;
    for (const char* name : {"title", "context"}) text += block[name] ? block[name].text() + '\n' : "";
    return text_part(text + source["data"].text());
  }
  source["type"].require(source["type"].view() == "base64", "must be base64; nothing is fetched");
  return image_part("data:;base64," + source["data"].text());
}

Json read_parts(const Field& content) {
  if (content.is_text()) return Json::array({text_part(content.view())});
  Json parts = Json::array();
  for (const Field& block : content.items()) parts.push_back(read_part(block));
  return parts;
}

/// Each result of a tool becomes a message of its own, before the rest.
void add_message(const Field& given, Json& messages) {
  const std::string role = given["role"].text();
  given["role"].require(role == "user" || role == "assistant" || role == "system", "must be user or assistant");
  const Field content = given["content"];
  content.json();
  Json message{{"role", role}, {"content", content.is_text() ? read_parts(content) : Json::array()}};
  std::string reasoning;
  bool has_results = false;
  for (const Field& block : content.is_text() ? std::vector<Field>{} : content.items()) {
    const std::string_view type = block["type"].view();
    if (type == "thinking") {
      reasoning += block["thinking"].view();
    } else if (type == "tool_use") {
      message["tool_calls"].push_back(
          function_call(block["id"].view(), block["name"].view(), to_text(block["input"].json())));
    } else if (type == "tool_result") {
      Json parts = read_parts(block["content"]);
      if (block["is_error"].flag()) parts.insert(parts.begin(), text_part("Error:"));
      messages.push_back(
          {{"role", "tool"}, {"tool_call_id", block["tool_use_id"].view()}, {"content", std::move(parts)}});
      has_results = true;
    } else if (type != "redacted_thinking") {  // That is another model's, and cannot be read.
      message["content"].push_back(read_part(block));
    }
  }
  message["reasoning_content"] = std::move(reasoning);
  if (!has_results || !message["content"].empty()) messages.push_back(std::move(message));
}

void add_tools(const Field& body, Json& chat) {
  for (const Field& tool : body["tools"].items()) {
    tool["type"].require(tool["type"].text("custom") == "custom", "is not supported: only the client runs tools");
    Json function{{"name", tool["name"].view()}, {"parameters", tool["input_schema"].json()}};
    copy_fields(tool, function, {"description", "strict"});
    chat["tools"].push_back({{"function", std::move(function)}});
  }
  const Field choice = body["tool_choice"];
  if (!choice) return;
  const std::string type = choice["type"].text();
  choice["type"].require(type == "auto" || type == "any" || type == "tool" || type == "none",
                         "must be auto, any, tool or none");
  chat["tool_choice"] = type == "tool" ? named_function(choice["name"]) : Json(type == "any" ? "required" : type);
  chat["parallel_tool_calls"] = !choice["disable_parallel_tool_use"].flag();
}

/// `thinking` allows or forbids reasoning, which only some models do. An effort of "high" is the API's default.
void add_reasoning(const Field& body, Json& chat) {
  if (const Field thinking = body["thinking"]) {
    Json& variables = chat["chat_template_kwargs"];
    body["chat_template_kwargs"].require(variables.is_null() || variables.is_object(), "must be an object");
    variables["enable_thinking"] = thinking["type"].view() != "disabled";
    variables["thinking"] = thinking["type"].view() != "disabled";
  }
  if (const std::string effort = body["output_config"]["effort"].text("high"); effort != "high")
    chat["reasoning_effort"] = effort;
  for (const Field& edit : body["context_management"]["edits"].items()) {
    edit.require(edit["keep"].is_text() && edit["keep"].view() == "all", "is not supported, unless it keeps all");
  }
}

Json to_chat(const Field& body) {
  body.refuse({"container"});
  body["mcp_servers"].require(body["mcp_servers"].items().empty(), "is not supported");
  Json messages = Json::array();
  if (const Field system = body["system"]) messages.push_back({{"role", "system"}, {"content", read_parts(system)}});
  for (const Field& message : body["messages"].items()) add_message(message, messages);
  const bool is_begun =
      !messages.empty() && messages.back()["role"] == "assistant" && !messages.back().contains("tool_calls");

  Json chat{{"messages", std::move(messages)}, {"continue_final_message", is_begun}};
  copy_fields(body, chat, {"max_tokens", "stream", "temperature", "top_p"});
  copy_extensions(body, chat);
  for (const Field& stop : body["stop_sequences"].items()) chat["stop"].push_back(stop.view());
  if (const Field user = body["metadata"]["user_id"]) chat["user"] = user.view();
  if (const Field format = body["output_format"] ? body["output_format"] : body["output_config"]["format"]) {
    format["type"].require(format["type"].view() == "json_schema", "must be json_schema");
    chat["response_format"] = {{"type", "json_object"}, {"schema", format["schema"].json()}};
  }
  add_tools(body, chat);
  add_reasoning(body, chat);
  return chat;
}

Json content_of(const Block& block) {
  if (block.kind == Block::Kind::text) return {{"type", "text"}, {"text", block.text}};
  if (block.kind == Block::Kind::reasoning) return {{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
  const Json input = Json::parse(block.text, nullptr, /*allow_exceptions=*/false);
  return {{"type", "tool_use"},
          {"id", block.call_id},
          {"name", block.name},
          {"input", input.is_object() ? input : Json::object()}};
}

/// The input's tokens leave out those that were cached.
Json usage_of(const Usage& usage) {
  return {{"input_tokens", usage.prompt - usage.reused},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.reused},
          {"output_tokens", usage.generated}};
}

}  // namespace
}  // namespace anthropic

GenerationRequest read_messages_request(const Served& served, const Field& body, const Connected& connected) {
  const Json chat = anthropic::to_chat(body);
  GenerationRequest request = read_chat_request(served, Field(&chat), connected);
  request.options.max_reasoning_tokens = body["thinking"]["budget_tokens"].count(SIZE_MAX);
  return request;
}

Json anthropic_error(const HttpError& error) {
  const std::map<int, std::string_view> types{{400, "invalid_request_error"}, {401, "authentication_error"},
                                              {403, "permission_error"},      {404, "not_found_error"},
                                              {413, "request_too_large"},     {429, "rate_limit_error"}};
  const std::string_view type = types.contains(error.status()) ? types.at(error.status()) : "api_error";
  return {{"type", "error"}, {"error", {{"type", type}, {"message", error.what()}}}};
}

MessageAnswer::MessageAnswer(const Served& served, Generations& generations)
    : generations_(&generations),
      message_{{"id", random_id("msg_")},
               {"type", "message"},
               {"role", "assistant"},
               {"model", served.name},
               {"content", Json::array()},
               {"stop_reason", nullptr},
               {"stop_sequence", nullptr},
               {"usage", anthropic::usage_of({.prompt = generations.request().inputs.at(0).prompt.tokens.size()})}} {}

Json MessageAnswer::whole(const Connected& connected) {
  stream(connected, {});
  return message_;
}

void MessageAnswer::stream(const Connected& connected, const SendEvent& send) {
  send_ = send;
  emit("message_start", {{"message", message_}});
  const Ending ending = follow_blocks(*generations_, connected, *this);
  const bool is_stopped = !ending.stop_string.empty() && ending.calls == 0;
  const Json delta{{"stop_reason", ending.is_cut      ? "max_tokens"
                                   : is_stopped       ? "stop_sequence"
                                   : ending.calls > 0 ? "tool_use"
                                                      : "end_turn"},
                   {"stop_sequence", is_stopped ? Json(ending.stop_string) : Json()}};
  message_.update(delta);
  message_["usage"] = anthropic::usage_of(generations_->usage());
  emit("message_delta", {{"delta", delta}, {"usage", message_["usage"]}});
  emit("message_stop", Json::object());
}

void MessageAnswer::open(const Block& block) const {
  emit("content_block_start", {{"index", index()}, {"content_block", anthropic::content_of(block)}});
}

void MessageAnswer::extend(const Block& block, std::string_view piece) const {
  const Json delta = block.kind == Block::Kind::text ? Json{{"type", "text_delta"}, {"text", piece}}
                     : block.kind == Block::Kind::reasoning
                         ? Json{{"type", "thinking_delta"}, {"thinking", piece}}
                         : Json{{"type", "input_json_delta"}, {"partial_json", piece}};
  emit("content_block_delta", {{"index", index()}, {"delta", delta}});
}

void MessageAnswer::close(const Block& block) {
  emit("content_block_stop", {{"index", index()}});
  message_["content"].push_back(anthropic::content_of(block));
}

void MessageAnswer::emit(std::string_view type, const Json& fields) const {
  if (!send_) return;
  Json event{{"type", type}};
  event.update(fields);
  send_(type, event);
}

}  // namespace cli
