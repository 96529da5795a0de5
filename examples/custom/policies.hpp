#pragma once

// One policy of each other kind, written with public headers only. docs/policies.md shows them.

#include <tfx/tfx.hpp>

struct Relu2 {
  static float apply(float x) { return x > 0 ? x * x : 0; }
};

/// Dynamic tanh, in place of a norm.
class TanhNorm {
 public:
  TanhNorm(const tfx::Loader& loader, const tfx::NormSite& site) : weight_(loader.vector(site.name, {site.width})) {}

  void forward(tfx::Step& /*step*/, tfx::Rows in, tfx::Rows out) const {
    for (size_t row = 0; row < in.count; ++row) {
      for (size_t i = 0; i < in.width; ++i) out[row][i] = weight_[i % weight_.size()] * std::tanh(in[row][i]);
    }
  }

 private:
  tfx::Vector weight_;
};

/// Adds the first Transformer's sines and cosines.
class Sinusoidal {
 public:
  Sinusoidal(const tfx::Loader& /*loader*/, size_t size) : size_(size) {}

  void forward(tfx::Step& step, tfx::Rows x) const {
    for (const tfx::Segment& segment : step.segments()) {
      for (size_t t = 0; t < segment.rows; ++t) {
        for (size_t i = 0; i < x.width; ++i) {
          const float frequency =
              std::pow(10000.0F, -static_cast<float>(i % size_ - i % size_ % 2) / static_cast<float>(size_));
          const float angle = static_cast<float>(segment.position + t) * frequency;
          x[segment.first_row + t][i] += i % size_ % 2 == 0 ? std::sin(angle) : std::cos(angle);
        }
      }
    }
  }

 private:
  size_t size_;
};

/// Takes the best expert of each of `expert_used_count` equal groups, and weights them alike.
class BestOfEachGroup {
 public:
  explicit BestOfEachGroup(const tfx::Loader& loader)
      : logits_(loader.linear("ffn_gate_inp", loader.width(), loader.size("expert_count"))) {}

  void forward(tfx::Step& step, tfx::Rows in, tfx::Routing out) const {
    const tfx::Rows logits = step.scratch(in.count, logits_.weight.rows);
    step.ops().project(in, logits_, logits);
    const size_t size = logits.width / out.per_row;
    for (size_t row = 0; row < in.count; ++row) {
      for (size_t group = 0; group < out.per_row; ++group) {
        const auto best = std::ranges::max_element(logits[row].subspan(group * size, size));
        out[row][group] = {static_cast<uint32_t>(best - logits[row].begin()), 1 / static_cast<float>(out.per_row)};
      }
    }
  }

 private:
  tfx::Linear logits_;
};

/// down(gate(x) * up(x)), with no activation.
class Bilinear {
 public:
  explicit Bilinear(const tfx::Loader& loader)
      : hidden_(loader.size("feed_forward_length")),
        gate_(loader.linear("ffn_gate", loader.width(), hidden_)),
        up_(loader.linear("ffn_up", loader.width(), hidden_)),
        down_(loader.linear("ffn_down", hidden_, loader.width())) {}

  void forward(tfx::Step& step, tfx::Rows in, tfx::Rows out) const {
    const tfx::Rows gates = step.scratch(in.count, hidden_), ups = step.scratch(in.count, hidden_);
    step.ops().project(in, {{&gate_, gates}, {&up_, ups}});
    step.ops().multiply(ups, gates);
    step.ops().project(ups, down_, out);
  }

 private:
  size_t hidden_;
  tfx::Linear gate_, up_, down_;
};

/// It only calls operations, so a GPU can run it without a pause.
template <>
inline constexpr bool tfx::portable<Bilinear> = true;

/// x = norm(x + mixer(x)); x = norm(x + ffn(x))
struct PostNorm {
  template <class Norm>
  class With {
   public:
    explicit With(const tfx::Loader& loader)
        : first_(loader, {"attn_norm", loader.width()}), second_(loader, {"ffn_norm", loader.width()}) {}

    void forward(tfx::Step& step, tfx::Rows x, const auto& mixer, const auto& ffn) const {
      tfx::run_branch(step, mixer, x, tfx::onto(x));
      tfx::run_norm(step, first_, x, x);
      tfx::run_branch(step, ffn, x, tfx::onto(x));
      tfx::run_norm(step, second_, x, x);
    }

   private:
    Norm first_, second_;
  };
};
