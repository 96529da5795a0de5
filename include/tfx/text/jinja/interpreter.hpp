#pragma once

#include <ctime>
#include <deque>
#include <iomanip>
#include <sstream>

#include "tfx/text/jinja/filters.hpp"
#include "tfx/text/jinja/parser.hpp"

namespace tfx::detail::jinja {

/// An interpreter that renders one template once.
class Interpreter {
 public:
  Interpreter(const Pairs& variables, const std::tm& now) : now_(now) {
    for (const std::string_view name : {"range", "namespace", "dict", "raise_exception", "strftime_now"}) {
      globals_.variables[name] = Function{name};
    }
    for (const auto& [name, value] : variables) globals_.variables[name.text()] = value;
  }

  std::string render(const Node& root) && {
    try {
      run(root, globals_);
    } catch (const Error& error) {
      if (raised_) throw;
      fail("line {}: {}", line_, error.what());
    }
    return std::move(out_);
  }

 private:
  /// A scope of variables, whose names are views of the template or of the caller's variables.
  struct Scope {
    const Scope* outer = nullptr;
    std::map<std::string_view, Value> variables{};
  };

  enum class Flow : uint8_t { onward, next_item, leave_loop };

  /// A guard that counts one step, and bounds the interpreter's own recursion.
  class Visit {
   public:
    Visit(Interpreter& interpreter, const Node& node) : depth_(&interpreter.depth_) {
      if (node.line != 0) interpreter.line_ = node.line;
      interpreter.work_.spend(WorkBudget::step);
      if (++*depth_ > 4 * max_depth) fail("macros and expressions nest too deep");
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { --*depth_; }

   private:
    size_t* depth_;
  };

  /// A value that has just been made. A list costs only its own slots.
  Value made(Value value) {
    work_.spend(value.is<List>() || value.is<Pairs>() ? WorkBudget::step * length(value) : value.bytes());
    return value;
  }

  Flow run(const Node& node, Scope& scope) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::output: check_size((out_ += made(to_text(evaluate(parts[0], scope))).text()).size()); break;
      case Node::conditional: return run(parts[evaluate(parts[0], scope).truth() ? 1 : 2], scope);
      case Node::loop: return run_loop(node, scope);
      case Node::set: bind(parts[0], evaluate(parts[1], scope), scope); break;
      case Node::macro: scope.variables[node.name] = Function{node.name, &node}; break;
      case Node::jump: return node.name == "break" ? Flow::leave_loop : Flow::next_item;
      case Node::scope: {
        Scope inner{&scope};
        return run_all(parts, inner);
      }
      default: return run_all(parts, scope);
    }
    return Flow::onward;
  }

