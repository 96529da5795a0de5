// Policies and families of one's own. Each policy here does what a built-in one does, so the logits are known.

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
      : norm_{.width = site.width,
              .epsilon = loader.positive("attention.layer_norm_rms_epsilon", 1e-5F),
              .centred = false,
              .weight = loader.vector(site.name, Shape{site.width, site.heads}),
              .bias = loader.optional_vector("absent", {1})} {}
  void forward(Step& step, Rows in, Rows out) const { step.ops().normalize(norm_, in, out); }

 private:
  Normalization norm_;
};

/// Rotary attention, with some further state that it only carries along.
class OwnAttention {
 public:
  struct State {
    KvCache cache;
    Buffer buffer;
    std::vector<float> list;
  };

  explicit OwnAttention(const Loader& loader) : device_(loader.state_device()), context_(loader.context()) {
    const size_t width = loader.width(), heads = loader.size("attention.head_count"), size = width / heads;
    loader.require(width % heads == 0, "attention.head_count", "divide the width");
    shape_ = {.heads = heads,
              .kv_heads = loader.size("attention.head_count_kv", heads),
              .key_size = size,
              .value_size = size,
              .scale = 1 / std::sqrt(static_cast<float>(size)),
              .cap = 0,
              .window = 0,
              .latent = false,
              .quantized = loader.quantized_cache(),
              .causal = true};
    std::vector<float> frequencies(size / 2);
    for (float pair = 0; float& frequency : frequencies) {
      frequency = std::pow(loader.get<float>("rope.freq_base", 1e4F), -2 * pair++ / static_cast<float>(size));
    }
    rotation_ = {
        .head_size = size, .offset = 0, .adjacent = true, .magnitude = 1, .frequencies = loader.keep(frequencies)};
    q_ = loader.split_linear("attn_q", width, {width}).at(0);
    k_ = loader.linear("attn_k", width, shape_.kv_heads * size, Loader::Precision::normal);
    v_ = loader.linear("attn_v", width, shape_.kv_heads * size, Loader::Precision::high);
    output_ = {.weight = loader.matrix({loader.tensor("attn_output", {width, width})}, Loader::Precision::stored),
               .bias = {}};
  }

  State make_state() const { return {KvCache(shape_, device_, context_), Buffer(8, device_), {}}; }
  static bool rewind(State& state, size_t position) { return state.cache.rewind(position); }
  size_t state_bytes(size_t tokens) const { return KvCache::bytes(shape_, tokens); }
  static void archive(State& state, Archive& archive) {
    archive(state.cache, state.buffer);
    archive.resizable(state.list);
    archive.bytes(state.buffer.device(), {state.buffer.data(), state.buffer.size()});
    Archive::require(!archive.restoring() || archive.available() + archive.position() > 0);
  }

  void forward(Step& step, Input in, Output out, States<State> states) const {
    const size_t count = in.rows.count, width = output_.weight.columns;
    const Rows q = step.scratch(count, width), mixed = step.scratch(count, width);
    const Rows k = step.scratch(count, k_.weight.rows), v = step.scratch(count, v_.weight.rows);
    const std::span<KvCache*> caches = step.scratch<KvCache*>(states.size());
    std::ranges::transform(states, caches.begin(), [](State* state) { return &state->cache; });
    step.ops().project(step.resolve(in), {Projection{.linear = &q_, .out = q, .activation = {}}, {&k_, k}, {&v_, v}});
    step.ops().rotate(rotation_, step.segments(), q);
    step.ops().rotate(rotation_, step.segments(), k);
    step.ops().attend(AttentionPass{.shape = shape_,
                                    .segments = step.segments(),
                                    .caches = caches,
                                    .q = q,
                                    .k = k,
                                    .v = v,
                                    .out = mixed,
                                    .query_norm = nullptr,
                                    .key_norm = nullptr,
                                    .rotation = nullptr});
    if (step.observer() != nullptr) step.observe("mixed", mixed);
    step.ops().project(mixed, output_, out);
  }

 private:
  Device device_;
  size_t context_;
  AttentionShape shape_;
  Rotation rotation_;
  Linear q_, k_, v_, output_;
};

class OwnFfn {
 public:
  explicit OwnFfn(const Loader& loader)
      : gate_(loader.linear("ffn_gate", loader.width(), loader.size("feed_forward_length"))),
        up_(loader.linear("ffn_up", loader.width(), gate_.weight.rows)),
        down_(loader.linear("ffn_down", gate_.weight.rows, loader.width())) {}

  void forward(Step& step, Rows in, Rows out) const {
    const Rows hidden = step.scratch(in.count, gate_.weight.rows);
    step.ops().project_gated(in, gate_, up_, elementwise<OwnSilu>(), hidden);
    step.ops().project(hidden, down_, out);
  }

 private:
  Linear gate_, up_, down_;
};

struct OwnResidual {
  template <class Norm>
  struct With {
    explicit With(const Loader& loader)
        : first(loader, {.name = "attn_norm", .width = loader.width(), .heads = 1}),
          second(loader, {"ffn_norm", loader.width()}) {}

