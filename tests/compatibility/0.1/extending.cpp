// Policies and families of one's own. Each policy here does what a built-in one does, so the logits are known.

#include <numeric>
#include <tfx/runtime/conformance.hpp>
#include <tfx/runtime/convert.hpp>

#include "check.hpp"

namespace {

using namespace tfx;

struct OwnSilu {
  static float apply(float x) { return x / (1 + std::exp(-x)); }
};

class OwnNorm {
 public:
  OwnNorm(const Loader& loader, const NormSite& site)
      : weight_(loader.vector(site.name, {site.width})),
        epsilon_(loader.get<float>("attention.layer_norm_rms_epsilon")) {}

  void forward(Step& /*step*/, Rows in, Rows out) const {
    for (size_t row = 0; row < in.count; ++row) {
      const float squares = std::inner_product(in[row].begin(), in[row].end(), in[row].begin(), 0.0F);
      const float factor = 1 / std::sqrt(squares / static_cast<float>(in.width) + epsilon_);
      for (size_t i = 0; i < in.width; ++i) out[row][i] = in[row][i] * factor * weight_[i];
    }
  }

 private:
  Vector weight_;
  float epsilon_;
};

/// A built-in mixer, with some further state that it only carries along.
class OwnMixer {
  using Inner = Attention<Rope<Adjacent>>;

 public:
  struct State {
    KvCache cache;
    Buffer buffer;
  };

  explicit OwnMixer(const Loader& loader) : inner_(loader), device_(loader.state_device()) {}

  State make_state() const { return {inner_.make_state(), Buffer(8, device_)}; }
  bool rewind(State& state, size_t position) const { return inner_.rewind(state.cache, position); }
  size_t state_bytes(size_t tokens) const { return inner_.state_bytes(tokens); }
  static void archive(State& state, Archive& archive) { archive(state.cache, state.buffer); }

  void forward(Step& step, Input in, Output out, States<State> states) const {
    const std::span<KvCache*> caches = step.scratch<KvCache*>(step.segments().size());
    std::ranges::transform(states, caches.begin(), [](State* state) { return &state->cache; });
    inner_.forward(step, in, out, caches);
  }

 private:
  Inner inner_;
  Device device_;
};

class OwnFfn {
 public:
  explicit OwnFfn(const Loader& loader)
      : hidden_(loader.size("feed_forward_length")),
        gate_(loader.linear("ffn_gate", loader.width(), hidden_)),
        up_(loader.linear("ffn_up", loader.width(), hidden_)),
        down_(loader.linear("ffn_down", hidden_, loader.width())) {}

  void forward(Step& step, Rows in, Rows out) const {
    const Rows gates = step.scratch(in.count, hidden_), values = step.scratch(in.count, hidden_);
    step.ops().project(in, {{&gate_, gates, elementwise<OwnSilu>()}, {&up_, values}});
    step.ops().multiply(values, gates);
    step.ops().project(values, down_, out);
  }

 private:
  size_t hidden_;
  Linear gate_, up_, down_;
};

struct OwnResidual {
  template <class Norm>
  struct With {
    explicit With(const Loader& loader)
        : first(loader, {"attn_norm", loader.width()}), second(loader, {"ffn_norm", loader.width()}) {}

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      run_branch(step, mixer, normed(step, first, x), onto(x));
      run_branch(step, ffn, normed(step, second, x), onto(x));
    }

    Norm first, second;
  };
};

struct OwnEmbedding {
  explicit OwnEmbedding(const Loader& loader)
      : table(loader.tensor("token_embd", {loader.width(), loader.size("vocab_size")})) {}
  void forward(Step& step, std::span<const Token> tokens, Rows out) const { step.ops().look_up(table, tokens, out); }

  Tensor table;
};

struct OwnMapping {
  static void import(Checkpoint& checkpoint) { LlamaMapping::import(checkpoint); }
  static void to_gguf(auto& out) {
    out.accept("*.bias");
    out.warn(out.checkpoint.architecture() + " is mine");
  }
};

struct OwnCondition {
  static bool matches(const Loader& loader) { return loader.width() > 0; }
};

using Own = Family<"llama", Block<OwnNorm, OneOf<When<OwnCondition, OwnMixer>, ShortConv>, OwnFfn, OwnResidual>,
                   Embed<OwnEmbedding>, InputPosition<NoPosition>, Head<LinearHead>, HuggingFace<OwnMapping, "llama">,
                   Alias<"other">, Rename<"absent", "gone">, FinalNorm<"absent">, Default<"unread", 1>,
                   Ignore<"unread">, Refuse<"absent">, HiddenAct<Silu>>;

template <class...>
struct Names {};
using OtherNames =
    Names<DeepSeek2, Gemma, Gemma2, Glm4Moe, GptNeoX, Lfm2, Lfm2Moe, Llama, Phi2, Phi3, Qwen2, Qwen2Moe, Qwen3,
          Qwen3Moe, Qwen3Next, SmallThinker, StableLm, QwenMapping, GeluTanh, Relu, TokenEmbedding, ScaledEmbedding,
          CappedHead, LayerNorm, Mlp<Gelu>, Sequential, Sandwich, Parallel, ParallelSharedNorm, RouteFirst,
          LatentAttention<Rope<Halves>, RmsNorm>, GatedDeltaNet<RmsNorm>,
          Attention<NoPosition, If<KeyIsTrue<"key">, QkNorm<RmsNorm>>, If<HasTensor<"name">, OutputGate>, SlidingWindow,
                    ScoreCap, Bidirectional>,
          Moe<TopK<SoftmaxGate, SigmoidGate, Renormalize>, Silu, SigmoidScaled<SharedExpert<Silu>>>>;

/// What the guide to a mapping shows. It is only compiled.
[[maybe_unused]] void map_a_folder(OtherNames /*names*/, Checkpoint& checkpoint) {
  checkpoint.import_keys({{"n_layer", "block_count"}});
  checkpoint.rename({{"h.#.*", "blk.#.*"}});
  checkpoint.edit("blk.#.attn_qkv.weight", [](const Tensor& tensor) { return tensor.transposed(); });
  hf::import_standard_names(checkpoint);
  hf::import_rope(checkpoint);
}

}  // namespace

void check_extending() {
  const Reference reference("models/llama");
  const Model model = load<Own>(data / "hf/llama");
  const Conformance conformance = check_conformance(model, 1);
  check(reference.fits(model) && conformance.passed() && !conformance.report().empty());
  check(std::ranges::count(convert<Own>(data / "hf/llama", scratch / "own").warnings, "llama is mine") == 1);

  using Changed = Extend<Replace<Own, OwnFfn, GatedFfn<OwnSilu>, InLayers<1>>, Alias<"changed">>;
  check(reference.fits(load<With<Own, Changed>>(data / "models/llama.gguf")));
  const RandomModel recipe{.keys = {{"block_count", 3}, {"embedding_length", 48}}};
  check(make_random_model<Own>(recipe).info().layers.size() == 3 && check_conformance<Own>(recipe).passed());
  check(inspect<Own>(data / "hf/llama").layers.size() == 2);
}
