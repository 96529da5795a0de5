#pragma once

// Messages and tools as a template's variables, in the shapes that transformers passes.

#include <charconv>

#include "tfx/text/calls/call_writer.hpp"
#include "tfx/text/message.hpp"
#include "tfx/text/tokenizer/tokenizer_impl.hpp"

namespace tfx::detail::jinja {

/// The place where a template finds the tools, in the order in which the places are tried.
enum class ToolPlace : uint8_t {
  variable,        ///< `tools`
  system_message,  ///< its member `tools`, as JSON text: Phi-4-mini
  text,            ///< nowhere, so the first message describes them
};

/// The parts of tool use that a template writes itself. The rest is written into the messages' text.
struct ToolSupport {
  ToolPlace tools = ToolPlace::variable;
  bool writes_calls = true, writes_results = true;
  const CallNotation* notation = nullptr;  ///< It is needed for the tools and calls that the template does not write.
};

/// How a template takes a message's content as a list of parts, as those of models that see images do.
struct PartSupport {
  std::string placeholder{};  ///< What it writes for an image. It is empty if the template takes no parts.
  bool required = false;      ///< It drops content that is not a list.
};

/// A translator of messages into a template's variables, and of its text into tokens. All that callers wrote is
/// escaped.
class Conversation {
 public:
  Conversation(const Tokenizer& tokenizer, Markers markers, const ToolSupport& support, PartSupport parts = {})
      : tokenizer_(&TokenizerAccess::of(tokenizer)),
        markers_(std::move(markers)),
        support_(support),
        parts_(std::move(parts)) {}

  Value json(std::string_view text, Scope scope = Scope::token) const {
    return parse_json(text, [&](std::string_view part) { return escape(part, scope); });
  }

  Value tools(std::span<const Tool> tools) const {
    constexpr Scope scope = Scope::listing;
    List all;
    for (const Tool& tool : tools) {
      const Value parameters = naming(fmt::format("the parameters of the tool '{}'", tool.name),
                                      [&] { return json(tool.parameters, scope); });
      all.emplace_back(function(object({{"name", escape(tool.name, scope)},
                                        {"description", escape(tool.description, scope)},
                                        {"parameters", parameters}})));
    }
    return all.empty() ? Value(Null{}) : std::move(all);
  }

  Value messages(std::span<const Message> messages, const Value& tools) {
    const ToolPlace place = tools.is<List>() ? support_.tools : ToolPlace::variable;
    List turns;
    if (place == ToolPlace::system_message) {
      const bool given = !messages.empty() && messages[0].role == "system";
      Pairs system = given ? turn(messages[0], with_sentinels(messages[0])) : turn({"system", ""}, "");
      List functions;
      for (const Value& tool : *tools.as<List>()) functions.push_back(*member_of(tool, "function"));
      system.emplace_back(std::string("tools"), json_text(functions));
      turns.emplace_back(std::move(system));
      messages = messages.subspan(given ? 1 : 0);
    }
    std::string results, preface = place == ToolPlace::text ? instructions(tools) : "";
    for (const Message& message : messages) {
      std::string content = with_sentinels(message);
      if (message.role == "tool" && !support_.writes_results) {
        results += fmt::format("{}<tool_response>\n{}\n</tool_response>", results.empty() ? "" : "\n", content);
        if (&message != &messages.back() && (&message + 1)->role == "tool") continue;
        turns.emplace_back(turn({"user", ""}, std::exchange(preface, {}) + std::exchange(results, {})));
      } else {
        // An empty system message is one that a template may drop.
        const bool skips = message.role == "system" && content.empty() && &message != &messages.back();
        turns.emplace_back(turn(message, skips ? content : std::exchange(preface, {}) + content));
      }
    }
    return turns;
  }

  /// Encodes what the template made of the messages, with each attachment in the place of its sentinel.
  Prompt encode(std::string_view rendered) const {
    const std::string restored = replace_all(rendered, mark_in_ascii, literal_mark);
    std::string_view text = restored;
    Prompt prompt;
    const auto add_text = [&](std::string_view part) {
      const EncodeOptions options{.add_bos = prompt.tokens.empty(), .control = ControlTokens::parse_unescaped};
      std::ranges::copy(tokenizer_->encode(part, options, markers_), std::back_inserter(prompt.tokens));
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
      const std::string_view before = text.substr(0, std::exchange(at, 0));
      add_text(
          before.substr(0, before.size() - (before.ends_with(parts_.placeholder) ? parts_.placeholder.size() : 0)));
      prompt.append(*media_[index]);
      text = rest.substr(rest.find(';') + 1);
    }
    add_text(text);
    return prompt;
  }

 private:
  /// Escaping never puts a `literal_mark` before this, so no text can forge the two.
  static constexpr std::string_view media_mark = "\xEF\xB7\x91";
  /// This is what `tojson(ensure_ascii=true)` makes of a `literal_mark`.
  static constexpr std::string_view mark_in_ascii = R"(\ufdd0)";

  std::string escape(std::string_view text, Scope scope = Scope::token) const {
    std::string escaped = tokenizer_->escape(text, markers_, scope);
    // A mark inside tells a text's own spelling of `mark_in_ascii` from the real one.
    return replace_all(escaped, mark_in_ascii, fmt::format("\\{}{}", literal_mark, mark_in_ascii.substr(1)));
  }

