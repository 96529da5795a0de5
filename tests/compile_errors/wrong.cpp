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
#endif

int main() { load<Wrong>("model.gguf"); }
