#pragma once

// Finds the first fault in a composition, which `load` reports as one sentence.

#include "tfx/core/fault.hpp"
#include "tfx/model/dispatch.hpp"
#include "tfx/policy/policies.hpp"

namespace tfx::detail {

TFX_FAULT(NotAFamily, "this is not a tfx::Family<\"name\", tfx::Block<...>, options...>");
TFX_FAULT(NotABlock, "a family needs a tfx::Block<Norm, Mixer, Ffn, Residual> or tfx::Branches<parts...> here");
TFX_FAULT(NotFound, "Replace found this policy nowhere in the composition");
TFX_FAULT(BadFamilyOption, "an option of a family needs `static void prepare(tfx::Checkpoint&)`");
TFX_FAULT(BadCondition,
          "an alternative before the last needs `static bool matches(const tfx::Loader&)`, or a When<> around it");
TFX_FAULT(BadConstructor, "this policy needs a constructor from `(const tfx::Loader&)`");
TFX_FAULT(BadNormConstructor, "a norm needs a constructor from `(const tfx::Loader&, const tfx::NormSite&)`");
TFX_FAULT(BadNorm, "a norm needs `void forward(tfx::Step&, tfx::Rows in, tfx::Rows out) const`");
TFX_FAULT(BadPositionConstructor, "a position needs a constructor from `(const tfx::Loader&, size_t size)`");
TFX_FAULT(BadPosition, "a position needs `void forward(tfx::Step&, tfx::Rows x) const`");
TFX_FAULT(BadActivation,
          "an activation needs `static float apply(float)`, or `static float apply(float gate, float up)`");
TFX_FAULT(NoGate, "an activation that sees a gate and an up value needs a gated FFN");
TFX_FAULT(BadState, "a mixer needs a copyable type `State` and `State make_state() const`");
TFX_FAULT(BadMixer, "a mixer needs `void forward(tfx::Step&, tfx::Rows in, tfx::Rows out, tfx::States<State>) const`");
TFX_FAULT(BadAttentionOption,
          "an option of attention needs `static void configure(const tfx::Loader&, tfx::AttentionShape&)`, "
          "or a modifier's `score`, `sees` or `sink`");
TFX_FAULT(BadModifierConstructor,
          "a modifier needs a constructor from `(const tfx::Loader&, const tfx::AttentionShape&)`");
TFX_FAULT(BadHookConstructor, "a hook needs a constructor from `(const tfx::Loader&, const tfx::AttentionShape&)`");
TFX_FAULT(BadFfn, "an FFN needs `void forward(tfx::Step&, tfx::Rows in, tfx::Rows out) const`");
TFX_FAULT(BadRouter, "a router needs `void forward(tfx::Step&, tfx::Rows in, tfx::Routing out) const`");
TFX_FAULT(BadRouterOption, "an option of TopK needs `static void configure(const tfx::Loader&, tfx::RoutingRule&)`");
TFX_FAULT(BadResidual,
          "a residual needs `template <class Norm> struct With`, built from a Loader, whose "
          "`forward(tfx::Step&, tfx::Rows x, mixer, ffn) const` accepts this block's mixer and FFN");
TFX_FAULT(EmptySlot,
          "a Block needs a mixer and an FFN, so list the parts of a layer that lacks one in tfx::Branches<...>");
TFX_FAULT(BadPart,
          "a part needs `void forward(tfx::Step&, tfx::Rows in, tfx::Rows out) const` or, to work in place, "
          "`void forward(tfx::Step&, tfx::Rows x) const`");
TFX_FAULT(UnnamedNorm, "a norm in a list of parts needs the name of its tensor: tfx::NamedNorm<name, Norm>");
TFX_FAULT(StatefulEpilogue,
          "a part of an Epilogue sees only the rows that were asked for, so it cannot have a `State`");
TFX_FAULT(NoOutputNorm,
          "a family of Branches must state its final norm, as tfx::OutputNorm<Norm> or tfx::OutputNorm<tfx::None>");
TFX_FAULT(BadEmbedding,
          "an embedding needs `void forward(tfx::Step&, std::span<const tfx::Token>, tfx::Rows out) const`, or else "
          "`size_t features() const` and `void forward(tfx::Step&, tfx::Rows features, tfx::Rows out) const`");
TFX_FAULT(BadHead, "a head needs `void forward(tfx::Step&, tfx::Rows in, tfx::Rows logits) const`");
TFX_FAULT(BadReplyParser,
          "a reply parser must derive from tfx::ReplyParser, define push() and finish(), and have a constructor from "
          "`(const tfx::ReplyContext&)`, unless it has `static tfx::ReplyFormat reply_format()`");

template <class P>
struct CheckConstructor : Need<std::constructible_from<P, const Loader&>, BadConstructor, P> {};

template <class P>
struct CheckNorm : All<Need<std::constructible_from<P, const Loader&, const NormSite&>, BadNormConstructor, P>,
                       Need<NormPolicy<P>, BadNorm, P>> {};

template <class P>
struct CheckPosition : All<Need<std::constructible_from<P, const Loader&, size_t>, BadPositionConstructor, P>,
                           Need<PositionPolicy<P>, BadPosition, P>> {};

template <class P>
struct CheckActivation : Need<ActivationPolicy<P>, BadActivation, P> {};

template <class P>
struct CheckAttentionOption
    : Need<AttentionOption<P> || std::same_as<P, OutputGate> || std::same_as<P, SharedKeys> ||
               std::same_as<P, ValuesFromKeys> || std::same_as<P, DoubledInput> || std::same_as<P, None>,
           BadAttentionOption, P> {};
template <MeantAsModifier P>
struct CheckAttentionOption<P> : All<CheckModifier<P>, Need<LoadsModifier<P>, BadModifierConstructor, P>> {};
template <AttentionHook P>
  requires(!MeantAsModifier<P>)
struct CheckAttentionOption<P> : Need<LoadsModifier<P>, BadHookConstructor, P> {};
template <class Norm>
struct CheckAttentionOption<QkNorm<Norm>> : CheckNorm<Norm> {};

template <class P>
concept HasState = std::copyable<typename P::State> && requires(const P& mixer) {
  { mixer.make_state() } -> std::same_as<typename P::State>;
};

template <class P>
struct CheckMixer : All<CheckConstructor<P>, Need<HasState<P>, BadState, P>, Need<MixerPolicy<P>, BadMixer, P>> {};
template <class Position, class... Options>
struct CheckMixer<Attention<Position, Options...>> : All<CheckPosition<Position>, CheckAttentionOption<Options>...> {};
template <class Position, class Norm>
struct CheckMixer<LatentAttention<Position, Norm>> : All<CheckPosition<Position>, CheckNorm<Norm>> {};
template <class Norm, class Rule>
struct CheckMixer<GatedDeltaNet<Norm, Rule>> : All<CheckNorm<Norm>, CheckKernel<Rule>> {};

template <class P>
struct CheckRouter : All<CheckConstructor<P>, Need<RouterPolicy<P>, BadRouter, P>> {};
template <class... Options>
struct CheckRouter<TopK<Options...>>
    : All<Need<RouterOption<Options> || std::same_as<Options, None>, BadRouterOption, Options>...> {};

template <class P>
struct CheckFfn : All<CheckConstructor<P>, Need<FfnPolicy<P>, BadFfn, P>> {};
template <class Activation>
struct CheckFfn<Mlp<Activation>>
    : All<CheckActivation<Activation>, Need<!GatedActivation<Activation>, NoGate, Activation>> {};
template <class Activation>
struct CheckFfn<GatedFfn<Activation>> : CheckActivation<Activation> {};
template <class Activation>
struct CheckFfn<SharedExpert<Activation>> : CheckActivation<Activation> {};
template <class Ffn>
struct CheckFfn<SigmoidScaled<Ffn>> : CheckFfn<Ffn> {};
template <class Router, class Activation, class Shared>
struct CheckFfn<Moe<Router, Activation, Shared>>
    : All<CheckRouter<Router>, CheckActivation<Activation>,
          std::conditional_t<std::same_as<Shared, None>, All<>, CheckFfn<Shared>>> {};

template <class P, class Norm, class Mixer, class Ffn>
struct CheckResidual : Need<ResidualPolicy<P, Norm, BoundMixer<Mixer>, Ffn>, BadResidual, P> {};

template <class P>
struct CheckPart;

template <class List>
struct CheckParts;
template <template <class...> class List, class... Parts>
struct CheckParts<List<Parts...>> : All<CheckPart<Parts>...> {};

/// The parts within a type that derives from `Chain`.
template <class P>
struct CheckWithin : All<> {};
template <Composite P>
struct CheckWithin<P> : CheckParts<typename P::PartTypes> {};

template <class P>
struct CheckPartWithState : std::conditional_t<InPlacePolicy<P>, Need<HasState<P>, BadState, P>, CheckMixer<P>> {};

template <class P>
struct CheckPartWithoutState : std::conditional_t<Branch<P>, CheckFfn<P>, Need<InPlacePolicy<P>, BadPart, P>> {};

template <class P>
struct CheckPart
    : All<CheckWithin<P>, Need<std::constructible_from<P, const Loader&> || !NormPolicy<P>, UnnamedNorm, P>,
          CheckConstructor<P>, std::conditional_t<Mixes<P>, CheckPartWithState<P>, CheckPartWithoutState<P>>> {};
template <>
struct CheckPart<None> : All<> {};
template <Name tensor, class Norm>
struct CheckPart<NamedNorm<tensor, Norm>> : CheckNorm<Norm> {};
template <class Norm>
struct CheckPart<JoinTargetStates<Norm>> : CheckNorm<Norm> {};
template <Name pattern, class P>
struct CheckPart<Renamed<pattern, P>> : CheckPart<P> {};

template <class P>
struct CheckBlock : Need<false, NotABlock, P> {};
template <class Norm, class Mixer, class Ffn, class Residual>
struct CheckBlock<Block<Norm, Mixer, Ffn, Residual>>
    : All<Need<!std::same_as<Mixer, None> && !std::same_as<Ffn, None>, EmptySlot, None>, CheckNorm<Norm>,
          CheckWithin<Mixer>, CheckMixer<Mixer>, CheckWithin<Ffn>, CheckFfn<Ffn>,
          CheckResidual<Residual, Norm, Mixer, Ffn>> {};
template <class... Parts>
struct CheckBlock<Branches<Parts...>> : All<CheckPart<Parts>...> {};

/// `Check`, unless the slot is left empty.
template <class P, class Check>
using UnlessNone = std::conditional_t<std::same_as<P, None>, All<>, Check>;

/// The end of a model that has a `State` must also make one.
template <class P>
struct CheckEnd : All<CheckConstructor<P>, Need<!Mixes<P> || HasState<P>, BadState, P>> {};

template <class P>
struct CheckFamilyOption : Need<Preparation<P> || std::same_as<P, None>, BadFamilyOption, P> {};
template <>
struct CheckFamilyOption<TrustYarnMagnitude> : All<> {};
template <Name name>
struct CheckFamilyOption<Alias<name>> : All<> {};
template <class Mapping, Name... types>
struct CheckFamilyOption<HuggingFace<Mapping, types...>> : All<> {};
template <class P>
struct CheckFamilyOption<Embed<P>>
    : UnlessNone<P, All<CheckEnd<P>, Need<EmbeddingPolicy<P> || FeatureEmbeddingPolicy<P>, BadEmbedding, P>>> {};
template <class P>
concept GivesReplyFormat = requires {
  { P::reply_format() } -> std::same_as<ReplyFormat>;
};
template <class P>
concept ParsesReplies = std::derived_from<P, ReplyParser> && std::constructible_from<P, const ReplyContext&>;
template <class P>
struct CheckFamilyOption<Replies<P>> : Need<ParsesReplies<P> || GivesReplyFormat<P>, BadReplyParser, P> {};
template <class P>
struct CheckFamilyOption<InputPosition<P>> : CheckPosition<P> {};
template <class... Parts>
struct CheckFamilyOption<Prologue<Parts...>> : All<CheckPart<Parts>...> {};
template <class... Parts>
struct CheckFamilyOption<Epilogue<Parts...>>
    : All<CheckPart<Parts>..., Need<!Mixes<Parts>, StatefulEpilogue, Parts>...> {};
template <class... Options>
struct CheckFamilyOption<Predictor<Options...>> : All<CheckFamilyOption<Options>...> {};
template <class P>
struct CheckFamilyOption<OutputNorm<P>> : UnlessNone<P, CheckNorm<P>> {};
template <class P>
struct CheckFamilyOption<Head<P>> : UnlessNone<P, All<CheckEnd<P>, Need<HeadPolicy<P>, BadHead, P>>> {};

template <class Alternative>
struct CheckCondition : Need<Condition<Alternative>, BadCondition, Alternative> {};
template <class C, class Policy>
struct CheckCondition<When<C, Policy>> : CheckCondition<C> {};

/// `Check` on every type that the choices in `T` can settle to.
template <template <class> class Check, class T, class Choices = typename ChoicesIn<T>::type>
struct CheckSettled : Check<T> {};
template <template <class> class Check, class T, class... Alternatives, class... Later>
struct CheckSettled<Check, T, mp::mp_list<OneOf<Alternatives...>, Later...>>
    : All<CheckSettled<Check, Substitute<T, OneOf<Alternatives...>, typename PolicyOf<Alternatives>::type>>...,
          mp::mp_pop_back<All<CheckCondition<Alternatives>...>>> {};

template <class P>
struct CheckFamily : Need<false, NotAFamily, P> {};
template <class Policy>
struct CheckFamily<NothingToReplace<Policy>> : Need<false, NotFound, Policy> {};
template <Name name, class Layer, class... Options>
struct CheckFamily<Family<name, Layer, Options...>>
    : All<CheckSettled<CheckBlock, Layer>, CheckSettled<CheckFamilyOption, Options>...,
          Need<!std::is_void_v<typename SlotOf<OutputNorm, typename NormOf<Layer>::type, Options...>::type>,
               NoOutputNorm, Layer>> {};
template <class... Members>
struct CheckFamily<Families<Members...>> : All<CheckFamily<Members>...> {};

/// The first fault in a family or a list of them, or void.
template <class T>
using FaultIn = typename CheckFamily<T>::type;

}  // namespace tfx::detail
