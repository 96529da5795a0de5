#pragma once

#include "tfx/model/choice.hpp"
#include "tfx/policy/activation.hpp"

namespace tfx {

/// One layer. The residual policy owns the norms and the data flow.
template <class Norm, class Mixer, class Ffn, class Residual>
struct Block {};

/// One layer as a list of parts, each of which updates the residual stream in turn. None is required, and any number
/// may be mixers: `Branches<Add<NamedNorm<"attn_norm", RmsNorm>, Attention<NoPosition>>>` has no FFN.
template <class... Parts>
struct Branches {};

/// An architecture: its `general.architecture`, its `Block` or `Branches`, and options from among those below.
template <Name architecture, class Layer, class... Options>
struct Family {
  static constexpr std::string_view name = architecture;
};

/// Option: how tokens or features become rows. The default is `TokenEmbedding`. With `None`, steps take embeddings.
template <class Embedding>
struct Embed {};

/// Option: a position policy that is applied to the rows before the first layer. The default is `NoPosition`.
template <class Position>
struct InputPosition {};

/// Option: parts that update the rows after the `InputPosition`, before the first layer.
template <class... Parts>
struct Prologue {};

/// Option: parts without a state that update the rows after the last layer, before the final norm.
template <class... Parts>
struct Epilogue {};

/// Option: the final norm, or `None`. The default is the norm of the `Block`.
template <class Norm>
struct OutputNorm {};

/// Option: how the final norm's output becomes logits. The default is `LinearHead`. With `None`, steps must ask for
/// hidden states.
template <class Policy>
struct Head {};

/// Option: a file of this family may carry a prediction layer after its last, which guesses tokens for speculative
/// decoding. That is loaded as a model of one layer, with the family's block and final norm, and with these options.
template <class... Options>
struct Predictor {};

/// Option: how reasoning and tool calls are told from the text. `Policy` has `static ReplyFormat reply_format()`, or is
/// a `ReplyParser`. The default is the format that the chat template shows.
template <class Policy>
struct Replies {
  /// This marks the option for the dispatcher.
  using OwnReplies = Policy;
};

/// Option: another spelling of the architecture.
template <Name other>
struct Alias {
  static constexpr std::string_view alias = other;
};

/// Option: `rope.scaling.yarn_attn_factor` in this family's GGUF files is the whole multiplier of cos and sin. In most
/// it is ambiguous, and is ignored.
struct TrustYarnMagnitude {};

/// Option: reads the Hugging Face folders whose `model_type` is among `types`. `Mapping::import(Checkpoint&)` gives the
/// view the keys and tensors that the family's GGUF files have. `Mapping::to_gguf(auto& out)`, if there is one, tells
/// `convert` what else llama.cpp needs. `Mapping::accepts(const Metadata&)`, if there is one, passes over some folders.
template <class Mapping, Name... types>
struct HuggingFace {
  /// This marks the option for the dispatcher.
  using Translation = Mapping;

