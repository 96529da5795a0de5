#pragma once

// `llama-imatrix` writes, for each matrix, the sum of the squares of each input. A stack has a row of them for each of
// its matrices. Only the ratios within a row matter here, so the counts of samples are not read.

#include "tfx/io/gguf/reader.hpp"
#include "tfx/io/parsing/byte_reader.hpp"
#include "tfx/runtime/calibration/calibration.hpp"
#include "tfx/runtime/calibration/grid.hpp"

namespace tfx::detail {

using Importances = std::map<std::string, std::vector<float>>;

/// The older `.dat` file has a count of entries, and then for each its name, its number of calls and its floats.
inline Importances read_plain_imatrix(std::string_view bytes) try {
  ByteReader in(bytes);
  Importances all;
  for (auto left = in.read<uint32_t>(); left > 0; --left) {
    const std::string name(in.take(in.read<uint32_t>()));
    in.read<uint32_t>();
    const std::string_view stored = in.take(in.read<uint32_t>() * sizeof(float));
    std::vector<float>& sums = all[name] = std::vector<float>(stored.size() / sizeof(float));
    stored.copy(reinterpret_cast<char*>(sums.data()), stored.size());
  }
  return all;
} catch (const Error& error) {
  throw Error(ErrorCode::bad_file, "this is not an importance matrix from llama-imatrix, or {}", error.what());
}

inline Importances read_imatrix(const std::filesystem::path& path) {
  const Pages file = Pages::map_file(path);
  if (!as_text(file).starts_with("GGUF")) return read_plain_imatrix(as_text(file));
  constexpr std::string_view suffix = ".in_sum2";
  Importances all;
  for (const auto& [name, tensor] : open_gguf(path).tensors) {
    if (name.ends_with(suffix)) all[name.substr(0, name.size() - suffix.size())] = tensor.values();
  }
  if (all.empty()) throw Error(ErrorCode::bad_file, "this GGUF file is not an importance matrix from llama-imatrix");
  return all;
}

/// Fits each row's scales to the columns that matter most.
class WeightedRounding final : public Rounding {
 public:
  WeightedRounding(Exporter& out, const NamedRecipes& tensors, Importances given) {
    std::vector<std::string> missed;
    for (const auto& [name, tensor] : tensors) {
      if (grid_of(tensor.format) == nullptr) continue;
      auto entry = given.extract(name);
      if (!entry) missed.push_back(name);
      if (entry) importances_[name] = checked(name, tensor, std::move(entry.mapped()));
    }
    if (importances_.empty()) throw Error(ErrorCode::bad_model, "it names no matrix of this model");
    warn_of_plain_rounding(out, missed, "the importance matrix lacks");
  }

  void begin(const std::string& name, const TensorRecipe& tensor) override {
    const auto found = importances_.find(name);
    current_ = found != importances_.end() ? found->second : std::span<const float>{};
    grid_ = grid_of(tensor.format);
    if (!current_.empty()) rows_per_matrix_ = tensor.size() / current_.size();
  }

  bool encode(size_t row, std::span<const float> values, std::byte* stored) const override {
    if (!current_.empty()) grid_->encode(values, &current_[row / rows_per_matrix_ * values.size()], stored);
    return !current_.empty();
  }

 private:
  static std::vector<float> checked(const std::string& name, const TensorRecipe& tensor, std::vector<float> sums) {
    const size_t columns = tensor.shape[0], wanted = tensor.size() / tensor.shape[1];
    if (sums.size() != wanted && sums.size() != columns) {
      throw Error(ErrorCode::bad_model, "it has {} values for '{}', which needs {}, so it is for another model",
                  sums.size(), name, wanted);
    }
    if (!std::ranges::all_of(sums, [](float sum) { return sum >= 0 && std::isfinite(sum); })) {
      throw Error(ErrorCode::bad_file, "a value for '{}' is negative or not finite", name);
    }
    for (size_t first = 0; first < sums.size(); first += columns) bound_importance({&sums[first], columns});
    return sums;
  }

  Importances importances_;
  std::span<const float> current_;
  const Grid* grid_ = nullptr;
  size_t rows_per_matrix_ = 1;
};

TFX_INLINE std::unique_ptr<Rounding> weighted_rounding(Exporter& out, const NamedRecipes& tensors,
                                                       const std::filesystem::path& imatrix) {
  return naming(imatrix.native(),
                [&] { return std::make_unique<WeightedRounding>(out, tensors, read_imatrix(imatrix)); });
}

}  // namespace tfx::detail
