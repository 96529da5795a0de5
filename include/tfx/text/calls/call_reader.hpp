#pragma once

// Reads tool calls in the notations that models write them in.

#include <charconv>

#include "tfx/text/calls/call_rules.hpp"
#include "tfx/text/calls/parameter_texts.hpp"

namespace tfx::detail {

/// These are Mistral's markers, as in [TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"x": 1}. Only some of its models write the
/// id.
inline constexpr std::string_view mistral_call = "[TOOL_CALLS]", mistral_id = "[CALL_ID]", mistral_arguments = "[ARGS]";

/// A parser of the text of tool calls. Values may be JSON or Python literals, and come out as JSON. Anything malformed
/// throws.
class CallReader {
 public:
  CallReader(std::string_view text, std::span<const Tool> tools) : rest_(text), tools_(tools) {}

  /// Reads one call or more, alone or as a list.
  std::vector<ToolCall> calls() {
    std::vector<ToolCall> found;
    const bool listed = accept("[");
    do {
      found.push_back(accept("{") ? object_call() : accept("<function=") ? tagged_call() : named_call());
    } while (accept(",") || accept(";") || accept(mistral_call) || (!listed && !strip_left(rest_).empty()));
    if (listed) expect("]");
    require(strip_left(rest_).empty());
    return found;
  }

  /// Returns the heads of the calls in a text that may break off anywhere.
  std::vector<CallHead> heads() {
    try {
      calls();
    } catch (const Error&) {
      return std::move(heads_);
    }
    return std::move(heads_);
  }

 private:
  void note_head(std::string_view name, CallNotation notation) {
    heads_.push_back({std::string(name), notation, rest_.size()});
  }

  static void require(bool holds) {
    if (!holds) throw Error(ErrorCode::invalid_argument, "not a tool call");
  }

  bool accept(std::string_view word) {
    rest_ = strip_left(rest_);
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }
  void expect(std::string_view word) { require(accept(word)); }

