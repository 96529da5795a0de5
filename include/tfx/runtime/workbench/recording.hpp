#pragma once

#include "tfx/backend/operands.hpp"
#include "tfx/io/open.hpp"

namespace tfx::detail {

/// The values of one forward pass of a reference, each [token][width]. docs/compare.md has their names.
class Recording {
 public:
  struct Value {
    std::string name;
    Tensor tensor;
  };

  Recording(const std::filesystem::path& path, size_t layers) : file_(open_safetensors(path)) {
    const auto ids = file_.tensors.find("tokens");
    if (ids == file_.tensors.end() || ids->second.size() == 0) {
      throw Error(ErrorCode::bad_file, "it has no tensor 'tokens', so it is not a recording from tfx-record");
    }
    for (const float id : ids->second.values()) {
      if (std::isnan(id) || id < 0 || id >= 0x1p24F) throw Error(ErrorCode::bad_file, "{} is not a token id", id);
      tokens_.push_back(static_cast<Token>(id));
    }
    if (!file_.tensors.contains("layers.0.output")) rename_hidden_states();
    if (const size_t recorded = count("layers.{}.input"); recorded != layers) {
      throw Error(ErrorCode::bad_file, "it has {} layers, and the model has {}", recorded, layers);
    }
  }

  std::span<const Token> tokens() const { return tokens_; }

  /// Returns nothing unless there is such a value, with the shape of `like`.
  std::optional<Value> find(const std::string& name, Rows like) const {
    const auto found = file_.tensors.find(name);
    if (found == file_.tensors.end() || !fits(found->second, like)) return std::nullopt;
    return Value{name, found->second};
  }

  /// The values of that shape whose names have this start.
  std::vector<Value> within(const std::string& section, Rows like) const {
    std::vector<Value> values;
    for (auto at = file_.tensors.lower_bound(section); at != file_.tensors.end() && at->first.starts_with(section);
         ++at) {
      if (fits(at->second, like)) values.push_back({at->first, at->second});
    }
    return values;
  }

  /// Whether it has only the stream between the layers, and the last layer's only after the final norm.
  bool has_only_hidden_states() const { return only_hidden_states_; }

 private:
  static bool fits(const Tensor& tensor, Rows like) {
    return tensor.columns() == like.width && tensor.rows() == like.count;
  }

  size_t count(fmt::format_string<size_t&> name) const {
    size_t n = 0;
    while (file_.tensors.contains(fmt::format(name, n))) ++n;
    return n;
  }

  /// Entry i of transformers' `hidden_states` is the input of layer i, but the last has passed the final norm.
  void rename_hidden_states() {
    const size_t states = count("hidden_states.{}");
    only_hidden_states_ = true;
    for (size_t i = 0; i < states; ++i) {
      const Tensor state = file_.tensors.at(fmt::format("hidden_states.{}", i));
      file_.tensors[i + 1 < states ? fmt::format("layers.{}.input", i) : "after.final_norm"] = state;
      if (i > 0 && i + 1 < states) file_.tensors[fmt::format("layers.{}.output", i - 1)] = state;
    }
    file_.rename({{"logits", "output"}});
  }

  Checkpoint file_;
  std::vector<Token> tokens_;
  bool only_hidden_states_ = false;
};

}  // namespace tfx::detail
