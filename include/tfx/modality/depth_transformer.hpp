#pragma once

#include "tfx/modality/audio_import.hpp"
#include "tfx/modality/backbone.hpp"
#include "tfx/modality/code_table.hpp"
#include "tfx/text/sampler.hpp"

namespace tfx::detail {

/// Makes a frame from one of the backbone's hidden states, a code at each position, and the backbone's next row from
/// the frame.
class DepthTransformer {
 public:
  /// As a frame's first code it ends the audio, and the other codes then are the same.
  static constexpr Token end_code = AudioFrame::codebook_size;

  /// In interleaved speech: how many tokens, and then how many frames.
  struct Turns {
    size_t text, audio;
  };

  /// From the model's Hugging Face folder or from `vocoder-*.gguf`, which keeps PyTorch's names.
  static Checkpoint open(const std::filesystem::path& path) {
    Checkpoint checkpoint = open_checkpoint(path);
    if (is_folder(path)) require_audio_folder(checkpoint);
    if (!checkpoint.tensors.contains("depth_linear.weight")) {
      throw Error(ErrorCode::bad_model, "this is not LFM2-Audio's vocoder: it has no tensor 'depth_linear.weight'");
    }
    checkpoint.metadata.set("general.architecture", "depth");
    keep_only(checkpoint, {"depth", "audio_embedding.embedding.", "audio_embedding.to_logits."});
    checkpoint.rename({{"depthformer.layers.*", "blk.*"},
                       {"blk.#.operator_norm", "blk.#.attn_norm"},
                       {"blk.#.operator.qkv_proj", "blk.#.attn_qkv"},
                       {"blk.#.operator.out_proj", "blk.#.attn_output"},
                       {"blk.#.operator.bounded_attention.*", "blk.#.operator.attention.*"},
                       {"blk.#.operator.attention.*_layernorm", "blk.#.attn_*_norm"},
                       {"blk.#.feed_forward.w1", "blk.#.ffn_gate"},
                       {"blk.#.feed_forward.w2", "blk.#.ffn_down"},
                       {"blk.#.feed_forward.w3", "blk.#.ffn_up"}});
    // Of two tied tables, a file may hold either.
    for (const auto& [held, tied] :
         {std::pair{"embedding.weight", "to_logits.weight"}, {"to_logits.weight", "embedding.weight"}}) {
      for (const std::string& name : checkpoint.names(fmt::format("*.{}", held))) {
        checkpoint.tensors.emplace(name.substr(0, name.rfind(held)) + tied, checkpoint.tensors[name]);
      }
    }
    checkpoint.erase("audio_embedding.to_logits");  // for training

    const Tensor& qkv = find_tensor(checkpoint, "blk.0.attn_qkv.weight");
    const size_t width = qkv.columns(), head_size = find_tensor(checkpoint, "blk.0.attn_q_norm.weight").size();
    hf::set(checkpoint, "embedding_length", width);
    hf::set(checkpoint, "block_count", checkpoint.names("blk.#.attn_qkv.weight").size());
    hf::set(checkpoint, "attention.head_count", width / head_size);
    hf::set(checkpoint, "attention.head_count_kv", (qkv.rows() - std::min(qkv.rows(), width)) / 2 / head_size);
    hf::set(checkpoint, "attention.layer_norm_rms_epsilon", 1e-5);
    hf::set(checkpoint, "rope.freq_base", 1e6);
    checkpoint.import_keys({{"interleaved_n_text", "text_turn"}, {"interleaved_n_audio", "audio_turn"}});
    return checkpoint;
  }

  DepthTransformer(LoadContext& context, size_t backbone_width) : DepthTransformer(Loader(context), backbone_width) {
    layers_ = Stack::of<Layer>(context);
  }

  Turns turns() const { return turns_; }
  Stack::State make_state() const { return layers_.make_state(); }

  /// `hidden`: one row, after the backbone's final norm. Each frame overwrites `state` from position 0.
  AudioFrame sample(Runner& runner, const Stack::State& state, Rows hidden, Sampler& sampler) const {
    Step step = runner.begin(1);
    const Rows all = step.scratch(1, spread_.weight.rows), inputs = all.split(all.width / AudioFrame::codebooks);
    const Rows embedded = step.scratch(1, inputs.width), logits = step.scratch(1, codes);
    step.ops().project(hidden, spread_, all);
    AudioFrame frame;
    for (size_t i = 0; i < AudioFrame::codebooks; ++i) {
      step = runner.advance(1, i);
      const Rows x = inputs.slice(i, 1);
      if (i > 0) {
        step.ops().look_up(books_[i - 1].table, {&frame.codes[i - 1], 1}, embedded);
        step.ops().copy(embedded, onto(x));
      }
      layers_.forward(runner, x, state);
      step.ops().project(normed(step, books_[i].norm, x), books_[i].head, logits);
      step.observe("logits", logits);
      // No decoder could play the end code in a later place.
      frame.codes[i] = sampler.sample(logits[0].first(i == 0 ? codes : AudioFrame::codebook_size));
      if (frame.codes[0] == end_code) {
        frame.codes.fill(end_code);
        break;
      }
    }
    return frame;
  }

  std::vector<float> embed(Runner& runner, const AudioFrame& frame) const {
    Step step = runner.begin(1);
    const std::span<float> row = feedback_.sums(step, {&frame, 1})[0];
    return {row.begin(), row.end()};
  }

 private:
  using Layer = Block<RmsNorm, Attention<Rope<Adjacent>, QkNorm<RmsNorm>>, GatedFfn<Silu>, Sequential>;
  static constexpr size_t codes = AudioFrame::codebook_size + 1;

  struct Codebook {
    Tensor table;
    RmsNorm norm;
    Linear head;
  };

  static Linear load_spread(const Loader& loader, size_t backbone_width) {
    require_width(loader.extent("depth_linear", 0), backbone_width);
    return loader.linear("depth_linear", backbone_width, AudioFrame::codebooks * loader.width());
  }

  DepthTransformer(const Loader& loader, size_t backbone_width)
      : spread_(load_spread(loader, backbone_width)),
        feedback_(loader, "audio_embedding.embedding", backbone_width, codes),
        turns_{loader.size("text_turn", 6), loader.size("audio_turn", 12)} {
    for (size_t i = 0; i < AudioFrame::codebooks; ++i) {
      const auto name = [&](std::string_view part) { return fmt::format("depth_embeddings.{}.{}", i, part); };
      books_.push_back({loader.tensor(name("embedding"), {loader.width(), codes}),
                        RmsNorm(loader, NormSite{name("embedding_norm"), loader.width()}),
                        loader.linear(name("to_logits"), loader.width(), codes, Loader::Precision::high)});
    }
  }

  Linear spread_;
  CodeTable feedback_;
  Turns turns_;
  std::vector<Codebook> books_;
  Stack layers_;
};

}  // namespace tfx::detail