  Flow run_all(const std::vector<Node>& statements, Scope& scope) {
    for (const Node& statement : statements) {
      if (const Flow flow = run(statement, scope); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  void bind(const Node& target, Value value, Scope& scope) {
    if (target.kind == Node::variable) {
      scope.variables[target.name] = std::move(value);
    } else if (target.kind == Node::attribute) {
      const Value object = evaluate(target.children[0], scope);
      if (!object.is<Namespace>()) object.refuse("a namespace");
      assign(*object.as<Namespace>()->fields, target.name, std::move(value), work_);
    } else {
      const List items = iterate(value, work_);
      if (items.size() != target.children.size()) {
        fail("cannot unpack {} values into {}", items.size(), target.children.size());
      }
      for (size_t i = 0; i < items.size(); ++i) bind(target.children[i], items[i], scope);
    }
  }

  Flow run_loop(const Node& node, Scope& scope) {
    const Node &target = node.children[0], &condition = node.children[2];
    List items = iterate(evaluate(node.children[1], scope), work_);
    std::erase_if(items, [&](const Value& item) {
      if (condition.kind == Node::empty) return false;
      Scope inner{&scope};
      bind(target, item, inner);
      return !evaluate(condition, inner).truth();
    });

    for (size_t i = 0, n = items.size(); i < n; ++i) {
      const std::array<Value, loop_fields.size()> state{i + 1,
                                                        i,
                                                        n - i,
                                                        n - i - 1,
                                                        i == 0,
                                                        i + 1 == n,
                                                        n,
                                                        i > 0 ? items[i - 1] : Value(),
                                                        i + 1 < n ? items[i + 1] : Value()};
      Pairs fields;
      for (size_t f = 0; f < state.size(); ++f) fields.emplace_back(loop_keys_[f], state[f]);
      work_.spend(WorkBudget::step * state.size());
      Scope inner{&scope, {{"loop", std::move(fields)}}};
      bind(target, items[i], inner);
      if (run(node.children[3], inner) == Flow::leave_loop) break;
    }
    return items.empty() ? run(node.children[4], scope) : Flow::onward;
  }

  /// Returns what `body` prints.
  Value capture(const Node& body, Scope scope) {
    std::string outer = std::exchange(out_, {});
    run(body, scope);
    return std::exchange(out_, std::move(outer));
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Visit visit(*this, node);
    const auto part = [&](size_t i) { return evaluate(node.children[i], scope); };
    switch (node.kind) {
      case Node::literal: return node.value;
      case Node::variable: return look_up(node.name, scope);
      case Node::list:
      case Node::tuple: return {arguments_of(node, 0, scope).positional, node.kind == Node::tuple};
      case Node::mapping: return mapping_of(node, scope);
      case Node::attribute: return subscript(part(0), node.name, work_, node.name);
      case Node::conditional: return part(part(0).truth() ? 1 : 2);
      case Node::block: return capture(node, {&scope});
      case Node::unary:
        return node.name == "not" ? Value(!part(0).truth()) : arithmetic(node.name, int64_t{0}, part(0));
      case Node::call: return made(call(node, scope));
      case Node::empty: return {};
      default: return operate(node, part(0), scope);
    }
  }

  /// The nodes that act on their first child.
  Value operate(const Node& node, const Value& subject, const Scope& scope) {
    if (node.kind == Node::binary && (node.name == "and" || node.name == "or")) {
      return subject.truth() == (node.name == "or") ? subject : evaluate(node.children[1], scope);
    }
    const Arguments rest = arguments_of(node, 1, scope);
    const List& operands = rest.positional;
    switch (node.kind) {
      case Node::item: return subscript(subject, operands[0], work_);
      case Node::test: return apply_test(node.name, subject, rest);
      case Node::slice: return made(slice(subject, operands[0], operands[1], operands[2], work_));
      case Node::filter: return made(apply_filter(node.name, subject, rest));
      default: return made(apply_operator(node.name, subject, operands[0], work_));
    }
  }

  static Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    }
    return Undefined{name};
  }

  Arguments arguments_of(const Node& node, size_t first, const Scope& scope) {
    Arguments arguments{work_};
    for (size_t i = first; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      if (child.kind == Node::keyword) {
        arguments.named.emplace_back(child.name, evaluate(child.children[0], scope));
      } else {
        arguments.positional.push_back(evaluate(child, scope));
      }
    }
    return arguments;
  }

  Value mapping_of(const Node& node, const Scope& scope) {
    const List parts = arguments_of(node, 0, scope).positional;
    Pairs pairs;
    for (size_t i = 0; i < parts.size(); i += 2) assign(pairs, parts[i], parts[i + 1], work_);
    return pairs;
  }

  Value call(const Node& node, const Scope& scope) {
    const Node& callee = node.children[0];
    const bool method = callee.kind == Node::attribute;
    const Value object = evaluate(method ? callee.children[0] : callee, scope);
    if (object.is<std::string>()) work_.spend(object.bytes());
    const Arguments arguments = arguments_of(node, 1, scope);
    if (method) {
      if (std::optional<Value> result = call_method(object, callee.name, arguments)) return *std::move(result);
      if (callee.name == "cycle" && !arguments.positional.empty()) {
        check_arguments(callee.name, std::array<std::string_view, 1>{"*"}, 0, arguments);
        return arguments.positional[static_cast<size_t>(subscript(object, std::string("index0"), work_).integer()) %
                                    arguments.positional.size()];
      }
    }
    const Value target = method ? subscript(object, callee.name, work_, callee.name) : object;
    const auto* function = target.as<Function>();
    if (function == nullptr) target.refuse("a function");
    return function->macro != nullptr ? call_macro(*function->macro, arguments)
                                      : call_builtin(function->name, arguments);
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    std::vector<std::string_view> names;
    for (size_t i = 1; i < macro.children.size(); ++i) names.emplace_back(macro.children[i].name);
    check_arguments(macro.name, names, 0, arguments);
    Scope scope{&globals_};
    for (size_t i = 0; i < names.size(); ++i) {
      scope.variables[names[i]] =
          arguments.has(i, names[i]) ? arguments.get(i, names[i]) : evaluate(macro.children[i + 1].children[0], scope);
    }
    return capture(macro.children[0], std::move(scope));
  }

  Value call_builtin(std::string_view name, const Arguments& arguments) {
    admit(global_signatures, name, arguments);
    if (name == "raise_exception") {
      raised_ = true;
      fail("{}", to_text(arguments.get(0, "message")));
    }
    if (name == "strftime_now") {
      std::ostringstream text;
      text.exceptions(std::ios::badbit);
      text.imbue(std::locale::classic());
      text << std::put_time(&now_, arguments.get(0, "format").text().c_str());
      return text.str();
    }
    if (name == "range") return range(arguments);
    if (arguments.positional.size() > 1) fail("'{}' got too many arguments", name);
    Pairs fields = pairs_of(arguments.get(0, ""));
    for (const auto& [key, value] : arguments.named) assign(fields, key, value, work_);
    if (name == "dict") return fields;
    work_.spend(sizeof(Pairs::value_type) * (fields.size() + 8));  // It lives until the end.
    return Namespace{&namespaces_.emplace_back(std::move(fields))};
  }

  /// Returns the pairs of a mapping, or of a list of keys with their values.
  Pairs pairs_of(const Value& source) {
    if (const auto* pairs = source.as<Pairs>()) return *pairs;
    Pairs pairs;
    for (const Value& item : iterate(source, work_)) {
      const List pair = iterate(item, work_);
      if (pair.size() != 2) fail("a key and its value are needed, but there are {} values", pair.size());
      assign(pairs, pair[0], pair[1], work_);
    }
    return pairs;
  }

  Value range(const Arguments& arguments) {
    constexpr size_t max_range = 100'000;  // as in Jinja's sandbox
    const bool from_zero = arguments.positional.size() < 2;
    const int64_t stop = arguments.get(from_zero ? 0 : 1, "").integer(),
                  step = arguments.get(2, "", int64_t{1}).integer();
    if (step == 0) fail("the step of a range is 0");
    List items;
    for (int64_t i = from_zero ? 0 : arguments.positional[0].integer(); step > 0 ? i < stop : i > stop;) {
      if (items.size() == max_range) fail("a range is longer than {}", max_range);
      items.emplace_back(i);
      if (__builtin_add_overflow(i, step, &i)) break;
    }
    return items;
  }

  static constexpr std::array<std::string_view, 9> loop_fields{"index", "index0", "revindex", "revindex0", "first",
                                                               "last",  "length", "previtem", "nextitem"};

  std::tm now_;
  Scope globals_;
  List loop_keys_{loop_fields.begin(), loop_fields.end()};
  std::deque<Pairs> namespaces_;
  std::string out_;
  WorkBudget work_{ErrorCode::bad_template, "the template"};
  size_t depth_ = 0, line_ = 1;
  bool raised_ = false;
};

}  // namespace tfx::detail::jinja
