#pragma once

#include "tfx/text/jinja/lexer.hpp"

namespace tfx::detail::jinja {

/// A node of a template's syntax tree.
struct Node {
  // Each kind with its children; an optional child is `empty` when left out.
  enum Kind : uint8_t {
    empty,
    literal,      // `value`
    variable,     // `name`
    list,         // items...
    tuple,        // items...
    mapping,      // key, value, key, value...
    attribute,    // object; `name`
    item,         // object, index
    slice,        // object, start, stop, step
    call,         // callee, arguments...
    filter,       // subject, arguments...; `name`
    test,         // subject, arguments...; `name`
    keyword,      // value; `name`: a named argument, or a parameter with its default
    unary,        // operand; `name`
    binary,       // left, right; `name`
    conditional,  // condition, then, otherwise: both the expression and the statement
    block,        // statements...; as an expression, the text that they print
    output,       // expression
    loop,         // target, items, condition, body, otherwise
    set,          // target, value
    scope,        // statements..., whose variables end with it
    macro,        // body, parameters...; `name`
    jump,         // `name` is "break" or "continue"
  };

  Kind kind = empty;
  std::string name{};
  std::vector<Node> children{};
  Value value{};
  size_t line = 0;
  size_t height = 0;
};

/// A recursive-descent parser for templates.
class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(Lexer(source).run()) {}

  Node run() && { return block({}); }

 private:
  using Words = std::initializer_list<std::string_view>;

  /// A guard that bounds the parser's own recursion.
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : depth_(&parser.depth_) {
      if (++*depth_ > max_depth) fail("line {}: the template nests more than {} deep", parser.next().line, max_depth);
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --*depth_; }

