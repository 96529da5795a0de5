#include "cli/server/responses.hpp"

namespace cli {
namespace responses {
namespace {

Json read_parts(const Field& content) {
  if (content.json().is_string()) return Json::array({text_part(content.view())});
  Json parts = Json::array();
  for (const Field& part : content.items()) {
    const std::string_view type = part["type"].view();
    if (type == "input_image") {
      part["file_id"].require(!part["file_id"], "is not supported: nothing is stored");
      copy_fields(part, parts.emplace_back(image_part(part["image_url"].text()))["image_url"], {"detail"});
    } else {
      part["type"].require(type == "input_text" || type == "output_text" || type == "refusal",
                           "must be input_text, output_text, refusal or input_image");
      parts.push_back(text_part(part[type == "refusal" ? "refusal" : "text"].view()));
    }
  }
  return parts;
}

/// An assistant's reasoning, text and calls are separate items, which make one message while they follow each other.
void add_item(const Field& item, Json& messages) {
  const auto assistant = [&]() -> Json& {
    if (!messages.empty() && messages.back()["role"] == "assistant") return messages.back();
    return messages.emplace_back(Json{{"role", "assistant"}, {"content", Json::array()}, {"reasoning_content", ""}});
  };
  const std::string type = item["type"].text("message");
  if (type == "message" && item["role"].view() == "assistant") {
    for (Json& part : read_parts(item["content"])) assistant()["content"].push_back(std::move(part));
  } else if (type == "message") {
    messages.push_back({{"role", item["role"].view()}, {"content", read_parts(item["content"])}});
  } else if (type == "reasoning") {
    for (const Field& part : item[item["content"].items().empty() ? "summary" : "content"].items()) {
      assistant()["reasoning_content"].get_ref<std::string&>() += part["text"].view();
    }
  } else if (type == "function_call") {
    assistant()["tool_calls"].push_back(
        function_call(item["call_id"].view(), item["name"].view(), item["arguments"].view()));
  } else {
    item["type"].require(type == "function_call_output",
                         "must be message, reasoning, function_call or function_call_output");
    messages.push_back(
        {{"role", "tool"}, {"tool_call_id", item["call_id"].view()}, {"content", read_parts(item["output"])}});
  }
}

Json as_function(const Field& tool) {
  tool["type"].require(tool["type"].view() == "function", "must be function: only the client runs tools");
  Json nested = named_function(tool["name"]);
  copy_fields(tool, nested["function"], {"description", "parameters", "strict"});
  return nested;
}

void add_tools(const Field& body, Json& chat) {
  for (const Field& tool : body["tools"].items()) chat["tools"].push_back(as_function(tool));
  const Field choice = body["tool_choice"];
  if (!choice || choice.is_text()) return copy_fields(body, chat, {"tool_choice"});
  if (choice["type"].view() != "allowed_tools") {
    chat["tool_choice"] = as_function(choice);
    return;
  }
  Json allowed{{"mode", choice["mode"].view()}};
  for (const Field& tool : choice["tools"].items()) allowed["tools"].push_back(as_function(tool));
  chat["tool_choice"] = {{"type", "allowed_tools"}, {"allowed_tools", std::move(allowed)}};
}

void refuse_the_rest(const Field& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    body[name].require(!body[name], "is not supported: nothing is stored, so send the whole conversation as 'input'");
  }
  body["background"].require(!body["background"].flag(), "is not supported");
  body["context_management"].require(body["context_management"].items().empty(), "is not supported");
  body["truncation"].require(body["truncation"].text("disabled") == "disabled", "can only be disabled");
  body["top_logprobs"].require(body["top_logprobs"].count(0) == 0, "is only supported by /v1/chat/completions");
  for (const Field& wanted : body["include"].items()) {
    wanted.require(!wanted.view().ends_with("logprobs"), "is only supported by /v1/chat/completions");
  }
}

Json to_chat(const Field& body) {
  refuse_the_rest(body);
  Json messages = Json::array();
  if (const Field system = body["instructions"]) messages.push_back({{"role", "system"}, {"content", system.view()}});
  const Field input = body["input"];
  if (input.json().is_string()) messages.push_back({{"role", "user"}, {"content", input.view()}});
  for (const Field& item : input.is_text() ? std::vector<Field>{} : input.items()) add_item(item, messages);

  Json chat{{"messages", std::move(messages)}};
  copy_fields(body, chat,
              {"stream", "temperature", "top_p", "frequency_penalty", "presence_penalty", "parallel_tool_calls", "user",
               "prompt_cache_key", "safety_identifier"});
  copy_extensions(body, chat);
  copy_fields(body["text"], chat, {"verbosity"});
  if (const Field most = body["max_output_tokens"]) chat["max_tokens"] = most.count(0);
  if (const Field effort = body["reasoning"]["effort"]) chat["reasoning_effort"] = effort.view();
  if (const Field format = body["text"]["format"]; format["type"].text("text") != "text") {
    chat["response_format"] = {{"type", format["type"].view()}, {"json_schema", format.json()}};
  }
  add_tools(body, chat);
  return chat;
}

Json part_of(const Block& block) {
  if (block.kind == Block::Kind::reasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
  return {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}};
}

Json item_of(const Block& block, const std::string& id, bool is_done) {
  Json item{{"id", id}, {"status", !is_done ? "in_progress" : block.is_whole ? "completed" : "incomplete"}};
  const Json content = is_done ? Json::array({part_of(block)}) : Json::array();
  item.update(block.kind == Block::Kind::text ? Json{{"type", "message"}, {"role", "assistant"}, {"content", content}}
              : block.kind == Block::Kind::reasoning
                  ? Json{{"type", "reasoning"}, {"summary", Json::array()}, {"content", content}}
                  : Json{{"type", "function_call"},
                         {"call_id", block.call_id},
                         {"name", block.name},
                         {"arguments", block.text}});
  return item;
}

/// This starts the names of the events about a block's text.
std::string subject_of(const Block& block) {
  return block.kind == Block::Kind::text        ? "output_text"
         : block.kind == Block::Kind::reasoning ? "reasoning_text"
                                                : "function_call_arguments";
}

}  // namespace
}  // namespace responses

