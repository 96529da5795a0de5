#pragma once

#include <set>

#include "tfx/runtime/compare.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/workbench/recording.hpp"

namespace tfx {
namespace detail {

/// Returns the relative L2 distance of each row. With a `base`, it is relative to what the reference has added to that,
/// which a large stream would hide.
inline std::vector<double> row_errors(Rows ours, const Tensor& reference, const Tensor* base = nullptr) {
  std::vector<double> errors(ours.count), sizes(ours.count);
  std::vector<float> theirs(ours.width), before(ours.width);
  for (size_t row = 0; row < ours.count; ++row) {
    reference.decode_row(row, theirs);
    if (base != nullptr) base->decode_row(row, before);
    double whole = 0, added = 0;
    for (size_t i = 0; i < ours.width; ++i) {
      const double value = theirs[i], error = ours[row][i] - value, change = value - before[i];
      errors[row] += error * error, whole += value * value, added += change * change;
    }
    sizes[row] = std::clamp(added, 1e-4 * whole, whole);
  }
  // A row that is next to nothing among the others would make much of its rounding.
  std::vector<double> sorted = sizes;
  std::ranges::replace_if(sorted, [](double size) { return std::isnan(size); }, 0.0);
  std::ranges::sort(sorted);
  const double least = std::max(1e-2 * sorted[sorted.size() / 2], 1e-60);
  for (size_t row = 0; row < ours.count; ++row) {
    const double error = std::sqrt(errors[row] / std::max(sizes[row], least));
    errors[row] = std::isnan(error) ? HUGE_VAL : error;
  }
  return errors;
}

/// One key more or less in a long window is lost among the roundings to F16, unless it is held against the positions
/// before. Returns the level that several later errors exceed though the first half or more is far below it, if any.
inline std::optional<double> level_of_jump(std::span<const double> errors, double least) {
  constexpr double factor = 3;
  constexpr ptrdiff_t several = 3;
  constexpr size_t least_before = 32;
  double level = least;
  for (size_t row = 0; row < errors.size(); level = std::max(level, factor * errors[row++])) {
    if (row < std::max(least_before, errors.size() / 2)) continue;
    if (std::ranges::count_if(errors.subspan(row), [&](double error) { return error > level; }) >= several)
      return level;
  }
  return std::nullopt;
}

/// Receives a step's values, and holds each against a recording.
class Comparer {
 public:
  Comparer(const ModelInfo& info, const Recording& recording, const CompareOptions& options)
      : info_(&info), recording_(&recording), options_(&options) {}

  /// The step must be given this, because it tells which policies attend.
  Profile* profile() { return &profile_; }

  void receive(const Intermediate& value) {
    if (!value.policy.empty()) return compare_policy(value);
    if (value.name == "embedding") compare_whole({{}, {}, info_->input}, value.values, "layers.0.input");
    if (value.name != "hidden") return;
    const size_t layer = *value.layer;
    compare_whole({layer, {}, info_->layers[layer]}, value.values, fmt::format("layers.{}.output", layer));
  }

  Comparison finish(Rows output) {
    compare_whole({{}, {}, info_->output}, output, "output");
    for (const std::vector<size_t>& suspects : unexplained_) {
      const auto culprit = std::ranges::find_if(suspects, [&](size_t i) { return !harmless_.contains(place_of(i)); });
      if (culprit != suspects.end()) entries_[*culprit].diverges = true;
    }
    return {std::move(entries_)};
  }

 private:
  using Entry = Comparison::Entry;

  // A norm repeats the reference but for a few roundings of floats, and any other policy but for the order of its sums.
  // Attention keeps its keys and values in F16.
  static constexpr double norm_tolerance = 1e-5, part_tolerance = 1e-4, half_tolerance = 1e-2;
  /// Values that are further apart on average may not be meant to be the same.
  static constexpr double resemblance = 0.1;

  double tolerance(std::string_view kind) const {
    if (options_->tolerance) return *options_->tolerance;
    for (const auto& [name, tally] : info_->formats) {
      if (Format::named(name).is_quantized()) return 0.5;
    }
    const bool rounds =
        attentions() > attentions_undone_ || !info_->plan.device.empty() || info_->exact_rows != SIZE_MAX;
    if (!options_->feed) return rounds ? 3 * half_tolerance : 10 * part_tolerance;
    return rounds ? half_tolerance : kind == "norm" && suspects_.empty() ? norm_tolerance : part_tolerance;
  }

  /// The calls so far of any kernel that attends.
  size_t attentions() const {
    size_t calls = 0;
    for (const auto& [name, operation] : profile_.operations)
      calls += name.starts_with("op::Attend") ? operation.calls : 0;
    return calls;
  }