  /// An assistant's earlier replies hold its reasoning and calls, and a system message may teach them.
  static Scope scope_of(const Message& message) {
    return message.role == "assistant" || message.role == "system" ? Scope::turn : Scope::token;
  }

  /// Some templates print a name where the role would be, so another's role is a marker in it.
  std::string name_of(const Message& message) {
    const std::string_view name = strip_left(message.name), line = strip_right(name.substr(0, name.find('\n')));
    std::string role(line);
    std::ranges::transform(role, role.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    constexpr std::string_view roles[]{"system", "developer", "user",    "assistant",
                                       "model",  "tool",      "ipython", "observation"};
    if (role == message.role || std::ranges::count(roles, role) == 0) return escape(message.name);
    markers_.add({std::string(line)});
    markers_.add({role});
    return std::string(literal_mark) + escape(name);
  }

  std::string with_sentinels(const Message& message) {
    const std::string_view content = message.content;
    std::string text;
    size_t done = 0;
    for (const auto& [media, offset] : message.attachments) {
      if (offset < done || offset > content.size() || (offset < content.size() && is_continuation(content[offset]))) {
        throw Error(ErrorCode::invalid_argument, "an attachment's offset, {}, is out of order or not at a character",
                    offset);
      }
      text += fmt::format("{}{}{}{};", escape(content.substr(done, offset - done), scope_of(message)), literal_mark,
                          media_mark, media_.size());
      media_.push_back(&media);
      done = offset;
    }
    return text + escape(content.substr(done), scope_of(message));
  }

  using Members = std::initializer_list<std::pair<std::string_view, Value>>;

  static Pairs object(Members members) { return {members.begin(), members.end()}; }
  static Pairs function(Pairs description) {
    return object({{"type", std::string("function")}, {"function", std::move(description)}});
  }

  /// Each sentinel starts a text that follows an image, so it comes right behind the template's placeholder.
  Value content_of(std::string text) const {
    const std::string sentinel = fmt::format("{}{}", literal_mark, media_mark);
    if (parts_.placeholder.empty() || (!parts_.required && text.find(sentinel) == std::string::npos)) return text;
    List parts;
    for (std::string_view rest = text; !rest.empty() || parts.empty();) {
      if (rest.starts_with(sentinel)) parts.emplace_back(object({{"type", std::string("image")}}));
      const std::string_view part = rest.substr(0, rest.find(sentinel, 1));
      parts.emplace_back(object({{"type", std::string("text")}, {"text", std::string(part)}}));
      rest.remove_prefix(part.size());
    }
    return parts;
  }

  std::string instructions(const Value& tools) const {
    std::string text = "You can call these functions:\n<tools>\n";
    for (const Value& tool : *tools.as<List>()) text += json_text(*member_of(tool, "function")) + '\n';
    const WrittenCall example{"function_name", "0", object({{"parameter_name", std::string("value")}})};
    return fmt::format("{}</tools>\nTo call one, write:\n{}\n\n", text,
                       CallWriter(*support_.notation).write({&example, 1}));
  }

  /// A model's call may have been cut off. Templates need an object, so such arguments become its one text.
  Value arguments(const ToolCall& call) const {
    try {
      Value parsed = json(call.arguments.empty() ? std::string_view("{}") : call.arguments, Scope::call);
      if (parsed.is<Pairs>()) return parsed;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory) throw;
    }
    return object({{"invalid_arguments", escape(call.arguments, Scope::call)}});
  }

  std::string spell_calls(std::span<const ToolCall> calls) {
    std::vector<WrittenCall> written;
    for (const ToolCall& call : calls) {
      written.push_back({escape(call.name, Scope::call), std::to_string(calls_++), *arguments(call).as<Pairs>()});
    }
    return CallWriter(*support_.notation).write(written);
  }

  Pairs turn(const Message& message, std::string content) {
    if (!message.tool_calls.empty() && !support_.writes_calls) content += spell_calls(message.tool_calls);
    // A template may use the bare role as its label.
    const bool is_word = std::ranges::all_of(message.role, [](char c) { return c >= 'a' && c <= 'z'; });
    Pairs fields =
        object({{"role", is_word ? message.role : escape(message.role)}, {"content", content_of(std::move(content))}});
    for (const std::string_view name : {"reasoning_content", "thinking"}) {
      if (!message.reasoning.empty()) fields.emplace_back(name, escape(message.reasoning, scope_of(message)));
    }
    if (!message.name.empty()) fields.emplace_back(std::string("name"), name_of(message));
    if (!message.tool_call_id.empty()) fields.emplace_back(std::string("tool_call_id"), escape(message.tool_call_id));
    List calls;
    for (const ToolCall& call : message.tool_calls) {
      Pairs described = function(object({{"name", escape(call.name, Scope::call)}, {"arguments", arguments(call)}}));
      described.emplace_back(std::string("id"), escape(call.id));
      calls.emplace_back(std::move(described));
    }
    if (!calls.empty() && support_.writes_calls) fields.emplace_back(std::string("tool_calls"), std::move(calls));
    return fields;
  }

  const TokenizerAccess::Impl* tokenizer_;
  Markers markers_;
  ToolSupport support_;
  PartSupport parts_;
  std::vector<const Media*> media_;
  size_t calls_ = 0;  // This many have been spelt out.
};

}  // namespace tfx::detail::jinja