    void forward(Step& step, Rows x, const auto& mixer, const auto& ffn) const {
      run_branch(step, mixer, normed(step, first, x), onto(x));
      x = step.narrow(x);
      run_branch(step, ffn, normed(step, second, x), onto(x));
    }

    Norm first, second;
  };
};

struct OwnEmbedding {
  explicit OwnEmbedding(const Loader& loader)
      : table(loader.global().tensor("token_embd", {loader.width(), loader.vocabulary_size()})) {}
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
  static bool matches(const Loader& loader) { return loader.layer() < loader.layer_count() && !loader.has("absent"); }
};

using Own = Family<"llama", Block<OwnNorm, OneOf<When<OwnCondition, OwnAttention>, ShortConv>, OwnFfn, OwnResidual>,
                   Embed<OwnEmbedding>, InputPosition<NoPosition>, Head<LinearHead>, HuggingFace<OwnMapping, "llama">,
                   Alias<"other">, Rename<"absent", "gone">, FinalNorm<"absent">, Default<"unread", 1>,
                   Ignore<"unread">, Refuse<"absent">, HiddenAct<Silu>>;

static_assert(ActivationPolicy<OwnSilu> && NormPolicy<OwnNorm> && MixerPolicy<OwnAttention> && FfnPolicy<OwnFfn>);
static_assert(EmbeddingPolicy<OwnEmbedding> && HeadPolicy<CappedHead> && Condition<OwnCondition> && Branch<OwnFfn>);
static_assert(ResidualPolicy<OwnResidual, OwnNorm, OwnFfn, OwnFfn> && Preparation<Ignore<"key">> && !portable<OwnFfn>);
static_assert(FusedNorm<LayerNorm> && FusedPosition<Rope<Adjacent>> && FusedBranch<Mlp<Gelu>> &&
              PositionPolicy<NoPosition>);
static_assert(RouterPolicy<TopK<SoftmaxGate, Renormalize>> && RouterOption<SigmoidGate> && AttentionOption<ScoreCap>);
static_assert(Own::name == std::string_view(Name("llama")) && std::same_as<With<Own>, Families<Own>>);

template <class...>
struct Names {};
using OtherNames =
    Names<DeepSeek2, Gemma, Gemma2, Glm4Moe, GptNeoX, Lfm2, Lfm2Moe, Phi2, Phi3, Qwen2, Qwen2Moe, Qwen3, Qwen3Moe,
          Qwen3Next, SmallThinker, StableLm, DeepSeekMapping, GemmaMapping, Gemma2Mapping, Glm4MoeMapping,
          GptNeoXMapping, Lfm2Mapping, Lfm2VlMapping, Lfm2AudioMapping, Lfm2MoeMapping, Phi2Mapping, Phi3Mapping,
          QwenMapping, Qwen2Mapping, Qwen2MoeMapping, Qwen3MoeMapping, Qwen3NextMapping, SmallThinkerMapping,
          StableLmMapping, DeepSeekGate, Gemma2Attention, Lfm2Mixer, Lfm2Block, SmallThinkerLayers<"list">, GeluTanh,
          Relu, TokenEmbedding, ScaledEmbedding, Sequential, Sandwich, Parallel, ParallelSharedNorm, RouteFirst,
          LatentAttention<Rope<Halves>, RmsNorm>, GatedDeltaNet<RmsNorm>,
          Attention<NoPosition, If<KeyIsTrue<"key">, QkNorm<RmsNorm>>, If<HasTensor<"name">, OutputGate>, SlidingWindow,
                    Bidirectional, None>,
          Moe<TopK<>, Silu, SigmoidScaled<SharedExpert<Silu>>>, GatedFfn<Silu>>;

