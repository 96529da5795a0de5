#pragma once

// Heads that work on one vector for each text.

#include "tfx/policy/activation.hpp"
#include "tfx/policy/norm.hpp"

namespace tfx {

/// The hyperbolic tangent, as an activation.
struct Tanh {
  static constexpr Elementwise fused{Elementwise::soft_cap, 1};
};

namespace detail {

/// Finds a head's activation by its name in transformers, or by its class in PyTorch.
inline Elementwise head_activation(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  if (name == "tanh") return Tanh::fused;
  if (name == "identity") return {};
  if (name == "sigmoid") return {Elementwise::sigmoid};
  if (const std::optional<Elementwise::Kind> kind = activation_named(name)) return {*kind};
  throw Error(ErrorCode::unsupported, "the activation '{}' is not supported", name);
}

}  // namespace detail

/// A head that gives each sequence a score for each label. It takes the first row, or with a `classifier.pooling_type`
/// of 1 the mean. That passes through `cls`, the activation, `cls.norm` if there is one, and `cls.output`. The key
/// `classifier.activation` may name another activation.
template <class Activation>
class Classifier {
 public:
  static bool matches(const Loader& loader) { return loader.has("cls.output"); }

  explicit Classifier(const Loader& loader)
      : dense_(load_dense(loader)),
        output_(loader.linear("cls.output", loader.width(), loader.extent("cls.output", 1).value_or(1),
                              Loader::Precision::stored)),
        activation_(elementwise<Activation>()),
        takes_mean_(loader.find<int64_t>("classifier.pooling_type") == 1) {
    if (const auto name = loader.find<std::string>("classifier.activation"))
      activation_ = detail::head_activation(*name);
    if (loader.has("cls.norm")) norm_.emplace(loader, NormSite{"cls.norm", loader.width()});
  }

  size_t outputs() const { return output_.weight.rows; }
  static size_t rows_for(size_t /*rows*/) { return 1; }

  void forward(Step& step, Rows in, Rows out) const {
    const Rows pooled = step.scratch(out.count, in.width), hidden = step.scratch(out.count, in.width);
    for (size_t s = 0; s < out.count; ++s) {
      const Segment& segment = step.segments()[s];
      const size_t rows = takes_mean_ ? segment.rows : 1;
      for (size_t i = 0; i < rows; ++i) {
        step.ops().copy(in.slice(segment.first_row + i, 1), {pooled.slice(s, 1), i > 0}, 1 / static_cast<float>(rows));
      }
    }
    step.ops().project(pooled, {{&dense_, hidden, activation_}});
    step.ops().project({hidden, norm_ ? &norm_->fused() : nullptr}, output_, out);
  }

 private:
  static Linear load_dense(const Loader& loader) {
    if (loader.has("cls.output") && !loader.has("cls")) {
      throw Error(ErrorCode::bad_model,
                  "the classifier lacks its first layer, 'cls.weight', so its scores would be wrong. llama.cpp's "
                  "converter drops BERT's pooler; use the model's folder, or `tfx convert`");
    }
    return loader.linear("cls", loader.width(), loader.width(), Loader::Precision::stored);
  }

  Linear dense_, output_;
  Elementwise activation_;
  bool takes_mean_;
  std::optional<LayerNorm> norm_;
};

/// A head that passes each row through sentence-transformers' layers `dense_2`, `dense_3` and so on. The key
/// `dense_activations` names the activation of each; without it there are none.
class DenseLayers {
 public:
  explicit DenseLayers(const Loader& loader) {
    const auto names = loader.get<std::vector<std::string>>("dense_activations", {});
    for (size_t width = loader.width(), i = 0; i == 0 || loader.has(tensor(i)); width = layers_[i++].weight.rows) {
      layers_.push_back(
          loader.linear(tensor(i), width, loader.extent(tensor(i), 1).value_or(width), Loader::Precision::stored));
      activations_.push_back(i < names.size() ? detail::head_activation(names[i]) : Elementwise{});
    }
  }

  size_t outputs() const { return layers_.back().weight.rows; }

  void forward(Step& step, Rows in, Rows out) const {
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Rows next = i + 1 == layers_.size() ? out : step.scratch(in.count, layers_[i].weight.rows);
      step.ops().project(std::exchange(in, next), {{&layers_[i], next, activations_[i]}});
    }
  }

 private:
  static std::string tensor(size_t layer) { return fmt::format("dense_{}", layer + 2); }

  std::vector<Linear> layers_;
  std::vector<Elementwise> activations_;
};

template <class Activation>
inline constexpr bool portable<Classifier<Activation>> = true;
template <>
inline constexpr bool portable<DenseLayers> = true;

}  // namespace tfx