  std::string_view take(size_t count) {
    require(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  std::string_view take_until(std::string_view end) {
    const std::string_view before = take(rest_.find(end));
    take(end.size());
    return before;
  }
  std::string_view word() {
    rest_ = strip_left(rest_);
    const std::string_view found = take(std::min(rest_.size(), rest_.find_first_of(" \t\r\n\"'()[]{}<>,:;=")));
    require(!found.empty());
    return found;
  }

  /// Calls `item` for each of a comma-separated list that has been opened, and joins what it returns.
  template <class Item>
  std::string items(std::string_view close, const Item& item) {
    std::string joined;
    while (!accept(close)) {
      joined += joined.empty() ? item() : ", " + item();
      if (accept(",")) continue;
      expect(close);
      break;
    }
    return joined;
  }

  char32_t hexadecimal(size_t digits) {
    const std::string_view text = take(digits);
    uint32_t code = 0;
    require(std::from_chars(text.data(), text.data() + text.size(), code, 16).ptr == text.data() + text.size());
    return code;
  }

  bool at_string() {
    rest_ = strip_left(rest_);
    return rest_.starts_with('"') || rest_.starts_with('\'');
  }

  std::string string() {
    require(at_string());
    std::string text;
    for (char quote = take(1)[0], c = take(1)[0]; c != quote; c = take(1)[0]) {
      const char escaped = c == '\\' ? take(1)[0] : '\0';
      if (escaped == 'u' || escaped == 'x') {
        char32_t code = hexadecimal(escaped == 'u' ? 4 : 2);
        if (code >> 10 == 0xD800 >> 10 && accept("\\u"))
          code = 0x10000 + ((code & 0x3FF) << 10) + (hexadecimal(4) & 0x3FF);
        append_utf8(text, code >> 11 == 0xD800 >> 11 ? 0xFFFD : code);
      } else if (const size_t letter = std::string_view("nrtbf\\/\"'").find(escaped);
                 letter != std::string_view::npos) {
        text += "\n\r\t\b\f\\/\"'"[letter];
      } else {
        text += c;
        if (c == '\\') text += escaped;  // Python keeps an escape that it does not know.
      }
    }
    return text;
  }

  static std::string member(std::string_view name, std::string_view json) {
    return fmt::format("{}: {}", jinja::json_text(name), json);
  }

  std::string value(size_t depth = 0) {
    require(depth < max_json_depth / 2);
    const auto element = [&] { return value(depth + 1); };
    if (at_string()) return jinja::json_text(string());
    if (accept("[")) return '[' + items("]", element) + ']';
    if (accept("(")) return '[' + items(")", element) + ']';
    if (accept("{")) {
      return '{' +
             items("}",
                   [&] {
                     const std::string name = string();
                     expect(":");
                     return member(name, element());
                   }) +
             '}';
    }
    const std::string_view scalar = word();
    if (scalar == "True" || scalar == "False") return scalar == "True" ? "true" : "false";
    if (scalar == "None") return "null";
    jinja::parse_json(scalar);
    return std::string(scalar);
  }

  /// Reads {"name": "f", "arguments": {"x": 1}}
  ToolCall object_call() {
    ToolCall call;
    items("}", [&] {
      const std::string key = string();
      expect(":");
      if (key == "name") {
        call.name = string();
        if (call.arguments.empty()) note_head(call.name, CallNotation::object);
      } else if (key == "arguments" || key == "parameters") {
        call.arguments = at_string() ? CallReader(string(), tools_).value() : value();
      } else {
        value();
      }
      return std::string();
    });
    if (call.arguments.empty()) call.arguments = "{}";
    require(!call.name.empty() && call.arguments.starts_with('{'));
    return call;
  }

  ToolCall named_call() {
    const std::string_view name = word();
    if (accept(mistral_id)) word();
    if (!accept(mistral_arguments)) return python_call(name);
    note_head(name, CallNotation::json);
    ToolCall call{{}, std::string(name), value()};
    require(call.arguments.starts_with('{'));
    return call;
  }

  /// Reads f(x=1), or Llama 3's f.call(x=1)
  ToolCall python_call(std::string_view name) {
    if (name.ends_with(".call")) name.remove_suffix(5);
    expect("(");
    note_head(name, CallNotation::python);
    return {{}, std::string(name), '{' + items(")", [&] {
                                     const std::string_view key = word();
                                     expect("=");
                                     return member(key, value());
                                   }) + '}'};
  }

  /// Reads Qwen3-Coder's <function=f><parameter=x>1</parameter></function>, in which only the schema tells text from
  /// JSON.
  ToolCall tagged_call() {
    ToolCall call{{}, std::string(take_until(">")), "{"};
    note_head(call.name, CallNotation::tagged);
    while (accept("<parameter=")) {
      const std::string_view key = take_until(">");
      std::string_view text = take_until("</parameter>");
      if (text.starts_with('\n')) text.remove_prefix(1);
      if (text.ends_with('\n')) text.remove_suffix(1);
      call.arguments += call.arguments.size() > 1 ? ", " : "";
      call.arguments += member(key, bare_value(call.name, key, text));
    }
    call.arguments += '}';
    expect("</function>");
    return call;
  }

  std::string bare_value(std::string_view name, std::string_view key, std::string_view text) const {
    const auto tool = std::ranges::find(tools_, name, &Tool::name);
    if (tool == tools_.end()) return jinja::json_text(text);
    const ParameterTexts texts(jinja::parse_json(tool->parameters), key);
    if (texts.open || std::ranges::count(texts.listed, text) > 0) return jinja::json_text(text);
    try {
      CallReader reader(text, {});
      std::string json = reader.value();
      require(strip_left(reader.rest_).empty());
      return json;
    } catch (const Error&) {
      if (texts.listed.empty()) throw;
      return jinja::json_text(text);
    }
  }

  std::string_view rest_;
  std::span<const Tool> tools_;
  std::vector<CallHead> heads_;
};

}  // namespace tfx::detail
