#pragma once

// Finds a chat template's markers in what it makes of sample conversations. No vocabulary lists them all: some are
// added tokens like any other, and some, such as Llama 2's `[INST]`, are no tokens at all.

#include <set>

#include "tfx/text/tokenizer/tokenizer_impl.hpp"

namespace tfx::detail {

/// Stands for every text in a sample. It has the length that Mistral demands of a call's id.
inline constexpr std::string_view sample_text = "tfxsample";

/// The texts that a template makes of sample conversations. Each is empty if the template refuses it.
struct TemplateSamples {
  std::string turns;   ///< every role but the tool's, with no BOS and no EOS
  std::string call;    ///< tools, a user, and an assistant that reasons and calls one
  std::string result;  ///< the same, continued with results and a reply
};

/// The markers that one template writes.
class TemplateMarkers {
 public:
  TemplateMarkers(std::string_view source, const TemplateSamples& samples)
      : all_(fmt::format("{}\n{}\n{}", source, samples.turns, samples.result)), turns_(samples.turns) {
    const std::string_view call = samples.call, result = samples.result;
    // A result's markers follow the point at which the two samples part, or are open there.
    const size_t shared = static_cast<size_t>(std::ranges::mismatch(call, result).in1 - call.begin());
    const size_t last_text = std::min(call.substr(0, shared).rfind(sample_text), shared);
    after_call_ = call.substr(last_text);
    after_result_ = result.substr(last_text);
    calls_ = call.substr(std::min(call.find(question), call.size()));
    for (const std::string_view text : {std::string_view(turns_), call, result, usual}) add_tags(text, texts_);
    add_unsampled(source);
    add_labels(turns_);
    // What parts two results is their label, unless it is the rest of some JSON.
    if (const size_t at = result.find(answer); at != std::string_view::npos) {
      const std::string_view rest = result.substr(at + answer.size()), between = rest.substr(0, rest.find(sample_text));
      if (!occurs(between, "\"")) add_lines(between);
    }
  }

  /// These are what the user asks in the samples with tools, and what the tool answers.
  static constexpr std::string_view question = "tfxsample?", answer = "tfxsample!";

  Markers for_tokenizer(const TokenizerAccess::Impl& tokenizer) const {
    Markers markers = tokenizer.specials.markers();
    const auto add = [&](const std::string& text, Token token) {
      const bool is_token = token != Merger::no_token;
      if (is_token && tokenizer.vocabulary.is_control(token) && !is_assistants(text)) return;
      markers.watch(text);
      markers.add({text, is_token && tokenizer.ends.contains(token) ? Scope::turn : scope_of(text, is_token), token});
    };
    for (const std::string& text : texts_) add(text, tokenizer.specials.find(text));
    for (const Token token : tokenizer.specials.user_defined()) {
      const std::string& text = tokenizer.vocabulary.text(token);
      // Added words and runs of blanks are ordinary text, even if the template has them too.
      if (text.size() < 3 || !std::ranges::any_of(text, is_sign)) continue;
      const bool bracketed = text[0] == '<' || text[0] == '[';
      if (token == tokenizer.bos || (bracketed ? occurs(all_, text) : is_of_turns(text))) add(text, token);
    }
    return markers;
  }

 private:
  /// Bounds on the markers' bytes and number, far above those of any published template.
  static constexpr size_t longest = 128, most = 1024;
  /// tfx reads these in replies, and writes them for templates that know nothing of tools.
  static constexpr std::string_view usual = "<think></think><tool_call></tool_call><tool_response></tool_response>";

  static bool occurs(std::string_view text, std::string_view part) {
    return find_text(text, part) != std::string_view::npos;
  }

  static bool is_assistants(std::string_view tag) {
    return tag == "<think>" || tag == "</think>" || tag == "<tool_call>" || tag == "</tool_call>";
  }

  /// Tags are `<…>` without blanks, and names in square brackets.
  static void add_tags(std::string_view text, std::set<std::string>& tags) {
    for (size_t at = 0; (at = text.find_first_of("<[", at)) != std::string_view::npos && tags.size() < most; ++at) {
      const std::string_view rest = text.substr(at, longest);
      const bool angled = rest[0] == '<';
      const size_t end = rest.find_first_of(angled ? "<> \t\r\n" : "[] \t\r\n\"'{,.", 1);
      if (end == std::string_view::npos || end < 2 || rest[end] != (angled ? '>' : ']')) continue;
      const std::string_view tag = rest.substr(0, end + 1);
      const auto is_letter = [](char c) { return !is_sign(c) && (c < '0' || c > '9'); };
      if (std::ranges::any_of(tag, is_letter) && tag.find(sample_text) == std::string_view::npos) tags.emplace(tag);
    }
  }

  /// The tags of other roles, and of branches that the samples do not take. Jinja's own brackets hold no capitals.
  void add_unsampled(std::string_view source) {
    std::set<std::string> tags;
    add_tags(source, tags);
    for (const std::string& tag : tags) {
      const bool capitals = std::ranges::none_of(tag, [](char c) { return c >= 'a' && c <= 'z'; });
      const bool is_marker = has_bars(tag) || capitals || (turns_.empty() && tag[0] == '<');
      if (is_marker && texts_.insert(tag).second) unsampled_.insert(tag);
    }
  }

  /// Where no tag parts two messages, the lines between them do, such as `### Response:`.
  void add_labels(std::string_view turns) {
    for (size_t begin = 0; begin < turns.size();) {
      const size_t end = std::min(turns.find(sample_text, begin), turns.size());
      std::string_view between = turns.substr(begin, end - begin);
      // The first label follows whatever preamble the template has.
      if (begin == 0 && !has_tags(between)) between.remove_prefix(strip_right(between).rfind('\n') + 1);
      add_lines(between);
      begin = end + sample_text.size();
    }
  }

  void add_lines(std::string_view between) {
    if (has_tags(between)) return;
    while (!between.empty() && texts_.size() < most) {
      const std::string_view line = between.substr(0, between.find('\n')), label = strip_left(strip_right(line));
      if (label.size() > 1 && label.size() <= longest) texts_.emplace(label);
      between.remove_prefix(std::min(line.size() + 1, between.size()));
    }
  }

  static bool has_tags(std::string_view text) {
    std::set<std::string> tags;
    add_tags(text, tags);
    return !tags.empty();
  }

  bool is_of_turns(std::string_view text) const {
    return !is_assistants(text) && (occurs(turns_, text) || text.ends_with("tool_response>") ||
                                    (occurs(after_result_, text) && !occurs(after_call_, text)));
  }

  Scope scope_of(const std::string& text, bool is_token) const {
    if (is_of_turns(text)) return Scope::turn;
    if (is_token) return Scope::token;
    if (unsampled_.contains(text)) return Scope::turn;
    return is_assistants(text) || occurs(calls_, text) ? Scope::call : Scope::listing;
  }

  std::string all_, turns_, calls_, after_call_, after_result_;
  std::set<std::string> texts_, unsampled_;
};

}  // namespace tfx::detail
