#pragma once

#include <fmt/ranges.h>

#include <unordered_map>

#include "tfx/io/open.hpp"
#include "tfx/policy/adapted_ops.hpp"
#include "tfx/runtime/engine/model_data.hpp"
#include "tfx/runtime/lora.hpp"

namespace tfx {
namespace detail {

class Lora final : public AdapterBase {
 public:
  Lora(const Model& model, Checkpoint file) : model_(&data_of(model)), weights_(model_->weights.kernels(), true) {
    check_keys(file.metadata);
    ThreadPool pool(1);
    identity = WeightDigest(file).value(pool) ^ std::bit_cast<uint32_t>(alpha_);
    Checkpoint::Tensors unread = file.tensors;
    for (auto& [name, a] : file.tensors) {
      if (!name.ends_with(".lora_a")) continue;
      const std::string target = name.substr(0, name.rfind('.'));
      const auto b = unread.extract(target + ".lora_b");
      if (b.empty()) throw Error(ErrorCode::bad_model, "the tensor '{}.lora_b' is missing", target);
      if (!model_->elsewhere.contains(target)) add(target, a, b.mapped());
      unread.erase(name);
    }
    if (!unread.empty()) {
      throw Error(ErrorCode::unsupported, "the tensor '{}' is not one of a LoRA pair", unread.begin()->first);
    }
    weights_.pack(pool, file);
    if (model_->downstream) remote = model_->downstream->load_adapter(file);
  }

  std::unique_ptr<Ops> wrap(Ops& inner, StepFrame& frame, float scale) const override {
    return std::make_unique<AdaptedOps>(inner, frame, deltas_, scale);
  }

 private:
  void check_keys(const Metadata& keys) {
    if (keys.find<std::string>("adapter.type") != "lora") {
      throw Error(ErrorCode::bad_model, "this is not a LoRA adapter in GGUF: the key 'adapter.type' is not 'lora'");
    }
    if (const auto theirs = keys.get<std::string>("general.architecture"); theirs != model_->info.architecture) {
      throw Error(ErrorCode::bad_model, "the adapter is for the architecture '{}', and the model is '{}'", theirs,
                  model_->info.architecture);
    }
    if (keys.contains("adapter.alora.invocation_tokens")) {
      throw Error(ErrorCode::unsupported, "adapters that start at invocation tokens (aLoRA) are not supported");
    }
    alpha_ = keys.find<float>("adapter.lora.alpha").value_or(0);
  }

  void add(const std::string& target, const Tensor& a, const Tensor& b) {
    const auto found = model_->origins.tensors.find(target);
    if (found == model_->origins.tensors.end()) {
      throw Error(ErrorCode::bad_model, "the adapter changes '{}', which is no matrix of the model", target);
    }
    const Tensor& whole = found->second;
    const size_t rank = b.columns(), stacked = whole.shape().size() > 2 ? whole.shape()[2] : 1;
    const float scale = alpha_ != 0 ? alpha_ / static_cast<float>(rank) : 1;
    const bool is_table = target == "token_embd.weight";  // Its pair is stored the other way round.
    if (is_table ? a.columns() != rank || a.rows() != whole.rows() || b.rows() != whole.columns()
                 : a.columns() != whole.columns() || a.rows() != rank * stacked || b.rows() != whole.rows()) {
      throw Error(ErrorCode::bad_model, "the shapes {} and {} do not fit the tensor '{}' of {}", a.shape(), b.shape(),
                  target, whole.shape());
    }
    if (is_table) {
      deltas_.tables.emplace(target, Deltas::OfTable{Tensor::from(a.values(), a.shape()), keep({b}), scale});
      return;
    }

    // Policies may have cut the tensor up or reordered its rows, so each row is found again by its address.
    std::unordered_map<const std::byte*, size_t> rows;
    for (size_t row = 0; row < whole.rows(); ++row) rows[whole.row(row)] = row;
    std::vector<bool> reached(whole.rows());
    for (const auto& [id, stack] : model_->origins.matrices) {
      if (stack[0].name() != target) continue;
      std::vector<Tensor> downs, ups;
      for (const Tensor& part : stack) {
        downs.push_back(a.slice(rows.at(part.row(0)) / (whole.rows() / stacked) * rank, rank));
        ups.push_back(b.select_rows(part.rows(), [&](size_t row) { return rows.at(part.row(row)); }));
        for (size_t row = 0; row < part.rows(); ++row) reached[rows.at(part.row(row))] = true;
      }
      deltas_.matrices.emplace(id, Delta{keep(std::move(downs)), keep(std::move(ups)), scale});
    }
    if (std::ranges::count(reached, false) > 0) {
      throw Error(ErrorCode::unsupported, "the tensor '{}' is transformed as it loads, so it cannot be adapted",
                  target);
    }
  }

  Matrix keep(std::vector<Tensor> stack) {
    const Format format = stack[0].format();
    Matrix matrix = weights_.add(std::move(stack), format);
    matrix.source.id = 0;  // Another adapter must not take it for one of the model's.
    return matrix;
  }

  const ModelData* model_;
  WeightStore weights_;
  Deltas deltas_;
  float alpha_ = 0;
};

TFX_INLINE Adapter make_adapter(const Model& model, Checkpoint file) {
  return {model, std::make_shared<Lora>(model, std::move(file))};
}

}  // namespace detail

TFX_INLINE Adapter load_adapter(const Model& model, const std::filesystem::path& path) {
  return detail::naming(path.native(), [&] { return detail::make_adapter(model, open_checkpoint(path)); });
}

}  // namespace tfx
