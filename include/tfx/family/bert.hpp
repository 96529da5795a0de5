#pragma once

#include "tfx/family/bert_mapping.hpp"
#include "tfx/policy/classifier.hpp"
#include "tfx/policy/input_tables.hpp"

namespace tfx {

/// The layer of the first transformer, whose norms follow the sums.
template <class Mixer, class Ffn>
using PostNormLayer =
    Branches<Add<Mixer>, NamedNorm<"attn_output_norm", LayerNorm>, Add<Ffn>, NamedNorm<"layer_output_norm", LayerNorm>>;

/// Token types where the file has them, and then the embedding's norm.
using BertPrologue = Prologue<OneOf<TokenTypes, None>, NamedNorm<"token_embd_norm", LayerNorm>>;
/// A classifier if the file has one, which makes the model a reranker.
using BertHead = Head<OneOf<Classifier<Tanh>, None>>;

/// BERT, RoBERTa, XLM-RoBERTa, CamemBERT and DistilBERT.
using Bert = Family<"bert", PostNormLayer<Attention<NoPosition, Bidirectional>, Mlp<Gelu>>,
                    InputPosition<AbsolutePosition>, BertPrologue, OutputNorm<None>, BertHead,
                    HuggingFace<BertMapping, "bert", "roberta", "xlm-roberta", "camembert">,
                    HuggingFace<DistilBertMapping, "distilbert">, HiddenAct<Gelu>>;

}  // namespace tfx