GenerationRequest read_responses_request(const Served& served, const Field& body, const Connected& connected) {
  const Json chat = responses::to_chat(body);
  GenerationRequest request = read_chat_request(served, Field(&chat), connected);
  request.repeated = {{"tools", Json::array()}, {"tool_choice", "auto"}, {"parallel_tool_calls", true}};
  copy_fields(body, request.repeated,
              {"tools", "tool_choice", "parallel_tool_calls", "instructions", "max_output_tokens", "metadata",
               "reasoning", "temperature", "text", "top_p"});
  return request;
}

ResponseAnswer::ResponseAnswer(const Served& served, Generations& generations)
    : generations_(&generations),
      response_{{"id", random_id("resp_")}, {"object", "response"},    {"created_at", std::time(nullptr)},
                {"model", served.name},     {"status", "in_progress"}, {"store", false},
                {"output", Json::array()},  {"error", nullptr},        {"incomplete_details", nullptr},
                {"usage", nullptr}} {
  response_.update(generations.request().repeated);
}

Json ResponseAnswer::whole(const Connected& connected) {
  stream(connected, {});
  return response_;
}

void ResponseAnswer::stream(const Connected& connected, const SendEvent& send) {
  send_ = send;
  for (const char* what : {"created", "in_progress"}) emit(what, {{"response", response_}});
  const Ending ending = follow_blocks(*generations_, connected, *this);
  const Usage& usage = generations_->usage();
  const char* status = ending.is_cut ? "incomplete" : "completed";
  response_["status"] = status;
  if (ending.is_cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
  response_["usage"] = {{"input_tokens", usage.prompt},
                        {"input_tokens_details", {{"cached_tokens", usage.reused}, {"cache_write_tokens", 0}}},
                        {"output_tokens", usage.generated},
                        {"output_tokens_details", {{"reasoning_tokens", usage.reasoning}}},
                        {"total_tokens", usage.prompt + usage.generated}};
  emit(status, {{"response", response_}});
}

void ResponseAnswer::fail(const HttpError& error, const SendEvent& send) {
  send_ = send;
  response_["status"] = "failed";
  response_["error"] = {{"code", "server_error"}, {"message", error.what()}};
  emit("failed", {{"response", response_}});
}

void ResponseAnswer::open(const Block& block) {
  item_id_ = random_id(block.kind == Block::Kind::text ? "msg_" : block.kind == Block::Kind::call ? "fc_" : "rs_");
  emit("output_item.added", {{"output_index", index()}, {"item", responses::item_of(block, item_id_, false)}});
  if (block.kind != Block::Kind::call) emit_within(block, "content_part.added", {{"part", responses::part_of(block)}});
}

void ResponseAnswer::extend(const Block& block, std::string_view piece) {
  emit_within(block, responses::subject_of(block) + ".delta", {{"delta", piece}});
}

void ResponseAnswer::close(const Block& block) {
  const bool is_call = block.kind == Block::Kind::call;
  emit_within(block, responses::subject_of(block) + ".done",
              is_call ? Json{{"name", block.name}, {"arguments", block.text}} : Json{{"text", block.text}});
  if (!is_call) emit_within(block, "content_part.done", {{"part", responses::part_of(block)}});
  Json item = responses::item_of(block, item_id_, true);
  emit("output_item.done", {{"output_index", index()}, {"item", item}});
  response_["output"].push_back(std::move(item));
}

void ResponseAnswer::emit_within(const Block& block, std::string_view what, Json fields) {
  fields.update({{"item_id", item_id_}, {"output_index", index()}});
  if (block.kind != Block::Kind::call) fields["content_index"] = 0;
  if (what.starts_with("output_text")) fields["logprobs"] = Json::array();
  emit(what, fields);
}

void ResponseAnswer::emit(std::string_view what, const Json& fields) {
  if (!send_) return;
  const std::string type = fmt::format("response.{}", what);
  Json event{{"type", type}, {"sequence_number", events_++}};
  event.update(fields);
  send_(type, event);
}

}  // namespace cli
