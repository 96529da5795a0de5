#pragma once

#include <unordered_map>

#include "tfx/io/layers.hpp"
#include "tfx/runtime/calibration/calibrated_tensor.hpp"
#include "tfx/runtime/calibration/calibration.hpp"
#include "tfx/runtime/calibration/input_tap.hpp"
#include "tfx/runtime/calibration/layer_runner.hpp"
#include "tfx/runtime/calibration/strip_rounder.hpp"

namespace tfx::detail {

/// Cuts a text into sequences that each start as the model expects.
inline std::vector<std::vector<Token>> calibration_texts(Exporter& out, const ConvertOptions& options, size_t length) {
  constexpr size_t least_tokens = 64;
  const Tokenizer tokenizer(out.checkpoint.metadata);
  const std::vector<Token> opening = tokenizer.encode("", {.add_bos = true});
  std::vector<Token> tokens = tokenizer.encode(*options.calibration);
  if (tokens.size() > options.calibration_tokens) {
    out.warn(fmt::format("only the first {} of the text's {} tokens are used; --calibrate-tokens sets that limit",
                         options.calibration_tokens, tokens.size()));
    tokens.resize(options.calibration_tokens);
  }
  if (tokens.size() < least_tokens) {
    throw Error(ErrorCode::invalid_argument, "there are {} tokens, and it takes {}; some thousands are best",
                tokens.size(), least_tokens);
  }
  std::vector<std::vector<Token>> texts;
  for (const Token token : tokens) {
    if (texts.empty() || texts.back().size() >= length) texts.push_back(opening);
    texts.back().push_back(token);
  }
  return texts;
}

/// Rounds each matrix when the model first multiplies by it. The model keeps its original weights.
class Calibration final : public Rounding {
 public:
  Calibration(Exporter& out, const NamedRecipes& recipes, const Variant& variant, const ConvertOptions& options)
      : out_(&out), options_(&options), pool_(std::make_shared<ThreadPool>(options.threads)) {
    Checkpoint view = out.checkpoint;
    for (const auto& [name, recipe] : recipes)
      view.tensors[name] = tensors_.try_emplace(name, recipe).first->second.weights();

    const size_t length = std::min<size_t>(512, view.metadata.get<size_t>(view.key("context_length")));
    auto texts = calibration_texts(out, options, length);
    const Model model(build_model(std::move(view), variant, {.context = length, .threads = 1, .repack = false}));
    for (const auto& [name, width, required] : data_of(model).network.declared.rows_inputs) {
      if (required == Required::never) continue;
      throw Error(ErrorCode::unsupported, "the model needs the input '{}', so it cannot run on text alone", name);
    }
    kernels_ = &data_of(model).weights.kernels();
    const auto tap = std::make_shared<TappingAdapter>(std::bind_front(&Calibration::round, this));
    runner_.emplace(Engine(model, pool_, {Adapter(model, tap)}), std::move(texts));
    admit(std::nullopt);
  }

  void begin(const std::string& name, const TensorRecipe& /*tensor*/) override {
    if (current_ != nullptr) current_->release();
    const size_t end = std::min(layer_of(name).value_or(max_layers) + 1, runner_->layers());
    while (runner_->layers_done() < end) run_layer();
    current_ = &tensors_.at(name);
    if (current_->grid() != nullptr && !current_->is_whole()) missed_.push_back(name);
    if (++written_ == tensors_.size()) warn_of_plain_rounding(*out_, missed_, "the text did not reach all of");
  }

  bool encode(size_t row, std::span<const float> /*values*/, std::byte* stored) const override {
    return current_->copy_rounded(row, stored);
  }

 private:
  struct Place {
    CalibratedTensor* tensor;
    size_t row;
    bool is_in_layer;
  };

  /// Policies cut tensors up and reorder them, so a row is known again by its address.
  void admit(std::optional<size_t> layer) {
    for (auto& [name, tensor] : tensors_) {
      if (layer_of(name) != layer) continue;
      tensor.join_parts();
      // A table that is the head too is left alone, as what a look-up loses is as much as the head gains.
      if (tensor.grid() == nullptr || name == "token_embd.weight") continue;
      for (size_t row = 0; row < tensor.weights().rows(); ++row) {
        places_.emplace(tensor.weights().row(row), Place{&tensor, row, layer.has_value()});
      }
    }
  }

  void run_layer() {
    admit(runner_->layers_done());
    runner_->run_next(options_->control.stop);
    std::erase_if(places_, [](const auto& entry) { return entry.second.is_in_layer; });
    note(options_->log, LogLevel::info, "calibrated {} of {} layers", runner_->layers_done(), runner_->layers());
  }

  void round(const InputSamples& inputs, std::span<const Tensor* const> matrices) {
    std::optional<ErrorFeedback> feedback;
    for (const Tensor* matrix : matrices) {
      const auto first = places_.find(matrix->row(0));
      if (first == places_.end() || inputs.rows.empty() || matrix->columns() != inputs.width) continue;
      CalibratedTensor& target = *first->second.tensor;
      if (!feedback) feedback.emplace(inputs, *kernels_, *pool_, options_->control.stop);
      if (!feedback->usable()) return;

      std::vector<StripRounder::Row> rows;
      for (size_t row = 0; row < matrix->rows(); ++row) {
        const auto place = places_.extract(matrix->row(row));
        if (place) rows.push_back({matrix, row, target.claim(place.mapped().row)});
      }
      round_rows(rows, *feedback, *target.grid());
    }
  }

  void round_rows(std::span<const StripRounder::Row> rows, const ErrorFeedback& feedback, const Grid& grid) const {
    const size_t strip = kernels_->strip_rows();
    std::vector<std::optional<StripRounder>> rounders(pool_->size());
    pool_->run(ceil_div(rows.size(), strip), [&](size_t begin, size_t end, size_t worker) {
      if (!rounders[worker]) rounders[worker].emplace(feedback, grid, *kernels_);
      for (size_t first = begin * strip; first < end * strip; first += strip) {
        throw_if_stopped(options_->control.stop);
        rounders[worker]->round(rows.subspan(first, std::min(strip, rows.size() - first)));
      }
    });
  }

  Exporter* out_;
  const ConvertOptions* options_;
  std::shared_ptr<ThreadPool> pool_;
  const Kernels* kernels_ = nullptr;
  std::map<std::string, CalibratedTensor> tensors_;
  CalibratedTensor* current_ = nullptr;
  std::unordered_map<const std::byte*, Place> places_;  // of the rows that wait to be rounded
  std::optional<LayerRunner> runner_;
  std::vector<std::string> missed_;
  size_t written_ = 0;
};

TFX_INLINE std::unique_ptr<Rounding> calibrated_rounding(Exporter& out, NamedRecipes& tensors, const Variant& variant,
                                                         const ConvertOptions& options) {
  std::ranges::stable_partition(tensors, [](const auto& entry) { return layer_of(entry.first).has_value(); });
  return naming("calibration", [&] { return std::make_unique<Calibration>(out, tensors, variant, options); });
}

}  // namespace tfx::detail
