#pragma once

// Messages and tools as a template's variables, in the shapes that transformers passes.

#include <charconv>

#include "tfx/text/json_value.hpp"
#include "tfx/text/message.hpp"
#include "tfx/text/special_tokens.hpp"
#include "tfx/text/tokenizer.hpp"

namespace tfx::detail::jinja {

/// What a template does itself. The rest is written into the messages' text, in the Hermes convention.
struct ToolSupport {
  explicit ToolSupport(std::string_view source)
      : lists_tools(source.find("tools") != std::string_view::npos),
        writes_calls(lists_tools && source.find("tool_calls") != std::string_view::npos),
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
      all.emplace_back(function(object(
          {{"name", escape(tool.name)}, {"description", escape(tool.description)}, {"parameters", parameters}})));
    }
    return all.empty() ? Value(Null{}) : std::move(all);
  }

  Value messages(std::span<const Message> messages, const Value& tools) {
    List turns;
    std::string results;
    for (const Message& message : messages) {
      std::string content = with_sentinels(message);
      if (message.role == "tool" && !support_.lists_tools) {
        results += fmt::format("{}<tool_response>\n{}\n</tool_response>", results.empty() ? "" : "\n", content);
        if (&message != &messages.back() && (&message + 1)->role == "tool") continue;
        turns.emplace_back(object({{"role", std::string("user")}, {"content", std::exchange(results, {})}}));
        continue;
      }
      if (turns.empty() && !support_.lists_tools && tools.is<List>()) content.insert(0, instructions(tools));
      turns.push_back(turn(message, std::move(content)));
    }
    return turns;
  }

  /// What the template made of the messages, with each attachment in the place of its sentinel.
  Prompt encode(std::string_view text) const {
    Prompt prompt;
    const auto add_text = [&](std::string_view part) {
      const EncodeOptions options{.add_bos = prompt.tokens.empty(), .control = ControlTokens::parse_unescaped};
      std::ranges::copy(tokenizer_->encode(part, options), std::back_inserter(prompt.tokens));
    };
    for (size_t at = 0; (at = text.find(literal_mark, at)) != std::string_view::npos;) {
      const std::string_view rest = text.substr(at + literal_mark.size());
      size_t index = SIZE_MAX;
      if (rest.starts_with(media_mark))
        std::from_chars(rest.data() + media_mark.size(), rest.data() + rest.size(), index);
      if (index >= media_.size()) {
        at += literal_mark.size() + 1;
        continue;
      }
      add_text(text.substr(0, std::exchange(at, 0)));
      prompt.append(*media_[index]);
      text = rest.substr(rest.find(';') + 1);
    }
    add_text(text);
    return prompt;
  }

 private:
  /// Escaping never puts a `literal_mark` before this, so no text can forge the two.
  static constexpr std::string_view media_mark = "\xEF\xB7\x91";

  std::string with_sentinels(const Message& message) {
    const std::string_view content = message.content;
    std::string text;
    size_t done = 0;
    for (const auto& [media, offset] : message.attachments) {
      if (offset < done || offset > content.size() || (offset < content.size() && is_continuation(content[offset]))) {
        throw Error(ErrorCode::invalid_argument, "an attachment's offset, {}, is out of order or not at a character",
                    offset);
      }
      text += fmt::format("{}{}{}{};", escape(content.substr(done, offset - done)), literal_mark, media_mark,
                          media_.size());
      media_.push_back(&media);
      done = offset;
    }
    return text + escape(content.substr(done));
  }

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
    if (!message.name.empty()) fields.emplace_back(std::string("name"), escape(message.name));
    if (!message.tool_call_id.empty()) fields.emplace_back(std::string("tool_call_id"), escape(message.tool_call_id));
    List calls;
    for (const ToolCall& call : message.tool_calls) {
      Pairs described = function(object({{"name", escape(call.name)}, {"arguments", arguments(call)}}));
      described.emplace_back(std::string("id"), escape(call.id));
      calls.emplace_back(std::move(described));
    }
    if (!calls.empty() && support_.writes_calls) fields.emplace_back(std::string("tool_calls"), std::move(calls));
    return fields;
  }

  const Tokenizer* tokenizer_;
  ToolSupport support_;
  std::vector<const Media*> media_;
};

}  // namespace tfx::detail::jinja
