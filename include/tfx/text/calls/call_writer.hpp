#pragma once

#include "tfx/text/calls/patterns.hpp"
#include "tfx/text/jinja/json_value.hpp"

namespace tfx::detail {

/// A call to be written. Its texts are safe to put into a prompt.
struct WrittenCall {
  std::string name, id;
  jinja::Pairs arguments;
};

/// A writer of calls in a notation, for the templates that do not write them.
class CallWriter {
 public:
  explicit CallWriter(const CallNotation& notation) : notation_(&notation) {}

  std::string write(std::span<const WrittenCall> calls) {
    const bool shares = !notation_->separator.empty() && !has_field(notation_->open, CallField::name);
    for (const WrittenCall& call : calls) {
      call_ = &call;
      const bool is_first = call_ == calls.data(), is_last = call_ == &calls.back();
      if (!is_first && !shares) text_ += '\n';
      add(is_first || !shares ? notation_->open : notation_->separator);
      add(notation_->call);
      if (is_last || !shares) add(notation_->close);
    }
    return std::exchange(text_, {});
  }

 private:
  void add(Parts parts) {
    for (const CallNotation::Part& part : parts) {
      switch (part.field) {
        case CallField::none: text_ += part.texts[0]; break;
        case CallField::name: text_ += call_->name; break;
        case CallField::id: text_ += call_->id; break;
        case CallField::object:
          add_literal(jinja::Pairs{{std::string("name"), call_->name}, {notation_->arguments_key, call_->arguments}});
          break;
        case CallField::arguments: add_literal(call_->arguments); break;
        case CallField::parameters: add_parameters(); break;
        case CallField::key: text_ += parameter_->first.text(); break;
        case CallField::value: is_string() ? add_literal(value()) : void(text_ += jinja::to_text(value())); break;
        case CallField::text: text_ += is_string() ? value().text() : jinja::json_text(value()); break;
        case CallField::is_string: text_ += is_string() ? "true" : "false"; break;
      }
    }
  }

  const jinja::Value& value() const { return parameter_->second; }
  bool is_string() const { return value().is<std::string>(); }

  void add_parameters() {
    for (const auto& parameter : call_->arguments) {
      parameter_ = &parameter;
      if (parameter_ != call_->arguments.data()) add(notation_->parameter_separator);
      add(notation_->parameter);
    }
  }

  void add_literal(const jinja::Value& literal) {
    const std::string& quote = notation_->quote;
    if (quote.empty() || literal.is_number() || literal.is_absent()) {
      text_ += jinja::json_text(literal);
    } else if (literal.is<std::string>()) {
      text_ += quote + literal.text() + quote;
    } else if (const auto* items = literal.as<jinja::List>()) {
      text_ += '[';
      for (const jinja::Value& item : *items) {
        if (&item != items->data()) text_ += ',';
        add_literal(item);
      }
      text_ += ']';
    } else {
      jinja::Pairs members = *literal.as<jinja::Pairs>();
      std::ranges::sort(members, {}, [](const auto& member) { return member.first.text(); });
      text_ += '{';
      for (const auto& member : members) {
        text_ += (&member != members.data() ? "," : "") + member.first.text() + ':';
        add_literal(member.second);
      }
      text_ += '}';
    }
  }

  const CallNotation* notation_;
  const WrittenCall* call_ = nullptr;
  const jinja::Pairs::value_type* parameter_ = nullptr;
  std::string text_;
};

}  // namespace tfx::detail
