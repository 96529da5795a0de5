#pragma once

// Messages and tools as a template's variables, in the shapes that transformers passes.

#include "tfx/text/json_value.hpp"
#include "tfx/text/message.hpp"
#include "tfx/text/tokenizer.hpp"

namespace tfx::detail::jinja {

/// What a template does itself. The rest is written into the messages' text, in the Hermes convention.
struct ToolSupport {
  explicit ToolSupport(std::string_view source)
      : lists_tools(source.find("tools") != std::string_view::npos),
        writes_calls(source.find("tool_calls") != std::string_view::npos),
        python_calls(source.find("List of tools: ") != std::string_view::npos) {}

  bool lists_tools, writes_calls;
  bool python_calls;  ///< LFM2's, which leave the calls to the messages
};

/// All that callers wrote is escaped.
class Conversation {
 public:
  Conversation(const Tokenizer& tokenizer, const ToolSupport& support) : tokenizer_(&tokenizer), support_(support) {}

  Value json(std::string_view text) const {
    return parse_json(text, [&](std::string_view part) { return escape(part); });
  }

  Value tools(std::span<const Tool> tools) const {
    List all;
    for (const Tool& tool : tools) {
      const Value parameters =
          naming(fmt::format("the parameters of the tool '{}'", tool.name), [&] { return json(tool.parameters); });
      all.push_back(function(object(
          {{"name", escape(tool.name)}, {"description", escape(tool.description)}, {"parameters", parameters}})));
    }
    return all.empty() ? Value(Null{}) : std::move(all);
  }

  Value messages(std::span<const Message> messages, const Value& tools) const {
    List turns;
    std::string results;
    for (const Message& message : messages) {
      std::string content = escape(message.content);
      if (message.role == "tool" && !support_.lists_tools && !support_.writes_calls) {
        results += fmt::format("{}<tool_response>\n{}\n</tool_response>", results.empty() ? "" : "\n", content);
        if (&message != &messages.back() && (&message + 1)->role == "tool") continue;
        turns.emplace_back(object({{"role", std::string("user")}, {"content", std::exchange(results, {})}}));
        continue;
      }
      if (turns.empty() && !support_.lists_tools && tools.is<List>()) content = instructions(tools) + content;
      turns.push_back(turn(message, std::move(content)));
    }
    return turns;
  }

 private:
  using Members = std::initializer_list<std::pair<std::string_view, Value>>;

  static Pairs object(Members members) { return {members.begin(), members.end()}; }
  static Pairs function(Pairs description) {
    return object({{"type", std::string("function")}, {"function", std::move(description)}});
  }

  static std::string instructions(const Value& tools) {
    std::string text = "You can call these functions:\n<tools>\n";
    for (const Value& tool : *tools.as<List>()) text += json_text(*member_of(tool, "function")) + '\n';
    return text +
           "</tools>\nTo call one, write:\n<tool_call>\n{\"name\": <its name>, \"arguments\": <a JSON object>}\n"
           "</tool_call>\n\n";
  }

  std::string escape(std::string_view text) const { return tokenizer_->escape(text); }

  Value arguments(const ToolCall& call) const {
    return naming(fmt::format("the arguments of a call of '{}'", call.name), [&] {
      Value parsed = json(call.arguments.empty() ? std::string_view("{}") : call.arguments);
      if (!parsed.is<Pairs>()) throw Error(ErrorCode::invalid_argument, "they must be a JSON object");
      return parsed;
    });
  }

  std::string spell_calls(std::span<const ToolCall> calls) const {
    std::string text;
    for (const ToolCall& call : calls) {
      const Value given = arguments(call);
      if (!text.empty()) text += support_.python_calls ? ", " : "\n";
      if (!support_.python_calls) {
        text += fmt::format("<tool_call>\n{}\n</tool_call>",
                            json_text(object({{"name", escape(call.name)}, {"arguments", given}})));
        continue;
      }
      text += escape(call.name) + '(';
      for (const auto& [name, value] : *given.as<Pairs>()) {
        text += fmt::format("{}{}={}", text.ends_with('(') ? "" : ", ", name.text(),
                            value.is<std::string>() ? json_text(value) : to_text(value));
      }
      text += ')';
    }
    return support_.python_calls ? fmt::format("<|tool_call_start|>[{}]<|tool_call_end|>", text) : text;
  }

  Value turn(const Message& message, std::string content) const {
    if (!message.tool_calls.empty() && !support_.writes_calls) content += spell_calls(message.tool_calls);
    Pairs fields = object({{"role", escape(message.role)}, {"content", std::move(content)}});
    for (const std::string_view name : {"reasoning_content", "thinking"}) {
      if (!message.reasoning.empty()) fields.emplace_back(name, escape(message.reasoning));
    }
    if (!message.tool_call_id.empty()) fields.emplace_back(std::string("tool_call_id"), escape(message.tool_call_id));
    List calls;
    for (const ToolCall& call : message.tool_calls) {
      Pairs described = function(object({{"name", escape(call.name)}, {"arguments", arguments(call)}}));
      described.emplace_back(std::string("id"), escape(call.id));
      calls.emplace_back(std::move(described));
    }
    if (!calls.empty()) fields.emplace_back(std::string("tool_calls"), std::move(calls));
    return fields;
  }

  const Tokenizer* tokenizer_;
  ToolSupport support_;
};

}  // namespace tfx::detail::jinja