/// The rest of what policies and mappings may call. It is only compiled.
[[maybe_unused]] void call_the_rest(OtherNames /*names*/, Step& step, const Loader& loader, Checkpoint& checkpoint,
                                    Rows x, Buffer& buffer, const AttentionPass& pass) {
  Ops& ops = step.ops();
  const Segment segment{.first_row = 0, .rows = 1, .position = pass.shape.first_visible(9)};
  const Matrix stack = loader.matrix({});
  std::array choices{Choice{.expert = 0, .weight = 1}};
  const Routing routing{.choices = choices, .per_row = stack.count};
  const Elementwise capped{.kind = Elementwise::soft_cap, .cap = routing[0][0].weight, .function = nullptr};
  const Experts experts{.gate = stack, .up = stack, .down = stack, .activation = capped};
  std::vector<float> history(stack.format.block_size());
  for (const Elementwise::Kind kind :
       {Elementwise::identity, Elementwise::silu, Elementwise::gelu, Elementwise::gelu_tanh, Elementwise::relu,
        Elementwise::sigmoid, Elementwise::callback}) {
    ops.activate({kind}, x.slice(segment).slice(0, 1).columns(0, x.width).split(1));
  }
  ops.copy(x, x), ops.copy(x, Output(x, true), 2), ops.multiply(x, x), ops.project_heads(x, stack, x);
  ops.attention_weights(pass, 0, x), ops.project_experts(x, routing, stack, x);
  ops.route(RoutingRule{.sigmoid = true,
                        .bias = Vector(),
                        .groups = 1,
                        .groups_kept = 1,
                        .group_score_terms = 1,
                        .renormalize = true,
                        .scale = 1},
            x, routing);
  ops.announce_experts(x, routing, experts), ops.mix_experts(Input(x, nullptr), routing, experts, x);
  ops.convolve({}, StateView(history), x, x);
  ops.delta_rule(
      DeltaRule{
          .key_heads = 1, .value_heads = 1, .decay = {}, .step_bias = {}, .q = x, .k = x, .v = x, .gates = x, .out = x},
      buffer.floats());
  Buffer(buffer, pass.caches[0]->device()).grow((Effort{} += ops.take_effort()).bytes);
  step.run(false,
           [&] { step.timed([] { return std::string("name"); }, [&] { step.observe("name", x, {&segment, 1}); }); });
  loader.in_pattern(
      "key", loader.find<size_t>("key").value_or(loader.get<size_t>("key")) + loader.extent("name", 0).value_or(0));

  hf::set(checkpoint, "key", hf::size(checkpoint, "name", 1) + hf::head_size(checkpoint));
  hf::lift_config(checkpoint, "name"), hf::import_standard_names(checkpoint), hf::import_standard_experts(checkpoint);
  hf::import_rope(checkpoint, hf::rope_setting<double>(checkpoint, "name").value_or(1), 1);
  hf::import_windows(checkpoint, 0), hf::import_layer_types(checkpoint, "key", "type");
  hf::map_values(checkpoint, "*", OwnSilu::apply), hf::stack_vectors(checkpoint, "*");
  hf::reorder_outputs(Tensor(), [](size_t row) { return row; });
}

void check_views() {
  Checkpoint checkpoint = open_checkpoint(data / "hf/llama");
  Metadata& keys = checkpoint.metadata;
  keys.set("general.architecture", std::string("own"));
  checkpoint.import_keys({{"hidden_size", "width"}});
  check(keys.get<int>(checkpoint.key("width")) == 64 && checkpoint.config<size_t>("hidden_size") == 64);
  keys.erase("own.width");
  check(!keys.contains("own.width") && !keys.find<int>("own.width", 0) && !keys.entries().empty());
  checkpoint.erase("model.layers.#.*");
  checkpoint.rename({{"lm_head", "head"}});
  checkpoint.edit("head", [](const Tensor& tensor) { return tensor.transposed(); });
  check(checkpoint.names("*").size() == 3 && checkpoint.tensors.at("head.weight").shape() == Shape{304, 64});

  const Format half = Format::named("f16");
  check(Format::from_gguf_id(half.gguf_id()) == half && Format::all()[half.index()].name() == "F16");
  check(half.row_bytes(3) == 6 && !half.is_quantized() && half.can_encode());
  const std::vector<float> values{1, 2, 3, 4};
  const Tensor square = Tensor::from(values, {2, 2}, half).named("square");
  check(square.name() == "square" && square.format() == half && square.size() == square.rows() * square.columns());
  check(square.bytes() == 2 * square.row_bytes() && square.slice(1, 1).values() == std::vector<float>{3, 4});
  const auto bytes = std::make_shared<std::array<std::byte, 8>>();
  half.encode(values, bytes->data());
  const Tensor swapped =
      Tensor(half, {2, 2}, {bytes, bytes->data()}).select_rows(2, [](size_t row) { return 1 - row; });
  std::array<float, 2> first{};
  half.decode(swapped.row(0), first);
  check(first[0] == 3);
}

}  // namespace

void check_extending() {
  check_views();
  const Reference reference("models/llama");
  const Model model = load<Own>(data / "hf/llama");
  const Conformance conformance = check_conformance(model, 1);
  check(reference.fits(model) && conformance.passed() && !conformance.report().empty());
  for (const Conformance::Check& one : conformance.checks)
    check(!one.name.empty() && one.error <= Conformance::tolerance);
  check(std::ranges::count(convert<Own>(data / "hf/llama", scratch / "own").warnings, "llama is mine") == 1);

  using Changed = Extend<Replace<Own, OwnFfn, GatedFfn<OwnSilu>, InLayers<1>>, Alias<"changed">>;
  check(reference.fits(load<With<Families<Own>, Changed>>(data / "models/llama.gguf")));
  const RandomModel recipe{.keys = {{"block_count", 3}, {"embedding_length", 48}},
                           .means = {},
                           .format = {},
                           .seed = 2,
                           .choice_offset = 0,
                           .options = {}};
  check(make_random_model<Own>(recipe).info().layers.size() == 3 && check_conformance<Own>(recipe).passed());
  check(inspect<Own>(data / "hf/llama").layers.size() == 2 && Llama::name == "llama");
}