  void compare_policy(const Intermediate& value) {
    const Rows ours = value.values;
    if (recording_->has_only_hidden_states()) {
      if (value.name == "norm" && !value.layer && has_entered_ && !std::exchange(has_final_norm_, true)) {
        compare_whole({{}, {}, std::string(value.policy)}, ours, "after.final_norm");
      }
      return;
    }
    Entry entry{value.layer, ++ordinal_, std::string(value.policy)};
    entry.tolerance = tolerance(value.name);
    std::optional<Recording::Value> nearest;
    double least = std::max(resemblance, entry.tolerance);
    for (const Recording::Value& candidate : candidates(value)) {
      const std::vector<double> errors = row_errors(ours, candidate.tensor);
      const double mean = std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(ours.count);
      if (mean < least) least = mean, nearest = candidate;
    }
    if (nearest) settle(entry, ours, *nearest, row_errors(ours, nearest->tensor));
    if (nearest && value.name == "mixer" && suspects_.empty()) forget_roundings();
    if (!nearest) suspects_.push_back(entries_.size());
    entries_.push_back(std::move(entry));
  }

  std::vector<Recording::Value> candidates(const Intermediate& value) const {
    const Rows like = value.values;
    if (value.layer) return recording_->within(fmt::format("layers.{}.", *value.layer), like);
    std::vector<Recording::Value> values = recording_->within(has_entered_ ? "after." : "before.", like);
    if (const auto end = recording_->find(has_entered_ ? "output" : "layers.0.input", like)) values.push_back(*end);
    return values;
  }

  /// Compares a value whose counterpart is known. It decides about the policies before it that had none.
  void compare_whole(Entry entry, Rows ours, const std::string& name) {
    const std::optional<Recording::Value> reference = recording_->find(name, ours);
    entry.tolerance = tolerance("part");
    if (reference) {
      const bool judges_change = entry.layer && options_->feed && !suspects_.empty();
      const auto input =
          judges_change ? recording_->find(fmt::format("layers.{}.input", *entry.layer), ours) : std::nullopt;
      settle(entry, ours, *reference, row_errors(ours, reference->tensor, input ? &input->tensor : nullptr));
      if (entry.diverges) unexplained_.push_back(suspects_);
      for (const size_t i : entry.diverges ? std::vector<size_t>{} : suspects_) harmless_.insert(place_of(i));
      suspects_.clear();
      forget_roundings();
    } else if (recording_->has_only_hidden_states() && entry.layer) {
      suspects_.push_back(entries_.size());
    }
    has_entered_ = true;
    ordinal_ = 0;
    entries_.push_back(std::move(entry));
  }

  void settle(Entry& entry, Rows ours, const Recording::Value& reference, const std::vector<double>& errors) const {
    entry.counterpart = reference.name;
    entry.error = std::ranges::max(errors);
    if (entry.ordinal && options_->feed && !options_->tolerance && entry.tolerance == half_tolerance) {
      entry.tolerance = std::min(entry.tolerance, level_of_jump(errors, part_tolerance).value_or(HUGE_VAL));
    }
    for (size_t row = 0; row < errors.size(); ++row) {
      if (errors[row] > entry.tolerance) entry.positions.push_back(row);
    }
    entry.diverges = !entry.positions.empty();
    for (size_t row = 0; options_->feed && row < ours.count; ++row) reference.tensor.decode_row(row, ours[row]);
  }

  /// Says that the reference's value has taken the place of all that attention has rounded.
  void forget_roundings() { attentions_undone_ = options_->feed ? attentions() : 0; }

  /// It is the same for the same policy in layers of the same composition.
  std::string place_of(size_t i) const {
    const Entry& entry = entries_[i];
    return fmt::format("{} {} {}", entry.layer ? info_->layers[*entry.layer] : "", entry.ordinal.value_or(0),
                       entry.policy);
  }

  const ModelInfo* info_;
  const Recording* recording_;
  const CompareOptions* options_;
  std::vector<Entry> entries_;
  std::vector<size_t> suspects_;                  // the entries without a counterpart, since the last whole value
  std::vector<std::vector<size_t>> unexplained_;  // those that came before a whole value that diverged
  std::set<std::string> harmless_;                // the places of those that came before one that matched
  Profile profile_;
  size_t ordinal_ = 0, attentions_undone_ = 0;
  bool has_entered_ = false, has_final_norm_ = false;
};

}  // namespace detail

TFX_INLINE Comparison compare(const Model& model, const std::filesystem::path& recording,
                              const CompareOptions& options) try {
  const ModelInfo& info = model.info();
  if (info.ranks.size() > 1) throw Error(ErrorCode::unsupported, "a comparison needs all the layers in one process");
  return detail::naming(recording.native(), [&] {
    const detail::Recording reference(recording, info.layers.size());
    detail::Comparer comparer(info, reference, options);
    const Observer observer{.receive = [&](const Intermediate& value) { comparer.receive(value); }, .policies = true};
    Engine engine(model, detail::with_defaults(options.session, model).pool, options.session.adapters);
    Sequence sequence(model);
    Comparison result = comparer.finish(
        engine.step({.sequence = &sequence, .tokens = reference.tokens(), .outputs = all_rows},
                    {.hidden_states = info.outputs == 0, .observer = &observer, .profile = comparer.profile()}));
    if (std::ranges::all_of(result.entries, &std::string::empty, &Comparison::Entry::counterpart)) {
      throw Error(ErrorCode::bad_file, "none of its values has the shape of this model's");
    }
    return result;
  });
}
TFX_CATCH_OUT_OF_MEMORY

}  // namespace tfx
