// Each case's comment gives the policy that the error must name, and words that it must contain.

#include <tfx/tfx.hpp>

using namespace tfx;

struct Empty {};

struct Loads {
  template <class... Args>
  explicit Loads(const Loader&, const Args&...) {}
};

struct Stateful : Loads {
  using Loads::Loads;
  using State = int;
  State make_state() const { return 0; }
};

#if CASE == 1  // Empty: a norm needs a constructor
using Wrong = Replace<Qwen3, RmsNorm, Empty>;
#elif CASE == 2   // Loads: a position needs `void forward
using Wrong = Replace<Qwen3, Rope<Halves>, Loads>;
#elif CASE == 3   // Silu2: an activation needs `static float apply
using Wrong = Replace<Qwen3Moe, Silu, struct Silu2, InLayers<1> >;
struct Silu2 {};
#elif CASE == 4   // Stateful: a mixer needs `void forward
using Wrong = Replace<Lfm2, ShortConv, Stateful>;
#elif CASE == 5   // Loads: a router needs `void forward
using Wrong = Replace<Llama, TopK<SoftmaxGate, Renormalize>, Loads>;
#elif CASE == 6   // Loads: an FFN needs `void forward
using Wrong = With<Qwen2, Replace<Qwen3, GatedFfn<Silu>, Loads> >;
#elif CASE == 7   // RouteFirst: a residual needs
using Wrong = Replace<Qwen3, Sequential, RouteFirst>;
#elif CASE == 8   // Relu: nowhere in the composition
using Wrong = Replace<Qwen3, Relu, Silu>;
#elif CASE == 9   // Mlp: an alternative before the last needs
using Wrong = Replace<Qwen3, GatedFfn<Silu>, OneOf<Mlp<Gelu>, GatedFfn<Silu> > >;
#elif CASE == 10  // GatedFfn: a mixer needs a copyable type `State`
using Wrong = Family<"swapped", Block<RmsNorm, GatedFfn<Silu>, Attention<NoPosition>, Sequential> >;
#elif CASE == 30  // Unlisting: a kernel needs `void operands
struct Unlisting {
  void run(Cpu&) const {}
};
void use(Ops& ops) { ops.run(Unlisting{}); }
using Wrong = Qwen3;
#elif CASE == 31  // Mutating: a kernel needs `void run
struct Mutating {
  void operands(Operands&) {}
  void run(Cpu&) {}
};
using Wrong = Replace<Qwen3Next, GatedDeltaNet<RmsNorm>, GatedDeltaNet<RmsNorm, Mutating> >;
#elif CASE == 32  // Owning: a kernel must be trivially copyable
struct Owning {
  std::vector<float> state;
};
void use(Ops& ops) { ops.run(Owning{}); }
using Wrong = Qwen3;
#elif CASE == 33  // Counting: a kernel's workload must be
struct Counting {
  void operands(Operands&) {}
  void run(Cpu&) const {}
  size_t workload() const { return 0; }
};
void use(Ops& ops) { ops.run(Counting{}); }
using Wrong = Qwen3;
#elif CASE == 34  // Pointer: an operand is a member of type
struct Pointer {
  float* values;
} member;
void use(Operands& operands) { operands.read(member); }
using Wrong = Qwen3;
#elif CASE == 35  // NotConst: a modifier's score must be
struct NotConst {
  float score(float score, Query, int32_t) { return score; }
  float sink(Query) const { return 0; }
};
using Wrong = Replace<Qwen3, QkNorm<RmsNorm>, NotConst>;
#elif CASE == 36  // Hidden: a modifier's mask must be a public
class Hidden {
  bool sees(Query, int32_t) const { return true; }
};
using Wrong = Replace<Qwen3, QkNorm<RmsNorm>, Hidden>;
#elif CASE == 37  // Unlisted: a modifier with members needs `void operands
struct Unlisted {
  Vector sinks;
  float sink(Query query) const { return sinks[query.head]; }
};
using Wrong = Replace<Qwen3, QkNorm<RmsNorm>, Unlisted>;
#elif CASE == 38  // SelectedKeys: a modifier needs a constructor
using Wrong = Replace<Qwen3, QkNorm<RmsNorm>, SelectedKeys>;
#elif CASE == 71  // Hooked: a hook needs a constructor
struct Hooked {
  void before_attention(Step&, const AttentionPass&) const {}
  float scale;
};
using Wrong = Replace<Qwen3, QkNorm<RmsNorm>, Hooked>;
#elif CASE == 39  // Empty: a modifier needs at least one of
void use(Ops& ops, const AttentionPass& pass) { ops.attend(pass, Modifiers<Sinks, Empty>{}); }
using Wrong = Qwen3;
#elif CASE == 40  // ClampedSwiglu: needs a gated FFN
using Wrong = Replace<Qwen3, GatedFfn<Silu>, Mlp<ClampedSwiglu> >;
#elif CASE == 41  // None: a Block needs a mixer and an FFN
using Wrong = Replace<Qwen3, GatedFfn<Silu>, None>;
#elif CASE == 42  // Loads: a part needs `void forward
using Wrong = Family<"listed", Branches<Add<Mlp<Relu>, Loads> >, OutputNorm<None> >;
#elif CASE == 43  // RmsNorm: needs the name of its tensor
using Wrong = Family<"listed", Branches<Add<RmsNorm, Mlp<Relu> > >, OutputNorm<None> >;
#elif CASE == 44  // Branches: must state its final norm
using Wrong = Family<"listed", Branches<Add<Mlp<Relu> > > >;
#elif CASE == 45  // ShortConv: cannot have a `State`
using Wrong = Extend<Qwen3, Epilogue<ShortConv> >;
#elif CASE == 46  // Empty: an activation needs
using Wrong = Family<"listed", Branches<Add<Renamed<"*_1", Mlp<Empty> > > >, OutputNorm<None> >;
#elif CASE == 47  // Stateful: a mixer needs `void forward
using Wrong = Extend<Qwen3, Prologue<Add<Stateful> > >;
#elif CASE == 48  // Loads: an embedding needs
using Wrong = Extend<Qwen3, Embed<Loads> >;
#elif CASE == 29  // Exported: TFX_EXPORT needs `void run
#define HWY_COMPILE_ONLY_STATIC
#define TFX_SIMD_SOURCE "wrong.cpp"
#include <tfx/simd.hpp>
struct Exported {
  void run(Cpu&) const;
};
namespace HWY_NAMESPACE {
void run(Exported&, Cpu&) {}
}  // namespace HWY_NAMESPACE
TFX_EXPORT(Exported);
using Wrong = Qwen3;
#elif CASE == 61  // Loads: a reply parser must derive
using Wrong = Extend<Qwen3, Replies<Loads> >;
#endif

int main() { load<Wrong>("model.gguf"); }
