#pragma once

#include "tfx/backend/cpu/cpu_ops.hpp"
#include "tfx/backend/weight_store.hpp"
#include "tfx/runtime/load_checks.hpp"
#include "tfx/runtime/workbench/tensor_groups.hpp"

namespace tfx::detail {

/// An attempt to build a checkpoint as one family, which goes on past whatever is wrong.
class FamilyTrial final : Shortcomings {
 public:
  /// `view` must ask for this family.
  FamilyTrial(Checkpoint view, const Variant& variant, const Metadata& overrides) : view_(std::move(view)) {
    for (const auto& [name, tensor] : view_.tensors) largest_ = std::max(largest_, tensor.size());
    view_.objections = &objections_;
    attempt([&] { dispatch(view_, {&variant, 1}); });
    if (!view_.metadata.contains("general.architecture"))
      view_.metadata.set("general.architecture", std::string(variant.name));
    view_.metadata.update(overrides);
    attempt([&] { variant.prepare(view_); });
    guess_outline();
    attempt([&] { build(variant); });
  }

  /// The less it is, the nearer the family. Shapes are left out, because a family that reads fewer keys meets more.
  std::pair<size_t, size_t> distance() const {
    return {left_over_.tensors(), missing_.list().size() + keys_.size() + objections_.size()};
  }

  size_t tensors_read() const { return read_; }

  void report(Survey& survey) const {
    survey.missing_keys.assign(keys_.begin(), keys_.end());
    survey.missing = missing_.list();
    survey.misshapen = misshapen_.list();
    survey.left_over = left_over_.list();
    survey.objections = objections_;
    survey.tensors_read = read_;
  }

 private:
  /// Returns false if `work` failed.
  bool attempt(FunctionRef<void()> work) try {
    work();
    return true;
  } catch (const Error& error) {
    if (std::ranges::count(objections_, std::string_view(error.what())) == 0) objections_.emplace_back(error.what());
    return false;
  }

  /// Any other missing number is taken as 1, but that would hide the layers or fail their checks.
  void guess_outline() {
    size_t layers = 1;
    for (const auto& [name, tensor] : view_.tensors) layers = std::max(layers, layer_of(name).value_or(0) + 1);
    supply("block_count", layers);
    supply("context_length", 1);
    const auto table = view_.tensors.find("token_embd.weight");
    if (table != view_.tensors.end()) supply("embedding_length", table->second.columns());
    attempt([&] {
      const auto key_heads = view_.metadata.find<size_t>(view_.key("attention.head_count_kv"), 0);
      if (key_heads && supply("attention.head_count", *key_heads)) knows_sizes_ = false;
    });
  }

  bool supply(std::string_view key, size_t value) {
    if (view_.metadata.contains(view_.key(key))) return false;
    view_.metadata.set(view_.key(key), value);
    return keys_.insert(view_.key(key)).second;
  }

  /// Builds each layer and the head apart, so that an error in one leaves the others to be seen.
  void build(const Variant& variant) {
    WeightStore store(find_kernels(offered_kernels().back()->target), false);
    LoadContext context{.checkpoint = &view_, .context = 1, .store = &store, .shortcomings = this};
    const auto build_range = [&](size_t first, size_t end) {
      context.first_layer = first, context.end_layer = end;
      attempt([&] { variant.build(context, {}); });
    };
    size_t layers = 0;
    if (attempt([&] { layers = Loader(context).layer_count(); })) {
      for (size_t layer = 0; layer < layers; ++layer) build_range(layer, layer + 1);
      build_range(layers, SIZE_MAX);
    }
    std::vector<std::string> left = view_.names("*");
    attempt([&] { left = unclaimed_tensors(context); });
    for (const std::string& name : left) left_over_.add(group_of(name, &view_.tensors.at(name)));
    read_ = context.claimed.size() - misshapen_.tensors();
  }

  void miss_key(const std::string& key) override {
    keys_.insert(key);
    knows_sizes_ = knows_sizes_ && key.ends_with("epsilon");
  }

  Tensor miss_tensor(const std::string& name, const Shape& shape, const Tensor* stored) override {
    if (seen_.insert(name).second && (stored == nullptr || knows_sizes_)) {
      (stored == nullptr ? missing_ : misshapen_).add(group_of(name, stored, knows_sizes_ ? shape : Shape{}));
    }
    double size = 1;
    for (const size_t extent : shape) size *= static_cast<double>(extent);
    if (size > 4 * static_cast<double>(largest_) + 1e7) {
      throw Error(ErrorCode::bad_model, "the keys call for a tensor far larger than any that is there");
    }
    const Format half = Format::named("F16");
    const auto zeros = std::make_shared<Pages>(half.row_bytes(static_cast<size_t>(size)));  // never resident
    return Tensor(half, shape, {zeros, zeros->data()}).named(name);
  }

  Checkpoint view_;
  std::vector<std::string> objections_;
  std::set<std::string> keys_, seen_;
  TensorGroups missing_, misshapen_, left_over_;
  size_t largest_ = 0, read_ = 0;
  bool knows_sizes_ = true;  // Once a size has been guessed, shapes say nothing.
};

}  // namespace tfx::detail
