#pragma once

// Turns a list of family types into a table that non-template code can search.

#include <array>

#include "tfx/model/stages.hpp"
#include "tfx/policy/attention.hpp"

namespace tfx::detail {

/// One family, instantiated.
struct Variant {
  std::string_view name;
  bool (*runs)(std::string_view architecture);
  bool (*reads)(std::string_view model_type, const Metadata& keys);
  /// Edits a Hugging Face view that this family reads into GGUF's terms.
  void (*import)(Checkpoint& checkpoint, std::string_view model_type);
  void (*prepare)(Checkpoint& checkpoint);
  Network (*build)(LoadContext& context, const ChoiceOverride& override);
  bool trusts_yarn_magnitude;
  const Variant* predictor;     ///< the family of its prediction layer, or null
  std::string_view model_type;  ///< one of those that it reads, or empty
};

/// The default of the final norm is of the block's kind and, among several blocks, of the fallback's. `Branches` have
/// no default.
template <class Composition>
struct NormOf : std::type_identity<void> {};
template <class Norm, class... Others>
struct NormOf<Block<Norm, Others...>> : std::type_identity<Norm> {};
template <class... Blocks>
struct NormOf<OneOf<Blocks...>> : NormOf<typename PolicyOf<mp::mp_back<OneOf<Blocks...>>>::type> {};

/// The parts of all the `Prologue`s, all the `Epilogue`s or all the `Predictor`s among the options.
template <class Empty, class... Options>
using AllParts = mp::mp_append<Empty, mp::mp_if<mp::mp_similar<Options, Empty>, Options, Empty>...>;

template <class... Options>
using EntranceFor =
    EntranceOf<typename SlotOf<Embed, TokenEmbedding, Options...>::type,
               typename SlotOf<InputPosition, NoPosition, Options...>::type, AllParts<Prologue<>, Options...>>;

template <class... Options>
using ExitFor = ExitOf<AllParts<Epilogue<>, Options...>, typename SlotOf<OutputNorm, None, Options...>::type,
                       typename SlotOf<Head, LinearHead, Options...>::type>;

template <class Parser, class Base = ReplyParser>
std::unique_ptr<Base> make_reply_parser(const ReplyContext& context) {
  return std::make_unique<Parser>(context);
}

template <class F>
struct VariantOf;

template <Name name, class Composition, class... Options>
struct VariantOf<Family<name, Composition, Options...>> {
  template <class Visit>
  static constexpr void for_each_option(const Visit& visit) {
    (visit(std::type_identity<Options>{}), ...);
  }

  static bool runs(std::string_view architecture) {
    bool found = architecture == std::string_view(name);
    for_each_option([&]<class Option>(std::type_identity<Option>) {
      if constexpr (requires { Option::alias; }) found |= architecture == Option::alias;
    });
    return found;
  }

  static bool reads([[maybe_unused]] std::string_view model_type, [[maybe_unused]] const Metadata& keys) {
    bool found = false;
    for_each_option([&]<class Option>(std::type_identity<Option>) {
      if constexpr (requires { typename Option::Translation; }) found |= Option::reads(model_type, keys);
    });
    return found;
  }

  static constexpr std::string_view first_model_type() {
    std::string_view type;
    for_each_option([&]<class Option>(std::type_identity<Option>) {
      if constexpr (requires { typename Option::Translation; }) type = type.empty() ? Option::model_type : type;
    });
    return type;
  }

  static void import(Checkpoint& checkpoint, std::string_view model_type) {
    bool found = false;
    for_each_option([&]<class Option>(std::type_identity<Option>) {
      if constexpr (requires { typename Option::Translation; }) {
        if (found || !Option::reads(model_type, checkpoint.metadata)) return;
        found = true;
        checkpoint.metadata.set("general.architecture", std::string(name));
        Option::import(checkpoint);
      }
    });
  }

  static void prepare(Checkpoint& checkpoint) {
    for_each_option([&]<class Option>(std::type_identity<Option>) {
      if constexpr (Preparation<Option>) Option::prepare(checkpoint);
    });
  }

  static Network build(LoadContext& context, const ChoiceOverride& override) {
    const Loader global(context);
    Network network;
    network.width = global.width();
    network.first_layer = context.first_layer;
    for_each_option([&]<class Option>(std::type_identity<Option>) {
      if constexpr (requires { Option::OwnReplies::reply_format(); }) {
        auto format = Option::OwnReplies::reply_format();
        network.reply_format = std::make_shared<const decltype(format)>(std::move(format));
      } else if constexpr (requires { typename Option::OwnReplies; }) {
        network.make_reply_parser = make_reply_parser<typename Option::OwnReplies>;
      }
    });

    if (context.first_layer == 0) {
      network.entrance = settle<mp::mp_list<Options...>>(
          global, override, [&]<class T>(std::type_identity<T>) -> std::unique_ptr<const Entrance> {
            return std::make_unique<mp::mp_rename<T, EntranceFor>>(global);
          });
    }
    const size_t count = global.layer_count();
    for (size_t i = context.first_layer; i < std::min(count, context.end_layer); ++i) {
      const Loader loader(context, i);
      network.layers.push_back(
          settle<Composition>(loader, override, [&]<class T>(std::type_identity<T>) -> std::unique_ptr<const Layer> {
            return std::make_unique<BlockLayer<T>>(loader);
          }));
    }
    if (context.end_layer < count) return network;
    using Last = mp::mp_list<OutputNorm<typename NormOf<Composition>::type>, Options...>;
    network.exit = settle<Last>(global, override, [&]<class T>(std::type_identity<T>) -> std::unique_ptr<const Exit> {
      return std::make_unique<mp::mp_rename<T, ExitFor>>(global);
    });
    return network;
  }

  /// Its layer has the same types as the family's, so it compiles none again.
  template <class... Own>
  static constexpr const Variant* predictor(Predictor<Own...> /*option*/) {
    if constexpr (sizeof...(Own) == 0) {
      return nullptr;
    } else {
      using Norm = typename SlotOf<OutputNorm, typename NormOf<Composition>::type, Options...>::type;
      return &VariantOf<Family<name, Composition, OutputNorm<Norm>, Own...>>::variant;
    }
  }

  static constexpr Variant variant{name,
                                   runs,
                                   reads,
                                   import,
                                   prepare,
                                   build,
                                   (std::same_as<Options, TrustYarnMagnitude> || ...),
                                   predictor(AllParts<Predictor<>, Options...>{}),
                                   first_model_type()};
};

template <class List>
inline constexpr auto variant_table = []<class... Members>(Families<Members...>) {
  return std::array<Variant, sizeof...(Members)>{VariantOf<Members>::variant...};
}(List{});

}  // namespace tfx::detail