   private:
    size_t* depth_;
  };

  const Lexeme& next(size_t ahead = 0) const { return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)]; }

  bool sees(Words words, size_t ahead = 0) const {
    const Lexeme& lexeme = next(ahead);
    return (lexeme.kind == Lexeme::name || lexeme.kind == Lexeme::symbol) &&
           std::ranges::find(words, lexeme.spelling) != words.end();
  }

  bool accept(std::string_view word) {
    const bool seen = sees({word});
    if (seen) ++at_;
    return seen;
  }

  [[noreturn]] void expected(std::string_view what) const {
    fail("line {}: expected {}, but found {}", next().line, what, next().spelling);
  }

  void expect(std::string_view word) {
    if (!accept(word)) expected(fmt::format("'{}'", word));
  }

  std::string take(Lexeme::Kind kind, std::string_view what) {
    if (next().kind != kind) expected(what);
    return lexemes_[at_++].spelling;
  }
  std::string name() { return take(Lexeme::name, "a name"); }
  void close() { take(Lexeme::close, "the end of the tag"); }

  void adopt(Node& parent, Node child) const {
    // Chains such as `a + b + c` grow the tree without nesting the parser.
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > 2 * max_depth) {
      fail("line {}: the template nests more than {} deep", next().line, 2 * max_depth);
    }
    parent.children.push_back(std::move(child));
  }

  template <class... Children>
  Node make(Node::Kind kind, std::string name, Children... children) const {
    Node node{.kind = kind, .name = std::move(name), .line = next().line};
    (adopt(node, std::move(children)), ...);
    return node;
  }

  static Node constant(Value value) { return {.kind = Node::literal, .value = std::move(value)}; }

  // Statements

  /// Parses up to a tag that starts with one of `enders`, and stops at that word.
  Node block(Words enders) {
    const Nesting nesting(*this);
    Node node = make(Node::block, "");
    while (next().kind != Lexeme::end) {
      const Lexeme& lexeme = lexemes_[at_++];
      if (lexeme.kind == Lexeme::text) {
        adopt(node, make(Node::output, "", constant(lexeme.spelling)));
        continue;
      }
      if (lexeme.kind == Lexeme::statement && sees(enders)) return node;
      adopt(node, lexeme.kind == Lexeme::output ? make(Node::output, "", tuple()) : statement());
      close();
    }
    if (enders.size() > 0) expected(fmt::format("'{}'", *std::prev(enders.end())));
    return node;
  }

  /// The rest of an opening tag, the body, and the word that ends it.
  Node body(std::string_view ender) {
    close();
    Node node = block({ender});
    expect(ender);
    return node;
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("generation")) return body("endgeneration");
    if (sees({"break", "continue"})) return make(Node::jump, name());
    if (accept("set")) {
      Node target = targets();
      return make(Node::set, "", std::move(target), accept("=") ? tuple() : filtered_body("endset"));
    }
    if (accept("filter")) {
      lexemes_[--at_] = {Lexeme::symbol, "|"};
      return make(Node::output, "", filtered_body("endfilter"));
    }
    if (accept("with")) {
      Node node = make(Node::scope, "");
      for (; next().kind != Lexeme::close; accept(",")) {
        Node target = make(Node::variable, name());
        expect("=");
        adopt(node, make(Node::set, "", std::move(target), expression()));
      }
      adopt(node, body("endwith"));
      return node;
    }
    if (!accept("macro")) expected("a statement");
    Node node = make(Node::macro, name(), Node{});
    expect("(");
    separated(")", [&] {
      std::string parameter = name();
      adopt(node, make(Node::keyword, std::move(parameter), accept("=") ? expression() : Node{}));
    });
    node.children[0] = body("endmacro");
    return node;
  }

  /// A body under the filters that its opening tag lists.
  Node filtered_body(std::string_view ender) {
    Node node = filters(Node{});
    Node* subject = &node;
    while (subject->kind != Node::empty) subject = subject->children.data();
    *subject = body(ender);
    node.height += subject->height;
    return node;
  }

  Node if_statement() {
    const Nesting nesting(*this);
    Node node = make(Node::conditional, "", tuple());
    close();
    adopt(node, block({"elif", "else", "endif"}));
    const std::string ender = name();
    adopt(node, ender == "elif" ? if_statement() : ender == "else" ? body("endif") : Node{});
    return node;
  }

  Node for_statement() {
    Node node = make(Node::loop, "", targets());
    expect("in");
    adopt(node, binary(0));
    adopt(node, accept("if") ? expression() : Node{});
    close();
    adopt(node, block({"else", "endfor"}));
    adopt(node, name() == "else" ? body("endfor") : Node{});
    return node;
  }

  /// Reads `a`, `a.b` or `a, b`, with or without parentheses.
  Node targets() {
    const Nesting nesting(*this);
    Node all = make(Node::tuple, "");
    do {
      if (accept("(")) {
        adopt(all, targets());
        expect(")");
      } else {
        Node target = make(Node::variable, name());
        adopt(all, accept(".") ? make(Node::attribute, name(), std::move(target)) : std::move(target));
      }
    } while (accept(","));
    return all.children.size() == 1 ? std::move(all.children[0]) : std::move(all);
  }

  // Expressions, loosest first

  template <class Item>
  void separated(std::string_view closer, const Item& item) {
    while (!accept(closer)) {
      item();
      if (!sees({closer})) expect(",");
    }
  }

  Node tuple() {
    Node first = expression();
    if (!sees({","})) return first;
    Node node = make(Node::tuple, "", std::move(first));
    while (accept(",") && !sees({")"}) && next().kind != Lexeme::close) adopt(node, expression());
    return node;
  }

  Node expression() {
    const Nesting nesting(*this);
    Node node = binary(0);
    while (accept("if")) {
      Node condition = binary(0);
      node = make(Node::conditional, "", std::move(condition), std::move(node), accept("else") ? expression() : Node{});
    }
    return node;
  }

  /// Returns how tightly the next lexeme binds as a binary operator, or 0 if it is none.
  int precedence() const {
    if (sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1))) return comparison;
    return sees({"or"})                  ? 1
           : sees({"and"})               ? 2
           : sees({"+", "-"})            ? 5
           : sees({"~"})                 ? 6
           : sees({"*", "/", "//", "%"}) ? 7
           : sees({"**"})                ? 8
                                         : 0;
  }

  /// Operators that bind tighter than `floor`.
  Node binary(int floor) {
    const Nesting nesting(*this);
    Node node = floor < comparison && accept("not") ? make(Node::unary, "not", binary(comparison - 1))
                                                    : filters(signed_operand());
    Node compared;  // the right side of the comparison before, because `a < b < c` means `a < b and b < c`
    for (int level = precedence(); level > floor; level = precedence()) {
      std::string symbol = lexemes_[at_++].spelling;
      if (symbol == "not") symbol += " " + name();
      Node right = binary(level);
      const bool chained = level == comparison && precedence() == comparison;
      // Copies within copies would grow exponentially.
      if (chained && right.height > 4) fail("line {}: the middle of a chained comparison is too complex", next().line);
      Node middle = std::exchange(compared, chained ? right : Node{});
      node = middle.kind == Node::empty ? make(Node::binary, symbol, std::move(node), std::move(right))
                                        : make(Node::binary, "and", std::move(node),
                                               make(Node::binary, symbol, std::move(middle), std::move(right)));
    }
    return node;
  }

  Node signed_operand() {
    const Nesting nesting(*this);
    if (!sees({"-", "+"})) return postfix(primary());
    std::string sign = lexemes_[at_++].spelling;
    return make(Node::unary, std::move(sign), signed_operand());
  }

  Node filters(Node node) {
    while (sees({"|", "is"})) {
      const bool test = lexemes_[at_++].spelling == "is", negated = test && accept("not");
      node = make(test ? Node::test : Node::filter, name(), std::move(node));
      const bool bare_argument = next().kind == Lexeme::literal || sees({"[", "{"}) ||
                                 (next().kind == Lexeme::name && !sees({"else", "or", "and", "if", "in", "is", "not"}));
      if (accept("(")) {
        arguments(node);
      } else if (test && bare_argument) {
        adopt(node, postfix(primary()));
      }
      if (negated) node = make(Node::unary, "not", std::move(node));
    }
    return node;
  }

  void arguments(Node& node) {
    separated(")", [&] {
      if (next().kind != Lexeme::name || !sees({"="}, 1)) {
        if (node.children.back().kind == Node::keyword) expected("an argument with a name");
        return adopt(node, expression());
      }
      std::string keyword = name();
      expect("=");
      adopt(node, make(Node::keyword, std::move(keyword), expression()));
    });
  }

  Node postfix(Node node) {
    while (true) {
      if (accept(".")) {
        node = next().kind == Lexeme::literal ? make(Node::item, "", std::move(node), primary())
                                              : make(Node::attribute, name(), std::move(node));
      } else if (accept("(")) {
        node = make(Node::call, "", std::move(node));
        arguments(node);
      } else if (accept("[")) {
        const auto part = [&] { return sees({":", "]"}) ? Node{} : expression(); };
        node = make(Node::item, "", std::move(node), part());
        if (sees({":"})) node.kind = Node::slice;
        while (node.kind == Node::slice && node.children.size() < 4) adopt(node, accept(":") ? part() : Node{});
        expect("]");
      } else {
        return node;
      }
    }
  }

  Node primary() {
    if (next().kind == Lexeme::literal) {
      if (!next().value.is<std::string>()) return constant(lexemes_[at_++].value);
      std::string text;
      while (next().value.is<std::string>()) text += lexemes_[at_++].value.text();
      return constant(std::move(text));
    }
    if (sees({"true", "True", "false", "False"})) return constant(name().size() == 4);
    if (accept("none") || accept("None")) return constant(Null{});
    if (next().kind == Lexeme::name) return make(Node::variable, name());
    if (accept("(")) {
      Node node = sees({")"}) ? make(Node::tuple, "") : tuple();
      expect(")");
      return node;
    }
    if (!sees({"[", "{"})) expected("an expression");
    Node node = make(lexemes_[at_++].spelling == "[" ? Node::list : Node::mapping, "");
    separated(node.kind == Node::list ? "]" : "}", [&] {
      adopt(node, expression());
      if (node.kind == Node::list) return;
      expect(":");
      adopt(node, expression());
    });
    return node;
  }

  static constexpr int comparison = 4;

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0, depth_ = 0;
};

}  // namespace tfx::detail::jinja