  /// The first of the `types`.
  static constexpr std::string_view model_type = std::array<std::string_view, sizeof...(types) + 1>{types...}[0];
  /// Whether a folder with this `model_type` and these keys is the mapping's.
  static bool reads(std::string_view type, [[maybe_unused]] const Metadata& keys) {
    if (((type != std::string_view(types)) && ...)) return false;
    if constexpr (requires { Mapping::accepts(keys); }) return Mapping::accepts(keys);
    return true;
  }
  static void import(Checkpoint& checkpoint) { Mapping::import(checkpoint); }
};

/// Any other option edits the view before the policies read it, in the order given.
template <class P>
concept Preparation = requires(Checkpoint& checkpoint) { P::prepare(checkpoint); };

/// Option: gives tensors the names that the policies expect.
template <Name from, Name to>
struct Rename {
  static void prepare(Checkpoint& checkpoint) { checkpoint.rename({{from, to}}); }
};

/// Option: the final norm may be stored under this name.
template <Name stored>
using FinalNorm = Rename<stored, "output_norm">;

/// Option: the value of a key that the file does not have.
template <Name key, int value>
struct Default {
  static void prepare(Checkpoint& checkpoint) {
    if (!checkpoint.metadata.contains(checkpoint.key(key))) checkpoint.metadata.set(checkpoint.key(key), value);
  }
};

/// Option: a key that files get wrong.
template <Name key>
struct Ignore {
  static void prepare(Checkpoint& checkpoint) { checkpoint.metadata.erase(checkpoint.key(key)); }
};

/// Option: a key that marks a variant which this composition would run wrongly.
template <Name key>
struct Refuse {
  static void prepare(Checkpoint& checkpoint) {
    if (checkpoint.metadata.contains(checkpoint.key(key))) {
      checkpoint.refuse(
          Error(ErrorCode::unsupported, "models with the key '{}' are not supported", checkpoint.key(key)));
    }
  }
};

/// Option: a Hugging Face folder's `hidden_act` must name this built-in activation. If both are forms of GELU, the
/// built-in FFNs take the form that is named. Replacing the activation lifts it.
template <class Activation>
struct HiddenAct {
  static void prepare(Checkpoint& checkpoint) {
    auto stated = checkpoint.config<std::string>("hidden_act");
    if (!stated) stated = checkpoint.metadata.find<std::string>(checkpoint.key("hidden_act"));
    if (!stated) return;
    constexpr Elementwise::Kind own = Activation::fused.kind;
    const std::optional<Elementwise::Kind> named = detail::activation_named(*stated);
    if (named == own) return;
    if (named && detail::is_gelu(*named) && detail::is_gelu(own)) {
      return checkpoint.metadata.set(checkpoint.key("gelu_tanh"), named == Elementwise::gelu_tanh);
    }
    checkpoint.refuse(Error(ErrorCode::unsupported, "config.json has hidden_act '{}', but the family uses {}", *stated,
                            detail::type_name<Activation>()));
  }
};

/// Families for the dispatcher to choose among. Of two with one name, the later wins.
template <class... Members>
struct Families {};

namespace detail {

template <class Activation, class From, class To>
struct Substitution<HiddenAct<Activation>, From, To>
    : std::conditional<std::same_as<Activation, From>, None, HiddenAct<Activation>> {};

template <class T, class... More>
struct Extension : std::type_identity<T> {};
template <Name name, class Layer, class... Options, class... More>
struct Extension<Family<name, Layer, Options...>, More...>
    : std::type_identity<Family<name, Layer, Options..., More...>> {};

template <class T>
struct AsFamilies : std::type_identity<Families<T>> {};
template <class... Members>
struct AsFamilies<Families<Members...>> : std::type_identity<Families<Members...>> {};

/// The stand-in for a family after a `Replace` that found nothing, so that loading it can say so.
template <class Policy>
struct NothingToReplace {};

struct Everywhere {};

template <class T, class From, class To, class Where>
using Replaced = std::conditional_t<
    std::same_as<Substitute<T, From, Everywhere>, T>, NothingToReplace<From>,
    Substitute<T, From, std::conditional_t<std::same_as<Where, Everywhere>, To, OneOf<When<Where, To>, From>>>>;

}  // namespace detail

/// A list of the given families and lists.
template <class... Parts>
using With = detail::mp::mp_append<Families<>, typename detail::AsFamilies<Parts>::type...>;

/// A family with more options. A later `Embed`, `InputPosition`, `OutputNorm` or `Head` overrides an earlier one, and a
/// later `Prologue`, `Epilogue` or `Predictor` adds its parts.
template <class F, class... Options>
using Extend = typename detail::Extension<F, Options...>::type;

/// `T` with the policy `To` in place of `From`: everywhere, or in the layers that meet the condition `Where`.
template <class T, class From, class To, class Where = detail::Everywhere>
using Replace = detail::Replaced<T, From, To, Where>;

}  // namespace tfx
