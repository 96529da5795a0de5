#pragma once

// Constrained decoding. `tfx.hpp` leaves this header out, to keep header-only builds short.

#include "tfx/text/constraint.hpp"
#include "tfx/text/message.hpp"

namespace tfx {
namespace detail::grammar {
struct ForcedCall;
struct Program;
}  // namespace detail::grammar

/// A language that generated text must be in: a `Constraint`. It is immutable, and cheap to copy.
/// docs/output.md has the syntax, the keywords and the limits. Whatever is outside them throws.
class Grammar {
 public:
  /// Compiles a grammar in llama.cpp's notation.
  static Grammar from_gbnf(std::string_view source);
  /// Compiles a JSON Schema.
  static Grammar from_json_schema(std::string_view schema);
  /// Matches one call of one of the tools, with arguments that fit its schema; or else, if there is one, JSON that fits
  /// `or_schema`. In a reply, the call is in the model's own notation. Anywhere else, it is in that of Hermes.
  static Grammar for_tool_call(std::span<const Tool> tools, std::string_view or_schema = {});
  /// As above, but the schemas of the `lenient` tools hold only as far as they can be enforced, and are never refused.
  static Grammar for_tool_call(std::span<const Tool> strict, std::span<const Tool> lenient, std::string_view or_schema);

  /// Whether the whole of `text` is in the language.
  bool matches(std::string_view text) const;

  std::unique_ptr<Guide> operator()(const Tokenizer& tokenizer) const;

 private:
  explicit Grammar(std::shared_ptr<const detail::grammar::Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const detail::grammar::Program> program_;
  std::shared_ptr<const detail::grammar::ForcedCall> forced_call_;
};

}  // namespace tfx

#ifndef TFX_COMPILED
#include "tfx/text/grammar-inl.hpp"
#endif
